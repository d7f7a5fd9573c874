/* An op is one descriptor: attributes, shape rule, decomposition, gradient and cost. Kernels belong to back
 * ends. graph/ops/ops.h lists every op with its operands. */
#pragma once

#include "graph/block.h"
#include "graph/work.h"

typedef enum {
    ATTR_INT,
    ATTR_FLOAT,
    ATTR_BOOL,   /* 0 or 1 */
    ATTR_CHOICE, /* an index into `choices` */
    ATTR_SIZE,   /* height and width: always two integers, though users may write one */
    /* Lists: */
    ATTR_INTS,
    ATTR_FLOATS,
    ATTR_FORMULA, /* the bytes of a formula's text; see graph/formula/parse.h */
    ATTR_NAME,    /* the bytes of another node's full name */
    ATTR_PROGRAM, /* the numbers of a formula's instructions; see dfrun/formula.h */
} AttributeType;

/* Bounds, both included. A zeroed Range allows everything. */
typedef struct {
    double min, max;
} Range;

#define MAX_SIZE 2147483647.0
/* Floats, and so formulas, count exactly up to here. */
#define MAX_EXACT_INDEX (1 << 24)
#define AT_LEAST(bound)                                                                                      \
    {                                                                                                        \
        bound, MAX_SIZE                                                                                      \
    }

typedef struct {
    const char *name;
    AttributeType type;
    double default_value;       /* the default, unless required or optional */
    bool is_required;           /* there is no default */
    bool is_optional;           /* has no default: the shape rule fills it in, unless it is a list, or: */
    bool may_stay_absent;       /* the op knows what that means */
    bool is_internal;           /* set by passes; users cannot write it */
    Range range;                /* for each number */
    const char *const *choices; /* ends with NULL */
    const char *help;
} Attribute;

typedef enum {
    ROLE_LAYER,     /* users write it, and other nodes read its result */
    ROLE_PARAMETER, /* users write it; it only gives a name to a trained tensor */
    ROLE_LOSS,      /* users write it; feeds nothing, is reported and minimised */
    ROLE_METRIC,    /* users write it; feeds nothing, is reported */
    ROLE_KERNEL,    /* made by passes, and run by a back end */
    ROLE_ENGINE,    /* made by passes, and run by the engine itself */
} OpRole;

enum { ANY_NUMBER = 1 << 16 };

/* Where a node and its producer run. */
typedef struct {
    int64_t rows; /* the most that one device takes at once */
    bool is_on_cpu;
    bool is_on_plugin; /* one from elsewhere, which may know ops only by name */
} Absorption;

typedef struct Dimensions Dimensions;
typedef struct Narrowing Narrowing;
typedef struct Inference Inference;
typedef struct Builder Builder;
typedef struct Operands Operands;

struct Op {
    const char *name;
    const char *help; /* NULL unless users may write it */
    OpRole role;
    const Attribute *attributes;
    int attribute_count;

    int min_inputs, max_inputs; /* in a model file, where parameters are not counted */
    bool takes_integers;        /* as its first input; a loss's target is the shape rule's business */
    bool looks_up_integers;     /* likewise, but its result holds floats */
    bool takes_any_type;        /* the shape rule checks its inputs' types, if they matter */
    bool reads_any_label;  /* an integer that names no class, such as an ignored label, does it no harm */
    bool reads_only_shape; /* its result does not depend on its input's values */
    bool takes_parameters; /* a `parameter` node may be an input */
    bool keeps_bytes;      /* the output is the first input's elements in the same order */
    bool has_init;         /* the node's `init` key applies */
    bool passes_through;   /* outside training, its result is its input */
    bool may_change_later; /* its attributes follow the input's size, or matter only in training */
    bool has_no_target;    /* a loss or metric whose inputs are terms, not a prediction and a target */
    bool is_host_metric;   /* no plan has it: rank 0 computes it from its inputs (run/infer/host_metrics.h) */
    bool prefers_lower;    /* a metric that measures an error */

    /* The shape rule: checks the inputs, declares parameters and gives the result's shape. */
    bool (*infer)(Inference *inference);

    /* The operands of a node in a plan, a word each: "float f32 f32? -> float". `f64[2]` fixes the shape,
     * `f32/i32` allows either type, `same` is the first input's, and `state` is an f32 tensor that changes
     * in place, and so is on both sides. The last may end in `?` (optional) or `*` (any number). A bar
     * separates alternatives. NULL: it is always decomposed, and no back end sees it.
     * `float` is f32, or bf16 if it has rows, and `any` adds i32 and f64 to that. `rounded`, `factor`,
     * `filter` and `term` are explained with Rounding, in graph/operands.h.
     * A frozen weight may be stored as bf16 or f16. The CPU's kernel must read it so at a `factor` or a
     * `stored` operand, and a GPU's if it is bf16; any other operand gets a widened copy. `bytes` is whatever
     * the engine moves. */
    const char *signature;
    /* Of a node that reads bf16: whether a `float` result may be stored so too. NULL: it may. */
    bool (*rounds)(const Block *block, const Node *node, int result);
    /* Whether the shapes of those operands agree with each other and with the attributes. */
    bool (*fits)(const Operands *operands);
    /* Its output may be state, which it replaces without reading, as a copy does. */
    bool overwrites_state;
    /* NULL, or its gradient op, dy y → dx, if back ends may keep just a bit mask of y for that op. Only one
     * such node may then read a result, and only as y. */
    const Op *mask_reader;

    /* Of an element-wise op: its whole meaning, as text for graph/formula/parse.h. Its gradient, its kernels
     * and its export follow from this. */
    const char *formula;
    /* A name for the gradient of such an op with one input, so that a back end may know it; and back. */
    const Op *gradient_op, *forward_op;

    /* NULL, or emits other ops that compute the same, and gives each result in `y`; see graph/decompose.h.
     * They serve wherever a back end or the exporter lacks the op, and give the gradient if it has no rule.
     */
    void (*decompose)(Builder *builder, const Node *node, ValueId *y);
    /* NULL, or the op that plans give this node, with the same attributes. A form that back ends of the
     * plain op would misread needs a name of its own. */
    const Op *(*variant)(const Block *block, const Node *node);
    /* NULL, or may turn the node into one that also does the work of `producer`, and says whether it did.
     * That writes its first input, which nothing else in the plan reads, on the same devices. */
    bool (*absorb)(Builder *builder, const Node *producer, Node *node, Absorption where);
    /* The shipped GPUs take its decomposition, though they have all else that the CPU has. */
    bool has_cpu_kernel_only;

    /* Labels its operands' dimensions; see graph/sharding/dimensions.h. NULL: only its rows can be split. */
    void (*dimensions)(Dimensions *dimensions);
    /* NULL, or fits the attributes of a node to one member's share of a label. The node already has that
     * member's operands. It may emit nodes that prepare an input. */
    void (*narrow)(Builder *builder, Node *node, const Narrowing *share);
    /* NULL, or whether a layer that several members share is decomposed, since its parts can be split. */
    bool (*splits_in_parts)(const Block *block, const Node *node);

    /* Emits what training runs in place of `node`, writing the same output. NULL: the node itself. */
    void (*train)(Builder *builder, const Node *node);

    /* Emits nodes for dx[k], the gradient of each input k that the builder wants, given the output's
     * gradient dy (NONE for a loss). NULL: no gradient passes, unless through its decomposition, which is how
     * several results get theirs. */
    void (*gradient)(Builder *builder, const Node *node, ValueId dy, ValueId *dx);

    /* Arithmetic operations. NULL: about one for each element. */
    double (*flops)(const Block *block, const Node *node);
    /* Which of a device's rates applies to `flops`. NULL: WORK_GEMM. */
    WorkKind (*work_kind)(const Block *block, const Node *node);
    /* How many times longer they take than that rate says. 0 counts as 1. */
    double slowdown;
    /* Floats that a back end keeps for the gradient, for each element of the result and as long as that. */
    int kept_floats;
};

#define ATTRIBUTES(table) .attributes = (table), .attribute_count = COUNT_OF(table)
#define OPERANDS(words, rule) .signature = (words), .fits = (rule)

/* Every op, in the order of graph/ops/ops.h. */
extern const Op *const all_ops[];
extern const int op_count;

/* NULL if there is none. */
const Op *op_find(const char *name);
bool op_is_public(const Op *op);
/* Whether it is a loss or a metric. */
bool op_is_reported(const Op *op);
/* Whether it changes state in place. */
bool op_changes_state(const Op *op);

/* NONE if the op has no such attribute. */
int op_attribute_index(const Op *op, const char *name);
/* Every attribute at its default; the required and optional ones are absent. */
Setting *op_default_settings(Arena *arena, const Op *op);
/* Copies the numbers. One number for a size stands for both. */
void op_set(Arena *arena, const Op *op, Setting *settings, const char *name, const double *numbers,
            int count);
void op_set_number(Arena *arena, const Op *op, Setting *settings, const char *name, double number);

/* For a metric: whether a larger value is a better one. */
bool node_prefers_higher(const Node *node);
/* The text of an ATTR_FORMULA or an ATTR_NAME. */
char *setting_text(Arena *arena, Setting setting);

double node_flops(const Block *block, const Node *node);
