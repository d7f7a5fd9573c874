/* A JSON-lines file, tokenized: each line is an example (text/chat.h). Memory grows by 32 bytes a line,
 * however long the lines are. */
#pragma once

#include "data/text/spool.h"
#include "text/chat.h"

typedef struct {
    int64_t first;   /* in the spool */
    int64_t line;    /* from 1 */
    uint64_t digest; /* of its ids */
    int32_t length;
    bool is_text; /* no conversation, so it may be divided */
} StoredExample;

typedef struct {
    int64_t count, tokens, trained_tokens;
    int64_t longest_conversation, longest_text; /* in tokens; 0 if there is none */
} ExampleCounts;

/* Some of a file's lines. */
typedef struct {
    int64_t count, first;
} LineTally;

typedef struct {
    TokenSpool spool; /* as data/text/window.h stores tokens */
    StoredExample *examples;
    ExampleCounts counts;
    int32_t highest_id;
    LineTally caveats[CAVEAT_COUNT];
} ExampleFile;

/* Blocks while it tokenizes on all cores. The error (STATUS_FILE) is that of the first bad line, and tells of
 * the others. There is at least one example. Close the file whatever the outcome. */
bool examples_read(const char *path, const Processor *processor, ExampleFile *file, Error *error);
void examples_close(ExampleFile *file);

/* The same, for only the counts. */
bool examples_measure(const char *path, const Processor *processor, ExampleCounts *counts, Error *error);

/* A line's JSON, of any type, or NULL. */
Json *json_line_parse(const char *bytes, size_t size, Error *error);

/* Makes an error point at a line of a data file. A place in the template stays, below the message. */
void error_place_at_line(Error *error, const char *path, int64_t line);
