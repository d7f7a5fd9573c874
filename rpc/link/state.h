/* A link's private state. link.c keeps the channels, reader.c and writer.c move the
 * bytes. Everything here is guarded by the link's lock, which the functions expect to be held. */
#pragma once

#include <pthread.h>
#include <wire.pb-c.h>

#include "base/text.h"
#include "rpc/link/link.h"

enum {
    EAGER_LIMIT = 64 << 10,
    /* Flow control: how many eager messages of one of a plan's channels may be unacknowledged, and so wait
     * in the unexpected-message queue. A window for the whole link could deadlock, by filling up with
     * messages whose recvs depend on the one that it holds back. */
    EAGER_WINDOW = 4,
    LARGEST_HEADER = 63,
    MOST_IOVS = 8,   /* nng's limit */
    MOST_TRIES = 16, /* in a row, so that one busy link cannot keep a thread from the others */
    /* Resynchronization: a new stream begins with a ping-pong of numbered heartbeats, each sent once its side
     * has nothing else to write. The first follows a side's clear-to-sends, the second the chunks that those
     * ask for, and the third says that these have come. So from the third on, both directions have caught up.
     * The fourth tells the other side so. */
    RESYNC_CAUGHT_UP = 3,
};

typedef enum {
    FRAME_HEARTBEAT,     /* its `sequence` is its number in the resynchronization, or 0 */
    FRAME_EAGER,         /* a whole small message, or a control message */
    FRAME_CHUNK,         /* part of a large one */
    FRAME_CLEAR_TO_SEND, /* its recv is posted, and has the bytes before `offset` */
    FRAME_ACK,           /* the channel's messages up to this one are delivered */
    FRAME_REDIAL,        /* the other direction has stalled */
    FRAME_KIND_COUNT,
} FrameKind;

/* A copy of a small message or a control message, on either side. */
typedef struct EagerMessage {
    struct EagerMessage *next;
    int64_t sequence;
    size_t size, capacity;
    bool wants_ack; /* at once; other acknowledgements are delayed, and go with the next frame */
    uint8_t bytes[];
} EagerMessage;

typedef struct {
    EagerMessage *first, *last;
    int count;
} EagerQueue;

/* Within each direction, a channel's messages arrive in the order of their sequence numbers. */
typedef struct Channel {
    int number;
    EagerMessage *free_list;

    EagerQueue unacknowledged;
    EagerMessage *unwritten; /* the first of those that this stream has not carried */
    Transfer *send;
    int64_t cleared, acknowledged; /* of the last clear-to-send and acknowledgement: sequences, or NONE */
    size_t sent;                   /* of the cleared message */
    /* The furthest clear-to-send on any stream, by which progress is measured: */
    int64_t furthest_cleared;
    size_t furthest_offset;

    EagerQueue unexpected; /* arrived before their recvs were posted */
    Transfer *recv;
    int64_t arrived, delivered; /* sequence numbers, or NONE */
    size_t received;            /* of the posted recv */
    bool owes_ack, owes_clear_to_send;

    /* Its place in the writer's two queues: */
    struct Channel *next[2];
    bool is_queued[2];
} Channel;

/* Channels with small frames to write, and channels with a large message that is cleared to send. */
typedef enum { QUEUE_FRAMES, QUEUE_CHUNKS } QueueKind;

typedef struct {
    Channel *first, *last;
} Queue;

/* `left` bytes of a list of parts, from `offset` within the first. */
typedef struct {
    const Bytes *part;
    size_t offset, left;
} IovCursor;

/* nng_stream_send or nng_stream_recv, with its memory. */
typedef struct {
    void (*operation)(nng_stream *, nng_aio *);
    unsigned count;
    nng_iov iovs[MOST_IOVS];
} StreamRequest;

typedef struct {
    nng_aio *aio, *try_aio; /* the second has no callback */
    bool is_busy;
    uint8_t buffer[16 << 10];
    size_t begin, end;
    size_t direct;          /* of the read under way: how much goes straight to the payload's place */
    size_t unauthenticated; /* sealed bytes that have come since the peer last counted as heard */

    /* The frame whose payload is coming: */
    bool has_frame;
    Wire__Frame frame;
    IovCursor payload; /* with no part, it is drained */
    Channel *chunk_channel;
    EagerMessage *eager;
    Bytes eager_bytes;
} LinkReader;

typedef struct {
    nng_aio *aio, *try_aio;
    bool is_busy, owes_heartbeat, owes_redial;
    int owed_resync;  /* the number of the resynchronization's heartbeat to send next, or 0 */
    bool needs_flush; /* something that is queued must not wait for a later frame */
    Queue queues[2];
    /* The batch under way: headers and eager messages, then at most one chunk. */
    Text staged;
    size_t written;
    IovCursor payload;
    Channel *chunk_channel;
} LinkWriter;

struct Link {
    LinkOptions options;
    pthread_mutex_t lock;
    pthread_cond_t is_quiet;
    nng_stream *stream;
    Seal *seal;        /* may be NULL. The busy reader and writer each use their half without the lock */
    bool allows_tries; /* link_try cancels its operation, which would end a TLS stream */
    int callers;       /* threads that are using the stream without the lock */
    LinkStatus status;

    Arena arena;
    Channel **channels; /* by number: the control messages', then the plans'. NULL until used */
    int channel_count;
    VEC(Channel *) used;

    bool is_aborted;
    Error failure;
    Transfer *finished; /* their callbacks run once the lock is released */
    LinkReader reader;
    LinkWriter writer;
};

/* link.c */
Channel *link_channel(Link *link, int number);
/* NULL if there is no memory for it. */
EagerMessage *eager_acquire(Channel *channel, int64_t sequence, size_t size);
void eager_release(Channel *channel, EagerMessage *eager);
void eager_queue_push(EagerQueue *queue, EagerMessage *eager);
/* Runs the channel's state machine: frees what is acknowledged, and starts or finishes its send and recv. */
void link_advance(Link *link, Channel *channel);
void link_owe_ack(Link *link, Channel *channel, bool at_once);
/* Closes the stream. With a `protocol_error`, no other will help. */
void link_break(Link *link, const char *protocol_error);
/* Both release the lock for as long as nng works on the stream. The first is asynchronous: it ends in the
 * aio's callback, which wakes another thread even if nothing had to be waited for. The second is nonblocking:
 * it moves what it can at once, and returns how much; errors are left for the first to find. */
void link_call(Link *link, StreamRequest request, nng_aio *aio);
size_t link_try(Link *link, StreamRequest request, nng_aio *try_aio);
/* Releases the lock, and calls back the finished transfers. */
void link_unlock(Link *link);

/* cursor.c */
IovCursor cursor_at(const Bytes *parts, size_t offset, size_t size);
void cursor_advance(IovCursor *cursor, size_t size);
/* Both advance the cursor. */
void cursor_read(IovCursor *cursor, void *destination, size_t size);
void cursor_write(IovCursor *cursor, const void *source, size_t size);
/* Appends to `iovs` until there are `most`, and returns how many bytes it added. */
size_t cursor_list(IovCursor cursor, nng_iov *iovs, unsigned *count, unsigned most);

/* reader.c */
void on_link_read(void *context);
void reader_start(Link *link);

/* writer.c */
void on_link_written(void *context);
void writer_enqueue(Link *link, QueueKind kind, Channel *channel);
/* Makes sure that what is queued gets written. */
void writer_wake(Link *link);
/* Writes the next batch, if one is wanted, on this thread, which must have set the writer's `is_busy`. */
void writer_run(Link *link);
