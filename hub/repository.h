/* A pretrained model's files: a folder, or one revision of a model on a Hugging Face hub, which is kept in
 * that hub's own cache. Only this folder of the project makes HTTP requests. Every failure but a missing
 * libcurl is STATUS_FILE. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct {
    Arena *arena; /* borrowed; holds the strings, and the paths that are given out */
    const Notes *notes;
    const char *source;    /* as the user gave it, for messages */
    const char *revision;  /* the commit's hash; NULL for a folder */
    const char *folder;    /* has the files that are here so far */
    struct Remote *remote; /* NULL for a folder */
} Repository;

/* Whether `source` can only mean a folder, since it is not of the form NAME or OWNER/NAME. */
bool source_is_path(const char *source);
/* Whether it is one in full, and no branch or tag. Takes NULL. */
bool is_commit(const char *revision);

/* An existing folder comes before a name. `revision` is a branch, a tag or a commit, and NULL means `main`.
 * Blocks while it asks the hub which commit that is; a commit needs no asking. NULL on failure. */
Repository *repository_open(Arena *arena, const char *source, const char *revision, const Notes *notes,
                            Error *error);

/* Blocks while it downloads the file, unless it is here. `path` becomes NULL if the model has no such file. A
 * name that would leave the model's folder is refused. */
bool repository_find(const Repository *repository, const char *name, const char **path, Error *error);
/* The same for the content of a small file, which ends with a zero byte and lives in the arena. */
bool repository_read(const Repository *repository, const char *name, const char **text, Error *error);

/* For an error that says that a file is missing: adds a line if it may be missing only from the cache. */
void repository_explain_absence(const Repository *repository, Error *error);
