#include "engine/communicators.h"

#include <stdlib.h>

#include "base/map.h"
#include "devices/plugin_calls.h"
#include "graph/ops/collectives.h"

/* The links find a dead peer within this, and know more about it than NCCL does. */
static const double LOSS_SECONDS = 3.5;

typedef struct {
    Communicators *all;
    PlaceId place;
    const CollectiveGroup *group;
    Communicator *communicator;
} Membership;

struct Communicators {
    Arena arena;
    const RankOptions *options;
    const Plan *plan; /* any, for its places */
    Engine *engine;
    VEC(Membership *) memberships; /* in the order of the groups */
    VEC(Task) joins;
    Round round;
};

static bool is_group_of(const CollectiveGroup *group, Setting members)
{
    for (int k = 0; k < members.count && members.count == group->members.count; k++)
        if (members.numbers[k] != group->members.items[k])
            return false;
    return members.count == group->members.count;
}

/* In the order of their first collectives, which is the same for all their members. */
static CollectiveGroupVec list_groups(Arena *arena, const RankOptions *options, const Plan **any_plan)
{
    CollectiveGroupVec groups = {0};
    Map known = {0};
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        const Plan *plan = options->plans[kind];
        for (NodeId id = 0; plan && id < plan->block.nodes.count; id++) {
            if (!op_is_collective(plan->block.nodes.items[id].op))
                continue;
            Collective collective = collective_of(&plan->block.nodes.items[id]);
            size_t size = (size_t)collective.members.count * sizeof *collective.members.numbers;
            if (map_get_bytes(&known, collective.members.numbers, size) != NONE)
                continue;
            map_put_bytes(arena, &known, collective.members.numbers, size, groups.count);
            vec_push(arena, &groups, (CollectiveGroup){0});
            for (int member = 0; member < collective.members.count; member++)
                vec_push(arena, &vec_last(groups).members, collective_place(collective, member));
            *any_plan = plan;
        }
    }
    return groups;
}

static bool spans_ranks(const Plan *plan, const CollectiveGroup *group)
{
    vec_each (const int, place, group->members)
        if (plan->places.items[*place].rank != plan->places.items[group->members.items[0]].rank)
            return true;
    return false;
}

static bool make_id(CollectiveGroup *group, Error *error)
{
    const CollectiveLibrary *library = collective_library(NULL, error);
    DfrunError reason;
    return library && check_plugin(library->make_id(&group->id, &reason), &reason, error);
}

bool name_shared_groups(Arena *arena, RankOptions *run, Error *error)
{
    const Plan *plan = NULL;
    CollectiveGroupVec groups = list_groups(arena, run, &plan);
    vec_each (CollectiveGroup, group, groups) {
        if (!spans_ranks(plan, group))
            continue;
        if (!make_id(group, error))
            return false;
        vec_push(arena, &run->shared_groups, *group);
    }
    return true;
}

static bool find_id(const Communicators *all, CollectiveGroup *group, Error *error)
{
    if (!spans_ranks(all->plan, group))
        return make_id(group, error);
    vec_each (const CollectiveGroup, shared, all->options->shared_groups) {
        if (ints_equal(shared->members, group->members)) {
            group->id = shared->id;
            return true;
        }
    }
    return fail(error, STATUS_DEVICE, "a collective has members on other ranks, but no id to find them by");
}

bool runs_collectives(const RankOptions *options, PlaceId place)
{
    for (int kind = 0; kind < PLAN_KIND_COUNT; kind++) {
        const Plan *plan = options->plans[kind];
        for (NodeId id = 0; plan && id < plan->block.nodes.count; id++)
            if (plan->block.nodes.items[id].place == place &&
                op_is_collective(plan->block.nodes.items[id].op))
                return true;
    }
    return false;
}

static void name_device(const Membership *membership, Error *error)
{
    if (error->status == STATUS_DEVICE)
        error_set(error, STATUS_DEVICE, "the collectives of %s failed: %s",
                  plan_place_name(membership->all->plan, membership->place).text, error->message);
}

/* Between steps, an error only means that another rank has closed first. Any next step meets it again. */
static bool fail_step(void *context, const Error *cause)
{
    const Membership *membership = context;
    if (engine_is_idle(membership->all->engine))
        return false;
    Error error = *cause;
    name_device(membership, &error);
    engine_fail(membership->all->engine, &error);
    return true;
}

static TaskOutcome join_group(void *context, void *round, Error *error)
{
    (void)round;
    const Membership *membership = context;
    const RankOptions *options = membership->all->options;
    if (communicator_join(membership->communicator, &membership->group->id, options->join_seconds,
                          options->stop_signal, error))
        return TASK_DONE;
    name_device(membership, error);
    return TASK_FAILED;
}

static bool add_membership(Communicators *all, const CollectiveGroup *group, int member,
                           const LocalDevice *local_device, Error *error)
{
    Membership *membership = arena_new(&all->arena, Membership, 1);
    *membership = (Membership){all, local_device->place, group, NULL};
    CommunicatorOptions options = {&local_device->device,
                                   group->members.count,
                                   member,
                                   spans_ranks(all->plan, group) ? LOSS_SECONDS : 0,
                                   fail_step,
                                   membership};
    membership->communicator = communicator_open(&options, error);
    if (!membership->communicator)
        return false;
    vec_push(&all->arena, &all->memberships, membership);
    /* A device joins its groups one after another, in their order. */
    Task join = {local_device->queue_lanes[COLLECTIVE_QUEUE], join_group, .context = membership};
    for (int earlier = 0; earlier < all->joins.count; earlier++)
        if (all->joins.items[earlier].lane == join.lane)
            vec_push(&all->arena, &join.after, earlier);
    vec_push(&all->arena, &all->joins, join);
    return true;
}

bool communicators_open(Communicators **communicators, const RankOptions *options, LocalDevice *local_devices,
                        const int *local_device_of, Engine *engine, Error *error)
{
    Communicators *all = allocate(1, sizeof *all);
    *all = (Communicators){.options = options, .engine = engine};
    CollectiveGroupVec groups = list_groups(&all->arena, options, &all->plan);
    if (!groups.count) {
        communicators_close(all);
        return true;
    }
    bool ok = true;
    vec_each (CollectiveGroup, group, groups) {
        ok = ok && find_id(all, group, error);
        for (int member = 0; ok && member < group->members.count; member++) {
            int device = local_device_of[group->members.items[member]];
            ok = device == NONE || add_membership(all, group, member, &local_devices[device], error);
        }
    }
    *communicators = all;
    return ok;
}

void communicators_join_once(Communicators *communicators)
{
    if (!communicators || communicators->round.graph)
        return;
    communicators->round.graph =
        task_graph_make(&communicators->arena, communicators->joins.items, communicators->joins.count);
    engine_submit(communicators->engine, &communicators->round);
}

void communicators_abort(Communicators *communicators)
{
    for (int k = 0; communicators && k < communicators->memberships.count; k++)
        communicator_abort(communicators->memberships.items[k]->communicator);
}

void communicators_close(Communicators *communicators)
{
    if (!communicators)
        return;
    communicators_abort(communicators);
    vec_each (Membership *, membership, communicators->memberships)
        communicator_await_leaving((*membership)->communicator);
    vec_each (Membership *, membership, communicators->memberships)
        communicator_free((*membership)->communicator);
    arena_free(&communicators->arena);
    free(communicators);
}

Communicator *communicator_for(const Communicators *communicators, const Node *collective)
{
    vec_each (Membership *const, membership, communicators->memberships)
        if ((*membership)->place == collective->place &&
            is_group_of((*membership)->group, collective_of(collective).members))
            return (*membership)->communicator;
    return NULL;
}

bool communicators_are_sound(const Communicators *communicators, PlaceId place, Error *error)
{
    for (int k = 0; communicators && k < communicators->memberships.count; k++) {
        const Membership *membership = communicators->memberships.items[k];
        if (membership->place == place && !communicator_is_sound(membership->communicator, error))
            return false;
    }
    return true;
}
