/* The keys of an input that are about pictures. */
#include <string.h>

#include "parser/input_keys.h"

bool check_augment(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    if (!input_is_augmented(input))
        return true;
    if ((input->augment.saturation > 0 || input->augment.hue > 0) && input->shape.rank == 3 &&
        input->shape.dims[0] != 3)
        return fail_on(reader, term, "'%s' needs red, green and blue, but '%s' is %s; remove it",
                       input->augment.hue > 0 ? "hue" : "saturation", input->name,
                       format_shape(input->shape).text);
    return needs_floats(reader, term, target) &&
           (input->shape.rank == 3 ||
            fail_on(reader, term,
                    "'augment' is for pictures of shape [channels, height, width], but '%s' is %s",
                    input->name, format_shape(input->shape).text));
}

static bool needs_picture_shape(Reader *reader, Term term, const InputSpec *input)
{
    return (!input->classes && input->shape.rank == 3) ||
           fail_on(reader, term, "'%s' is for pictures of shape [channels, height, width], but '%s' is %s",
                   term.key, input->name, format_shape(input->shape).text);
}

bool field_background(Reader *reader, const Key *key, Term term, void *field)
{
    InputSpec *input = input_around(key, field);
    input->ignores_alpha = !strcmp(term.tree->text, "none");
    if (input->ignores_alpha)
        return true;
    NumberVec *levels = &input->background;
    if (read_numbers(reader, term, (NumberType){key->bounds, .is_whole = true}, levels)) {
        if (levels->count == 1 || levels->count == 3)
            return true;
        (void)fail_on(reader, term, "'background' has %d numbers; give one or three", levels->count);
    }
    error_add_line(reader->error, "'background' is a grey, or [red, green, blue], or none");
    return false;
}

bool check_picture_option(Reader *reader, Term term, void *target)
{
    return needs_picture_shape(reader, term, target);
}

bool check_resize(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    Shape shape = input->shape;
    if (!needs_picture_shape(reader, term, input))
        return false;
    return input->resize >= min_i64(shape.dims[1], shape.dims[2]) ||
           fail_on(reader, term,
                   "pictures resized to this are smaller than the shape %s that is cut from them; raise or "
                   "remove it",
                   format_shape(shape).text);
}

bool check_squeeze(Reader *reader, Term term, void *target)
{
    const InputSpec *input = target;
    return needs_picture_shape(reader, term, input) &&
           (!input->squeezes || !input->resize ||
            fail_on(reader, term,
                    "'squeeze' keeps the whole picture, and 'resize' only its centre; remove one"));
}

bool field_interpolation(Reader *reader, const Key *key, Term term, void *field)
{
    int index;
    if (!read_choice(reader, term, key->choices, &index))
        return false;
    *(bool *)field = index == 1;
    return true;
}

bool check_named_picture(Reader *reader, Term term, const InputSpec *input)
{
    if (input->columns.count > 1)
        return fail_on(reader, term,
                       "a picture is named by one column; give each of these an input of its own");
    if (input->classes)
        return fail_on(
            reader, term,
            "a picture that a table names gives floats; remove the 'classes' of '%s', or for masks "
            "write {images: FOLDER, masks: FOLDER}",
            input->name);
    if (input->missing > MISSING_DROP)
        return fail_on(reader, term,
                       "nothing can stand in for a picture; give '%s' `missing: drop`, or no 'missing'",
                       input->name);
    return input->has_shape ||
           fail_on(reader, term,
                   "pictures are scaled to their input's shape; give '%s' one, such as [3, 64, 64]",
                   input->name);
}
