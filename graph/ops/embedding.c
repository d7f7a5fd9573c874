/* Trained tables of vectors, looked up by id or by position. */
#include <inttypes.h>

#include "graph/builder.h"
#include "graph/inference.h"
#include "graph/operands.h"
#include "graph/sharding/rules.h"

static bool declare_table(Inference *inference, int64_t entries, int64_t width)
{
    return declare_weight(inference, "weight", SHAPE(entries, width), (Init){INIT_NORMAL, 1}, width, entries);
}

static const Attribute embedding_attributes[] = {
    {"embedding_dim", ATTR_INT, .is_required = true, .range = AT_LEAST(1),
     .help = "size of each id's vector"},
    {"num_embeddings", ATTR_INT, .is_optional = true, .range = AT_LEAST(1),
     .help = "rows of the table; by default the input's classes"},
};

static bool infer_embedding(Inference *inference)
{
    Value ids = operand(inference, 0);
    Label input = describe_operand(inference, 0);
    if (ids.type != TYPE_I32)
        return reject(inference, NULL,
                      "embedding looks up ids, but %s holds floats; name an input with 'classes' under 'in'",
                      input.text);
    if (ids.shape.rank == MAX_RANK)
        return reject(inference, NULL,
                      "the embedding of %s would be past the limit of %d dimensions a sample", input.text,
                      MAX_RANK - 1);
    if (!node_setting(&inference->node, "num_embeddings").count)
        resolve_setting(inference, "num_embeddings", &(double){(double)ids.classes}, 1);
    int64_t entries = node_int(&inference->node, "num_embeddings");
    if (entries < ids.classes)
        return reject(inference, "num_embeddings",
                      "%s has %" PRId64 " classes, more than these %" PRId64 " embeddings; leave the key out",
                      input.text, ids.classes, entries);
    int64_t width = node_int(&inference->node, "embedding_dim");
    inference->shape.dims[inference->shape.rank++] = width;
    return declare_table(inference, entries, width);
}

static bool fits_lookup(Shape ids, Shape table, Shape vectors)
{
    if (table.rank != 2 || ids.rank < 1 || ids.rank == MAX_RANK)
        return false;
    ids.dims[ids.rank++] = table.dims[1];
    return shape_equal(ids, vectors);
}

static bool fits_embedding(const Operands *operands)
{
    return fits_lookup(operands->in[0], operands->in[1], operands->out[0]);
}

static bool fits_embedding_grad(const Operands *operands)
{
    return fits_lookup(operands->in[1], operands->out[0], operands->in[0]);
}

static void embedding_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[1] = emit_gradient(builder, &op_embedding_grad, node->settings, VALUES(dy, node->in.items[0]),
                          node->in.items[1]);
}

/* By vocabulary: an id that is another member's gives zeros. */
static void embedding_dimensions(Dimensions *dimensions)
{
    bool is_gradient = dimensions->node->op == &op_embedding_grad;
    label_dimensions(dimensions, is_gradient ? "...d, ... -> vd" : "..., vd -> ...d");
    set_units(dimensions, 'v', node_int(dimensions->node, "num_embeddings"));
    start_split_on(dimensions, 'v');
}

static void narrow_embedding(Builder *builder, Node *node, const Narrowing *share)
{
    if (share->label == letter_label('d'))
        narrow_setting(builder, node, "embedding_dim", narrowed(share, node_int(node, "embedding_dim")));
    if (share->label != letter_label('v'))
        return;
    int64_t entries = narrowed(share, node_int(node, "num_embeddings"));
    narrow_setting(builder, node, "num_embeddings", entries);
    if (!share->own.begin)
        return;
    int index = node->op == &op_embedding_grad;
    ValueId ids = node->in.items[index];
    ValueId own = new_value(builder, "ids", TYPE_I32, VALUE_ROWS, builder_value(builder, ids).shape);
    emit(builder, &op_shift, settings_with(builder, &op_shift, "by", (double)first_index(share, entries)),
         VALUES(ids), VALUES(own));
    replace_input(builder, node, index, own);
}

const Op op_embedding = {
    "embedding",
    "a trained vector for each id",
    ROLE_LAYER,
    ATTRIBUTES(embedding_attributes),
    ONE_INPUT,
    .looks_up_integers = true,
    .has_init = true,
    .infer = infer_embedding,
    .gradient = embedding_gradient,
    OPERANDS("i32 stored -> rounded", fits_embedding),
    .dimensions = embedding_dimensions,
    .narrow = narrow_embedding,
};
const Op op_embedding_grad = {"embedding_grad",
                              .role = ROLE_KERNEL,
                              ATTRIBUTES(embedding_attributes),
                              OPERANDS("float i32 -> f32", fits_embedding_grad),
                              .dimensions = embedding_dimensions,
                              .narrow = narrow_embedding};

static const Attribute positional_attributes[] = {
    {"max_length", ATTR_INT, .is_optional = true, .range = AT_LEAST(1),
     .help = "rows of the table; by default the input's length"},
};

static bool infer_positional(Inference *inference)
{
    Shape shape = inference->shape;
    Label input = describe_operand(inference, 0);
    if (shape.rank != 3)
        return reject(
            inference, NULL,
            "positional_embedding needs samples of [length, features], but gets %s; put an embedding "
            "or a reshape before it",
            input.text);
    if (!node_setting(&inference->node, "max_length").count)
        resolve_setting(inference, "max_length", &(double){(double)shape.dims[1]}, 1);
    int64_t length = node_int(&inference->node, "max_length");
    if (length < shape.dims[1])
        return reject(inference, "max_length",
                      "%s is longer than these %" PRId64 " positions; raise max_length", input.text, length);
    return declare_table(inference, length, shape.dims[2]);
}

static bool fits_positions(Shape x, Shape table)
{
    return x.rank == 3 && table.rank == 2 && x.dims[1] <= table.dims[0] && x.dims[2] == table.dims[1];
}

static bool fits_positional(const Operands *operands)
{
    return fits_positions(operands->in[0], operands->in[1]) && shape_equal(operands->in[0], operands->out[0]);
}

static bool fits_positional_grad(const Operands *operands)
{
    return fits_positions(operands->in[0], operands->out[0]);
}

static void positional_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    dx[0] = dy;
    if (builder->wanted[1])
        dx[1] = emit_gradient(builder, &op_positional_embedding_grad, node->settings, VALUES(dy),
                              node->in.items[1]);
}

static void positional_dimensions(Dimensions *dimensions)
{
    bool is_gradient = dimensions->node->op == &op_positional_embedding_grad;
    label_dimensions(dimensions, is_gradient ? "td -> _d" : "td, _d -> td");
    set_obstacle(dimensions, "t", "counts positions along it");
}

const Op op_positional_embedding = {
    "positional_embedding",
    "adds a trained vector for each position",
    ROLE_LAYER,
    ATTRIBUTES(positional_attributes),
    ONE_INPUT,
    .has_init = true,
    .may_change_later = true,
    .infer = infer_positional,
    .gradient = positional_gradient,
    OPERANDS("float f32 -> float", fits_positional),
    .dimensions = positional_dimensions,
};
const Op op_positional_embedding_grad = {
    "positional_embedding_grad", .role = ROLE_KERNEL, ATTRIBUTES(positional_attributes),
    OPERANDS("float -> f32", fits_positional_grad), .dimensions = positional_dimensions};
