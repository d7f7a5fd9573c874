/* What all plans of a run must agree on: where each layer runs, what is trained, and where state lives.
 * It is decided once, from the parsed net, and needs no device to be present. */
#pragma once

#include "graph/net.h"
#include "graph/plan.h"
#include "graph/recipe.h"
#include "graph/sharding/sharding.h"
#include "rewrite/partition/groups.h"

/* What one member of a set has of a state tensor, as a dense tensor of its own; or all of it. */
typedef struct {
    int state, member; /* member_ranges says which elements it has */
    Shape shape;
    IntVec holders;       /* the places that read it, in their group's order. None for a moment or average */
    const int *holder_at; /* by place: its position among the holders, or NONE */
    const Group *group;   /* of the holders */
    bool is_replicated;   /* each holder has a slot for all of it; else only its shards have slots */
    /* Of a parameter that is trained or sharded, of a moment and of an average. Only a shard's owner gets its
     * summed gradient, keeps its optimizer state and its average, and updates it. */
    StateShardVec shards;
    int first_slot; /* slots follow in the order of the holders, or else of the shards */
    int bucket;     /* NONE unless its shards have several owners to choose from */
} StatePart;

/* Where one state tensor lives. */
typedef struct {
    Sharding sharding;
    VEC(StatePart) parts;                   /* by member, without those at the end that get nothing */
    int moments[MAX_MOMENTS], moment_count; /* the optimizer's state for it, as entries of the table */
    int average;  /* likewise, its moving average under `train.ema`. NONE for what training cannot change */
    int averaged; /* of such an average, its tensor; else NONE */
} StatePlacement;

/* Parts with the same holders, whose gradients and weights travel together. */
typedef struct {
    VEC(const StatePart *) parts;
    const int64_t *bounds; /* of the holders' shards, with the parts laid end to end */
} StateBucket;

typedef struct {
    Arena *arena; /* borrowed; also holds the plans that are built from this */
    const Net *net;
    const Recipe *recipe;

    PlaceVec places; /* by rank, with at least one for each */
    int ranks;
    /* Equal for ranks that share a machine; NULL: none do. It must be set before place_state. */
    const int *machine_of_rank;
    ShareVec *shares;      /* by layer */
    const char **reasons;  /* by layer */
    const bool *is_shared; /* by layer: its shares are sets. NULL if none's are */
    int set_size;          /* of the strategy's sets; 1 without tensor parallelism */
    bool shards_state;     /* a holder keeps only its shard of a parameter */
    NcclScope nccl;
    Recompute recompute;
    const bool *recomputed_layers; /* by layer, under RECOMPUTE_AUTO: those that must be to fit; NULL: none */
    double heap_bytes;             /* that rank 0 has with its data open; 0 until then */
    StringVec fallbacks;           /* notes on ops that a device lacks, and that the CPU runs instead */
    int offered_ranks; /* `auto` may use only the first of them, and the others are then no part of the run */
    DeviceNameVec offered;  /* `placement.devices`, each with its rank */
    bool *is_free;          /* by layer: the strategy places it */
    bool awaits_auto;       /* `auto` has not chosen yet, so the shares are those of `data` */
    bool has_chosen_stages; /* those that `auto` chose, now or in an earlier run */

    Block decomposed;   /* the net, for training */
    bool *is_frozen;    /* by tensor of the net's state */
    bool *has_gradient; /* by value of `decomposed`: it depends on a trained parameter, and a loss on it */

    /* The net's, its caches, the optimizer's, then the averages; `stored_type` is that of its slots. */
    StateVec state;
    StatePlacement *state_placements; /* by state tensor */
    const Sharding *shardings;        /* by tensor of the net's state */
    StateBucket *buckets;
    int *rounded_slots; /* by slot: that of its rounded copy, or NONE. NULL in fp32 */
    int slot_count, bucket_count;
} Blueprint;

/* Borrows the net and the recipe. */
Blueprint *blueprint_make(Arena *arena, const Net *net, const Recipe *recipe, const Placement *placement,
                          Error *error);

bool is_trained(const Blueprint *blueprint, int state);
bool has_averages(const Blueprint *blueprint);
/* The tensor whose initial values this one starts from, if that is the net's: itself, or what it averages. */
int initial_source(const Blueprint *blueprint, int state);
int64_t trained_parameter_count(const Blueprint *blueprint);
/* Under `precision: bf16`, a shipped GPU keeps a rounded copy of each weight that its products read. This is
 * that copy's slot, or NONE; also for a `slot` of NONE. */
int rounded_slot(const Blueprint *blueprint, int slot);
/* As decompose_net, with the layers that sets share in the form in which they can be split. */
Block decompose_shared(Arena *arena, const Blueprint *blueprint, bool is_training);

/* Splits `rows` among the shares by their weights. Earlier devices take the remainder. */
RowRange *divide_rows(Arena *arena, ShareVec shares, RowRange rows);

/* Whether some layer has several of them. */
bool cuda_devices_share_a_layer(const Blueprint *blueprint);

Group group_of(const Blueprint *blueprint, Arena *arena, IntVec places);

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
