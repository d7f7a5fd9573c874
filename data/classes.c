#include "data/classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "data/csv/number.h"
#include "data/unicode.h"

enum { AMBIGUOUS = INT32_MAX };

/* Programs write a column of integers as 7.0 as soon as it has a gap, so one file may and the next not. */
const char *fold_class_name(Arena *arena, const char *name)
{
    const char *folded = fold_name(arena, name);
    bool is_integer =
        cell_as_integer((Cell){.text = folded, .size = (uint32_t)strlen(folded)}, &(int64_t){0});
    return is_integer ? arena_printf(arena, "%.*s", (int)strcspn(folded, ".,"), folded) : folded;
}

ClassIndex class_index_make(Arena *arena, const InputSpec *input)
{
    ClassIndex index = {arena, .input = input};
    for (int k = 0; k < input->class_names.count; k++)
        map_put(arena, &index.exact, input->class_names.items[k], k);
    return index;
}

int class_index_find(ClassIndex *index, const char *name)
{
    int number = map_get(&index->exact, name);
    if (number != NONE)
        return number;
    StringVec names = index->input->class_names;
    bool is_indexed = index->folded.count > 0;
    for (int k = 0; !is_indexed && k < names.count; k++) {
        const char *folded = fold_class_name(index->arena, names.items[k]);
        map_put(index->arena, &index->folded, folded,
                map_get(&index->folded, folded) == NONE ? k : AMBIGUOUS);
    }
    number = map_get(&index->folded, fold_class_name(index->arena, name));
    return number == AMBIGUOUS ? NONE : number;
}

bool class_index_number(ClassIndex *index, const char *name, int32_t *number, Error *error)
{
    const InputSpec *input = index->input;
    *number = class_index_find(index, name);
    if (*number == NONE && input->has_unknown_class)
        *number = (int32_t)input->classes - 1;
    if (*number != NONE)
        return true;
    Suggestion suggestion = {.wrong = name};
    vec_each (const char *, known, input->class_names)
        suggest(&suggestion, *known);
    return fail(
        error, STATUS_FILE,
        "'%.80s' is not among the classes that %s (%s)%s%s correct it, or give input '%s' `unknown: true`",
        name, input->class_origin == CLASSES_LISTED ? "the model lists" : "training saw",
        list_names(input->class_names).text, did_you_mean(&suggestion).text,
        *suggestion.best.text ? " Then" : ";", input->name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void sort_names(StringVec *names)
{
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
}

bool na_is_a_name(Csv *csv, StringVec names, bool quotes_names, bool quotes_na)
{
    static const char *const regions[] = {"EU", "EUW", "EMEA", "APAC", "LATAM"};
    vec_each (const char *, name, names)
        for (int k = 0; k < COUNT_OF(regions); k++)
            if (!strcmp(*name, regions[k]))
                return quotes_na || (!quotes_names && !csv_has_na_among_numbers(csv));
    return false;
}

/* Letter case means something in symbols, which are short or have capitals inside a word: a, Co, AaBb. */
static bool may_be_symbol(const char *name)
{
    int letters = 0;
    for (const char *at = name; *at; at++) {
        letters += isalpha((uint8_t)*at) || (uint8_t)*at >= 0xC0;
        if (islower((uint8_t)at[0]) && isupper((uint8_t)at[1]))
            return true;
    }
    return letters && letters < 3 && strcasecmp(name, "no") != 0;
}

/* A word's spellings are merged all or none, since a merged one must match a single class. */
void merge_spellings(StringVec *names)
{
    Arena arena = {0};
    Map symbols = {0}, seen = {0};
    vec_each (const char *, name, *names)
        if (may_be_symbol(*name))
            map_put(&arena, &symbols, fold_class_name(&arena, *name), 0);
    int count = 0;
    vec_each (const char *, name, *names) {
        const char *folded = fold_class_name(&arena, *name);
        if (map_get(&seen, folded) == NONE || map_get(&symbols, folded) != NONE)
            names->items[count++] = *name;
        map_put(&arena, &seen, folded, 0);
    }
    names->count = count;
    arena_free(&arena);
}

static void warn_of_similar_names(const InputSpec *input, const char *path, const Notes *notes)
{
    Arena arena = {0};
    Map seen = {0};
    for (int k = 0; notes && k < input->class_names.count; k++) {
        const char *name = input->class_names.items[k], *folded = fold_class_name(&arena, name);
        int similar = map_get(&seen, folded);
        if (similar != NONE) {
            add_note(notes, NOTE_WARNING,
                     "%s: '%.80s' and '%.80s' are two classes of input '%s'; if they are one, list the names "
                     "under `classes`, which then match in any letter case",
                     path, input->class_names.items[similar], name, input->name);
            break;
        }
        map_put(&arena, &seen, folded, k);
    }
    arena_free(&arena);
}

bool classes_set_names(InputSpec *input, StringVec names, const char *path, const Notes *notes, Error *error)
{
    sort_names(&names);
    if (!names.count)
        return fail(error, STATUS_FILE,
                    "%s has no class name for input '%s'; fill them in, or remove the input", path,
                    input->name);
    if (input->class_origin == CLASSES_AUTO)
        input->classes = names.count + input->has_unknown_class;
    if (names.count + input->has_unknown_class > input->classes)
        return fail(error, STATUS_FILE,
                    "%s has %s class names (%s), but input '%s' has %" PRId64
                    " classes; write `classes: auto`, "
                    "or correct the names",
                    path, format_count(names.count).text, list_names(names).text, input->name,
                    input->classes - input->has_unknown_class);
    input->class_names = names;
    input->knows_names = true;
    warn_of_similar_names(input, path, notes);
    return true;
}

const char *class_name(Arena *arena, const InputSpec *input, int64_t number)
{
    if (number < input->class_names.count)
        return input->class_names.items[number];
    return input->has_unknown_class && number == input->classes - 1 ? "unknown"
                                                                    : arena_printf(arena, "%" PRId64, number);
}

Label list_names(StringVec names)
{
    enum { LONGEST = 100 };
    Label list = {""};
    for (int k = 0; k < names.count; k++) {
        if (strlen(list.text) + strlen(names.items[k]) > LONGEST)
            return label_printf("%s%s…", list.text, k ? ", " : "");
        list = label_printf("%s%s%s", list.text, k ? ", " : "", names.items[k]);
    }
    return list;
}
