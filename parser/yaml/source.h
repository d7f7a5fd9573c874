/* The texts that models come from, as UTF-8 without a byte-order mark, and places in them.
 * A Source copies its name and text into the arena. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"

/* Takes UTF-8 or UTF-16. A failure to read is reported at `cause`, which may be nowhere. */
const Source *source_read(Arena *arena, const char *path, Span cause, Error *error);
const Source *source_decode(Arena *arena, const char *path, const void *bytes, size_t size, Error *error);
const Source *source_of_flag(Arena *arena, const char *flag, const char *text);

/* What a relative path in this source starts from; "" is the current directory. */
const char *source_folder(Arena *arena, const Source *source);

/* The place of `size` bytes of the text, from `offset`. Linear in the offset. */
Span source_span(const Source *source, size_t offset, size_t size);
/* The text from a place on. Linear too. */
const char *source_text_at(Span span);

/* "FILE:LINE", or the flag with its text. */
Label format_span(Span span);
