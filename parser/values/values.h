/* Terms read as the types that keys have. Each function follows its term, and what it returns lives at
 * least as long as the reader's arena and the term's scope. */
#pragma once

#include "graph/placement.h"
#include "parser/values/term.h"

/* A zeroed Bounds allows every number. */
typedef struct {
    double min, max;
    bool excludes_min, excludes_max;
} Bounds;

/* Doubles count exactly up to here. */
#define MAX_WHOLE 9007199254740991.0

typedef struct {
    Bounds bounds;
    bool is_whole;
} NumberType;

bool read_number(Reader *reader, Term term, NumberType type, double *number);
/* A list, or its only element. */
bool read_numbers(Reader *reader, Term term, NumberType type, NumberVec *numbers);
bool read_boolean(Reader *reader, Term term, bool *truth);

bool read_text(Reader *reader, Term term, const char **text);
/* Letters, digits, '_' and '.'. */
bool read_name(Reader *reader, Term term, const char **name);
bool check_name(Reader *reader, const char *name, Span span);
/* `choices` ends with NULL. */
bool read_choice(Reader *reader, Term term, const char *const *choices, int *index);
/* Ready to open. */
bool read_path(Reader *reader, Term term, const char **path);

/* Both append, and also split text at commas, which is how the command line writes a list. */
bool read_patterns(Reader *reader, Term term, PatternVec *patterns);
bool read_devices(Reader *reader, Term term, DeviceNameVec *devices);

/* A followed term seen as a list: a null is empty, and anything else but a list is its only item. */
int list_length(Term list);
Term list_item(Term list, int index);

/* Follows the term, which must then be a mapping or null. */
bool read_mapping(Reader *reader, Term *term);
