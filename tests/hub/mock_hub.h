/* A hub on loopback with one model, `owner/model`. As the real one does, it sends requests for large files,
 * whose names end in .safetensors, on to a second server. Change its members only between requests. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/text.h"

enum { LARGE_FILE_SIZE = 300000 };

#define FIRST_COMMIT "1111111111111111111111111111111111111111"
#define SECOND_COMMIT "2222222222222222222222222222222222222222"

typedef struct MockHub MockHub;

typedef struct {
    MockHub *hub;
    int listener, port;
    atomic_int requests, tokens_seen;
} MockServer;

struct MockHub {
    MockServer front, store;
    const char *main;     /* the commit of that branch */
    const char *token;    /* which it demands, if not NULL */
    const char *checksum; /* which it gives in place of the true ones, if not NULL */
    int64_t cuts_after;   /* bytes of each answer's body; 0: none */
    int64_t serves_until; /* the bytes of a file from here on are never sent; 0: all are */
    bool ignores_ranges, damages, is_silent;
    atomic_long bytes_sent;
};

/* Also points the environment to it, and to a cache in the scratch folder. It runs until the test ends. */
MockHub *mock_hub_start(void);

/* The content of a file at a commit; NULL if there is none. */
const char *mock_file(const char *commit, const char *name);
