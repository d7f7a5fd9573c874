/* A rank on this machine: this program again, as a worker. It listens on an abstract socket, which leaves no
 * file behind, and the kernel ends it when the thread that started it ends. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"

#define FROZE_WHILE_STARTING                                                                                 \
    "froze while it started, and was given up after %g s (--peer-wait); find out what stopped it"

typedef struct {
    pid_t process; /* 0 if there is none, or it has been waited for */
    const char *address;
    Label exit_reason; /* "was killed by SIGKILL"; empty while it runs */
    double stopped_at; /* since when it has been seen stopped, or 0 */
} LocalRank;

/* Blocks until the program is loaded, or has been frozen on the way for `connect_timeout` seconds. */
bool local_rank_start(Arena *arena, LocalRank *rank, const char *token, double connect_timeout, Error *error);
/* Never blocks. For how long every call has found it stopped, as by SIGSTOP. */
double local_rank_seconds_frozen(LocalRank *rank);
/* Never blocks. Sets the `exit_reason` of one that has ended. */
bool local_rank_has_ended(LocalRank *rank);
/* Blocks until it has ended: by itself within `seconds`, else by force. */
void local_rank_end(LocalRank *rank, double seconds);
