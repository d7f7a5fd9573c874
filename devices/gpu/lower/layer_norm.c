/* Lowers layer norm and RMS norm, which normalise along the last dimension. */
#include "devices/gpu/lowering.h"

static LayerNormJob layer_norm_job(const Lowering *lowering)
{
    return (LayerNormJob){lines_along(lowering, lowering->node->inputs[0].rank - 1),
                          lowering->variant.subtracts_mean, float_attribute(lowering, "eps")};
}

void lower_layer_norm(Lowering *lowering)
{
    LayerNormJob job = layer_norm_job(lowering);
    LAUNCH(lowering, layer_norm, groups_for_lines(job.lines), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1), input(lowering, 2));
    lowering->kernel->works_in_place = true;
}

void lower_layer_norm_grad(Lowering *lowering)
{
    LayerNormJob job = layer_norm_job(lowering);
    Lines lines = job.lines;
    BufferRef dy_x_hat = new_scratch(lowering, lines.count * lines.length * (int64_t)sizeof(float));
    LAUNCH(lowering, layer_norm_grad, groups_for_lines(lines), job, output(lowering, 0), input(lowering, 1),
           input(lowering, 2), input(lowering, 0), dy_x_hat);
    add_sum(lowering, output(lowering, 1), dy_x_hat, lines.count, lines.length, 1, false);
    add_sum(lowering, output(lowering, 2), input(lowering, 0), lines.count, lines.length, 1, false);
}
