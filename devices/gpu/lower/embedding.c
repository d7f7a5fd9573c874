/* Lowers embedding and its gradient. */
#include "devices/gpu/lowering.h"

void lower_embedding(Lowering *lowering)
{
    const DfrunTensor *ids = &lowering->node->inputs[0], *table = &lowering->node->inputs[1];
    EmbeddingJob job = {dfrun_elements(ids), table->dims[0], table->dims[1]};
    LAUNCH(lowering, embedding, groups_for(job.ids * job.width), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1));
}

void lower_embedding_grad(Lowering *lowering)
{
    const DfrunTensor *ids = &lowering->node->inputs[1], *table = &lowering->node->outputs[0];
    EmbeddingJob job = {dfrun_elements(ids), table->dims[0], table->dims[1]};
    add_zeroing(lowering, output(lowering, 0), dfrun_elements(table));
    LAUNCH(lowering, embedding_grad, job.ids, job, output(lowering, 0), input(lowering, 1),
           input(lowering, 0));
}
