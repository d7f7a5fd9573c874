/* Building one kernel: the buffers that it touches, and its parallel loops or oneDNN primitive. To attach a
 * node's inputs and outputs, see layouts.h. */
#pragma once

#include "devices/cpu/compiler/fusion.h"

/* A result that the kernel writes to `source`, to be reordered into the value's own layout afterwards. */
typedef struct {
    ValueId value;
    LayoutCopy source;
} WriteBack;

/* A kernel under construction. */
typedef struct {
    Compiler *compiler;
    const Loops *loops;
    const FusionGroup *group;
    const Node *node; /* the group's anchor */
    bool is_bf16;     /* its images hold bf16, and its GEMMs round their operands to bf16 */
    Kernel kernel;
    KernelCode *code;
    VEC(WriteBack) write_backs;
} Lowering;

Lowering lowering_begin(Compiler *compiler, const FusionGroup *group, const char *name);
/* Appends the kernel to the program, unless it has nothing to run. */
void lowering_end(Lowering *lowering);

/* Sets is_bf16 if the device computes in bf16 and the condition holds. Call it before adding any loop. */
void use_bf16_if(Lowering *lowering, bool condition);

/* A zeroed job that lasts as long as the kernel. */
#define new_job(lowering, type) arena_new((lowering)->compiler->program->arena, type, 1)

/* `slot` is the address of a pointer in a job; binding points it at the buffer. */
void read_buffer(Lowering *lowering, void *slot, BufferId buffer);
void write_buffer(Lowering *lowering, void *slot, BufferId buffer);
BufferId write_new_buffer(Lowering *lowering, void *slot, int64_t bytes);
/* Lets the kernel run in place: the first buffer written may reuse `read`'s memory, if they are alike. */
void allow_overwrite(Lowering *lowering, BufferId read);

/* `work` is about the number of floats that the loop touches; it decides between one thread and all. */
int threads_for(const Lowering *lowering, int64_t work);
void add_loop(Lowering *lowering, Loop *loop, const void *job, int64_t tasks, int64_t work);
/* For tasks that are single elements: threads get whole cache lines. */
void add_flat_loop(Lowering *lowering, Loop *loop, const void *job, int64_t elements, int64_t work);
/* Gives each thread of the last loop its partial sums. */
void make_thread_sums(Lowering *lowering, ThreadSums *thread_sums);
/* The same, and adds the loop that totals `width` of them. */
void add_total_loop(Lowering *lowering, ThreadSums *thread_sums, int width);
/* NULL stands for a failure that the compiler's error describes already, and returns false. */
bool use_primitive(Lowering *lowering, const Primitive *primitive);

/* The group's node with this op, or NULL. */
const Node *fused_node(const Lowering *lowering, const Op *op);
Shape input_shape(const Lowering *lowering, const Node *node, int index);
Shape output_shape(const Lowering *lowering, const Node *node, int index);
