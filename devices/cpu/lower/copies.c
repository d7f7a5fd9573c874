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
    copy_or_reorder(lowering);
}
