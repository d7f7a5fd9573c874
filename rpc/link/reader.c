/* Reads frames through a small buffer, and the bulk of a payload straight to its place. A sealed stream is
 * read into the seal's buffer, and each record that opens is then taken as if it had been read that way. */
#include <stdalign.h>
#include <string.h>

#include "base/clock.h"
#include "rpc/link/state.h"

/* Part of a record counts as a sign of life in such amounts, for a slow link's sake. Heartbeats that trickle
 * into the gap of a record that has lost bytes come to less. */
enum { SIGN_OF_LIFE = 512 };

/* A bump allocator for one unpacked header, so that reading it allocates nothing. */
typedef struct {
    alignas(max_align_t) char bytes[512];
    size_t used;
} HeaderStorage;

static void *storage_allocate(void *context, size_t size)
{
    HeaderStorage *storage = context;
    if (size > sizeof storage->bytes - storage->used)
        return NULL;
    char *start = storage->bytes + storage->used;
    storage->used += (size_t)round_up((int64_t)size, alignof(max_align_t));
    return start;
}

static void storage_free(void *context, void *memory)
{
    (void)context, (void)memory;
}

static bool unpack_header(const uint8_t *bytes, size_t size, Wire__Frame *frame)
{
    HeaderStorage storage;
    storage.used = 0;
    const Wire__Frame *unpacked =
        wire__frame__unpack(&(ProtobufCAllocator){storage_allocate, storage_free, &storage}, size, bytes);
    if (unpacked)
        *frame = *unpacked;
    return unpacked != NULL;
}

static void note_progress(Link *link)
{
    link->status.failed_streams = 0;
    link->status.has_seen_damage = false;
}

static void take_heartbeat(Link *link, int64_t number)
{
    if (number >= RESYNC_CAUGHT_UP)
        note_progress(link);
    if (number && number <= RESYNC_CAUGHT_UP) {
        link->writer.owed_resync = (int)number + 1;
        writer_wake(link);
    }
}

static void take_clear_to_send(Link *link, Channel *channel, const Wire__Frame *frame)
{
    channel->cleared = frame->sequence;
    channel->sent = frame->offset;
    if (frame->sequence == channel->furthest_cleared && frame->offset <= channel->furthest_offset)
        return;
    channel->furthest_cleared = frame->sequence;
    channel->furthest_offset = frame->offset;
    note_progress(link);
}

static void take_header_only_frame(Link *link, Channel *channel, const Wire__Frame *frame)
{
    if (frame->kind == FRAME_HEARTBEAT) {
        take_heartbeat(link, frame->sequence);
    } else if (frame->kind == FRAME_REDIAL) {
        link->status.redial_asked_at = now_seconds();
        sem_post(link->options.wake);
    } else if (frame->kind == FRAME_CLEAR_TO_SEND && frame->sequence > channel->cleared) {
        take_clear_to_send(link, channel, frame);
    } else if (frame->kind == FRAME_ACK && frame->sequence > channel->acknowledged) {
        channel->acknowledged = frame->sequence;
        note_progress(link);
    }
}

/* What has come of a chunk is kept even if the stream ends before the rest. */
static void commit_chunk(Link *link)
{
    LinkReader *reader = &link->reader;
    size_t size = reader->chunk_channel ? reader->frame.size - reader->payload.left : 0;
    if (size) {
        reader->chunk_channel->received += size;
        note_progress(link);
    }
    reader->chunk_channel = NULL;
}

/* These return what is wrong with the frame, or NULL. */

static const char *begin_eager(LinkReader *reader, Channel *channel)
{
    const Wire__Frame *frame = &reader->frame;
    if (channel->number >= CONTROL_COUNT &&
        (frame->size > EAGER_LIMIT || channel->unexpected.count == EAGER_WINDOW))
        return "more than the side buffer holds";
    reader->eager = eager_acquire(channel, frame->sequence, frame->size);
    if (!reader->eager)
        return "a message for which there is no memory";
    reader->eager->wants_ack = frame->wants_ack;
    reader->eager_bytes = (Bytes){reader->eager->bytes, frame->size};
    reader->payload.part = &reader->eager_bytes;
    return NULL;
}

static const char *begin_chunk(Link *link, Channel *channel)
{
    LinkReader *reader = &link->reader;
    const Wire__Frame *frame = &reader->frame;
    const Transfer *recv = channel->recv;
    if (link->is_aborted)
        return NULL;
    if (!recv || recv->sequence != frame->sequence || recv->size <= EAGER_LIMIT ||
        frame->offset > channel->received || frame->size > recv->size - frame->offset)
        return "a piece that was not asked for";
    if (frame->offset == channel->received) {
        reader->payload = cursor_at(recv->parts.items, frame->offset, frame->size);
        reader->chunk_channel = channel;
    }
    return NULL;
}

static const char *begin_frame(Link *link)
{
    LinkReader *reader = &link->reader;
    const Wire__Frame *frame = &reader->frame;
    bool has_payload = frame->kind == FRAME_EAGER || frame->kind == FRAME_CHUNK;
    if (frame->kind >= FRAME_KIND_COUNT || frame->channel >= (uint32_t)link->channel_count ||
        frame->sequence < 0)
        return "a frame of an unknown kind or channel";
    if (frame->size > (has_payload ? LARGEST_CONTROL_MESSAGE : 0))
        return "an oversized frame";
    Channel *channel = link_channel(link, (int)frame->channel);
    reader->has_frame = true;
    reader->payload = (IovCursor){.left = frame->size};
    if (has_payload && frame->sequence <= channel->arrived) {
        if (frame->sequence <= channel->delivered)
            link_owe_ack(link, channel, true);
        return NULL;
    }
    if (has_payload)
        return frame->kind == FRAME_EAGER ? begin_eager(reader, channel) : begin_chunk(link, channel);
    take_header_only_frame(link, channel, frame);
    return NULL;
}

static const char *deliver_control(Link *link, Channel *channel, EagerMessage *eager)
{
    ControlMessage control = {link->options.peer, channel->number, eager->sequence, eager->bytes,
                              eager->size};
    link_unlock(link);
    bool is_valid = link->options.on_control(link->options.context, &control);
    pthread_mutex_lock(&link->lock);
    channel->delivered = eager->sequence;
    link_owe_ack(link, channel, eager->wants_ack);
    eager_release(channel, eager);
    return is_valid ? NULL : "a message that is malformed or out of turn";
}

static const char *end_frame(Link *link)
{
    LinkReader *reader = &link->reader;
    Channel *channel = link_channel(link, (int)reader->frame.channel);
    EagerMessage *eager = reader->eager;
    commit_chunk(link);
    reader->has_frame = false;
    reader->eager = NULL;
    if (eager) {
        channel->arrived = eager->sequence;
        note_progress(link);
        if (channel->number < CONTROL_COUNT)
            return deliver_control(link, channel, eager);
        eager_queue_push(&channel->unexpected, eager);
    }
    link_advance(link, channel);
    return NULL;
}

static const char *take_buffered(Link *link)
{
    LinkReader *reader = &link->reader;
    const char *protocol_error = NULL;
    while (!protocol_error) {
        const uint8_t *bytes = reader->buffer + reader->begin;
        size_t count = reader->end - reader->begin;
        if (reader->has_frame) {
            count = count < reader->payload.left ? count : reader->payload.left;
            if (reader->payload.part)
                cursor_write(&reader->payload, bytes, count);
            else
                cursor_advance(&reader->payload, count);
            reader->begin += count;
            if (reader->payload.left)
                break;
            protocol_error = end_frame(link);
        } else if (count && bytes[0] > LARGEST_HEADER) {
            protocol_error = "an oversized frame";
        } else if (count && count > bytes[0]) {
            reader->begin += 1 + (size_t)bytes[0];
            protocol_error =
                unpack_header(bytes + 1, bytes[0], &reader->frame) ? begin_frame(link) : "a malformed frame";
        } else {
            break;
        }
    }
    return protocol_error;
}

static StreamRequest room_for_frames(LinkReader *reader)
{
    memmove(reader->buffer, reader->buffer + reader->begin, reader->end - reader->begin);
    reader->end -= reader->begin;
    reader->begin = 0;
    StreamRequest request = {.operation = nng_stream_recv};
    bool has_place = reader->has_frame && reader->payload.part;
    reader->direct =
        has_place ? cursor_list(reader->payload, request.iovs, &request.count, MOST_IOVS - 1) : 0;
    if (!has_place || reader->direct == reader->payload.left)
        request.iovs[request.count++] =
            (nng_iov){reader->buffer + reader->end, sizeof reader->buffer - reader->end};
    return request;
}

static StreamRequest next_read(Link *link)
{
    return link->seal ? (StreamRequest){nng_stream_recv, 1, {seal_room(link->seal)}}
                      : room_for_frames(&link->reader);
}

/* An eager message that was cut off is dropped, and will be retransmitted. */
static void stop_reading(Link *link)
{
    LinkReader *reader = &link->reader;
    Channel *interrupted = reader->chunk_channel;
    if (reader->eager)
        eager_release(link_channel(link, (int)reader->frame.channel), reader->eager);
    reader->eager = NULL;
    commit_chunk(link);
    reader->has_frame = reader->is_busy = false;
    reader->begin = reader->end = reader->unauthenticated = 0;
    if (interrupted)
        link_advance(link, interrupted);
}

static bool take_frames(Link *link, size_t count)
{
    LinkReader *reader = &link->reader;
    size_t direct = count < reader->direct ? count : reader->direct;
    link->status.heard_at = now_seconds();
    cursor_advance(&reader->payload, direct);
    reader->end += count - direct;
    const char *protocol_error = take_buffered(link);
    if (protocol_error)
        link_break(link, protocol_error);
    return !protocol_error;
}

static bool take_plaintext(Link *link, nng_iov plaintext)
{
    for (size_t done = 0; done < plaintext.iov_len;) {
        StreamRequest room = room_for_frames(&link->reader);
        size_t before = done;
        for (const nng_iov *iov = room.iovs; iov < room.iovs + room.count; iov++) {
            size_t size = (size_t)min_i64((int64_t)iov->iov_len, (int64_t)(plaintext.iov_len - done));
            memcpy(iov->iov_buf, (const char *)plaintext.iov_buf + done, size);
            done += size;
        }
        if (!take_frames(link, done - before))
            return false;
    }
    return true;
}

/* The cipher runs without the lock, so that neither the writer nor a device waits for it. */
static void take_records(Link *link, size_t count)
{
    LinkReader *reader = &link->reader;
    seal_mark_received(link->seal, count);
    reader->unauthenticated += count;
    if (reader->unauthenticated >= SIGN_OF_LIFE) {
        link->status.heard_at = now_seconds();
        reader->unauthenticated = 0;
    }
    for (bool goes_on = true; goes_on && seal_is_inside_record(link->seal);) {
        nng_iov plaintext;
        link_unlock(link);
        RecordState state = seal_open(link->seal, &plaintext);
        pthread_mutex_lock(&link->lock);
        if (state == RECORD_OPENED)
            reader->unauthenticated = 0;
        if (state == RECORD_DAMAGED) {
            link->status.has_seen_damage = true;
            link_break(link, NULL);
        }
        goes_on = state == RECORD_OPENED && take_plaintext(link, plaintext);
    }
}

/* If the writer is idle, this thread writes too, so that all replies to one read leave together, and at once.
 */
void on_link_read(void *context)
{
    Link *link = context;
    LinkReader *reader = &link->reader;
    pthread_mutex_lock(&link->lock);
    if (nng_aio_result(reader->aio))
        link_break(link, NULL);
    size_t count = nng_aio_count(reader->aio);
    bool expects_more = true;
    for (int tries = 0; expects_more; tries++) {
        bool writes_too = !link->writer.is_busy;
        link->writer.is_busy = true;
        if (count && link->seal)
            take_records(link, count);
        else if (count)
            take_frames(link, count);
        bool is_midway = reader->has_frame || (link->seal && seal_is_inside_record(link->seal));
        expects_more =
            link->status.is_connected && link->allows_tries && count && is_midway && tries < MOST_TRIES;
        if (!link->status.is_connected)
            stop_reading(link);
        else if (!expects_more)
            link_call(link, next_read(link), reader->aio);
        if (writes_too)
            writer_run(link);
        if (expects_more)
            count = link_try(link, next_read(link), reader->try_aio);
    }
    link_unlock(link);
}

void reader_start(Link *link)
{
    link->reader.is_busy = true;
    link_call(link, next_read(link), link->reader.aio);
}
