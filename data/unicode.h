/* Text as people's programs save it, made UTF-8 and made comparable. */
#pragma once

#include "base/file.h"
#include "base/text.h"

/* Appends the bytes as they are if they are UTF-8, else as Windows-1252. */
void append_as_utf8(Text *text, const char *bytes, size_t size);

/* Replaces UTF-16 of either byte order, with or without its mark, by UTF-8. Other content stays. */
bool convert_utf16(const char *path, FileContent *content, Error *error);

/* The same for names that differ only in letter case, in spaces, or in how accents are encoded. */
const char *fold_name(Arena *arena, const char *name);
