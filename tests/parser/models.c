#include "tests/parser/models.h"

#include <string.h>

static Model *last_model;

static void keep_note(void *context, NoteLevel level, const char *text)
{
    (void)level;
    Reading *reading = context;
    reading->notes = arena_printf(test_arena(), "%s%s\n", reading->notes, text);
}

static Reading read_either(const char *path, const char *text, OverrideVec overrides)
{
    Reading reading = {.error = "", .notes = ""};
    Notes notes = {keep_note, &reading};
    Error error;
    model_free(last_model);
    reading.model = last_model = text ? model_parse(path, text, overrides, &notes, &error)
                                      : model_read(path, overrides, &notes, &error);
    reading.net = last_model ? model_build_net(last_model, &notes, &error) : NULL;
    if (!reading.net) {
        reading.error = arena_printf(test_arena(), "%s: %s\n%s", error.where, error.message, error.detail);
        cr_assert_eq(error.status, STATUS_USAGE, "%s", reading.error);
    }
    return reading;
}

Reading read_model_text(const char *text, OverrideVec overrides)
{
    return read_either("m.yaml", text, overrides);
}

Reading read_model_file(const char *path, OverrideVec overrides)
{
    return read_either(path, NULL, overrides);
}

Reading good_model_with(const char *text, OverrideVec overrides)
{
    Reading reading = read_model_text(text, overrides);
    cr_assert(reading.net, "%s", reading.error);
    return reading;
}

Reading good_model(const char *text)
{
    return good_model_with(text, NO_OVERRIDES);
}

static const char *keep_text(Text *text)
{
    const char *kept = arena_string(test_arena(), text_string(text));
    text_free(text);
    return kept;
}

const char *describe_nodes(const Net *net)
{
    Text text = {0};
    const Block *block = &net->block;
    for (int id = net->input_count; id < block->nodes.count; id++) {
        const Node *node = &block->nodes.items[id];
        text_printf(&text, "%s%s(", text.size ? " " : "", node->name);
        for (int k = 0, shown = 0; k < node->in.count; k++)
            if (node_input(block, node, k)->state == NONE || node->op->takes_parameters)
                text_printf(&text, "%s%s", shown++ ? "," : "", node_input(block, node, k)->name);
        text_printf(&text, ")");
        if (node->out.count && !op_is_reported(node->op))
            text_printf(&text, "%s", format_shape(shape_of_sample(node_output(block, node, 0)->shape)).text);
    }
    return keep_text(&text);
}

const char *describe_state(const Net *net)
{
    Text text = {0};
    vec_each (const StateTensor, tensor, net->state)
        text_printf(&text, "%s%s", text.size ? " " : "", tensor->name);
    return keep_text(&text);
}

const char *framed(const char *frame, const char *text)
{
    int before = (int)strcspn(frame, "@");
    return arena_printf(test_arena(), "%.*s%s%s", before, frame, text, frame + before + 1);
}

void check_nodes(const char *frame, const Case *cases, int count)
{
    for (const Case *one = cases; one < cases + count; one++) {
        Reading reading = read_model_text(framed(frame, one->text), NO_OVERRIDES);
        const char *got = reading.net ? describe_nodes(reading.net) : reading.error;
        cr_expect_str_eq(got, one->expected, "%s\ngives %s\nand not %s", one->text, got, one->expected);
    }
}

void check_errors(const char *frame, const Case *cases, int count)
{
    for (const Case *one = cases; one < cases + count; one++) {
        const char *got = read_model_text(framed(frame, one->text), NO_OVERRIDES).error;
        cr_expect(strstr(got, one->expected), "%.300s\nshould say: %s\nbut says: %s", one->text,
                  one->expected, got);
    }
}
