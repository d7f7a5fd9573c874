/* The user's net, flat: one node for each op after blocks and `repeat` are expanded, with shapes checked,
 * and the table of its state. Dimension 0 of its values is the global batch. */
#pragma once

#include "base/map.h"
#include "graph/data.h"
#include "graph/op.h"

typedef enum {
    INIT_DEFAULT, /* only in a LayerCall: as the op does in PyTorch */
    INIT_ZEROS,
    INIT_ONES,
    INIT_CONSTANT, /* `scale` */
    INIT_NORMAL,   /* deviation `scale` */
    INIT_UNIFORM,  /* within ±scale */
    /* Only in a LayerCall; the state table holds what they come to: */
    INIT_KAIMING_NORMAL,
    INIT_XAVIER_UNIFORM,
} InitKind;

typedef struct {
    InitKind kind;
    double scale;
} Init;

typedef enum { STATE_PARAMETER, STATE_STATISTIC, STATE_MOMENT, STATE_AVERAGE, STATE_CACHE } StateRole;

/* A tensor that lasts from step to step. F32 unless it is stored in 16 bits; a GPU may also keep a rounded
 * copy. */
typedef struct {
    const char *name; /* as in a PyTorch state_dict */
    StateRole role;
    Shape shape;
    Init init;
    int layer;       /* the first node that uses it */
    ValueId value;   /* in the net's block */
    bool is_adapter; /* LoRA's A or B */
    /* Of a parameter that no plan changes: the type that its file has, if that is one of 16 bits. It may then
     * stay so in memory. Set before the blueprint is made. */
    ElementType stored_type;
} StateTensor;
typedef VEC(StateTensor) StateVec;

/* What is known about a node of the net besides its arithmetic. */
typedef struct {
    Span span;
    DeviceNameVec devices; /* its own `device`, else its nearest block's; or empty */
    bool has_own_devices;
    bool is_adapter; /* part of the adapter of the last layer that is not, with which it stays */
} Layer;

/* A linear layer under LoRA (graph/lora/adapt.h). It acts as if its weight were W + scale · B·A, or the
 * transpose of that product if the layer is `transposed`. */
typedef struct {
    int layer;        /* the node, whose name is PEFT's MODULE */
    int weight, a, b; /* state tensors: W, A[rank, in] and B[out, rank] */
    double scale;
} LoraAdapter;

typedef struct {
    const char *name;
    ValueId value;
} NamedValue;

typedef struct Decoding Decoding;

enum { FROM_DATA = 1, FROM_STATE = 2 };

typedef struct {
    Block block;       /* starts with one `input` node for each input, in order */
    VEC(Layer) layers; /* one for each node of the block */
    IntVec origins;    /* by value: FROM_DATA and FROM_STATE, as it is computed from either */
    StateVec state;
    VEC(LoraAdapter) adapters;
    int64_t rows;
    int input_count;
    VEC(NamedValue) names;   /* all that `--output` may name: inputs, nodes, blocks, repeats */
    VEC(NamedValue) outputs; /* what `predict` gives by default; none if it cannot be known */
    Map name_index, state_index;
    const Decoding *decoding; /* NULL unless it generates with a cache; see graph/decoding/decoding.h */
} Net;

/* One op, as the model file calls it. */
typedef struct {
    const Op *op;
    const char *name;          /* the full, dotted name */
    Setting *settings;         /* of the right types and ranges, the required ones present */
    const Span *setting_spans; /* where each was written (zeroed for a default); may be NULL */
    IntVec inputs;             /* ValueIds */
    Init init;
    Layer layer;

    /* Given the full name of a state tensor that the node needs, returns the entry to share in its
     * place, or NONE. May be NULL. */
    int (*find_shared)(void *context, const char *name);
    void *context;
} LayerCall;

/* Everything that a net holds lives in `arena`; the strings and lists given to it must too. */
Net *net_new(Arena *arena, int64_t rows);

/* Inputs come before any layer. */
bool net_add_input(Net *net, const InputSpec *input, ValueId *result, Error *error);

/* Checks the number, types and shapes of the inputs, declares the op's state and adds the node.
 * Both functions also give the result its name, as net_name_value does. */
bool net_add_layer(Net *net, const LayerCall *call, ValueId *result, Error *error);

/* A later use of a name replaces an earlier one. */
void net_name_value(Net *net, const char *name, ValueId value);
/* Both give NONE for an unknown name. State is also found under the names of nodes that share it. */
ValueId net_find_value(const Net *net, const char *name);
int net_find_state(const Net *net, const char *name);

/* Whether all that reads this integer input ignores one and the same label. */
bool net_ignored_label(const Net *net, int input, int64_t *label);

/* Extends `is_needed`, which has an entry for each value, to all that the marked ones are computed from. */
void net_mark_ancestors(const Net *net, bool *is_needed);
/* Sets the role of each input. Unless a loss or a metric says which is the prediction, the features are what
 * the outputs need. */
void net_assign_roles(const Net *net, InputSpecVec inputs);

/* Trained or frozen, without running statistics; shared ones count once. */
int64_t net_parameter_count(const Net *net);
