/* A tensor makes round trips, one after another: from each rank's first device to its others, and from rank 0
 * to each other rank. A small one gives the latency, and a large one the rate. */
#include <math.h>
#include <stdlib.h>

#include "run/measure/measure.h"

enum { SMALL_ELEMENTS = 16, LARGE_ELEMENTS = 512 << 10, STOPS = 3 };

typedef struct {
    Place home, away;
    LinkSpeed *link; /* of the far end */
    LinkSpeed *home_link;
    double seconds[2]; /* one way: small, large */
} Trip;
typedef VEC(Trip) TripVec;

static TripVec list_trips(Arena *arena, Cluster *cluster)
{
    TripVec trips = {0};
    ClusterDevice *first = cluster->devices.items, *home = first;
    vec_each (ClusterDevice, device, cluster->devices) {
        int rank = device->place.rank;
        if (rank != home->place.rank) {
            vec_push(arena, &trips,
                     (Trip){first->place, device->place, &cluster->ranks.items[rank].link,
                            .home_link = &cluster->ranks.items[0].link});
            home = device;
        } else if (device != home) {
            vec_push(arena, &trips,
                     (Trip){home->place, device->place, &device->link, .home_link = &home->link});
        }
    }
    return trips;
}

/* Stop k of trip t is the node "sN", for N = STOPS · t + k. Only the end of the net is trained. */
static void write_model(Text *text, TripVec trips, int ranks, int elements)
{
    text_printf(text, "inputs: {x: {shape: [%d]}}\ntrain: {batch_size: 1}\nplacement: {ranks: %d}\nnet:\n",
                elements, ranks);
    for (int stop = 0; stop < STOPS * trips.count; stop++) {
        Place place = stop % STOPS == 1 ? trips.items[stop / STOPS].away : trips.items[stop / STOPS].home;
        text_printf(text, "  - {op: scale, name: s%d, factor: -1, device: '%d/%s'}\n", stop, place.rank,
                    format_device(place).text);
    }
    text_printf(text, "  - {op: slice, name: end, dim: 1, start: 0, end: 1}\n"
                      "  - {op: linear, name: y, out_features: 1}\n"
                      "  - {op: mse_loss, in: [y, end]}\n");
}

static void time_trips(Arena *arena, const Probe *probe, TripVec trips, bool is_large)
{
    int steps = probe->timeline.steps;
    double *seconds = arena_new(arena, double, trips.count *steps);
    vec_each (const Event, event, probe->timeline.events) {
        if (*event->label.node != 's' || event->label.is_exchange || !event->label.flops)
            continue;
        int stop = (int)strtol(event->label.node + 1, NULL, 10);
        const double terms[STOPS] = {-event->end, event->begin - event->end, event->begin};
        seconds[(int64_t)(stop / STOPS) * steps + event->step - probe->first_step] += terms[stop % STOPS] / 2;
    }
    for (int k = 0; k < trips.count; k++)
        trips.items[k].seconds[is_large] = fmax(typical_seconds(&seconds[(ptrdiff_t)k * steps], steps), 1e-7);
}

/* The near end is as fast as its best trip shows that it can be. */
static void set_links(TripVec trips)
{
    vec_each (const Trip, trip, trips)
        *trip->home_link = (LinkSpeed){INFINITY, 0};
    vec_each (const Trip, trip, trips) {
        double moving = fmax(trip->seconds[1] - trip->seconds[0], trip->seconds[1] / 2);
        *trip->link = (LinkSpeed){trip->seconds[0], sizeof(float) * LARGE_ELEMENTS / moving};
        *trip->home_link = (LinkSpeed){fmin(trip->home_link->latency, trip->link->latency),
                                       fmax(trip->home_link->rate, trip->link->rate)};
    }
}

bool measure_links(Cluster *cluster, const SessionConfig *config, Error *error)
{
    Arena arena = {0};
    TripVec trips = list_trips(&arena, cluster);
    bool ok = true;
    for (int is_large = 0; ok && trips.count && is_large < 2; is_large++) {
        Text model = {0};
        Probe probe;
        write_model(&model, trips, cluster->ranks.count, is_large ? LARGE_ELEMENTS : SMALL_ELEMENTS);
        ok = probe_run(&probe, text_string(&model), config, error);
        if (ok)
            time_trips(&arena, &probe, trips, is_large);
        probe_close(&probe);
        text_free(&model);
    }
    if (ok)
        set_links(trips);
    arena_free(&arena);
    return ok;
}
