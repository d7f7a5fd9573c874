/* A Transport over MPI, and the one thread that calls the plugin. It carries only tensors: MPI cannot say
 * that a rank is lost, so orders and heartbeats stay on the links. One thread makes all these calls. */
#pragma once

#include "rpc/mpi/plugin.h"

typedef struct MpiTransport MpiTransport;

/* Blocks until every rank has started MPI, for at most `connect_timeout` seconds. Once in a process. */
MpiTransport *mpi_transport_open(double connect_timeout, int (*stop_signal)(void), MpiWorld *world,
                                 Error *error);
/* From rank 0. Blocks likewise. After a failure, `bytes` may be written until the process ends. */
bool mpi_transport_broadcast(MpiTransport *mpi, void *bytes, int size, Error *error);
/* All ranks must agree on `finishes`, which blocks until all do. Without it, MPI ends with the process. Takes
 * NULL. */
void mpi_transport_close(MpiTransport *mpi, bool finishes);

/* On rank 0: the first of `channels` tags that no earlier run has used, so that what a failed run left on its
 * way cannot reach the next. */
int64_t mpi_transport_reserve_tags(MpiTransport *mpi, int channels);

/* For one run at a time. */
bool mpi_transport_begin(MpiTransport *mpi, int64_t first_tag, int channels, Transport *transport,
                         Error *error);
/* Blocks. No transfer may be under way. Does nothing for NULL, or if no run has begun. */
void mpi_transport_end(MpiTransport *mpi);
