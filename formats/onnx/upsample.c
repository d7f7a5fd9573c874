/* Resize works out its coordinates in floats, and from the two sizes unless it may find the new size itself.
 * Where that would read other pixels than dfrun does, the graph gathers them by stored positions. */
#include "formats/onnx/upsample.h"

#include <math.h>

#include "formats/onnx/formula.h"

enum { HEIGHT = 2, WIDTH = 3 };

static const char *gathered(OnnxGraph *graph, const char *x, int dim, const int64_t *positions, int64_t count)
{
    const char *y = onnx_apply(graph, "Gather", x, onnx_int_list(graph, positions, count));
    onnx_set_int(graph, "axis", dim);
    return y;
}

typedef struct {
    int dim;
    int64_t before, after;
    double ratio;
} Axis;

static const char *nearest_along(OnnxGraph *graph, const char *x, Axis axis)
{
    int64_t *positions = arena_new(graph->arena, int64_t, axis.after);
    for (int64_t i = 0; i < axis.after; i++)
        positions[i] = min_i64((int64_t)((double)i / axis.ratio + 1e-9), axis.before - 1);
    return gathered(graph, x, axis.dim, positions, axis.after);
}

static const char *linear_along(OnnxGraph *graph, const char *x, Axis axis)
{
    int64_t *lower = arena_new(graph->arena, int64_t, axis.after);
    int64_t *upper = arena_new(graph->arena, int64_t, axis.after);
    double *fractions = arena_new(graph->arena, double, axis.after);
    for (int64_t i = 0; i < axis.after; i++) {
        double position = fmax(((double)i + 0.5) / axis.ratio - 0.5, 0);
        lower[i] = min_i64((int64_t)position, axis.before - 1);
        upper[i] = min_i64(lower[i] + 1, axis.before - 1);
        fractions[i] = position - (double)lower[i];
    }
    const char *low = gathered(graph, x, axis.dim, lower, axis.after);
    const char *high = gathered(graph, x, axis.dim, upper, axis.after);
    return onnx_compute(
        graph, "low, high, t: low * (1 - t) + high * t", low, high,
        onnx_floats(graph, axis.dim == HEIGHT ? SHAPE(axis.after, 1) : SHAPE(axis.after), fractions));
}

static Axis axis_of(const Translation *layer, int dim)
{
    return (Axis){dim, node_input(layer->block, layer->node, 0)->shape.dims[dim],
                  node_output(layer->block, layer->node, 0)->shape.dims[dim],
                  node_setting(layer->node, "ratio").numbers[dim - HEIGHT]};
}

static bool has_whole_ratio(Axis axis)
{
    return axis.ratio == floor(axis.ratio);
}

static bool has_ratio_of_sizes(Axis axis)
{
    return axis.ratio == (double)axis.after / (double)axis.before;
}

const char *onnx_upsample(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    Axis height = axis_of(layer, HEIGHT), width = axis_of(layer, WIDTH);
    bool is_bilinear = node_flag(layer->node, "mode");
    const char *x = layer->in[0], *y;
    if (has_whole_ratio(height) && has_whole_ratio(width)) {
        y = onnx_apply(graph, operation, x, "",
                       onnx_floats(graph, SHAPE(4), (double[]){1, 1, height.ratio, width.ratio}));
    } else if (!is_bilinear) {
        return nearest_along(graph, nearest_along(graph, x, height), width);
    } else if (has_ratio_of_sizes(height) && has_ratio_of_sizes(width)) {
        y = onnx_apply(graph, operation, x, "", "",
                       onnx_shape(graph, onnx_shape_of(node_output(layer->block, layer->node, 0))));
    } else {
        return linear_along(graph, linear_along(graph, x, height), width);
    }
    onnx_set_text(graph, "mode", is_bilinear ? "linear" : "nearest");
    onnx_set_text(graph, "coordinate_transformation_mode", is_bilinear ? "half_pixel" : "asymmetric");
    onnx_set_text(graph, "nearest_mode", "floor");
    return y;
}
