/* Coalesces all that is queued into one write: acknowledgements, clear-to-sends and eager messages first,
 * then one chunk of a large message, straight from its buffer. On a sealed stream the batch passes through
 * the seal's buffer, a few records at a time. */
#include "base/clock.h"
#include "rpc/link/state.h"

/* Bounds head-of-line blocking: small frames wait at most this long behind a large message, and a broken
 * stream loses at most this much. */
enum { LARGEST_CHUNK = 2 << 20 };

void writer_enqueue(Link *link, QueueKind kind, Channel *channel)
{
    Queue *queue = &link->writer.queues[kind];
    if (channel->is_queued[kind])
        return;
    channel->is_queued[kind] = true;
    channel->next[kind] = NULL;
    if (queue->first)
        queue->last->next[kind] = channel;
    else
        queue->first = channel;
    queue->last = channel;
}

static void dequeue(LinkWriter *writer, QueueKind kind)
{
    Channel *first = writer->queues[kind].first;
    first->is_queued[kind] = false;
    writer->queues[kind].first = first->next[kind];
}

static void stage_header(LinkWriter *writer, FrameKind kind, int channel, int64_t sequence, size_t offset,
                         size_t size, bool wants_ack)
{
    Wire__Frame frame = WIRE__FRAME__INIT;
    frame.kind = kind;
    frame.channel = (uint32_t)channel;
    frame.sequence = sequence;
    frame.offset = offset;
    frame.size = size;
    frame.wants_ack = wants_ack;
    /* Zeros are left out. */
    frame.has_channel = channel != 0;
    frame.has_sequence = sequence != 0;
    frame.has_offset = offset != 0;
    frame.has_size = size != 0;
    frame.has_wants_ack = wants_ack;
    uint8_t bytes[1 + LARGEST_HEADER];
    bytes[0] = (uint8_t)wire__frame__pack(&frame, bytes + 1);
    text_append(&writer->staged, bytes, 1 + (size_t)bytes[0]);
}

static void stage_frames(LinkWriter *writer, Channel *channel)
{
    const Transfer *recv = channel->recv;
    if (channel->owes_ack)
        stage_header(writer, FRAME_ACK, channel->number, channel->delivered, 0, 0, false);
    if (channel->owes_clear_to_send && recv && recv->size > EAGER_LIMIT)
        stage_header(writer, FRAME_CLEAR_TO_SEND, channel->number, recv->sequence, channel->received, 0,
                     false);
    channel->owes_ack = channel->owes_clear_to_send = false;
    for (const EagerMessage *eager = channel->unwritten; eager; eager = eager->next) {
        stage_header(writer, FRAME_EAGER, channel->number, eager->sequence, 0, eager->size, eager->wants_ack);
        text_append(&writer->staged, eager->bytes, eager->size);
    }
    channel->unwritten = NULL;
}

/* Large messages go one after another, in the order in which they became ready. */
static void stage_chunk(LinkWriter *writer)
{
    for (; writer->queues[QUEUE_CHUNKS].first; dequeue(writer, QUEUE_CHUNKS)) {
        Channel *channel = writer->queues[QUEUE_CHUNKS].first;
        const Transfer *send = channel->send;
        if (!send || channel->cleared != send->sequence || channel->sent >= send->size)
            continue;
        size_t size = (size_t)min_i64((int64_t)(send->size - channel->sent), LARGEST_CHUNK);
        stage_header(writer, FRAME_CHUNK, channel->number, send->sequence, channel->sent, size, false);
        writer->payload = cursor_at(send->parts.items, channel->sent, size);
        writer->chunk_channel = channel;
        channel->sent += size;
        return;
    }
}

static void end_batch(Link *link)
{
    LinkWriter *writer = &link->writer;
    Channel *channel = writer->chunk_channel;
    writer->staged.size = writer->written = 0;
    writer->payload = (IovCursor){0};
    writer->chunk_channel = NULL;
    if (channel)
        link_advance(link, channel);
}

static void stage_batch(LinkWriter *writer)
{
    for (; writer->queues[QUEUE_FRAMES].first; dequeue(writer, QUEUE_FRAMES))
        stage_frames(writer, writer->queues[QUEUE_FRAMES].first);
    if (writer->owes_redial)
        stage_header(writer, FRAME_REDIAL, 0, 0, 0, 0, false);
    stage_chunk(writer);
    if (writer->owed_resync && !writer->chunk_channel) {
        stage_header(writer, FRAME_HEARTBEAT, 0, writer->owed_resync, 0, 0, false);
        writer->owed_resync = 0;
    }
    if (writer->owes_heartbeat && !writer->staged.size)
        stage_header(writer, FRAME_HEARTBEAT, 0, 0, 0, 0, false);
    writer->owes_heartbeat = writer->owes_redial = false;
    writer->needs_flush =
        writer->chunk_channel && (writer->chunk_channel->next[QUEUE_CHUNKS] || writer->owed_resync);
}

static StreamRequest rest_of_batch(const LinkWriter *writer)
{
    StreamRequest request = {.operation = nng_stream_send};
    if (writer->written < writer->staged.size)
        request.iovs[request.count++] =
            (nng_iov){writer->staged.bytes + writer->written, writer->staged.size - writer->written};
    cursor_list(writer->payload, request.iovs, &request.count, MOST_IOVS);
    return request;
}

static void advance_batch(LinkWriter *writer, size_t count)
{
    size_t staged = (size_t)min_i64((int64_t)count, (int64_t)(writer->staged.size - writer->written));
    writer->written += staged;
    cursor_advance(&writer->payload, count - staged);
}

static bool has_unsent_records(const Link *link)
{
    return link->seal && seal_unsent(link->seal).iov_len;
}

static StreamRequest next_write(const Link *link)
{
    return link->seal ? (StreamRequest){nng_stream_send, 1, {seal_unsent(link->seal)}}
                      : rest_of_batch(&link->writer);
}

static void take_written(Link *link, size_t count)
{
    LinkWriter *writer = &link->writer;
    if (link->seal)
        seal_mark_sent(link->seal, count);
    else
        advance_batch(writer, count);
    if (!link->status.is_connected ||
        (writer->written == writer->staged.size && !writer->payload.left && !has_unsent_records(link)))
        end_batch(link);
}

/* Without the lock, so that neither the reader nor a device waits for the cipher. */
static void seal_more(Link *link)
{
    StreamRequest rest = rest_of_batch(&link->writer);
    link_unlock(link);
    size_t count = seal_put(link->seal, rest.iovs, rest.count);
    pthread_mutex_lock(&link->lock);
    advance_batch(&link->writer, count);
    if (!link->status.is_connected)
        end_batch(link);
}

void writer_run(Link *link)
{
    LinkWriter *writer = &link->writer;
    for (int tries = 0;; tries++) {
        bool has_unsent = link->seal ? has_unsent_records(link) : writer->staged.size > 0;
        bool would_block = tries > 0 && has_unsent; /* the last try could not write it all */
        if (link->status.is_connected && !writer->staged.size && writer->needs_flush)
            stage_batch(writer);
        if (link->seal && writer->staged.size && !has_unsent_records(link))
            seal_more(link);
        writer->is_busy = writer->staged.size > 0;
        if (!writer->is_busy)
            return;
        link->status.sent_at = now_seconds();
        if (would_block || tries == MOST_TRIES || !link->allows_tries)
            break;
        take_written(link, link_try(link, next_write(link), writer->try_aio));
    }
    link_call(link, next_write(link), writer->aio);
}

void on_link_written(void *context)
{
    Link *link = context;
    pthread_mutex_lock(&link->lock);
    if (nng_aio_result(link->writer.aio))
        link_break(link, NULL);
    take_written(link, nng_aio_count(link->writer.aio));
    writer_run(link);
    link_unlock(link);
}

/* An empty write that ends at once hands the work to one of nng's threads. */
void writer_wake(Link *link)
{
    link->writer.needs_flush = true;
    if (link->writer.is_busy || !link->status.is_connected)
        return;
    link->writer.is_busy = true;
    if (nng_aio_begin(link->writer.aio))
        nng_aio_finish(link->writer.aio, 0);
}
