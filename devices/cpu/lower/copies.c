/* Lowerings for ops that leave the elements as they are: reshapes, identities and assignment. */
#include "devices/cpu/lower/ops.h"

void lower_alias(Lowering *lowering)
{
    const Node *node = lowering->node;
    bool keeps_shape = shape_equal(input_shape(lowering, node, 0), output_shape(lowering, node, 0));
    alias_or_copy(lowering, keeps_shape ? first_blocked_layout(lowering, node, 1, true) : PLAIN);
}

void lower_assign(Lowering *lowering)
{
    const Node *node = lowering->node;
    const Value *from = node_input(lowering->compiler->block, node, 0);
    if (!is_16_bit(from->type)) {
        copy_or_reorder(lowering);
        return;
    }
    StoredCopyJob *job = new_job(lowering, StoredCopyJob);
    job->type = from->type;
    job->widens = node_output(lowering->compiler->block, node, 0)->type == TYPE_F32;
    attach_input(lowering, &job->in, node, 0, PLAIN);
    attach_output(lowering, &job->out, node, 0, PLAIN);
    int64_t elements = shape_elements(from->shape);
    add_flat_loop(lowering, lowering->loops->copy_stored, job, elements, elements);
}
