/* What a worker does for its plans' inputs and outputs of state: it draws initial values, and if it shares
 * rank 0's folder, it writes its own pieces of each save. It opens no other file for them. */
#pragma once

#include <stdatomic.h>
#include <wire.pb-c.h>

#include "engine/rank.h"
#include "formats/piece_writer.h"

/* Starts zeroed. */
typedef struct {
    PieceWriter *writer; /* NULL unless it has accepted a folder */
    atomic_bool has_lost_piece;
} WorkerHost;

/* Blocks. `data_root` is a real path under which the folder must lie, or NULL for no limit. */
bool worker_host_accepts(WorkerHost *host, const Wire__FolderOffer *offer, const char *data_root);
void worker_host_close(WorkerHost *host);

/* For plans that verify_parts has accepted. */
Host worker_host_functions(WorkerHost *host);
/* Blocks at the end of a save, and adds to its report. */
bool worker_host_finish_save(WorkerHost *host, Wire__Report *report, Error *error);
