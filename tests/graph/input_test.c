#include "graph/input.h"

#include <criterion/criterion.h>
#include <string.h>

#include "tests/support/scratch.h"

static Label described(const InputSpec *input, FieldEffect effect)
{
    Text text = {0};
    input_describe(&text, input, effect);
    Label label = label_printf("%s", text_string(&text));
    text_free(&text);
    return label;
}

static NumberVec numbers(double *items, int count)
{
    return (NumberVec){items, count, 0};
}

/* Checkpoints hold these texts, and resume only where they are the same. */
Test(input, is_described_as_checkpoints_have_it)
{
    InputSpec input = input_make(test_arena(), "x", (Span){0});
    input.shape = SHAPE(3, 8, 8);
    cr_expect_str_eq(described(&input, AFFECTS_TRAINING).text, "[3, 8, 8] mean=0 std=1");

    input.log1p = true;
    input.scale = 0.5;
    input.mean = numbers((double[]){1, 2, 3}, 3);
    input.resize = 9;
    input.background = numbers((double[]){255}, 1);
    input.missing = MISSING_NUMBER;
    input.fills = numbers((double[]){7}, 1);
    input.augment = (Augmentation){.hflip = true, .crop_padding = 2, .random_resized_crop = true};
    const char *results = "[3, 8, 8] log1p=1 scale=0.5 mean=1,2,3 std=1 resize=9 background=255,255,255";
    cr_expect_str_eq(described(&input, AFFECTS_RESULTS).text, results);
    cr_expect_str_eq(
        described(&input, AFFECTS_TRAINING).text,
        label_printf("%s missing=4 fill=7 hflip=1 crop_padding=2 random_resized_crop=1", results).text);

    input = input_make(test_arena(), "x", (Span){0});
    input.standardize = input.ignores_alpha = true;
    cr_expect_str_eq(described(&input, AFFECTS_TRAINING).text, "[] standardize=1 background=none");

    input = input_make(test_arena(), "y", (Span){0});
    input.classes = 10;
    cr_expect_str_eq(described(&input, AFFECTS_TRAINING).text, "[] classes=10");
}

static void change(const Field *field, InputSpec *input)
{
    static double other_numbers[] = {5};
    static const char *other_texts[] = {"other"};
    void *member = (char *)input + field->offset;
    switch (field->type) {
    case FIELD_NUMBER: *(double *)member += 1; break;
    case FIELD_TEXT: *(const char **)member = other_texts[0]; break;
    case FIELD_TEXTS: *(StringVec *)member = (StringVec){other_texts, 1, 0}; break;
    case FIELD_NUMBERS: *(NumberVec *)member = numbers(other_numbers, 1); break;
    case FIELD_SHAPE: *(Shape *)member = SHAPE(5); break;
    default: field_set_integer(field, input, 1);
    }
}

Test(input, a_change_to_a_field_shows_in_just_the_checks_that_its_row_names)
{
    InputSpec before = input_make(test_arena(), "x", (Span){0});
    before.missing = MISSING_NUMBER; /* or else the fill counts as learned */
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++) {
        InputSpec after = before;
        change(field, &after);
        for (FieldEffect check = AFFECTS_TRAINING; check <= AFFECTS_RESULTS; check++) {
            bool shows = strcmp(described(&before, check).text, described(&after, check).text) != 0;
            cr_expect_eq(shows, field->effect >= check, "%s", field->name);
        }
    }
}

Test(input, whatever_users_can_set_is_compared)
{
#define AS_OFFSET(type, member, ...) offsetof(InputSpec, member),
    static const size_t options[] = {EVERY_INPUT_FIELD(AS_OFFSET, AS_NOTHING, AS_NOTHING)};
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++) {
        bool is_option = !strncmp(field->name, "augment.", strlen("augment."));
        for (int k = 0; k < COUNT_OF(options); k++)
            is_option |= options[k] == field->offset;
        cr_expect(!is_option || field->effect != NOT_COMPARED, "%s", field->name);
    }
}

Test(input, a_peer_cannot_send_a_choice_past_the_last)
{
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++)
        cr_expect(field->type != FIELD_CHOICE || field_highest(field) < INT32_MAX, "%s", field->name);
}
