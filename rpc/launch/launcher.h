/* What a process learns about its job from the variables of whatever started it, and from its flags. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* As the command line gives them. */
typedef struct {
    int64_t rank;            /* NONE if not given */
    int64_t ranks;           /* 0 if not given */
    const char *coordinator; /* may be NULL */
} RoleFlags;

typedef struct {
    const char *launcher; /* "mpirun"; NULL if nothing has started this process as a rank */
    int rank, ranks;
    uint64_t job;           /* tells this job from others that might meet at the same address */
    const char *address;    /* at which rank 0 awaits the others; NULL if only MPI can tell them */
    const char *more_cores; /* how to ask the launcher for more than one core a rank; may be NULL */
} LaunchRole;

/* Strings are static, or in the arena. A job of one rank has no address. */
bool launch_role_detect(Arena *arena, RoleFlags flags, LaunchRole *role, Error *error);
