/* One file from the hub into the cache's blobs: resumed where it stopped, and checked before it gets its
 * name. */
#pragma once

#include "hub/http.h"

typedef struct {
    const HubSettings *settings;
    const Notes *notes;
    const char *url;
    const char *title;       /* for messages */
    const char *blob, *lock; /* paths, whose folders exist */
    FileInfo info;
} Download;

/* Whether it is a hash by which the hub names a commit or a file: SHA-1 as git takes it, or SHA-256. */
bool is_hash(const char *text);

/* Blocks, also while another process downloads the same file. Does nothing if the blob is there. */
bool download_blob(const Download *download, Error *error);
