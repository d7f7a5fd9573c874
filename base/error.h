/* Failures that say where, what and what to do, and the notes and warnings that do not stop a run.
 *
 * A function that can fail returns false or NULL and fills the caller's Error. An Error owns no memory
 * and points to none, so it may be copied, and outlives whatever it is about. */
#pragma once

#include <stdarg.h>

#include "base/common.h"

/* The program's exit statuses. */
typedef enum {
    STATUS_OK = 0,
    STATUS_UNMET = 1,       /* an --expect does not hold */
    STATUS_USAGE = 2,       /* the command line or the model file */
    STATUS_FILE = 3,        /* a data, weights or output file */
    STATUS_DEVICE = 4,      /* a device, memory or a peer */
    STATUS_DIVERGED = 5,    /* a loss or a gradient is not finite */
    STATUS_SIGNALLED = 128, /* plus the number of the signal that stopped a run */
} Status;

/* A UTF-8 text that errors can point into. */
typedef struct {
    const char *name;
    const char *text;
    size_t size;
    bool is_flag; /* a piece of the command line: `name` is the flag, and lines mean nothing */
} Source;

/* Lines and columns count characters from 1. A zeroed Span is nowhere. */
typedef struct {
    const Source *source;
    int line, column, length;
} Span;

typedef struct {
    Status status;
    char where[512];    /* "FILE:LINE:COLUMN", or empty */
    char message[2048]; /* without "error:" and without a final newline */
    char detail[6144];  /* whole lines: the excerpt with its caret, then context */
} Error;

void error_set(Error *error, Status status, const char *format, ...) PRINTF_LIKE(3, 4);
void error_set_at(Error *error, Status status, Span span, const char *format, ...) PRINTF_LIKE(4, 5);
void error_vset_at(Error *error, Status status, Span span, const char *format, va_list arguments)
    PRINTF_LIKE(4, 0);

/* Adds an indented line of context below the message. */
void error_add_line(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* For `return fail(...)`. Macros, so that static analysis sees the false. */
#define fail(error, status, ...) (error_set(error, status, __VA_ARGS__), false)
#define fail_at(error, span, ...) (error_set_at(error, STATUS_USAGE, span, __VA_ARGS__), false)

typedef enum { NOTE_INFO, NOTE_WARNING } NoteLevel;

/* Where remarks for the user go. A NULL Notes drops them. */
typedef struct {
    void (*emit)(void *context, NoteLevel level, const char *text);
    void *context;
    /* May be NULL. How far a download has come, in bytes. A NULL `what` ends
     * it. */
    void (*progress)(void *context, const char *what, int64_t done, int64_t total);
} Notes;

void add_note(const Notes *notes, NoteLevel level, const char *format, ...) PRINTF_LIKE(3, 4);
