#include "data/masks/legend.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/classes.h"

/* More than masks have values for. */
enum { MOST_CLASSES = UINT16_MAX + 1 };

/* Takes the last word off `text`, if it matches the pattern. */
static const char *take_word(char *text, const char *pattern)
{
    char *space = strrchr(text, ' '), *word = space ? space + 1 : text;
    if (fnmatch(pattern, word, FNM_EXTMATCH))
        return NULL;
    if (space)
        *space = '\0';
    return word;
}

bool mask_value_parse(const char *name, MaskValue *value)
{
    enum { LONGEST_VALUE = 32, COLOUR_LENGTH = 7 };
    size_t length = strlen(name);
    Label end = label_printf("%s", name + (length > LONGEST_VALUE ? length - LONGEST_VALUE : 0));
    *value = (MaskValue){NONE, NONE, NONE};
    const char *colour = take_word(end.text, "#+([0-9a-fA-F])");
    if (colour && strlen(colour) != COLOUR_LENGTH)
        return false;
    if (colour)
        value->colour = (int32_t)strtol(colour + 1, NULL, 16);
    const char *range = take_word(end.text, "+([0-9])?(-+([0-9]))");
    if (!range)
        return colour != NULL;
    char *dash;
    long low = strtol(range, &dash, 10), high = *dash ? strtol(dash + 1, NULL, 10) : low;
    if (low > high || high > UINT16_MAX)
        return false;
    *value = (MaskValue){(int32_t)low, (int32_t)high, value->colour};
    return true;
}

MaskValue mask_value_of(MaskKind kind, uint32_t code)
{
    int32_t number = kind == MASK_COLOUR ? NONE : (int32_t)(kind == MASK_GREY ? code : code >> INDEX_SHIFT);
    return (MaskValue){number, number, kind == MASK_GREY ? NONE : (int32_t)(code & COLOUR_BITS)};
}

Label mask_value_name(MaskValue value)
{
    Label number = value.low == value.high ? label_printf("%d", value.low)
                                           : label_printf("%d-%d", value.low, value.high);
    if (value.colour == NONE)
        return number;
    return value.low == NONE ? label_printf("#%06x", (unsigned)value.colour)
                             : label_printf("%s #%06x", number.text, (unsigned)value.colour);
}

static bool has_number(MaskValue value, uint32_t number)
{
    return value.low != NONE && number >= (uint32_t)value.low && number <= (uint32_t)value.high;
}

bool mask_value_covers(MaskValue value, MaskKind kind, uint32_t code)
{
    if (kind == MASK_GREY)
        return value.low != NONE ? has_number(value, code)
                                 : code <= UINT8_MAX && value.colour == (int32_t)colour_of_grey(code);
    if (value.colour != NONE)
        return value.colour == (int32_t)(code & COLOUR_BITS);
    return kind == MASK_PALETTE ? has_number(value, code >> INDEX_SHIFT)
                                : colour_is_grey(code) && has_number(value, code & UINT8_MAX);
}

static bool refuse_value(const InputSpec *input, const char *key, const char *name, Error *error)
{
    return fail_at(error, input->span,
                   "'%.80s' in the `%s` of input '%s' does not end in a value of masks, such as 7, 1-255 or "
                   "\"#804080\"; add one",
                   name, key, input->name);
}

static bool values_overlap(MaskValue a, MaskValue b)
{
    return a.low != NONE && b.low != NONE ? a.low <= b.high && b.low <= a.high
                                          : a.colour != NONE && a.colour == b.colour;
}

static bool add_named_value(Arena *arena, Legend *legend, const char *key, const char *name, Error *error)
{
    MaskValue value;
    if (!mask_value_parse(name, &value))
        return refuse_value(legend->input, key, name, error);
    for (int k = 0; k < min_i64(legend->values.count, legend->input->class_names.count); k++)
        if (values_overlap(legend->values.items[k], value))
            return fail_at(
                error, legend->input->span,
                "'%.80s' in the `%s` of input '%s' has a value of its class '%.80s'; give each value "
                "one meaning",
                name, key, legend->input->name, legend->input->class_names.items[k]);
    vec_push(arena, &legend->values, value);
    return true;
}

bool legend_make(Arena *arena, const InputSpec *input, Legend *legend, Error *error)
{
    *legend = (Legend){input, .values = {0}};
    if (input->classes > MOST_CLASSES)
        return fail_at(error, input->span, "a mask has at most %s classes, but input '%s' has %s; lower that",
                       format_count(MOST_CLASSES).text, input->name, format_count(input->classes).text);
    bool names_values = false;
    vec_each (const char *, name, input->class_names)
        names_values |= mask_value_parse(*name, &(MaskValue){0});
    for (int32_t k = 0; k < input->classes; k++) {
        if (!names_values || k >= input->class_names.count)
            vec_push(arena, &legend->values, (MaskValue){k, k, NONE});
        else if (!add_named_value(arena, legend, "classes", input->class_names.items[k], error))
            return false;
    }
    vec_each (const char *, name, input->void_values)
        if (!add_named_value(arena, legend, "void", *name, error))
            return false;
    /* As in PyTorch, `ignore_index: 255` is enough where the values are the classes' numbers. */
    if (input->has_ignored_label && input->ignored_label >= 0 && input->ignored_label <= UINT16_MAX)
        vec_push(arena, &legend->values,
                 (MaskValue){(int32_t)input->ignored_label, (int32_t)input->ignored_label, NONE});
    return true;
}

static bool refuse_pixel(const Legend *legend, const MaskPixels *mask, uint32_t code, Error *error)
{
    const InputSpec *input = legend->input;
    Label known = input->class_names.count ? list_names(input->class_names)
                                           : label_printf("0 to %" PRId64, input->classes - 1);
    const char *advice = "correct the mask, or list the value under `classes` or `void`";
    if (mask->is_lossy)
        advice = "its compression does not keep values, so save the mask as PNG from its original";
    else if (mask->kind == MASK_GREY && input->classes == 2 && (code == 1 || code == UINT8_MAX))
        advice = "if masks mark the object with both 1 and 255, write `classes: [0, 1-255]`";
    return fail(error, STATUS_FILE, "its value %s is none of the classes of input '%s' (%s); %s",
                mask_value_name(mask_value_of(mask->kind, code)).text, input->name, known.text, advice);
}

bool legend_find(const Legend *legend, const MaskPixels *mask, uint32_t code, int32_t *label, Error *error)
{
    int found = NONE;
    for (int k = 0; k < legend->values.count; k++) {
        MaskValue value = legend->values.items[k];
        if (!mask_value_covers(value, mask->kind, code))
            continue;
        /* A palette may have one colour twice. */
        bool is_best = mask->kind != MASK_PALETTE || has_number(value, code >> INDEX_SHIFT);
        if (found == NONE || is_best)
            found = k;
        if (is_best)
            break;
    }
    *label = found < legend->input->classes ? found : (int32_t)legend->input->ignored_label;
    return found != NONE || refuse_pixel(legend, mask, code, error);
}
