/* The test double's NCCL, between threads or processes, which meet in shared memory.
 *
 * A group of calls becomes a gate in its stream. The communicator's thread runs the stream up to the gate,
 * swaps the inputs with the other members, and opens it. As on a GPU, a gate stays shut after an error, until
 * the communicator is aborted. The results are written only when something passes the gate.
 *
 * With DOUBLE_NCCL_FAILS_AT=N, member 1 has an asynchronous error in its Nth group, and with
 * DOUBLE_NCCL_DIES_AT=N its process is killed there. With DOUBLE_NCCL_NEVER_JOINS set, it stays away.
 * DOUBLE_NCCL_VERSION is the version to report. The log gets `nccl D S FUNCTION TYPE COUNT` for each call,
 * and `join D MEMBERS`. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "devices/cuda/nccl_api.h"
#include "tests/cuda/double_driver.h"

enum { MOST_MEMBERS = 8, MOST_CALLS = 256, MOST_BYTES = 32 << 20 };

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, REDUCE, BROADCAST } Function;

/* What all members must agree on. */
typedef struct {
    int64_t function, type, operation, root, count;
} Signature;

typedef struct {
    _Atomic int size, device; /* 0 until it has joined */
    atomic_bool has_left;
    _Atomic int64_t posted, consumed; /* groups */
    int call_count;
    Signature signatures[MOST_CALLS];
    char inputs[MOST_BYTES];
} Mailbox;

typedef struct {
    Signature signature;
    const char *from;
    char *to;
} Call;

typedef struct Group {
    struct Group *next;
    NcclComm *comm;
    CUstream stream;
    int64_t gate; /* its position there */
    bool is_open;
    char *inputs, *results; /* of all calls, each laid end to end; NULL if it was aborted */
    int count;
    Call calls[MOST_CALLS];
} Group;

struct NcclComm {
    CUcontext context;
    int size, member;
    Mailbox *mailboxes;
    pthread_t thread;
    atomic_flag is_in_use;
    atomic_bool is_aborted;
    _Atomic NcclResult error;
    bool has_joined;
    Group *unqueued; /* until a poll finds it so */
    /* Under double_lock: */
    Group *first, *last;
};

static _Thread_local Group *open_group;

static int64_t variable(const char *name, int64_t fallback)
{
    const char *given = getenv(name);
    return given ? strtol(given, NULL, 10) : fallback;
}

static size_t element_size(int64_t type)
{
    REQUIRE(type == NCCL_F32 || type == NCCL_I32 || type == NCCL_F64 || type == NCCL_BF16 ||
            type == NCCL_F16);
    return type == NCCL_F64 ? 8 : type == NCCL_BF16 || type == NCCL_F16 ? 2 : 4;
}

static size_t input_bytes(Signature call, int size, int member)
{
    int times = call.function == REDUCE_SCATTER ? size : call.function != BROADCAST || member == call.root;
    return (size_t)(call.count * times) * element_size(call.type);
}

static size_t result_bytes(Signature call, int size, int member)
{
    int times = call.function == ALL_GATHER ? size : call.function != REDUCE || member == call.root;
    return (size_t)(call.count * times) * element_size(call.type);
}

static double load(int64_t type, const char *at)
{
    union {
        float f32;
        double f64;
        int32_t i32;
        uint32_t bits;
    } element = {0};
    REQUIRE(type != NCCL_F16);
    memcpy(&element, at, element_size(type));
    if (type == NCCL_BF16)
        element.bits <<= 16;
    return type == NCCL_F64 ? element.f64 : type == NCCL_I32 ? (double)element.i32 : (double)element.f32;
}

static void store(int64_t type, char *at, double number)
{
    union {
        float f32;
        double f64;
        int32_t i32;
        uint32_t bits;
    } element = {.f32 = (float)number};
    if (type == NCCL_BF16)
        element.bits = (element.bits + 0x7FFF + (element.bits >> 16 & 1)) >> 16;
    else if (type == NCCL_F64)
        element.f64 = number;
    else if (type == NCCL_I32)
        element.i32 = (int32_t)number;
    memcpy(at, &element, element_size(type));
}

/* As in a ring, each partial result is rounded. */
static void reduce(Signature call, const char *const *inputs, int size, size_t offset, char *result)
{
    size_t width = element_size(call.type), bytes = (size_t)call.count * width;
    memcpy(result, inputs[0] + offset, bytes);
    for (int member = 1; member < size; member++) {
        for (size_t at = 0; at < bytes; at += width) {
            double a = load(call.type, result + at), b = load(call.type, inputs[member] + offset + at);
            store(call.type, result + at,
                  call.operation == NCCL_SUM   ? a + b
                  : call.operation == NCCL_MAX ? fmax(a, b)
                                               : fmin(a, b));
        }
    }
}

static void compute(const NcclComm *comm, Signature call, const char *const *inputs, char *result)
{
    size_t bytes = (size_t)call.count * element_size(call.type);
    if (call.function == BROADCAST)
        memcpy(result, inputs[call.root], bytes);
    else if (call.function == ALL_GATHER)
        for (int member = 0; member < comm->size; member++)
            memcpy(result + (size_t)member * bytes, inputs[member], bytes);
    else if (result_bytes(call, comm->size, comm->member))
        reduce(call, inputs, comm->size, call.function == REDUCE_SCATTER ? (size_t)comm->member * bytes : 0,
               result);
}

static void post(const NcclComm *comm, Group *group)
{
    Mailbox *own = &comm->mailboxes[comm->member];
    size_t used = 0;
    own->call_count = group->count;
    for (int k = 0; k < group->count; k++) {
        own->signatures[k] = group->calls[k].signature;
        size_t bytes = double_pretends() ? 0 : input_bytes(own->signatures[k], comm->size, comm->member);
        REQUIRE(used + bytes <= MOST_BYTES);
        memcpy(own->inputs + used, group->calls[k].from, bytes);
        used += bytes;
    }
    group->inputs = memcpy(double_allocate(used + 1), own->inputs, used);
    own->posted++;
}

static void consume(const NcclComm *comm, Group *group)
{
    Mailbox *own = &comm->mailboxes[comm->member];
    const char *inputs[MOST_MEMBERS] = {own->inputs};
    for (int member = 0; member < comm->size; member++) {
        const Mailbox *other = &comm->mailboxes[member];
        REQUIRE(other->call_count == own->call_count &&
                !memcmp(other->signatures, own->signatures, (size_t)own->call_count * sizeof(Signature)));
        inputs[member] = other->inputs;
    }
    size_t total = 1;
    for (int k = 0; k < group->count && !double_pretends(); k++)
        total += result_bytes(own->signatures[k], comm->size, comm->member);
    char *result = group->results = double_allocate(total);
    for (int k = 0; k < group->count && !double_pretends(); k++) {
        compute(comm, own->signatures[k], inputs, result);
        result += result_bytes(own->signatures[k], comm->size, comm->member);
        for (int member = 0; member < comm->size; member++)
            inputs[member] += input_bytes(own->signatures[k], comm->size, member);
    }
    own->consumed++;
}

/* Until every member has posted, or consumed, as many groups as this one. False if it is aborted first. A
 * member that was killed goes unnoticed. */
static bool await_members(NcclComm *comm, bool have_posted)
{
    const Mailbox *own = &comm->mailboxes[comm->member];
    for (const Mailbox *other = comm->mailboxes; other < comm->mailboxes + comm->size; other++) {
        while (comm->error || (have_posted ? other->posted < own->posted : other->consumed < own->consumed)) {
            if (comm->is_aborted)
                return false;
            usleep(100);
            if (other->has_left && other->posted < own->posted)
                comm->error = NCCL_REMOTE_ERROR;
        }
    }
    return true;
}

static void exchange(NcclComm *comm, Group *group)
{
    int64_t number = comm->mailboxes[comm->member].posted + 1;
    if (comm->member == 1 && number == variable("DOUBLE_NCCL_DIES_AT", 0))
        kill(getpid(), SIGKILL);
    if (comm->member == 1 && number == variable("DOUBLE_NCCL_FAILS_AT", 0))
        comm->error = NCCL_SYSTEM_ERROR;
    if (comm->is_aborted || !await_members(comm, false))
        return;
    post(comm, group);
    if (await_members(comm, true))
        consume(comm, group);
}

static void *make_progress(void *context)
{
    NcclComm *comm = context;
    cuCtxSetCurrent(comm->context);
    pthread_mutex_lock(&double_lock);
    while (comm->first || !comm->is_aborted) {
        Group *group = comm->first;
        if (!group) {
            pthread_cond_wait(&double_change, &double_lock);
            continue;
        }
        comm->first = group->next;
        run_stream_to(group->stream, group->gate);
        pthread_mutex_unlock(&double_lock);
        exchange(comm, group);
        pthread_mutex_lock(&double_lock);
        group->is_open = true;
        pthread_cond_broadcast(&double_change);
    }
    pthread_mutex_unlock(&double_lock);
    return NULL;
}

typedef struct {
    Group *group;
    int size, member;
} Passage;

/* Nothing may have changed the inputs while the collective was under way. */
static void pass_gate(void *arguments)
{
    const Passage *passage = arguments;
    Group *group = passage->group;
    const char *input = group->inputs, *result = group->results;
    for (int k = 0; result && k < group->count && !double_pretends(); k++) {
        const Call *call = &group->calls[k];
        size_t read = input_bytes(call->signature, passage->size, passage->member);
        size_t written = result_bytes(call->signature, passage->size, passage->member);
        REQUIRE(!memcmp(call->from, input, read));
        memcpy(call->to, result, written);
        input += read;
        result += written;
    }
    free(group->inputs);
    free(group->results);
    free(group);
}

static void begin_call(NcclComm *comm)
{
    bool has_one_user = !atomic_flag_test_and_set(&comm->is_in_use);
    REQUIRE(has_one_user && comm->context == double_current());
}

static NcclResult end_call(NcclComm *comm, NcclResult result)
{
    atomic_flag_clear(&comm->is_in_use);
    return result;
}

NcclResult ncclGetVersion(int *version)
{
    *version = (int)variable("DOUBLE_NCCL_VERSION", 22809);
    return NCCL_SUCCESS;
}

const char *ncclGetErrorString(NcclResult result)
{
    return result == NCCL_REMOTE_ERROR ? "remote error" : "system error";
}

const char *ncclGetLastError(NcclComm *comm)
{
    (void)comm;
    return "the test double's last error";
}

NcclResult ncclGetUniqueId(NcclId *id)
{
    int file = memfd_create("nccl", MFD_CLOEXEC);
    REQUIRE(file >= 0 && ftruncate(file, MOST_MEMBERS * sizeof(Mailbox)) == 0);
    *id = (NcclId){0};
    snprintf(id->bytes, sizeof id->bytes, "/proc/%d/fd/%d", (int)getpid(), file);
    return NCCL_SUCCESS;
}

NcclResult ncclCommInitRankConfig(NcclComm **made, int ranks, NcclId id, int rank, NcclConfig *config)
{
    REQUIRE(config->size == sizeof *config && config->magic == NCCL_CONFIG_MAGIC && !config->blocking);
    REQUIRE(rank >= 0 && rank < ranks && ranks <= MOST_MEMBERS && !open_group);
    int file = open(id.bytes, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NCCL_SYSTEM_ERROR;
    Mailbox *mailboxes =
        mmap(NULL, MOST_MEMBERS * sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(mailboxes != MAP_FAILED && close(file) == 0 && !mailboxes[rank].size);
    NcclComm *comm = *made = new_resource(sizeof *comm);
    *comm = (NcclComm){double_current(), ranks, rank, mailboxes};
    double_log("join %d %d\n", comm->context->device, ranks);
    mailboxes[rank].device = comm->context->device;
    mailboxes[rank].size = rank == 1 && getenv("DOUBLE_NCCL_NEVER_JOINS") ? 0 : ranks;
    REQUIRE(pthread_create(&comm->thread, NULL, make_progress, comm) == 0);
    return NCCL_IN_PROGRESS;
}

static bool have_all_joined(const NcclComm *comm)
{
    for (int member = 0; member < comm->size; member++) {
        const Mailbox *other = &comm->mailboxes[member];
        if (!other->size)
            return false;
        REQUIRE(other->size == comm->size &&
                (member == comm->member || other->device != comm->context->device));
    }
    return true;
}

static void queue_group(NcclComm *comm, Group *group)
{
    pthread_mutex_lock(&double_lock);
    group->gate = queue_gate(group->stream, &group->is_open, pass_gate,
                             &(Passage){group, comm->size, comm->member}, sizeof(Passage));
    *(comm->first ? &comm->last->next : &comm->first) = group;
    comm->last = group;
    pthread_cond_broadcast(&double_change);
    pthread_mutex_unlock(&double_lock);
}

/* A group reaches its stream only now, so whoever does not poll gets its events in the wrong place. */
NcclResult ncclCommGetAsyncError(NcclComm *comm, NcclResult *state)
{
    begin_call(comm);
    comm->has_joined = comm->has_joined || have_all_joined(comm);
    *state = comm->error                           ? comm->error
             : comm->unqueued || !comm->has_joined ? NCCL_IN_PROGRESS
                                                   : NCCL_SUCCESS;
    if (comm->unqueued)
        queue_group(comm, comm->unqueued);
    comm->unqueued = NULL;
    return end_call(comm, NCCL_SUCCESS);
}

/* It waits for its queued work, and so for any other communicator's that is ahead in the stream. */
NcclResult ncclCommAbort(NcclComm *comm)
{
    begin_call(comm);
    pthread_mutex_lock(&double_lock);
    comm->is_aborted = comm->mailboxes[comm->member].has_left = true;
    pthread_cond_broadcast(&double_change);
    pthread_mutex_unlock(&double_lock);
    REQUIRE(pthread_join(comm->thread, NULL) == 0);
    munmap(comm->mailboxes, MOST_MEMBERS * sizeof(Mailbox));
    free(comm->unqueued);
    free_resource(comm->context, comm);
    return NCCL_SUCCESS;
}

NcclResult ncclGroupStart(void)
{
    REQUIRE(!open_group);
    open_group = double_allocate(sizeof *open_group);
    return NCCL_SUCCESS;
}

NcclResult ncclGroupEnd(void)
{
    Group *group = open_group;
    REQUIRE(group && group->comm);
    open_group = NULL;
    group->comm->unqueued = group;
    return end_call(group->comm, NCCL_IN_PROGRESS);
}

/* The operands are apart, or in place. */
static void check_operands(const NcclComm *comm, Call call)
{
    size_t read = input_bytes(call.signature, comm->size, comm->member);
    size_t written = result_bytes(call.signature, comm->size, comm->member);
    REQUIRE(call.signature.count > 0 && call.signature.root >= 0 && call.signature.root < comm->size);
    REQUIRE((!read || double_is_on_device(call.from, read)) &&
            (!written || double_is_on_device(call.to, written)));
    size_t member = (size_t)comm->member;
    bool is_in_place = call.signature.function == ALL_GATHER       ? call.from == call.to + member * read
                       : call.signature.function == REDUCE_SCATTER ? call.to == call.from + member * written
                                                                   : call.to == call.from;
    REQUIRE(is_in_place || call.from + read <= call.to || call.to + written <= call.from);
}

static NcclResult add_call(const char *name, Call call, NcclComm *comm, CUstream stream)
{
    Group *group = open_group;
    REQUIRE(group && group->count < MOST_CALLS && !double_is_capturing());
    if (!group->comm) {
        begin_call(comm);
        *group = (Group){.comm = comm, stream};
    }
    REQUIRE(group->comm == comm && group->stream == stream && comm->has_joined && !comm->unqueued);
    check_operands(comm, call);
    double_log("nccl %d %d %s %s %ld\n", comm->context->device, stream_index(stream), name,
               call.signature.type == NCCL_BF16 ? "bf16" : "wide", (long)call.signature.count);
    group->calls[group->count++] = call;
    return NCCL_SUCCESS;
}

NcclResult ncclAllReduce(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                         NcclComm *comm, CUstream stream)
{
    return add_call(__func__, (Call){{ALL_REDUCE, type, operation, 0, (int64_t)count}, from, to}, comm,
                    stream);
}

NcclResult ncclReduceScatter(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                             NcclComm *comm, CUstream stream)
{
    return add_call(__func__, (Call){{REDUCE_SCATTER, type, operation, 0, (int64_t)count}, from, to}, comm,
                    stream);
}

NcclResult ncclAllGather(const void *from, void *to, size_t count, NcclType type, NcclComm *comm,
                         CUstream stream)
{
    return add_call(__func__, (Call){{ALL_GATHER, type, 0, 0, (int64_t)count}, from, to}, comm, stream);
}

NcclResult ncclReduce(const void *from, void *to, size_t count, NcclType type, NcclOperation operation,
                      int root, NcclComm *comm, CUstream stream)
{
    return add_call(__func__, (Call){{REDUCE, type, operation, root, (int64_t)count}, from, to}, comm,
                    stream);
}

NcclResult ncclBroadcast(const void *from, void *to, size_t count, NcclType type, int root, NcclComm *comm,
                         CUstream stream)
{
    return add_call(__func__, (Call){{BROADCAST, type, 0, root, (int64_t)count}, from, to}, comm, stream);
}
