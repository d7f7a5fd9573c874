#include "formats/onnx/recurrent.h"

#include "graph/ops/ops.h"

enum { X, WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH };

/* With a first dimension for the direction, and the gates in ONNX's order: i, o, f, g, or z, r, n. The file
 * keeps PyTorch's tensor, and runtimes fold these nodes. */
static const char *reorder_gates(const Translation *layer, int input)
{
    OnnxGraph *graph = layer->graph;
    Shape order = layer->node->op == &op_lstm_layer ? SHAPE(0, 3, 1, 2) : SHAPE(1, 0, 2);
    Shape shape = node_input(layer->block, layer->node, input)->shape;
    const char *gates =
        onnx_reshape(graph, layer->in[input], SHAPE(order.rank, shape_elements(shape) / order.rank));
    const char *reordered = onnx_apply(graph, "Gather", gates, onnx_ints(graph, order));
    return onnx_reshape(graph, reordered, shape_padded(shape, shape.rank + 1));
}

const char *onnx_recurrent(const Translation *layer, const char *operation)
{
    OnnxGraph *graph = layer->graph;
    const char *weight_ih = reorder_gates(layer, WEIGHT_IH), *weight_hh = reorder_gates(layer, WEIGHT_HH);
    const char *bias_ih = reorder_gates(layer, BIAS_IH), *bias_hh = reorder_gates(layer, BIAS_HH);
    const char *biases = onnx_apply(graph, "Concat", bias_ih, bias_hh);
    onnx_set_int(graph, "axis", 1);
    /* onnxruntime takes only time-major sequences. */
    const char *x = onnx_transpose(graph, layer->in[X], SHAPE(1, 0, 2));
    const char *y = onnx_apply(graph, operation, x, weight_ih, weight_hh, biases); /* [T, 1, B, H] */
    onnx_set_int(graph, "hidden_size", node_output(layer->block, layer->node, 0)->shape.dims[2]);
    onnx_set_text(graph, "direction", node_flag(layer->node, "reverse") ? "reverse" : "forward");
    if (layer->node->op == &op_gru_layer)
        onnx_set_int(graph, "linear_before_reset", 1);
    return onnx_transpose(graph, onnx_apply(graph, "Squeeze", y, onnx_ints(graph, SHAPE(1))), SHAPE(1, 0, 2));
}
