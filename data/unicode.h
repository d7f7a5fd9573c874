/* Names as people's programs save them, made UTF-8 and made comparable. */
#pragma once

#include "base/file.h"
#include "base/text.h"

/* Appends the bytes as they are if they are UTF-8, else as Windows-1252. */
bool append_file_name(Text *text, const char *bytes, size_t size, Error *error);
/* The same for text that nothing depends on, such as a file's name in a comment or beside a prediction.
 * Without ICU it gets replacement characters. */
void append_as_utf8(Text *text, const char *bytes, size_t size);

/* The same for names that differ only in letter case, in spaces, or in how accents are encoded. */
const char *fold_name(Arena *arena, const char *name);
/* NFD: with each accent as a character of its own. */
const char *separate_accents(Arena *arena, const char *name);
