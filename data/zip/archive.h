/* A zip archive in memory, through libzip, which is loaded when the first one is opened. Every member that is
 * read to its end has passed its checksum. Failures name the path. */
#pragma once

#include "base/file.h"

typedef struct Archive Archive;

bool is_zip_archive(FileContent content);

/* Borrows `path` and `content`. NULL on failure. */
Archive *archive_open(const char *path, FileContent content, Error *error);
/* Takes NULL. */
void archive_close(Archive *archive);

/* Of its members, which are numbered in this order. They last as long as the archive. */
StringVec archive_names(const Archive *archive);
/* The last of that name, or NONE. */
int archive_find(const Archive *archive, const char *name, bool ignores_case);

/* A member that is not compressed stays in place, within the archive's content. Any other is on the heap. */
bool archive_load(Archive *archive, int member, FileContent *loaded, bool *is_in_place, Error *error);

/* Hands over a member in pieces, and then an empty one, for as long as `take` returns true. */
typedef bool TakePiece(void *context, const char *bytes, size_t size);
bool archive_stream(Archive *archive, int member, TakePiece *take, void *context, Error *error);
