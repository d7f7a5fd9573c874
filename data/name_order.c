#include "data/name_order.h"

#include <string.h>

#include "data/classes.h"

IntVec find_names_among(Arena *arena, StringVec names, StringVec known)
{
    InputSpec list = {.class_names = known};
    ClassIndex index = class_index_make(arena, &list);
    IntVec positions = {0};
    vec_each (const char *, name, names)
        vec_push(arena, &positions, class_index_find(&index, *name));
    return positions;
}

int first_other_name(Arena *arena, StringVec names, StringVec known)
{
    IntVec positions = find_names_among(arena, names, known);
    for (int k = 0; k < positions.count; k++)
        if (k >= known.count || (positions.items[k] != k && strcmp(names.items[k], known.items[k]) != 0))
            return k;
    return names.count < known.count ? names.count : NONE;
}

/* Where each of the trained names is now. NULL unless they are the same names in another order. */
static const int *find_permutation(Arena *arena, StringVec names, StringVec trained)
{
    if (names.count != trained.count || first_other_name(arena, names, trained) == NONE)
        return NULL;
    IntVec positions = find_names_among(arena, trained, names);
    bool *is_taken = arena_new(arena, bool, names.count);
    vec_each (const int, position, positions) {
        if (*position == NONE || is_taken[*position])
            return NULL;
        is_taken[*position] = true;
    }
    return positions.items;
}

static void permute_names(Arena *arena, StringVec *names, const int *from)
{
    StringVec old = *names;
    *names = (StringVec){0};
    for (int k = 0; k < old.count; k++)
        vec_push(arena, names, old.items[from[k]]);
}

/* A single number is for all columns. */
static void permute_numbers(Arena *arena, NumberVec *numbers, const int *from)
{
    NumberVec old = *numbers;
    *numbers = (NumberVec){0};
    for (int k = 0; k < old.count; k++)
        vec_push(arena, numbers, old.items[old.count > 1 ? from[k] : 0]);
}

bool order_columns_as(Arena *arena, InputSpec *input, StringVec trained)
{
    const int *from = find_permutation(arena, input->columns, trained);
    bool has_channels = input->shape.rank > 1 && (input->mean.count > 1 || input->std.count > 1);
    if (!from || has_channels)
        return false;
    permute_names(arena, &input->columns, from);
    permute_names(arena, &input->date_formats, from);
    permute_numbers(arena, &input->mean, from);
    permute_numbers(arena, &input->std, from);
    return true;
}

bool order_classes_as(Arena *arena, InputSpec *input, StringVec trained)
{
    const int *from = find_permutation(arena, input->class_names, trained);
    if (from)
        permute_names(arena, &input->class_names, from);
    return from != NULL;
}

bool check_listed_order(const InputSpec *input, const char *what, Error *error)
{
    if (!input->is_reordered)
        return true;
    error_set_at(
        error, STATUS_FILE, input->span,
        "input '%s' lists its names in another order than its weights were trained with, and %s goes by "
        "position; list them as in training",
        input->name, what);
    if (input->columns.count > 1)
        error_add_line(error, "columns: %s", list_names(input->columns).text);
    if (input->class_names.count)
        error_add_line(error, "classes: %s", list_names(input->class_names).text);
    return false;
}
