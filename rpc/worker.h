/* A process that listens, and serves as a rank of one coordinator's run after another. */
#pragma once

#include "rpc/mpi/transport.h"

/* In the environment of a rank that a coordinator starts on its own machine: the coordinator's process id. */
#define PARENT_VARIABLE "DFRUN_PARENT"

typedef struct {
    const char *address;           /* NULL: the default port on loopback */
    const char *data_root;         /* NULL: the current directory */
    const char *certificate, *key; /* PEM files, for TLS; the key may be in the first */
    int threads;                   /* 0: all that the machine allows */
    bool is_unsealed;              /* as in Peers; the two must agree */
    const Notes *notes;
    void (*on_listening)(const char *address);
    /* The number of a signal that asks it to stop, or 0. Called often. */
    int (*stop_signal)(void);
    MpiTransport *mpi; /* NULL: tensors go over the links */
} WorkerOptions;

/* Blocks until a signal, which it passes on to the coordinator of a run that is under way, and then fails
 * with that signal's status. A local rank ends with its run. */
bool worker_serve(const WorkerOptions *options, Error *error);
