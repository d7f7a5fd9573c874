/* Lowering `upsample` and its gradient, on blocked images. Along each axis, the one is a sparse matrix and
 * the other its transpose. oneDNN's resampling centres `nearest` differently, and knows no `ratio`. */
#include <math.h>

#include "devices/cpu/lower/images.h"
#include "devices/cpu/lower/ops.h"

/* What position `at` of y reads of the `size` positions of x. Returns how many taps that is. */
static int taps_of(const Node *node, int axis, int64_t at, int64_t size, Tap taps[2])
{
    double ratio = node_setting(node, "ratio").numbers[axis], last = (double)(size - 1);
    bool is_bilinear = node_int(node, "mode") != 0;
    if (!is_bilinear) {
        taps[0] = (Tap){(int64_t)fmin(floor((double)at / ratio + 1e-9), last), 1};
        return 1;
    }
    double centre = fmin(fmax(((double)at + 0.5) / ratio - 0.5, 0), last), low = floor(centre);
    taps[0] = (Tap){(int64_t)low, (float)(1 - (centre - low))};
    taps[1] = (Tap){(int64_t)fmin(low + 1, last), (float)(centre - low)};
    return 2;
}

/* A counting sort of the taps by the position that they add to. */
static ResampledAxis resampled_axis(const Lowering *lowering, int axis, int64_t in, int64_t out)
{
    Arena *arena = lowering->compiler->program->arena;
    bool is_gradient = lowering->node->op == &op_upsample_grad;
    int64_t x = is_gradient ? out : in, y = is_gradient ? in : out;
    int64_t *starts = arena_allocate(arena, (size_t)out + 2, sizeof *starts);
    Tap *sorted = arena_allocate(arena, 2 * (size_t)y, sizeof *sorted), taps[2];
    for (int64_t at = 0; at < y; at++)
        for (int k = 0, count = taps_of(lowering->node, axis, at, x, taps); k < count; k++)
            starts[(is_gradient ? taps[k].source : at) + 2]++;
    for (int64_t at = 0; at < out; at++)
        starts[at + 2] += starts[at + 1];
    for (int64_t at = 0; at < y; at++)
        for (int k = 0, count = taps_of(lowering->node, axis, at, x, taps); k < count; k++)
            sorted[starts[(is_gradient ? taps[k].source : at) + 1]++] =
                (Tap){is_gradient ? at : taps[k].source, taps[k].weight};
    return (ResampledAxis){in, out, starts, sorted};
}

void lower_upsample(Lowering *lowering)
{
    const Node *node = lowering->node;
    use_bf16_if(lowering, true);
    Shape in = input_shape(lowering, node, 0), out = output_shape(lowering, node, 0);
    ResampleJob *job = new_job(lowering, ResampleJob);
    for (int axis = 0; axis < 2; axis++)
        job->axes[axis] = resampled_axis(lowering, axis, in.dims[2 + axis], out.dims[2 + axis]);
    attach_input(lowering, &job->in, node, 0, image_layout(lowering, in));
    attach_output(lowering, &job->out, node, 0, image_layout(lowering, out));
    Image image = image_of(lowering, out);
    add_loop(lowering, lowering->loops->resample, job, image.rows * image.blocks * out.dims[2],
             2 * (shape_elements(in) + shape_elements(out)));
}
