/* Tokens that are written once, in order, and then read in any order. A few stay in memory. Many go to an
 * unlinked file in $TMPDIR or /var/tmp, which is then read in place. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Start as (TokenSpool){path}. */
typedef struct {
    const char *path;      /* of the text, for errors */
    size_t most_in_memory; /* in bytes; 0: the default */
    int64_t count;
    const uint32_t *tokens; /* once it is finished */

    Text pending;
    bool has_file;
    int descriptor;
} TokenSpool;

/* Both may block, and fail with STATUS_FILE. */
bool spool_append(TokenSpool *spool, const void *tokens, int64_t count, Error *error);
bool spool_finish(TokenSpool *spool, Error *error);

void spool_free(TokenSpool *spool);
