/* One-hot vectors of ids. */
#include "graph/decompose.h"
#include "graph/inference.h"

static const Attribute attributes[] = {
    {"num_classes", ATTR_INT, .is_optional = true, .range = {1, MAX_EXACT_INDEX},
     .help = "size of the new dimension; by default the input's classes"},
    {"dim", ATTR_INT, .default_value = -1, .help = "which dimension of the result that is"},
    {"ignore_index", ATTR_INT, .is_optional = true, .may_stay_absent = true, .range = {-MAX_SIZE, MAX_SIZE},
     .help = "an id that the data may hold, and that gives zeros"},
};

static bool infer(Inference *inference)
{
    Value ids = operand(inference, 0);
    Label input = describe_operand(inference, 0);
    if (ids.type != TYPE_I32)
        return reject(inference, NULL,
                      "one_hot takes ids, but %s holds floats; name an input with 'classes' under 'in'",
                      input.text);
    if (ids.shape.rank == MAX_RANK)
        return reject(inference, NULL, "one_hot of %s would be past the limit of %d dimensions a sample",
                      input.text, MAX_RANK - 1);
    if (!node_setting(&inference->node, "num_classes").count)
        resolve_setting(inference, "num_classes", &(double){(double)ids.classes}, 1);
    int64_t classes = node_int(&inference->node, "num_classes");
    if (!resolve_dims(inference, "dim", ids.shape.rank + 1))
        return false;
    Shape *shape = &inference->shape;
    int dim = (int)node_int(&inference->node, "dim");
    for (int d = shape->rank++; d > dim; d--)
        shape->dims[d] = shape->dims[d - 1];
    shape->dims[dim] = classes;
    return classes <= MAX_EXACT_INDEX ||
           reject(inference, NULL, "%s is past one_hot's limit of 2^24 classes; use an embedding",
                  input.text);
}

static void decompose(Builder *builder, const Node *node, ValueId *y)
{
    Shape shape = shape_of(builder, node->out.items[0]), column = shape;
    int dim = (int)node_int(node, "dim");
    column.dims[dim] = 1;
    ValueId ids = emit_reshape(builder, node->in.items[0], column);
    *y = emit_formula_to(builder, shape, VALUES(ids), "id: id == i%d%s", dim,
                         node_setting(node, "ignore_index").count ? " and id != ignore_index" : "");
}

const Op op_one_hot = {
    "one_hot",
    "a vector for each id, with a 1 in its place",
    ROLE_LAYER,
    ATTRIBUTES(attributes),
    ONE_INPUT,
    .looks_up_integers = true,
    .reads_any_label = true,
    .infer = infer,
    .decompose = decompose,
};
