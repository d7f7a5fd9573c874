#include "formats/onnx/value.h"

Shape onnx_shape_of(const Value *value)
{
    return value->kind == VALUE_ROWS ? shape_with_rows(ONNX_ROWS, shape_of_sample(value->shape))
                                     : value->shape;
}

OnnxValue onnx_value(const char *name, const Value *value)
{
    return (OnnxValue){name, onnx_element(value->type), .shape = onnx_shape_of(value)};
}

const char *onnx_cast(OnnxGraph *graph, OnnxValue x, Onnx__Element element)
{
    return x.element == element ? x.name : onnx_convert(graph, x.name, element);
}

const char *onnx_expand(OnnxGraph *graph, OnnxValue x, Shape shape)
{
    return shape_equal(x.shape, shape) ? x.name
                                       : onnx_apply(graph, "Expand", x.name, onnx_shape(graph, shape));
}

const char *onnx_dense(OnnxGraph *graph, OnnxValue *x, const Value *value)
{
    if (!x->dense) {
        OnnxValue converted = *x;
        converted.name = onnx_cast(graph, *x, onnx_element(value->type));
        x->dense = onnx_expand(graph, converted, onnx_shape_of(value));
    }
    return x->dense;
}
