/* Lowers embedding and its gradient. */
#include "devices/gpu/lowering.h"

void lower_embedding(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    bool is_gradient = is_op(lowering, "embedding_grad");
    const DfrunTensor *table = is_gradient ? &node->outputs[0] : &node->inputs[1];
    EmbeddingJob job = {dfrun_elements(&node->inputs[is_gradient]), table->dims[0], table->dims[1]};
    if (!is_gradient) {
        LAUNCH(lowering, embedding, groups_for(job.ids * job.width), job, output(lowering, 0),
               input(lowering, 0), input(lowering, 1));
        return;
    }
    add_zeroing(lowering, output(lowering, 0), dfrun_elements(table));
    LAUNCH(lowering, embedding_grad, job.ids, job, output(lowering, 0), input(lowering, 1),
           input(lowering, 0));
}
