/* Compiling a Program. Nodes are first gathered into chains (fusion.c); then each chain is lowered as one
 * kernel by the function that compiler.c lists for its leading op. A lowering names the layout that it wants
 * for each operand, and layouts.c adds whatever reorders that takes. */
#pragma once

#include "devices/cpu/context.h"
#include "graph/ops/ops.h"

enum { MAX_GROUP_SIZE = 6 };

/* Nodes that become one kernel. No op is in it twice. */
typedef struct {
    int count;
    NodeId nodes[MAX_GROUP_SIZE]; /* the leader first */
    NodeId runs_at;               /* where the kernel runs */
} FusionGroup;

/* A value in another layout than its own. */
typedef struct {
    Layout layout;
    BufferId buffer;
    int version;
} LayoutCopy;

typedef struct {
    IntVec readers;
    NodeId writer;    /* the last one, or NONE */
    IntVec accessors; /* of a root: the nodes that read or write it or its views, in order */
    IntVec writers;   /* of a root: those of them that write */
    int version;      /* of a root: how often it has been written so far */

    Layout layout; /* unless it is state */
    VEC(LayoutCopy) copies;
    bool is_aliased;    /* another value that may still be needed has the same bytes */
    bool is_recomputed; /* never stored: its readers work it out from what its writer read */

    /* What the forward pass keeps in place of this value, or NONE: */
    BufferId relu_mask;   /* of a ReLU's result; after pooling if that was fused */
    BufferId argmax;      /* of `pool`, which read it */
    BufferId x_at_argmax; /* see BatchNormJob */
    const Node *pool;
} ValueFacts;

typedef struct {
    Context *context;
    Program *program;
    const Block *block;
    Arena *arena;         /* for what dies with the compiler */
    ValueFacts *values;   /* by ValueId */
    FusionGroup **groups; /* by NodeId; each node of the program is in one */
    Error *error;
    bool has_failed;
} Compiler;

/* A result that its value cannot take as it is made. */
typedef struct {
    ValueId value;
    LayoutCopy source;
} WriteBack;

/* A kernel in the making. One with nothing to run is dropped. */
typedef struct {
    Compiler *compiler;
    const Loops *loops;
    const FusionGroup *group;
    const Node *node; /* the chain's leader */
    bool is_bf16;     /* its images hold bf16, and its products round to that */
    Kernel kernel;
    KernelCode *code;
    VEC(WriteBack) write_backs;
} Lowering;

typedef void LowerOp(Lowering *lowering);

/* fusion.c */

void find_fusion_groups(Compiler *compiler);
/* These three give NULL if there is none. */
const Node *group_member(const Compiler *compiler, const FusionGroup *group, const Op *op);
const Node *find_reader(const Compiler *compiler, ValueId value, const Op *op);
/* The member with this op of the chain that writes the value. */
const Node *fused_with_writer(const Compiler *compiler, ValueId value, const Op *op);
/* For a gradient that a chain of batch_norm_grad_sums makes: whether anything reads it but that chain and
 * the same norm's batch_norm_grad_input, which can make it again. */
bool is_needed_elsewhere(const Compiler *compiler, const FusionGroup *group, ValueId value);

/* lowering.c */

Lowering lowering_begin(Compiler *compiler, const FusionGroup *group, const char *name);
void lowering_end(Lowering *lowering);

/* Makes the lowering narrow if the device computes in bf16 and the condition holds. Before any stage. */
void use_bf16_if(Lowering *lowering, bool condition);

/* A zeroed job that lasts as long as the kernel. */
#define new_job(lowering, type) arena_new((lowering)->compiler->program->arena, type, 1)

/* `slot` is the address of a pointer in a job; each launch points it at the buffer. */
void read_buffer(Lowering *lowering, void *slot, BufferId buffer);
void write_buffer(Lowering *lowering, void *slot, BufferId buffer);
BufferId write_new_buffer(Lowering *lowering, void *slot, int64_t bytes);
/* Lets the first buffer written take the place of `read`, if they are alike. */
void allow_overwrite(Lowering *lowering, BufferId read);

/* `work` is about the number of floats that the stage touches; it decides whether to wake the team. */
int threads_for(const Lowering *lowering, int64_t work);
void add_loop(Lowering *lowering, Loop *loop, const void *job, int64_t tasks, int64_t work);
/* For tasks that are single elements: threads get whole cache lines. */
void add_flat_loop(Lowering *lowering, Loop *loop, const void *job, int64_t elements, int64_t work);
/* Adds up `width` numbers from each thread of the last stage. */
void add_total_loop(Lowering *lowering, ThreadSums *thread_sums, int width);
/* Takes NULL, as a failure that the compiler's error describes. */
bool use_primitive(Lowering *lowering, const Primitive *primitive);

const Node *fused_node(const Lowering *lowering, const Op *op);
Shape input_shape(const Lowering *lowering, const Node *node, int index);
Shape output_shape(const Lowering *lowering, const Node *node, int index);

/* layouts.c */

/* Each binds an operand of the node in the given layout, and does nothing (NONE) if it has no such one. */
BufferId bind_input(Lowering *lowering, void *slot, const Node *node, int input, Layout layout);
BufferId bind_output(Lowering *lowering, void *slot, const Node *node, int output, Layout layout);
/* For state that changes in place. */
void bind_in_place(Lowering *lowering, void *slot, const Node *node, int input, Layout layout);
/* As `bind_output`, but where `reused` lies if this chain is the last to need that. */
void bind_output_reusing(Lowering *lowering, void *slot, const Node *node, ValueId reused, Layout layout);
/* Makes output 0 the same elements as input 0, with no kernel if that can be. */
void alias_or_copy(Lowering *lowering, Layout layout);
void add_write_back(Compiler *compiler, const FusionGroup *group, const WriteBack *write_back);

Layout current_layout(const Compiler *compiler, ValueId value);
/* The first private layout among the node's first `count` inputs, or PLAIN. */
Layout first_blocked_layout(const Lowering *lowering, const Node *node, int count, bool allows_padding);
/* The same, and makes the lowering narrow if that layout is. */
Layout adopt_layout(Lowering *lowering, int count, bool allows_padding);
/* For state that has none yet. */
void suggest_layout(Lowering *lowering, ValueId state, Layout layout);
Layout image_layout(const Lowering *lowering, Shape shape);
/* With padding. */
int64_t stored_elements(const Compiler *compiler, ValueId value, Layout layout);

/* The drafters, and what they share */

LowerOp lower_activation, lower_activation_grad, lower_scale, lower_dropout, lower_sum, lower_binary;
LowerOp lower_softmax, lower_softmax_grad, lower_loss, lower_loss_grad, lower_class_count;
LowerOp lower_broadcast, lower_reduction, lower_concat, lower_slice, lower_slice_grad, lower_transpose;
LowerOp lower_alias, lower_assign, lower_sum_of_squares, lower_sgd_update, lower_adam_update;
LowerOp lower_linear, lower_linear_grad_input, lower_linear_grad_weight, lower_matmul, lower_convolution;
LowerOp lower_pool, lower_pool_grad, lower_batch_norm, lower_batch_norm_grad;
LowerOp lower_embedding, lower_positional_embedding, lower_layer_norm, lower_layer_norm_grad, lower_attention;

/* strided.c: the node's inputs combined from the left, each broadcast to the result's shape. */
void lower_broadcasting(Lowering *lowering, Combination how, float factor);
/* Adds the stage that sums a plain x of `shape` over the dimensions whose bits are in `summed`. */
void add_reduction(Lowering *lowering, ReduceJob *job, Shape shape, unsigned summed);
/* A walk over `shape` that stands still. */
Walk walk_over(Shape shape);
/* Makes `operand` step through a plain tensor of `shape`, broadcast to the walk, of items of `unit`. */
void walk_through(Walk *walk, int operand, Shape shape, int64_t unit);

/* convolution.c: binds the node's operands as blocked images and a tiled weight. `slots` is indexed by
 * PrimitiveArgument. Also adds the stage for the gradient of a bias. */
void bind_blocked_convolution(Lowering *lowering, const Convolution *conv, void *const *slots);

/* winograd.c */
bool suits_winograd(const Convolution *conv);
void lower_winograd(Lowering *lowering, const Convolution *conv);

/* pooling.c */
Image image_of(const Lowering *lowering, Shape shape);
/* For a pooling or convolution node, or a gradient of one. */
Window window_of(const Node *node, Shape x, Shape y);
BufferId write_argmax(Lowering *lowering, Argmax *argmax, Image image, const Window *window);
void read_argmax(Lowering *lowering, Argmax *argmax, BufferId buffer, const Window *window);
bool same_pooling(const Node *a, const Node *b);
