#include "graph/operands.h"

#include <math.h>
#include <string.h>

enum {
    F32 = 1 << TYPE_F32,
    I32 = 1 << TYPE_I32,
    F64 = 1 << TYPE_F64,
    BF16 = 1 << TYPE_BF16,
    F16 = 1 << TYPE_F16,
    AS_FIRST_INPUT = 0
};

/* The words of a signature; see Op.signature. */
typedef struct {
    const char *text;
    int types;
    int elements; /* 0: any shape */
    bool is_changed;
    Rounding rounding; /* all but ROUNDING_NEVER add bf16 to the types, for an activation */
    bool takes_stored;
} Word;

static const Word words[] = {
    {"f32", .types = F32},
    {"i32", .types = I32},
    {"f64", .types = F64},
    {"f32[1]", F32, .elements = 1},
    {"i32[1]", I32, .elements = 1},
    {"f64[1]", F64, .elements = 1},
    {"f64[2]", F64, .elements = 2},
    {"f32/i32", .types = F32 | I32},
    {"stored", F32 | BF16 | F16, .takes_stored = true},
    {"float", F32, .rounding = ROUNDING_FOLLOWS},
    {"float/i32", F32 | I32, .rounding = ROUNDING_FOLLOWS},
    {"rounded", F32, .rounding = ROUNDING_STARTS},
    {"factor", F32 | BF16 | F16, .rounding = ROUNDING_FACTOR, .takes_stored = true},
    {"filter", F32 | BF16, .rounding = ROUNDING_FACTOR},
    {"bytes", F32 | I32 | F64 | BF16 | F16, .rounding = ROUNDING_FOLLOWS, .takes_stored = true},
    {"term", F32 | I32 | F64, .rounding = ROUNDING_TERM},
    {"any", F32 | I32 | F64, .rounding = ROUNDING_FOLLOWS},
    {"same", AS_FIRST_INPUT, .rounding = ROUNDING_FOLLOWS},
    {"state", F32, .is_changed = true},
};

static const Word *find_word(const char *text, size_t length)
{
    for (const Word *word = words; word < words + COUNT_OF(words); word++)
        if (*word->text == *text && strncmp(word->text, text, length) == 0 && !word->text[length])
            return word;
    return NULL;
}

static bool matches_word(const Block *block, const Node *node, const Word *word, ValueId id)
{
    const Value *value = &block->values.items[id];
    int types = word->types;
    if (types == AS_FIRST_INPUT)
        types = 1 << node_input(block, node, 0)->type;
    else if (word->rounding != ROUNDING_NEVER && value->kind == VALUE_ROWS && value->slot == NONE)
        types |= BF16;
    bool has_type = (types & (1 << value->type)) != 0;
    return has_type && (!word->elements || shape_equal(value->shape, SHAPE(word->elements)));
}

/* The operands that a side of a signature calls `state`. */
typedef struct {
    ValueId items[MAX_FIXED_OPERANDS];
    int count;
} StateOperands;

/* Reads `text` up to the arrow, a bar or its end. `roundings` and `takes_stored` are NULL, or get each
 * operand's. */
static bool matches_side(const Block *block, const Node *node, const char *text, IntVec operands,
                         StateOperands *changed, Rounding *roundings, bool *takes_stored)
{
    int next = 0;
    for (text += strspn(text, " "); !strchr("-|", *text); text += strspn(text, " ?*")) {
        size_t length = strcspn(text, " ?*");
        const Word *word = find_word(text, length);
        text += length;
        bool repeats = *text == '*', may_be_absent = repeats || *text == '?';
        if (!word || (next == operands.count && !may_be_absent))
            return false;
        int end = repeats ? operands.count : (int)min_i64(next + 1, operands.count);
        for (; next < end; next++) {
            if (!matches_word(block, node, word, operands.items[next]))
                return false;
            if (roundings)
                roundings[next] = word->rounding;
            if (takes_stored)
                takes_stored[next] = word->takes_stored;
            if (word->is_changed)
                changed->items[changed->count++] = operands.items[next];
        }
    }
    return next == operands.count;
}

static bool matches_signature(const Block *block, const Node *node, Roundings roundings)
{
    for (const char *form = node->op->signature; form; form = strchr(form, '|')) {
        if (*form == '|')
            form++;
        StateOperands read = {0}, written = {0};
        if (matches_side(block, node, form, node->in, &read, roundings.in, roundings.takes_stored) &&
            matches_side(block, node, strchr(form, '>') + 1, node->out, &written, roundings.out, NULL) &&
            ints_equal((IntVec){read.items, read.count, 0}, (IntVec){written.items, written.count, 0}))
            return true;
    }
    return false;
}

static Roundings no_roundings(Arena *arena, const Node *node)
{
    return (Roundings){arena_new(arena, Rounding, node->in.count),
                       arena_new(arena, Rounding, node->out.count), arena_new(arena, bool, node->in.count)};
}

bool weight_is_narrow(Shape weight)
{
    return min_i64(weight.dims[0], shape_product(weight, 1, weight.rank)) < 8;
}

Roundings node_roundings(Arena *arena, const Block *block, const Node *node)
{
    Roundings roundings = no_roundings(arena, node);
    if (!matches_signature(block, node, roundings))
        return no_roundings(arena, node);
    for (int k = 0; k < node->in.count; k++) {
        const Value *factor = node_input(block, node, k);
        if (roundings.in[k] == ROUNDING_FACTOR && factor->kind != VALUE_ROWS &&
            weight_is_narrow(factor->shape)) {
            roundings.in[k] = ROUNDING_NEVER;
            roundings.out[0] = ROUNDING_NARROW;
        }
    }
    return roundings;
}

static Range range_of(const Attribute *attribute)
{
    if (attribute->type == ATTR_BOOL)
        return (Range){0, 1};
    if (attribute->type == ATTR_CHOICE) {
        int count = 0;
        while (attribute->choices[count])
            count++;
        return (Range){0, count - 1};
    }
    return attribute->range;
}

static bool is_allowed(const Attribute *attribute, Setting setting)
{
    bool is_list = attribute->type >= ATTR_INTS;
    bool is_whole = attribute->type != ATTR_FLOAT && attribute->type < ATTR_FLOATS;
    if (attribute->may_stay_absent && !setting.count)
        return true;
    if (!is_list && setting.count != (attribute->type == ATTR_SIZE ? 2 : 1))
        return false;
    Range range = range_of(attribute);
    for (int k = 0; k < setting.count; k++) {
        double number = setting.numbers[k];
        if (is_whole && !(fabs(number) <= 0x1p53 && number == floor(number)))
            return false;
        if (range.min != range.max && !(range.min <= number && number <= range.max))
            return false;
    }
    return true;
}

static Label list_shapes(const Block *block, IntVec values)
{
    Label list = {""};
    for (int k = 0; k < values.count && k < MAX_FIXED_OPERANDS; k++)
        list =
            label_printf("%s %s", list.text, format_shape(block->values.items[values.items[k]].shape).text);
    return list;
}

bool node_is_sound(const Block *block, const Node *node, Label *fault)
{
    const Op *op = node->op;
    if (!op->signature) {
        *fault = label_printf("has not been decomposed");
        return false;
    }
    for (int k = 0; k < op->attribute_count; k++) {
        if (!is_allowed(&op->attributes[k], node->settings[k])) {
            *fault = label_printf("has a bad '%s'", op->attributes[k].name);
            return false;
        }
    }
    if (!matches_signature(block, node, (Roundings){0})) {
        *fault = label_printf("does not have the operands %s", op->signature);
        return false;
    }
    Operands operands = {.block = block, .node = node};
    for (int k = 0; k < node->in.count && k < MAX_FIXED_OPERANDS; k++)
        operands.in[k] = node_input(block, node, k)->shape;
    for (int k = 0; k < node->out.count && k < MAX_FIXED_OPERANDS; k++)
        operands.out[k] = node_output(block, node, k)->shape;
    if (op->fits(&operands))
        return true;
    *fault = label_printf("has operands that do not fit each other or its attributes:%s ->%s",
                          list_shapes(block, node->in).text, list_shapes(block, node->out).text);
    return false;
}

bool fits_one_shape(const Operands *operands)
{
    for (int k = 0; k < operands->node->in.count; k++)
        if (!shape_equal(node_input(operands->block, operands->node, k)->shape, operands->out[0]))
            return false;
    return true;
}

bool fits_any_shapes(const Operands *operands)
{
    (void)operands;
    return true;
}

bool shape_broadcasts_to(Shape shape, Shape whole)
{
    if (shape.rank > whole.rank)
        return false;
    shape = shape_padded(shape, whole.rank);
    for (int d = 0; d < whole.rank; d++)
        if (shape.dims[d] != 1 && shape.dims[d] != whole.dims[d])
            return false;
    return true;
}

bool names_dims_of(const Node *node, const char *attribute, Shape shape)
{
    Setting dims = node_setting(node, attribute);
    for (int k = 0; k < dims.count; k++)
        if (dims.numbers[k] < 1 || dims.numbers[k] >= shape.rank)
            return false;
    return true;
}

LayerForm layer_form(const Node *node, const Op *forward, const Op *grad_input)
{
    if (node->op == forward)
        return FORM_FORWARD;
    return node->op == grad_input ? FORM_GRAD_INPUT : FORM_GRAD_WEIGHT;
}

LayerShapes layer_shapes(const Operands *operands, LayerForm form)
{
    const Shape *in = operands->in, *out = operands->out;
    if (form == FORM_FORWARD)
        return (LayerShapes){in[0], in[1], out[0], operands->node->in.count > 2 ? &in[2] : NULL};
    if (form == FORM_GRAD_INPUT)
        return (LayerShapes){out[0], in[1], in[0], NULL};
    return (LayerShapes){in[1], out[0], in[0], operands->node->out.count > 1 ? &out[1] : NULL};
}
