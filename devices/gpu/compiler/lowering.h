/* Lowering turns a node, and the later ones that it absorbs, into one Kernel: a list of calls, which is
 * worked out once from the shapes. Nodes are lowered in their order. A lowering asks for each operand in the
 * format that it wants, and a conversion is added where the value is in another.
 *
 * An op with a formula or a decomposition needs nothing here. For another, give it a row in a file of lower/,
 * and put its kernels in kernels/. */
#pragma once

#include "devices/gpu/compiler/calls.h"
#include "devices/gpu/kernels/dialect.h"
#include "graph/ops/ops.h"

typedef struct GpuCompiler GpuCompiler;

typedef struct {
    GpuCompiler *compiler;
    const Block *block;
    Arena *arena;     /* freed when compiling ends */
    const Node *node; /* the anchor, at whose position the kernel runs */
    bool allows_bf16; /* products may round their factors to it */

    /* The rest is for this folder. */
    IntVec members; /* the anchor first */
    Kernel kernel;
    Calls *calls;
    const char *defines;              /* for the next launch */
    int64_t most_indices;             /* likewise */
    VEC(Tensor) table;                /* likewise */
    Tensor workspace;                 /* that its library calls share */
    StringVec methods;                /* but for plain kernels */
    const char *declined_by, *reason; /* of the first library that declined */
    VEC(struct WrittenValue) written;
} GpuLowering;

/* How an op is lowered. Each file in lower/ has a table of these, which ends with a zeroed one. */
typedef struct {
    const Op *op;
    void (*lower)(GpuLowering *lowering);
    /* In place of `lower`, for a pattern of nodes that begins with this op; it is tried first. It may absorb
     * nodes and then give up, but must return true once it has asked for an operand. */
    bool (*lower_pattern)(GpuLowering *lowering);
    /* Element-wise ops that share a kernel with this one, and that the pass `fused` must leave under their
     * names. They count up to two nodes away. */
    const Op *joins_before[2], *joins_after[2];
} GpuOp;

/* fusion.c */

/* Has the kernel do the work of a later node too, if that can be moved up to the anchor. False for NULL. */
bool absorb(GpuLowering *lowering, const Node *node);
/* The first node of this op that reads the value and has not been lowered or absorbed, or NULL. */
const Node *later_reader(const GpuLowering *lowering, ValueId value, const Op *op);
/* The node that reads the value, if nothing else does, not even through a view; else NULL. */
const Node *only_reader(const GpuLowering *lowering, ValueId value);
/* Whether it is an `add` of two values of its result's shape. False for NULL. */
bool is_plain_addition(const GpuLowering *lowering, const Node *node);
/* The next node after `node` that has not been lowered or absorbed, or NULL. */
const Node *next_node(const GpuLowering *lowering, const Node *node);
/* Whether something outside this kernel still needs the value, so that it must be stored. */
bool is_needed_later(const GpuLowering *lowering, ValueId value);

/* Whether the device has a backward pass in this plan. */
bool is_training(const GpuLowering *lowering);

/* operands.c. A ValueId may be NONE, which gives an absent tensor. Asking twice gives the same. */

/* NONE if the node has no such operand. */
ValueId input_of(const Node *node, int index);
ValueId output_of(const Node *node, int index);
Shape shape_of_value(const GpuLowering *lowering, ValueId value);
ElementType type_of_value(const GpuLowering *lowering, ValueId value);
/* Whether the anchor reads or writes any. */
bool has_bf16_operand(const GpuLowering *lowering);
/* Whether the anchor, a product with this weight or its gradient, rounds its factors to bf16. With a narrow
 * weight it does so only if an operand is bf16 already. */
bool rounds_factors(const GpuLowering *lowering, Shape weight);
/* The layout that it has now. */
TensorLayout layout_of_value(const GpuLowering *lowering, ValueId value);

/* LAYOUT_CHANNELS_LAST if the last value of this shape that a kernel wrote has that, else LAYOUT_PLAIN. A
 * gradient whose op does not read the forward value does best to lie as that did. */
TensorLayout order_of_last_like(const GpuLowering *lowering, Shape shape);
/* Gives state this layout, unless it has one. Returns the one that it has. */
TensorLayout settle_layout(GpuLowering *lowering, ValueId state, TensorLayout layout);

/* State takes the layout in which it is first asked for, but only a rounded copy takes padding. */
Tensor read_value_as(GpuLowering *lowering, ValueId value, Format format);
/* The value takes this layout, unless it must be plain. State that changes in place must be asked for in the
 * format that it has. */
Tensor write_value_as(GpuLowering *lowering, ValueId value, Format format);
/* In the value's own type. */
Tensor read_value(GpuLowering *lowering, ValueId value, TensorLayout layout);
Tensor write_value(GpuLowering *lowering, ValueId value, TensorLayout layout);

/* A member's operands, plain, and in their own types: */
Tensor read_input_of(GpuLowering *lowering, const Node *node, int index);
Tensor write_output_of(GpuLowering *lowering, const Node *node, int index);
/* The anchor's: */
Tensor read_input(GpuLowering *lowering, int index);
Tensor write_output(GpuLowering *lowering, int index);
Shape shape_of_input(const GpuLowering *lowering, int index);
Shape shape_of_output(const GpuLowering *lowering, int index);

/* `out` may get the memory of `in`, if nothing needs that later and they have one size and type. */
void work_in_place(GpuLowering *lowering, Tensor out, Tensor in);

/* Plain, and with memory for just this kernel, unless it is saved. */
Tensor new_scratch(GpuLowering *lowering, ElementType type, Shape shape);
/* Keeps scratch space, such as a mask or an argmax, for the gradient of `node`, which has `value` as an
 * operand too. */
void save_for_gradient(GpuLowering *lowering, const Node *node, ValueId value, Tensor scratch);
typedef struct {
    const Node *node; /* NULL if nothing was saved */
    Tensor tensor;
} Saved;
/* What a node of this op saved last with the value. This does not yet count as reading it; read_saved does.
 */
Saved find_saved(const GpuLowering *lowering, ValueId value, const Op *op);
Tensor read_saved(GpuLowering *lowering, Saved saved);

/* Copies a table to the device. */
Tensor upload_constants(GpuLowering *lowering, const void *bytes, size_t size);

/* Of the anchor; 0 where its op has no such attribute, or it is absent. */
double float_attribute(const GpuLowering *lowering, const char *attribute, int index);
int64_t int_attribute(const GpuLowering *lowering, const char *attribute, int index);

/* convert.c */

/* Copies between two tensors of one shape, in any formats, and zeroes the padding. Only floats change type.
 */
void add_conversion(GpuLowering *lowering, Tensor to, Tensor from);

/* launches.c */

/* Defines a macro for the next launch. Each new value costs a compilation, so sizes belong in the job. */
void specialise(GpuLowering *lowering, const char *name, int64_t value);
/* The next launch counts up to this, which may be more than any of its operands has elements. */
void cover_indices(GpuLowering *lowering, int64_t count);
/* The kernel is compiled for its operands' types, and for which are present. Those at the end may be left
 * out. */
void add_launch(GpuLowering *lowering, const char *kernel, int64_t groups, const void *job, size_t job_size,
                const Tensor *operands, int count);
#define LAUNCH(lowering, kernel, groups, job, ...)                                                           \
    add_launch(lowering, #kernel, groups, &(job), sizeof(job), TENSORS(__VA_ARGS__))
/* The same for a kernel whose text was generated. It is never contracted. */
void add_generated_launch(GpuLowering *lowering, const char *kernel, const char *text, int64_t groups,
                          const void *job, size_t job_size, const Tensor *operands, int count);
/* Gives the next launch any number of further tensors, which it finds with TABLE_OPERAND. */
void set_table(GpuLowering *lowering, const Tensor *tensors, int count);

/* For a kernel with a grid-stride loop (FOR_EACH) over `count` elements. */
int64_t groups_for(int64_t count);
/* The least power of two that is not below `count`, or `most`. */
int64_t power_of_two_for(int64_t count, int64_t most);

typedef struct {
    LibraryPlan planned; /* zeroed if no library takes the problem */
    size_t workspace_bytes;
} LibrarySolution;

/* Whether the driver has a library for such problems at all. */
bool has_library(const GpuLowering *lowering, ProblemKind kind);
/* A library's reason for declining ends up in the kernel's method. */
LibrarySolution ask_library(GpuLowering *lowering, ProblemKind kind, const void *problem);
void add_library_call(GpuLowering *lowering, LibrarySolution solution, const Tensor *operands, int count);
/* Names, for profiles, a way of working that is neither a library's nor the obvious kernel. */
void note_method(GpuLowering *lowering, const char *method);
