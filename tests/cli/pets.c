#include "tests/cli/pets.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/random.h"
#include "tests/cli/program.h"

void write_pet_rows(const char *name, int first, int end)
{
    Text text = {0};
    text_printf(&text, "a,b,c,kind\n");
    for (int row = first; row < end; row++) {
        double a = random_normal(1, row), b = random_normal(2, row);
        text_printf(&text, "%.3f,%.3f,%.3f,%s\n", a, b, random_normal(3, row), a > b ? "cat" : "dog");
    }
    scratch_text(name, text_string(&text));
    text_free(&text);
}

void write_pets(void)
{
    write_pet_rows("pets.csv", 0, 200);
    scratch_text("model.yaml", "vars: {act: relu, depth: 2, file: pets.csv}\n"
                               "inputs:\n"
                               "  x: {columns: [a, b, c], scale: 1}\n"
                               "  kind: {classes: auto}\n"
                               "data: {train: {csv: $file}, eval: {holdout: 0.2}}\n"
                               "net:\n"
                               "  - {op: linear, name: first, out_features: 8}\n"
                               "  - {op: $act}\n"
                               "  - {op: linear, name: middle, out_features: 8, repeat: $depth}\n"
                               "  - {op: linear, name: head, out_features: $kind.classes}\n"
                               "  - {op: cross_entropy, in: [head, kind]}\n"
                               "  - {op: accuracy, in: [head, kind]}\n"
                               "train: {batch_size: 16, epochs: 8, optimizer: {lr: 0.02}}\n");
}

void write_other_model(const char *from, const char *to)
{
    const char *model = scratch_read("model.yaml"), *at = strstr(model, from);
    cr_assert(at, "%s", from);
    scratch_text("other.yaml",
                 arena_printf(test_arena(), "%.*s%s%s", (int)(at - model), model, to, at + strlen(from)));
}
