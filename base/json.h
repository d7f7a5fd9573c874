/* JSON, through Jansson. Objects keep the order of their keys.
 *
 * Whoever makes or parses a Json frees it, unless json_put or json_push has taken it. Readers borrow,
 * and take NULL as "absent", so lookups can be chained. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "base/vec.h"

typedef struct Json Json;

Json *json_new_object(void);
Json *json_new_array(void);
/* Bytes that are not UTF-8 become '?'. */
Json *json_new_text(const char *text);
/* UTF-8, which may hold zeros; otherwise as above. */
Json *json_new_sized_text(const char *bytes, size_t size);
Json *json_new_int(int64_t number);
/* NaN and the infinities become null. */
Json *json_new_number(double number);
Json *json_new_bool(bool truth);
/* Arrays of those. */
Json *json_new_texts(StringVec texts);
Json *json_new_numbers(const double *numbers, int count);
Json *json_clone(const Json *json);
void json_free(Json *json);

/* Both take `value`, and return it borrowed. */
Json *json_put(Json *object, const char *key, Json *value);
Json *json_push(Json *array, Json *value);

/* Repeated keys are an error. Fails with STATUS_FILE and a message that starts with `what`. */
Json *json_parse(const char *bytes, size_t size, const char *what, Error *error);
/* The same for what Python wrote, or would read: any value may stand alone, a string may hold zeros, the last
 * of repeated keys wins, and an integer beyond 64 bits becomes a real. A byte-order mark is skipped. */
Json *json_parse_lenient(const char *bytes, size_t size, const char *what, Error *error);

enum { JSON_SHORT_DIGITS = 9, JSON_EXACT_DIGITS = 17 };

/* Appends one line, without its newline. */
void json_write(Text *text, const Json *json, int digits);
/* Appends a whole file, for people to read too. Numbers keep the digits that anyone wrote. */
void json_write_indented(Text *text, const Json *json);

const Json *json_member(const Json *object, const char *key);
/* For (key = json_next_key(object, NULL); key; key = json_next_key(object, key)). */
const char *json_next_key(const Json *object, const char *key);
/* NONE for what is not an array. */
int json_length(const Json *array);
const Json *json_item(const Json *array, int index);
bool json_holds_object(const Json *json);
bool json_holds_null(const Json *json);
bool json_same(const Json *a, const Json *b);

/* NULL or false for another type. */
const char *json_as_text(const Json *json);
/* In bytes, with any zeros inside; 0 for another type. */
size_t json_text_size(const Json *json);
bool json_as_bool(const Json *json, bool *truth);
bool json_as_int(const Json *json, int64_t *number);
bool json_as_number(const Json *json, double *number);
