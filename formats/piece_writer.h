/* One rank's writing of its pieces into a snapshot: a temporary file that holds a run's state as whole F32
 * tensors, end to end. Rank 0 makes each such file at its full size, and makes a checkpoint of it later. */
#pragma once

#include "base/error.h"
#include "graph/sharding/piece.h"

/* The snapshots of a run are named STEM.NUMBER.dfrun-tmp, where the stem is this and a secret of the run. No
 * name is used twice, so no cache of a network file system can lead a rank to an earlier file. */
#define SNAPSHOT_PREFIX "state-"
/* An empty file of this number shows a rank whether it shares the folder. */
enum { PROBE_NUMBER = 0 };

Label snapshot_name(const char *stem, int64_t number);

/* What ranks have written. */
typedef struct {
    uint64_t digest; /* the sum of snapshot_digest over all of it */
    int nonfinite;   /* the first state tensor with a value that is not finite, or NONE */
} WriteTally;

#define EMPTY_TALLY ((WriteTally){0, NONE})

void tally_add(WriteTally *total, WriteTally part);
/* Of the elements from `position` on. The digests of a snapshot's runs add up to that of the whole. */
uint64_t snapshot_digest(int64_t position, const float *values, int64_t count);

typedef struct PieceWriter PieceWriter;

/* Refuses a stem that is no snapshot's, and a folder without a probe that this process may write to. It never
 * makes, reads or enlarges a file, and follows no link to one. NULL: refused. */
PieceWriter *piece_writer_open(const char *folder, const char *stem);
/* Takes NULL. */
void piece_writer_close(PieceWriter *writer);

/* Blocks. Several threads may call it at once. In snapshot `number`, the tensors begin at byte `start`, and
 * the piece's at their element `position`. No number is trusted; a failure is kept for piece_writer_finish.
 */
void piece_writer_put(PieceWriter *writer, int64_t number, int64_t start, int64_t position, Piece piece,
                      const float *values);
/* After a snapshot's last piece. Blocks until other machines can read all of them. */
bool piece_writer_finish(PieceWriter *writer, WriteTally *tally, Error *error);
