#include "rpc/worker_host.h"

#include <stdlib.h>

#include "base/file.h"
#include "formats/initial_values.h"

bool worker_host_accepts(WorkerHost *host, const Wire__FolderOffer *offer, const char *data_root)
{
    char *folder = realpath(offer->folder, NULL);
    if (folder && (!data_root || path_lies_under(folder, data_root)))
        host->writer = piece_writer_open(folder, offer->stem);
    free(folder);
    return host->writer != NULL;
}

void worker_host_close(WorkerHost *host)
{
    piece_writer_close(host->writer);
    host->writer = NULL;
}

static void draw(void *context, const Node *input, void *destination, size_t bytes)
{
    (void)context;
    draw_piece(draw_of_input(input), piece_of_node(input, (int64_t)(bytes / sizeof(float))), destination);
}

static void write_piece(void *context, const StepOrder *order, const Node *output, const void *source,
                        size_t bytes)
{
    WorkerHost *host = context;
    if (host->writer)
        piece_writer_put(host->writer, order->snapshot, order->snapshot_start, node_int(output, "position"),
                         piece_of_node(output, (int64_t)(bytes / sizeof(float))), source);
    else
        atomic_store(&host->has_lost_piece, true);
}

Host worker_host_functions(WorkerHost *host)
{
    return (Host){draw, write_piece, host};
}

bool worker_host_finish_save(WorkerHost *host, Wire__Report *report, Error *error)
{
    if (!host->writer)
        return !atomic_load(&host->has_lost_piece) ||
               fail(error, STATUS_DEVICE, "it was told to write to a folder that it has not accepted");
    WriteTally tally;
    bool ok = piece_writer_finish(host->writer, &tally, error);
    report->has_digest = report->has_nonfinite = true;
    report->digest = tally.digest;
    report->nonfinite = tally.nonfinite;
    return ok;
}
