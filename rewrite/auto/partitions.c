/* Which devices to use, and how to squad them. */
#include <math.h>
#include <stdlib.h>

#include "base/map.h"
#include "rewrite/auto/effective_devices.h"
#include "rewrite/auto/partition.h"

/* Devices whose speeds differ by less are alike: measurements are no finer. */
static const double ALIKE = 1.15;
enum { FEW = 4 };

typedef struct {
    PlaceId id;
    double seconds; /* for the whole net */
    double memory;
} Contender;

static int compare_contenders(const void *a, const void *b)
{
    const Contender *left = a, *right = b;
    return left->seconds != right->seconds
               ? (left->seconds > right->seconds) - (left->seconds < right->seconds)
               : left->id - right->id;
}

/* The fastest first, and those that are alike in the order given. */
static Contender *rank_devices(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                               Work work)
{
    bool *all = arena_new(arena, bool, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        all[id] = true;
    const ClusterDevice *fleet = fleet_of(arena, cluster, places, all, memory_limit);
    Contender *contenders = arena_new(arena, Contender, places.count);
    for (PlaceId id = 0; id < places.count; id++)
        contenders[id] = (Contender){id, work_seconds(work, fleet[id].speed), fleet[id].memory};
    qsort(contenders, (size_t)places.count, sizeof *contenders, compare_contenders);
    for (int k = 1; k < places.count; k++)
        if (contenders[k].seconds < ALIKE * contenders[k - 1].seconds)
            contenders[k].seconds = contenders[k - 1].seconds;
    qsort(contenders, (size_t)places.count, sizeof *contenders, compare_contenders);
    return contenders;
}

/* In tenths of the slowest member's share. */
static void weigh_members(Squad *squad, Work work)
{
    double slowest = 0;
    vec_each (const Member, member, squad->members)
        slowest = fmax(slowest, work_seconds(work, member->device.speed));
    vec_each (Member, member, squad->members) {
        double ratio = slowest / work_seconds(work, member->device.speed);
        member->weight = ratio >= ALIKE ? round(10 * fmin(ratio, 1e6)) / 10 : 1;
    }
}

typedef struct {
    Arena *arena;
    const Cluster *cluster;
    PlaceVec places;
    double memory_limit;
    const Loads *loads;
    Work work; /* of the whole net */
    Map tried; /* the sets of devices that have their layouts */
    LayoutVec layouts;
} Listing;

/* Neighbours form a squad, so that gradients cross between ranks as little as they can. */
static void add_layout(Listing *listing, const ClusterDevice *devices, int count, int stages)
{
    Layout layout = {.device_count = count};
    for (int stage = 0; stage < stages; stage++) {
        Squad squad = {.room = 1};
        for (int k = count * stage / stages; k < count * (stage + 1) / stages; k++)
            vec_push(listing->arena, &squad.members, (Member){devices[k], 1});
        weigh_members(&squad, listing->work);
        vec_push(listing->arena, &layout.squads, squad);
    }
    layout.seems_to_fit = layout_cut(&layout, listing->cluster, listing->loads);
    vec_push(listing->arena, &listing->layouts, layout);
    Layout *at = &vec_last(listing->layouts);
    for (; at > listing->layouts.items && at[-1].device_count > count; at--)
        *at = at[-1];
    *at = layout;
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static void add_layouts_on(Listing *listing, const Contender *contenders, int count)
{
    bool *is_busy = arena_new(listing->arena, bool, listing->places.count);
    for (int k = 0; k < count; k++)
        is_busy[contenders[k].id] = true;
    if (map_get_bytes(&listing->tried, is_busy, (size_t)listing->places.count) != NONE)
        return;
    map_put_bytes(listing->arena, &listing->tried, is_busy, (size_t)listing->places.count, 0);
    ClusterDevice *fleet =
        fleet_of(listing->arena, listing->cluster, listing->places, is_busy, listing->memory_limit);
    for (int id = 0, kept = 0; id < listing->places.count; id++)
        if (is_busy[id])
            fleet[kept++] = fleet[id];
    for (int stages = 1; stages <= count && stages <= listing->loads->segments.count; stages++)
        if (count % stages == 0 || is_power_of_two(stages))
            add_layout(listing, fleet, count, stages);
}

static void add_layouts_on_fastest(Listing *listing, const Contender *contenders, int available)
{
    const Place *places = listing->places.items;
    /* A CPU is faster alone than beside the others, so the first may win though it ranks lower. */
    for (int k = 1; k < available && places[contenders[0].id].kind != DEVICE_CPU; k++) {
        if (places[contenders[k].id].kind == DEVICE_CPU) {
            add_layouts_on(listing, &contenders[k], 1);
            break;
        }
    }
    int steps_down = 0;
    for (int count = 1; count <= available; count++) {
        bool ends_kind = count == available ||
                         (contenders[count].seconds != contenders[count - 1].seconds && steps_down++ < FEW);
        if (count <= FEW || is_power_of_two(count) || ends_kind)
            add_layouts_on(listing, contenders, count);
    }
}

/* However fast it is, a device with too little memory spoils every layout that has it. Returns how many are
 * left without the smallest, and 0 if even those could hold the whole net twice over. */
static int drop_smallest(Contender *contenders, int count, Load whole)
{
    double least = INFINITY;
    for (int k = 0; k < count; k++)
        least = fmin(least, contenders[k].memory);
    if (least > 2 * (whole.state_bytes + whole.trained_bytes + whole.moment_bytes + whole.kept_bytes))
        return 0;
    int kept = 0;
    for (int k = 0; k < count; k++)
        if (contenders[k].memory > ALIKE * least)
            contenders[kept++] = contenders[k];
    return kept;
}

LayoutVec layouts_list(Arena *arena, const Cluster *cluster, PlaceVec places, double memory_limit,
                       const Loads *loads)
{
    Load whole = load_of(loads, 0, loads->segments.count);
    Listing listing = {arena, cluster, places, memory_limit, loads, .work = whole.work};
    Contender *contenders = rank_devices(arena, cluster, places, memory_limit, whole.work);
    for (int round = 0, count = places.count; count && round < FEW; round++) {
        add_layouts_on_fastest(&listing, contenders, count);
        count = drop_smallest(contenders, count, whole);
    }
    return listing.layouts;
}

PipelineStageVec layout_stages(Arena *arena, const Layout *layout, const Net *net, const Loads *loads)
{
    PipelineStageVec stages = {0};
    vec_each (const Squad, squad, layout->squads) {
        PipelineStage stage = {
            .first.text = net->block.nodes.items[loads->segments.items[squad->begin].first_layer].name};
        vec_each (const Member, member, squad->members)
            vec_push(arena, &stage.devices, (DeviceName){member->device.place, .weight = member->weight});
        vec_push(arena, &stages, stage);
    }
    return stages;
}

Label layout_title(const Layout *layout)
{
    if (layout->squads.count == 1)
        return label_printf("%s", layout->device_count == 1 ? "one device" : "data parallel");
    return label_printf(layout->squads.count == layout->device_count ? "a pipeline of %d stages"
                                                                     : "a pipeline of %d replicated stages",
                        layout->squads.count);
}
