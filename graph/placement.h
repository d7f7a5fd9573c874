/* Where the user wants things to run. Devices are plain names here; nothing is opened. */
#pragma once

#include "base/names.h"

/* Kinds that plugins add are numbered as device_kind_add is told of them. */
typedef enum {
    DEVICE_CPU,
    DEVICE_CUDA,
    DEVICE_OPENCL,
    DEVICE_FIRST_PLUGIN,
    DEVICE_KIND_COUNT = 32
} DeviceKind;

enum { MAX_RANKS = 1024, MAX_DEVICE_INDEX = 1023 };

/* One device of one process: "1/cuda:0". */
typedef struct {
    int rank;
    DeviceKind kind;
    int index;
} Place;
typedef VEC(Place) PlaceVec;
typedef int PlaceId; /* an index into a run's places */

/* A device as written: [RANK/]KIND[:INDEX][*WEIGHT], or `all`. */
typedef struct {
    Place place; /* rank NONE: on every rank */
    double weight;
    bool is_all;
    Span span;
} DeviceName;
typedef VEC(DeviceName) DeviceNameVec;

/* A device's part of a node's rows. Under tensor parallelism, a set of devices of one kind stands for it. */
typedef struct {
    PlaceId place; /* of a set, its first member */
    double weight;
    IntVec members; /* of a set; else none. A node's sets are of one size */
} Share;
typedef VEC(Share) ShareVec;

static inline int share_size(const Share *share)
{
    return share->members.count ? share->members.count : 1;
}

static inline PlaceId share_member(const Share *share, int member)
{
    return share->members.count ? share->members.items[member] : share->place;
}

/* The same devices, with the same rows. */
bool shares_equal(ShareVec a, ShareVec b);

typedef enum { STRATEGY_AUTO, STRATEGY_DATA, STRATEGY_PIPELINE, STRATEGY_SHARDED } Strategy;
extern const char *const strategy_names[]; /* ends with NULL */

/* Which activations the backward pass makes again. */
typedef enum { RECOMPUTE_AUTO, RECOMPUTE_NONE, RECOMPUTE_ALL, RECOMPUTE_PATTERNS } RecomputeMode;

typedef struct {
    RecomputeMode mode;
    PatternVec patterns; /* of nodes and blocks */
} Recompute;

typedef struct {
    Pattern pattern;
    DeviceNameVec devices;
} Pin;

/* It runs from the node that `first` names, or from the first node of that block, until the next stage. */
typedef struct {
    Pattern first;
    DeviceNameVec devices;
} PipelineStage;
typedef VEC(PipelineStage) PipelineStageVec;

typedef struct Cluster Cluster;

/* Among which CUDA devices NCCL runs the collectives, in place of trees. */
typedef enum { NCCL_NOWHERE, NCCL_WITHIN_RANKS, NCCL_EVERYWHERE } NcclScope;

typedef struct {
    DeviceNameVec devices; /* empty: cpu:0 */
    Strategy strategy;
    VEC(Pin) pins; /* a later one wins */
    int ranks;     /* 0: one more than the highest rank named */

    int tensor_parallel; /* the devices in a set; 0 if it is not given */
    Recompute recompute;

    PipelineStageVec stages;    /* they settle what `auto` and `pipeline` would decide */
    DeviceNameVec chosen_among; /* if not empty, `stages` is ignored unless `devices` names just these */
    /* The rest of what `auto` chose, which holds only with those stages. 0 counts as 1. */
    int chosen_tensor_parallel, chosen_microbatches;
    bool shards_state; /* as STRATEGY_SHARDED does */

    const Cluster *cluster;     /* NULL: the machines at hand */
    double memory_limit;        /* bytes for each device; 0: none */
    const int *machine_of_rank; /* equal for ranks that share a machine; NULL: none are known to */
    NcclScope nccl;
} Placement;

/* For qsort and bsearch: by rank, kind and index. */
int compare_places(const void *a, const void *b);

bool device_kind_parse(const char *word, Span span, DeviceKind *kind, Error *error);
bool device_name_parse(const char *text, Span span, DeviceName *name, Error *error);

/* What an installation can say about its devices without opening one. */
typedef struct {
    const char *const *(*layers_of)(DeviceKind kind); /* as a plugin's `layers`; NULL: all */
    int (*count_gpus)(void);
} DeviceCatalog;

/* Both are for the whole process, and come before any other thread starts. Without them, there are only the
 * three usual kinds, which run every op, and no GPU. A known name, and any past the limit, is ignored. */
void device_kind_add(const char *name);
void set_device_catalog(DeviceCatalog catalog);

int device_kind_count(void);
/* NONE for an unknown name. */
int device_kind_find(const char *name);
bool kind_runs_every_layer(DeviceKind kind);
/* The CPU, CUDA or OpenCL, which have the same ops. */
bool kind_is_shipped(DeviceKind kind);
/* The last two of those. */
bool kind_is_shipped_gpu(DeviceKind kind);
bool kind_runs_layer(DeviceKind kind, const char *op);
/* Without their spans, so that the copy may outlive the text. */
DeviceNameVec device_names_copy(Arena *arena, DeviceNameVec names);
/* The list with `all` replaced by every GPU and the CPU. */
DeviceNameVec spell_out_devices(Arena *arena, DeviceNameVec names);

const char *device_kind_name(DeviceKind kind);
/* "cuda:0" */
Label format_device(Place place);
/* "1/cuda:0", or just the device when there is one rank. */
Label format_place(Place place, int ranks);
/* As it is written in a model, with its weight. */
Label format_device_name(DeviceName name, int ranks);
