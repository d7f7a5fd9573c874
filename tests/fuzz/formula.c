/* A formula's text, as the `value` of a node that is trained. The model goes on as in model.c. */
#include "base/json.h"
#include "tests/fuzz/targets.h"

bool fuzz_formula(Input input)
{
    Arena arena = {0};
    Text quoted = {0};
    Json *value = json_new_text(arena_copy(&arena, input.bytes, input.size));
    json_write(&quoted, value, JSON_SHORT_DIGITS); /* JSON's strings are YAML's too */
    const char *model = arena_printf(&arena,
                                     "vars: {q: 0.9, list: [1, -2]}\n"
                                     "inputs: {x: {shape: [3, 5]}, n: {shape: [3, 1], classes: 4}}\n"
                                     "net:\n"
                                     "  - {op: parameter, name: p, shape: [5]}\n"
                                     "  - {op: linear, name: a, in: x, out_features: 5}\n"
                                     "  - {op: linear, name: b.c, in: x, out_features: 1}\n"
                                     "  - {op: formula, name: f, value: %s}\n"
                                     "  - {op: formula, value: f + a}\n"
                                     "  - mean_loss\n"
                                     "outputs: f\n"
                                     "train: {batch_size: 2}\n",
                                     text_string(&quoted));
    bool is_accepted = fuzz_model(text_input(model));
    json_free(value);
    text_free(&quoted);
    arena_free(&arena);
    return is_accepted;
}
