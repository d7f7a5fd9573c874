#include "tests/graph/nets.h"

#include <stdlib.h>
#include <string.h>

/* Reads numbers between commas, and returns their count. */
static int read_list(const char *at, double *numbers)
{
    int count = 0;
    for (char *end;; at = end + 1) {
        numbers[count] = strtod(at, &end);
        count += end != at;
        if (*end != ',')
            return count;
    }
}

LayerCall call_of(const Net *net, const char *name, const char *call, const char *inputs)
{
    Arena *arena = test_arena();
    const Op *op = op_find(arena_copy(arena, call, strcspn(call, " ")));
    cr_assert(op, "%s", call);
    LayerCall layer = {.op = op, .name = name, .settings = op_default_settings(arena, op)};
    for (const char *at = strchr(call, ' '); at; at = strchr(at + 1, ' ')) {
        double numbers[2 * MAX_RANK];
        size_t size = strcspn(at + 1, "=");
        int count = read_list(at + size + 2, numbers);
        op_set(arena, op, layer.settings, arena_copy(arena, at + 1, size), numbers, count);
    }
    for (const char *at = inputs; *at; at++)
        vec_push(arena, &layer.inputs, net_find_value(net, (char[]){*at, '\0'}));
    return layer;
}

const Node *add_call(Net *net, LayerCall call)
{
    Error error;
    ValueId result;
    cr_assert(net_add_layer(net, &call, &result, &error), "%s", error.message);
    return &vec_last(net->block.nodes);
}

static void add_operand(Net *net, const char *name, const char *text)
{
    const char *sizes = strchr(text, '[') + 1;
    if (*text == 'p') {
        Label call = label_printf("parameter shape=%.*s", (int)strcspn(sizes, "]"), sizes);
        add_call(net, call_of(net, name, call.text, ""));
        return;
    }
    double numbers[2 * MAX_RANK] = {0};
    InputSpec input = {.name = name, .classes = strtol(text, NULL, 10)};
    input.shape.rank = read_list(sizes, numbers);
    for (int k = 0; k < input.shape.rank; k++)
        input.shape.dims[k] = (int64_t)numbers[k];
    Error error;
    ValueId value;
    cr_assert(net_add_input(net, &input, &value, &error), "%s", error.message);
}

/* Inputs must come first in a net, so parameters wait for a second round. */
Net *net_with(const char *operands)
{
    Net *net = net_new(test_arena(), ROWS);
    for (int round = 0; round < 2; round++) {
        char letter = 'a';
        for (const char *at = operands; *at; at += strspn(at, " "), letter++) {
            if ((*at == 'p') == round)
                add_operand(net, arena_copy(test_arena(), &letter, 1), at);
            at += strcspn(at, " ");
        }
    }
    return net;
}

Net *try_op(const char *call, const char *operands, Error *error)
{
    Net *net = net_with(operands);
    LayerCall layer = call_of(net, "n", call, label_printf("%.*s", net->names.count, "abcdefgh").text);
    ValueId result;
    return net_add_layer(net, &layer, &result, error) ? net : NULL;
}
