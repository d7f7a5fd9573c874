/* What all plans of a run must agree on: where each layer runs, what is trained, and where state lives.
 * It is decided once, from the parsed net, and needs no device to be present. */
#pragma once

#include "graph/net.h"
#include "graph/plan.h"
#include "graph/recipe.h"
#include "rewrite/partition/groups.h"

/* Elements offset … offset+count-1 of a trained tensor. As in ZeRO stage 1, only their owner gets their
 * summed gradient, keeps their optimizer state and updates them. */
typedef struct {
    PlaceId owner;
    int64_t offset, count;
} StateShard;
typedef VEC(StateShard) StateShardVec;

/* Where one state tensor lives. */
typedef struct {
    IntVec holders;       /* the places with a replica. None for a moment, which is only sharded */
    int *holder_at;       /* by place: its position among the holders, or NONE */
    const Group *group;   /* of the holders */
    StateShardVec shards; /* of a trained parameter, and of its moments */
    int first_slot;       /* slots follow in the order of the holders, or of a moment's shards */
    int *rounded_slots;   /* NULL, or by place: the slot of its rounded copy there, or NONE */
    int bucket;           /* its gradient bucket; NONE unless the gradient is exchanged */
    struct {
        int64_t begin, end, total;
    } in_bucket;                            /* in elements, with the bucket's tensors laid end to end */
    int moments[MAX_MOMENTS], moment_count; /* the optimizer's state for it, as entries of the table */
} StatePlacement;

typedef struct {
    Arena *arena; /* borrowed; also holds the plans that are built from this */
    const Net *net;
    const Recipe *recipe;

    PlaceVec places; /* by rank, with at least one for each */
    int ranks;
    /* Equal for ranks that share a machine; NULL: none do. It must be set before place_state. */
    const int *machine_of_rank;
    ShareVec *shares;     /* by layer */
    const char **reasons; /* by layer */
    StringVec fallbacks;  /* notes on ops that a device lacks, and that the CPU runs instead */
    int offered_ranks; /* `auto` may use only the first of them, and the others are then no part of the run */
    DeviceNameVec offered;  /* `placement.devices`, each with its rank */
    bool *is_free;          /* by layer: the strategy places it */
    bool awaits_auto;       /* `auto` has not chosen yet, so the shares are those of `data` */
    bool has_chosen_stages; /* those that `auto` chose, now or in an earlier run */

    Block decomposed;   /* the net, for training */
    bool *is_frozen;    /* by tensor of the net's state */
    bool *has_gradient; /* by value of `decomposed`: it depends on a trained parameter, and a loss on it */

    StateVec state; /* the net's, its caches, then the optimizer's; `stored_type` is that of its slots */
    StatePlacement *state_placements; /* by state tensor */
    int slot_count, bucket_count;
} Blueprint;

/* Borrows the net and the recipe. */
Blueprint *blueprint_make(Arena *arena, const Net *net, const Recipe *recipe, const Placement *placement,
                          Error *error);

bool is_trained(const Blueprint *blueprint, int state);
int64_t trained_parameter_count(const Blueprint *blueprint);
/* Under `precision: bf16`, a shipped GPU keeps a rounded copy of each weight that its products read. This is
 * that copy's slot, or NONE. */
int rounded_slot(const Blueprint *blueprint, int state, PlaceId place);

/* Splits `rows` among the shares by their weights. Earlier devices take the remainder. */
RowRange *divide_rows(Arena *arena, ShareVec shares, RowRange rows);

Group group_of(const Blueprint *blueprint, Arena *arena, IntVec places);
/* A member's shard of a trained parameter, when the group splits the parameter's bucket evenly. It may be
 * empty. */
StateShard member_shard(const StatePlacement *placed, const Group *group, int member);

/* The first place of a rank: it holds the rank's ticks. */
PlaceId first_place_of(const Blueprint *blueprint, int rank);

/* Only rank 0 has the files. Tensors to and from them pass through this place, which is `place` itself
 * if that is on rank 0. */
PlaceId io_device_for(const Blueprint *blueprint, PlaceId place);

/* The steps of blueprint_make, in order. */
bool assign_devices(Blueprint *blueprint, const Placement *placement, Error *error);
bool fall_back_to_cpu(Blueprint *blueprint, const Placement *placement, Error *error);
void find_active_values(Blueprint *blueprint);
void place_state(Blueprint *blueprint);
