/* Transfers as MPI's nonblocking messages, straight from and into the planned buffers. */
#include <mpi.h>
#include <stdlib.h>

#include "rpc/mpi/plugin.h"

/* MPI counts in ints. */
static const size_t LARGEST_BLOCK = 1 << 30;
static const char NO_MEMORY[] = "out of memory";

static struct {
    MPI_Request *requests;
    Transfer **transfers;
    int *ended;
    int count, capacity;
} posted;

static const char *describe(int result)
{
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    if (result == MPI_SUCCESS)
        return NULL;
    return MPI_Error_string(result, text, &length) == MPI_SUCCESS ? text : "an unknown error";
}

static const char *start(MpiWorld *world)
{
    int provided, result = MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    if (result != MPI_SUCCESS)
        return "MPI_Init_thread failed";
    if (provided < MPI_THREAD_FUNNELED)
        return "this MPI does not allow threads";
    int local_ranks = 0, has_bound = 0, *largest_tag = NULL;
    MPI_Comm machine;
    /* Until the handler is set, a failure ends the job with MPI's own message. */
    MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->ranks);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest_tag, &has_bound);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &local_ranks);
    MPI_Comm_free(&machine);
    world->is_on_one_machine = local_ranks == world->ranks;
    world->tags = has_bound ? *largest_tag + (int64_t)1 : 32768;
    return describe(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

static const char *broadcast(void *bytes, int size)
{
    return describe(MPI_Bcast(bytes, size, MPI_BYTE, 0, MPI_COMM_WORLD));
}

static void finish(void)
{
    MPI_Finalize();
}

static bool grow(void *array, int count, size_t size)
{
    void *grown = realloc(*(void **)array, (size_t)count * size);
    if (grown)
        *(void **)array = grown;
    return grown != NULL;
}

static bool make_room(void)
{
    int capacity = 2 * posted.count + 16;
    if (posted.count < posted.capacity)
        return true;
    if (!grow(&posted.requests, capacity, sizeof(MPI_Request)) ||
        !grow(&posted.transfers, capacity, sizeof(Transfer *)) || !grow(&posted.ended, capacity, sizeof(int)))
        return false;
    posted.capacity = capacity;
    return true;
}

/* All parts as one item at MPI_BOTTOM. */
static const char *make_type(const Transfer *transfer, MPI_Datatype *type)
{
    size_t most = (size_t)transfer->parts.count + transfer->size / LARGEST_BLOCK + 1;
    int count = 0, *sizes = calloc(most, sizeof *sizes);
    MPI_Aint *addresses = calloc(most, sizeof *addresses);
    const char *failure = sizes && addresses ? NULL : NO_MEMORY;
    vec_each (const Bytes, part, transfer->parts)
        for (size_t at = 0; !failure && at < part->size; at += LARGEST_BLOCK) {
            sizes[count] = (int)(part->size - at < LARGEST_BLOCK ? part->size - at : LARGEST_BLOCK);
            failure = describe(MPI_Get_address((char *)part->address + at, &addresses[count++]));
        }
    if (!failure)
        failure = describe(MPI_Type_create_hindexed(count, sizes, addresses, MPI_BYTE, type));
    if (!failure)
        failure = describe(MPI_Type_commit(type));
    free(sizes);
    free(addresses);
    return failure;
}

static const char *post(Transfer *transfer, int tag)
{
    bool is_plain = transfer->parts.count == 1 && transfer->size <= LARGEST_BLOCK;
    MPI_Datatype type = MPI_BYTE;
    if (!make_room())
        return NO_MEMORY;
    const char *failure = is_plain ? NULL : make_type(transfer, &type);
    if (failure)
        return failure;
    void *address = is_plain ? transfer->parts.items[0].address : MPI_BOTTOM;
    int count = is_plain ? (int)transfer->size : 1;
    MPI_Request *request = &posted.requests[posted.count];
    failure = describe(transfer->is_send
                           ? MPI_Isend(address, count, type, transfer->peer, tag, MPI_COMM_WORLD, request)
                           : MPI_Irecv(address, count, type, transfer->peer, tag, MPI_COMM_WORLD, request));
    if (!is_plain)
        MPI_Type_free(&type);
    if (!failure)
        posted.transfers[posted.count++] = transfer;
    return failure;
}

static const char *poll_requests(Transfer **ended)
{
    int count = 0;
    *ended = NULL;
    /* A send that has ended may still lie in MPI's buffers, which move only during its calls. */
    if (!posted.count)
        return describe(MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &count, MPI_STATUS_IGNORE));
    const char *failure =
        describe(MPI_Testsome(posted.count, posted.requests, &count, posted.ended, MPI_STATUSES_IGNORE));
    if (!count && !failure)
        return NULL;
    int kept = 0;
    for (int k = 0; k < posted.count; k++) {
        if (posted.requests[k] == MPI_REQUEST_NULL) {
            *ended = posted.transfers[k];
            ended = &posted.transfers[k]->next;
        } else {
            posted.requests[kept] = posted.requests[k];
            posted.transfers[kept++] = posted.transfers[k];
        }
    }
    *ended = NULL;
    posted.count = kept;
    return failure;
}

static void cancel_recvs(void)
{
    for (int k = 0; k < posted.count; k++)
        if (!posted.transfers[k]->is_send)
            MPI_Cancel(&posted.requests[k]);
}

static Transfer *abandon(void)
{
    Transfer *left = NULL;
    while (posted.count) {
        MPI_Request_free(&posted.requests[--posted.count]);
        posted.transfers[posted.count]->next = left;
        left = posted.transfers[posted.count];
    }
    return left;
}

__attribute__((visibility("default"))) const MpiPlugin dfrun_mpi = {
    MPI_PLUGIN_VERSION, start, broadcast, finish, post, poll_requests, cancel_recvs, abandon};
