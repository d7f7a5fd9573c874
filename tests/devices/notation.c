#include "tests/devices/notation.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

static const Attribute input_attributes[] = {
    {"shape", .type = ATTR_INTS}, {"classes", .type = ATTR_INT},
    {"mean", .type = ATTR_FLOAT}, {"deviation", ATTR_FLOAT, .default_value = 1},
    {"step", .type = ATTR_FLOAT}, {"values", ATTR_FLOATS, .is_optional = true},
};
static const Op described_input = {"input", ATTRIBUTES(input_attributes)};

Setting read_case_numbers(Arena *arena, const char *text)
{
    VEC(double) numbers = {0};
    for (char *end = NULL; *text; text = end + strspn(end, ", ")) {
        double number = strtod(text, &end);
        cr_assert_neq(end, text, "'%s' is no number", text);
        vec_push(arena, &numbers, number);
    }
    return (Setting){numbers.count, numbers.items};
}

static void read_attribute(Arena *arena, LayerCall *call, char *word)
{
    const char *name = strsep(&word, "=");
    int index = op_attribute_index(call->op, name);
    cr_assert_neq(index, NONE, "%s has no attribute '%s'", call->op->name, name);
    const char *const *choices = call->op->attributes[index].choices;
    for (int k = 0; choices && choices[k]; k++)
        if (!strcmp(choices[k], word))
            word = arena_printf(arena, "%d", k);
    Setting setting = read_case_numbers(arena, word);
    op_set(arena, call->op, call->settings, name, setting.numbers, setting.count);
}

static void set_formula(Arena *arena, LayerCall *call, const char *text)
{
    int count = (int)strlen(text);
    double *bytes = arena_new(arena, double, count);
    for (int k = 0; k < count; k++)
        bytes[k] = text[k];
    call->settings[op_attribute_index(call->op, "value")] = (Setting){count, bytes};
}

static LayerCall read_call(Arena *arena, const Net *net, char *text)
{
    LayerCall call = {.name = arena_printf(arena, "node%d", net->block.nodes.count)};
    char *formula = strstr(text, " = ");
    if (formula)
        *formula = '\0';
    char *rest = NULL, *word = strtok_r(text, " ", &rest);
    if (strchr(word, ':')) {
        call.name = strsep(&word, ":");
        word = strtok_r(NULL, " ", &rest);
    }
    call.op = strcmp(word, "input") == 0 ? &described_input : op_find(word);
    cr_assert_not_null(call.op, "there is no op '%s'", word);
    call.settings = op_default_settings(arena, call.op);
    const char *names = "";
    while ((word = strtok_r(NULL, " ", &rest))) {
        if (strchr(word, '=')) {
            read_attribute(arena, &call, word);
            continue;
        }
        vec_push(arena, &call.inputs, net_find_value(net, word));
        cr_assert_neq(vec_last(call.inputs), NONE, "there is no node '%s'", word);
        names = arena_printf(arena, "%s%s%s", names, *names ? ", " : "", word);
    }
    if (formula)
        set_formula(arena, &call, arena_printf(arena, "%s: %s", names, formula + strlen(" = ")));
    return call;
}

Node read_case_op(Arena *arena, const char *text)
{
    LayerCall call = read_call(arena, net_new(arena, 0), arena_string(arena, text));
    return node_make(call.op, call.settings);
}

static Contents add_input(Net *net, const LayerCall *call, ValueId *value)
{
    Node node = node_make(call->op, call->settings);
    Setting sizes = node_setting(&node, "shape");
    InputSpec input = {
        .name = call->name, .shape.rank = sizes.count - 1, .classes = node_int(&node, "classes")};
    for (int k = 1; k < sizes.count; k++)
        input.shape.dims[k - 1] = (int64_t)sizes.numbers[k];
    net->rows = (int64_t)sizes.numbers[0];
    Error error;
    cr_assert(net_add_input(net, &input, value, &error), "%s", error.message);
    return (Contents){node_number(&node, "mean"), node_number(&node, "deviation"), node_number(&node, "step"),
                      node_setting(&node, "values")};
}

CaseNet read_case_net(Arena *arena, const char *text)
{
    Net *net = net_new(arena, 0);
    CaseNet read = {.net = net, .result = NONE};
    for (char *rest = arena_string(arena, text); rest;) {
        LayerCall call = read_call(arena, net, strsep(&rest, ";"));
        if (call.op == &described_input) {
            Contents contents = add_input(net, &call, &read.result);
            vec_push(arena, &read.contents, contents);
            continue;
        }
        if (!call.inputs.count && call.op->min_inputs)
            vec_push(arena, &call.inputs, read.result);
        Error error;
        cr_assert(net_add_layer(net, &call, &read.result, &error), "%s: %s", text, error.message);
    }
    return read;
}
