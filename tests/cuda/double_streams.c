/* The test double's libcuda: streams, events and graphs. */
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/double_driver.h"

typedef struct Work {
    struct Work *next;
    void (*run)(void *arguments);
    const bool *is_open; /* NULL unless it is a gate */
    size_t size;
    max_align_t arguments[];
} Work;

typedef struct {
    Work *first, *last;
    int64_t count; /* of all that was ever added */
} WorkList;

/* Also a CUgraphExec. */
struct CUgraph_st {
    CUcontext context;
    WorkList nodes;
};

/* It is never freed, since events may outlive it. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    int index;
    WorkList queued;
    int64_t done, milliseconds; /* the latter at the end of what is queued */
    CUgraph capture;
};

typedef struct {
    CUstream stream;
    int64_t position, milliseconds;
} Mark;

struct CUevent_st {
    CUcontext context;
    bool is_timed;
    Mark mark;
};

static CUstream streams;
static _Thread_local CUstream captured_stream;

bool double_is_capturing(void)
{
    return captured_stream != NULL;
}

/* Takes the lock. Only the capturing thread may use a stream in capture, and only to add nodes. */
static void begin_use(CUstream stream, bool can_be_captured)
{
    pthread_mutex_lock(&double_lock);
    REQUIRE(stream && stream->context == double_current());
    REQUIRE(!stream->capture || (can_be_captured && stream == captured_stream));
}

static CUresult unlock(void)
{
    pthread_mutex_unlock(&double_lock);
    return CUDA_SUCCESS;
}

static void append(WorkList *list, void (*run)(void *arguments), const void *arguments, size_t size)
{
    Work *work = double_allocate(sizeof *work + size);
    work->run = run;
    work->size = size;
    memcpy(work->arguments, arguments, size);
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
    list->count++;
}

static void append_all(WorkList *list, const WorkList *others)
{
    for (const Work *work = others->first; work; work = work->next)
        append(list, work->run, work->arguments, work->size);
}

static bool has_passed(Mark mark)
{
    return mark.stream->done >= mark.position;
}

static void run_to_mark(void *arguments)
{
    const Mark *mark = arguments;
    run_stream_to(mark->stream, mark->position);
}

/* Other threads may run the stream further while this one waits, so work stays queued until it can run. */
void run_stream_to(CUstream stream, int64_t position)
{
    while (stream->done < position) {
        Work *work = stream->queued.first;
        const Mark *awaited = work->run == run_to_mark ? (void *)work->arguments : NULL;
        if (awaited && !has_passed(*awaited)) {
            run_to_mark(work->arguments);
        } else if (work->is_open && !*work->is_open) {
            pthread_cond_wait(&double_change, &double_lock);
        } else {
            stream->queued.first = work->next;
            if (work->is_open || !double_pretends())
                work->run(work->arguments);
            stream->done++;
            free(work);
        }
    }
}

int stream_index(CUstream stream)
{
    return stream->index;
}

static Mark end_of(CUstream stream)
{
    return (Mark){stream, stream->queued.count, stream->milliseconds};
}

int64_t queue_gate(CUstream stream, const bool *is_open, void (*run)(void *arguments), const void *arguments,
                   size_t size)
{
    begin_use(stream, false);
    append(&stream->queued, run, arguments, size);
    stream->queued.last->is_open = is_open;
    stream->milliseconds++;
    int64_t position = stream->queued.count - 1;
    unlock();
    return position;
}

void queue_work(CUstream stream, const char *kind, const char *detail, void (*run)(void *arguments),
                const void *arguments, size_t size)
{
    begin_use(stream, true);
    double_log("%s%s %d %d %s\n", stream->capture ? "captured " : "", kind, stream->context->device,
               stream->index, detail);
    append(stream->capture ? &stream->capture->nodes : &stream->queued, run, arguments, size);
    stream->milliseconds += !stream->capture;
    if (!stream->capture && !strcmp(kind, "upload") && getenv("DOUBLE_UPLOADS_AT_ONCE")) {
        Mark end = end_of(stream);
        run_to_mark(&end);
    }
    unlock();
}

void double_queue_call(const char *function, CUstream stream, void (*run)(void *arguments),
                       const void *arguments, size_t size)
{
    queue_work(stream, "library", function, run, arguments, size);
}

void drain_context(void)
{
    pthread_mutex_lock(&double_lock);
    for (CUstream stream = streams; stream; stream = stream->next) {
        if (stream->context != double_current())
            continue;
        REQUIRE(!stream->capture);
        Mark end = end_of(stream);
        run_to_mark(&end);
    }
    unlock();
}

CUresult cuCtxSynchronize(void)
{
    double_log("synchronize %d\n", double_current()->device);
    drain_context();
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = new_resource(sizeof **stream);
    pthread_mutex_lock(&double_lock);
    **stream = (struct CUstream_st){streams, double_current(),
                                    double_current()->streams_made++ % DEVICE_QUEUE_COUNT};
    streams = *stream;
    double_current()->live_streams++;
    return unlock();
}

/* The driver destroys a device's streams last, so whatever outlives them has leaked. */
CUresult cuStreamDestroy(CUstream stream)
{
    begin_use(stream, false);
    REQUIRE(!stream->queued.first);
    free_resource(stream->context, NULL);
    int live_streams = --stream->context->live_streams;
    REQUIRE(live_streams > 0 || stream->context->resources == 0);
    stream->context = NULL;
    return unlock();
}

/* The event may be another context's. */
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    begin_use(stream, false);
    REQUIRE(flags == 0 && event->mark.stream);
    double_log("stream-wait %d %d\n", stream->context->device, stream->index);
    append(&stream->queued, run_to_mark, &event->mark, sizeof event->mark);
    if (stream->milliseconds < event->mark.milliseconds)
        stream->milliseconds = event->mark.milliseconds;
    return unlock();
}

/* Without the first flag, a wait would spin. */
CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    REQUIRE(flags & CU_EVENT_BLOCKING_SYNC);
    *event = new_resource(sizeof **event);
    **event = (struct CUevent_st){double_current(), !(flags & CU_EVENT_DISABLE_TIMING)};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    return free_resource(event->context, event);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    begin_use(stream, false);
    REQUIRE(event->context == stream->context);
    event->mark = end_of(stream);
    return unlock();
}

CUresult cuEventSynchronize(CUevent event)
{
    pthread_mutex_lock(&double_lock);
    REQUIRE(double_current() && event->mark.stream && !double_is_capturing());
    double_log("wait %d %d %s\n", event->context->device, event->mark.stream->index,
               has_passed(event->mark) ? "passed" : "blocked");
    run_to_mark(&event->mark);
    return unlock();
}

/* Polling runs nothing. */
CUresult cuEventQuery(CUevent event)
{
    pthread_mutex_lock(&double_lock);
    REQUIRE(event->mark.stream);
    CUresult status = has_passed(event->mark) ? cuEventSynchronize(event) : CUDA_ERROR_NOT_READY;
    unlock();
    return status;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    pthread_mutex_lock(&double_lock);
    REQUIRE(start->context == end->context && start->is_timed && end->is_timed);
    REQUIRE(has_passed(start->mark) && has_passed(end->mark));
    *milliseconds = (float)(end->mark.milliseconds - start->mark.milliseconds);
    return unlock();
}

static CUgraph new_graph(void)
{
    CUgraph graph = new_resource(sizeof *graph);
    graph->context = double_current();
    return graph;
}

/* The global mode would also bind other threads. */
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    begin_use(stream, false);
    REQUIRE(mode != CU_STREAM_CAPTURE_MODE_GLOBAL && !captured_stream);
    stream->capture = new_graph();
    captured_stream = stream;
    return unlock();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    begin_use(stream, true);
    REQUIRE(stream->capture);
    *graph = stream->capture;
    stream->capture = NULL;
    captured_stream = NULL;
    return unlock();
}

CUresult cuGraphDestroy(CUgraph graph)
{
    for (Work *work = graph->nodes.first, *next; work; work = next) {
        next = work->next;
        free(work);
    }
    return free_resource(graph->context, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    REQUIRE(flags == 0 && graph->context == double_current());
    if (getenv("DOUBLE_REFUSES_GRAPHS"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUgraph copy = new_graph();
    append_all(&copy->nodes, &graph->nodes);
    *executable = (CUgraphExec)copy;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return cuGraphDestroy((CUgraph)executable);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    CUgraph graph = (CUgraph)executable;
    begin_use(stream, false);
    REQUIRE(graph->context == stream->context);
    double_log("graph %d %d %ld\n", stream->context->device, stream->index, (long)graph->nodes.count);
    append_all(&stream->queued, &graph->nodes);
    stream->milliseconds += graph->nodes.count;
    return unlock();
}
