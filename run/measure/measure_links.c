/* A ping-pong micro-benchmark. A tensor makes round trips, one after another: from each rank's first device
 * to its others, and from rank 0 to each other rank. A small one gives the latency, and a large one the
 * bandwidth. */
#include <math.h>
#include <stdlib.h>

#include "run/measure/measure.h"

enum { SMALL_ELEMENTS = 16, LARGE_ELEMENTS = 512 << 10, NODES_PER_PAIR = 3 };

typedef struct {
    Place near, far;
    LinkSpeed *link; /* of the far end */
    LinkSpeed *near_link;
    double small_seconds, large_seconds; /* one way */
} PingPong;
typedef VEC(PingPong) PingPongVec;

static PingPongVec list_pairs(Arena *arena, Cluster *cluster)
{
    PingPongVec pairs = {0};
    ClusterDevice *first = cluster->devices.items, *near = first;
    vec_each (ClusterDevice, device, cluster->devices) {
        int rank = device->place.rank;
        if (rank != near->place.rank) {
            vec_push(arena, &pairs,
                     (PingPong){first->place, device->place, &cluster->ranks.items[rank].link,
                                .near_link = &cluster->ranks.items[0].link});
            near = device;
        } else if (device != near) {
            vec_push(arena, &pairs,
                     (PingPong){near->place, device->place, &device->link, .near_link = &near->link});
        }
    }
    return pairs;
}

/* Each pair has three nodes, on its near, far and near device. Node k of pair p is "sN", for N =
 * NODES_PER_PAIR · p + k. Only the end of the net is trained. */
static void write_model(Text *text, PingPongVec pairs, int ranks, int elements)
{
    text_printf(text, "inputs: {x: {shape: [%d]}}\ntrain: {batch_size: 1}\nplacement: {ranks: %d}\nnet:\n",
                elements, ranks);
    for (int node = 0; node < NODES_PER_PAIR * pairs.count; node++) {
        const PingPong *pair = &pairs.items[node / NODES_PER_PAIR];
        Place place = node % NODES_PER_PAIR == 1 ? pair->far : pair->near;
        text_printf(text, "  - {op: scale, name: s%d, factor: -1, device: '%d/%s'}\n", node, place.rank,
                    format_device(place).text);
    }
    text_printf(text, "  - {op: slice, name: end, dim: 1, start: 0, end: 1}\n"
                      "  - {op: linear, name: y, out_features: 1}\n"
                      "  - {op: mse_loss, in: [y, end]}\n");
}

/* The one-way time is the mean of the two gaps between a pair's three nodes. */
static void time_pairs(Arena *arena, const Microbenchmark *benchmark, PingPongVec pairs, bool is_large)
{
    int steps = benchmark->timeline.steps;
    int count = pairs.count * steps;
    double *seconds = arena_new(arena, double, count); /* [pair, step] */
    vec_each (const Event, event, benchmark->timeline.events) {
        if (*event->label.node != 's' || event->label.is_exchange || !event->label.flops)
            continue;
        int node = (int)strtol(event->label.node + 1, NULL, 10);
        int64_t pair = node / NODES_PER_PAIR, step = event->step - benchmark->first_step;
        /* Each node's terms of (begin₁ − end₀) + (begin₂ − end₁). */
        const double terms[NODES_PER_PAIR] = {-event->end, event->begin - event->end, event->begin};
        seconds[pair * steps + step] += terms[node % NODES_PER_PAIR] / 2;
    }
    for (int k = 0; k < pairs.count; k++) {
        double typical = fmax(typical_seconds(&seconds[(ptrdiff_t)k * steps], steps), 1e-7);
        if (is_large)
            pairs.items[k].large_seconds = typical;
        else
            pairs.items[k].small_seconds = typical;
    }
}

/* A near end gets the best latency and bandwidth of all its pairs. */
static void set_links(PingPongVec pairs)
{
    vec_each (const PingPong, pair, pairs)
        *pair->near_link = (LinkSpeed){INFINITY, 0};
    vec_each (const PingPong, pair, pairs) {
        double transfer_seconds = fmax(pair->large_seconds - pair->small_seconds, pair->large_seconds / 2);
        *pair->link = (LinkSpeed){pair->small_seconds, sizeof(float) * LARGE_ELEMENTS / transfer_seconds};
        *pair->near_link = (LinkSpeed){fmin(pair->near_link->latency, pair->link->latency),
                                       fmax(pair->near_link->rate, pair->link->rate)};
    }
}

static bool run_ping_pong(Arena *arena, PingPongVec pairs, int ranks, bool is_large,
                          const SessionConfig *config, Error *error)
{
    Text model = {0};
    Microbenchmark benchmark;
    write_model(&model, pairs, ranks, is_large ? LARGE_ELEMENTS : SMALL_ELEMENTS);
    bool ok = microbenchmark_run(&benchmark, text_string(&model), config, error);
    if (ok)
        time_pairs(arena, &benchmark, pairs, is_large);
    microbenchmark_close(&benchmark);
    text_free(&model);
    return ok;
}

bool measure_links(Cluster *cluster, const SessionConfig *config, Error *error)
{
    Arena arena = {0};
    PingPongVec pairs = list_pairs(&arena, cluster);
    int ranks = cluster->ranks.count;
    bool ok = true;
    if (pairs.count)
        ok = run_ping_pong(&arena, pairs, ranks, false, config, error) &&
             run_ping_pong(&arena, pairs, ranks, true, config, error);
    if (ok)
        set_links(pairs);
    arena_free(&arena);
    return ok;
}
