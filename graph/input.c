#include "graph/input.h"

#include "graph/describe.h"

/* Learned statistics follow from the data, which is compared itself. */
static void describe_statistic(Text *text, const Field *field, const void *owner)
{
    const InputSpec *input = owner;
    const NumberVec *numbers = field_in(field, owner);
    if (!input->classes && !input->standardize)
        describe_numbers(text, field->name, numbers->items, numbers->count);
}

/* So do learned fills. */
static void describe_fill(Text *text, const Field *field, const void *owner)
{
    (void)field;
    const InputSpec *input = owner;
    if (input->missing == MISSING_NUMBER)
        describe_numbers(text, "fill", input->fills.items, input->fills.count);
}

/* As red, green and blue, however it was written. */
static void describe_background(Text *text, const Field *field, const void *owner)
{
    double rgb[] = {input_background(owner, 0), input_background(owner, 1), input_background(owner, 2)};
    if (rgb[0] != MID_GREY || rgb[1] != MID_GREY || rgb[2] != MID_GREY)
        describe_numbers(text, field->name, rgb, COUNT_OF(rgb));
}

static void describe_ignored_alpha(Text *text, const Field *field, const void *owner)
{
    if (field_get_integer(field, owner))
        text_printf(text, " background=none");
}

static void describe_quantile(Text *text, const Field *field, const void *owner)
{
    if (field_get_integer(field, owner))
        text_printf(text, " transform=quantile");
}

const char *const cell_part_names[] = {"value",   "missing",     "words",        "picture",
                                       "time",    "time_of_day", "time_of_year", "hour",
                                       "weekday", "day",         "month",        NULL};

#define UNWRAP(...) __VA_ARGS__
#define AS_DERIVED_FIELD(type, member, field) {FIELD_OF(InputSpec, member), .effect = UNWRAP field},
#define AS_FIELD(type, member, field, ...) AS_DERIVED_FIELD(type, member, field)
#define AS_AUGMENTATION_FIELD(type, member, field, ...) AS_DERIVED_FIELD(type, augment.member, field)

/* clang-format off */
const Field input_fields[] = {
    EVERY_INPUT_FIELD(AS_FIELD, AS_NOTHING, AS_DERIVED_FIELD)
    EVERY_AUGMENTATION_FIELD(AS_AUGMENTATION_FIELD)
};
/* clang-format on */
const int input_field_count = COUNT_OF(input_fields);

static NumberVec one_number(Arena *arena, double number)
{
    return (NumberVec){arena_copy(arena, &number, sizeof number), 1, 1};
}

InputSpec input_make(Arena *arena, const char *name, Span span)
{
    InputSpec input = {.name = name, .mean = one_number(arena, 0), .std = one_number(arena, 1), .span = span};
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++)
        if (field->type == FIELD_NUMBER)
            *(double *)((char *)&input + field->offset) = field->default_value;
    return input;
}

/* The shape leads the text, without its name. */
static void describe_fields(Text *text, const InputSpec *input, FieldEffect effect)
{
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++)
        if (field->effect == effect && field->offset != offsetof(InputSpec, shape))
            field_describe(text, field, input);
}

void input_describe(Text *text, const InputSpec *input, FieldEffect effect)
{
    text_printf(text, "%s", format_shape(input->shape).text);
    describe_fields(text, input, AFFECTS_RESULTS);
    if (effect == AFFECTS_TRAINING)
        describe_fields(text, input, AFFECTS_TRAINING);
}

/* A description leaves out defaults, whatever a field's type. */
bool input_is_augmented(const InputSpec *input)
{
    size_t begin = offsetof(InputSpec, augment), end = begin + sizeof(Augmentation);
    Text text = {0};
    for (const Field *field = input_fields; field < input_fields + input_field_count; field++)
        if (field->offset >= begin && field->offset < end)
            field_describe(&text, field, input);
    bool is_augmented = text.size > 0;
    text_free(&text);
    return is_augmented;
}

bool input_is_shifted(const InputSpec *input)
{
    bool is_shifted = input->standardize;
    vec_each (const double, mean, input->mean)
        is_shifted |= *mean != 0;
    return is_shifted;
}

bool input_is_normalised(const InputSpec *input)
{
    bool is_scaled = !input_is_affine(input) || input->scale != 1;
    vec_each (const double, deviation, input->std)
        is_scaled |= *deviation != 1;
    return !input->classes && (is_scaled || input_is_shifted(input));
}
