/* Class names: learning them, and finding a name's number. */
#pragma once

#include "base/map.h"
#include "data/csv/csv.h"
#include "graph/data.h"

typedef struct {
    Arena *arena;
    const InputSpec *input;
    Map exact, folded;
} ClassIndex;

ClassIndex class_index_make(Arena *arena, const InputSpec *input);

/* The same for names that differ just in letter case, spaces or a final ".0". */
const char *fold_class_name(Arena *arena, const char *name);
/* The exact name, else the only one that differs just in letter case, spaces or a final ".0", else NONE. */
int class_index_find(ClassIndex *index, const char *name);
/* The same, but a name that is not found is the unknown class, or else STATUS_FILE with a message for the
 * caller to give a place. */
bool class_index_number(ClassIndex *index, const char *name, int32_t *number, Error *error);

/* Whether NA is one more of a column's names rather than a gap: they are regions, such as EU. It is a gap all
 * the same if it has no quotes and either they have, as R writes it, or the table's numbers have NA too. */
bool na_is_a_name(Csv *csv, StringVec names, bool quotes_names, bool quotes_na);
/* Keeps the first of the names that are one word typed in several ways: Yes, yes and YES, or 7 and 7.0. */
void merge_spellings(StringVec *names);

/* Sorts `names`, all those of the training data in `path`, and makes them the input's. */
bool classes_set_names(InputSpec *input, StringVec names, const char *path, const Notes *notes, Error *error);

/* What results call a class: its name, "unknown", or else its number. */
const char *class_name(Arena *arena, const InputSpec *input, int64_t number);
/* "a, b, c, …" */
Label list_names(StringVec names);
void sort_names(StringVec *names);
