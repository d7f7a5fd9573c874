/* A link's channels: matching messages with sends and recvs, acknowledgements, and retransmission. */
#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "rpc/link/address.h"
#include "rpc/link/handshake.h"
#include "rpc/link/state.h"

Channel *link_channel(Link *link, int number)
{
    if (!link->channels[number]) {
        Channel *channel = link->channels[number] = arena_new(&link->arena, Channel, 1);
        *channel =
            (Channel){number,          .cleared = NONE,  .furthest_cleared = NONE, .acknowledged = NONE,
                      .arrived = NONE, .delivered = NONE};
        vec_push(&link->arena, &link->used, channel);
    }
    return link->channels[number];
}

/* From the channel's free list, so after the first steps a link allocates nothing. */
EagerMessage *eager_acquire(Channel *channel, int64_t sequence, size_t size)
{
    EagerMessage *eager = channel->free_list;
    if (eager)
        channel->free_list = eager->next;
    size_t capacity = eager ? eager->capacity : 0;
    if (!eager || capacity < size) {
        free(eager);
        capacity = (size_t)round_up((int64_t)size, 64);
        eager = malloc(sizeof *eager + capacity);
    }
    if (eager)
        *eager = (EagerMessage){.sequence = sequence, .size = size, .capacity = capacity};
    return eager;
}

void eager_release(Channel *channel, EagerMessage *eager)
{
    if (eager->capacity > EAGER_LIMIT) {
        free(eager);
        return;
    }
    eager->next = channel->free_list;
    channel->free_list = eager;
}

void eager_queue_push(EagerQueue *queue, EagerMessage *eager)
{
    if (queue->count)
        queue->last->next = eager;
    else
        queue->first = eager;
    queue->count++;
    queue->last = eager;
}

static EagerMessage *eager_queue_pop(EagerQueue *queue)
{
    EagerMessage *first = queue->first;
    queue->first = first->next;
    queue->count--;
    return first;
}

static EagerMessage *new_outgoing(Link *link, Channel *channel, int64_t sequence, size_t size)
{
    EagerMessage *eager = eager_acquire(channel, sequence, size);
    if (!eager)
        out_of_memory(size);
    eager_queue_push(&channel->unacknowledged, eager);
    if (!channel->unwritten)
        channel->unwritten = eager;
    writer_enqueue(link, QUEUE_FRAMES, channel);
    return eager;
}

static void finish(Link *link, Transfer **slot)
{
    (*slot)->next = link->finished;
    link->finished = *slot;
    *slot = NULL;
}

static void advance_send(Link *link, Channel *channel)
{
    const Transfer *send = channel->send;
    bool is_small = send->size <= EAGER_LIMIT;
    if (link->is_aborted || (!is_small && channel->acknowledged >= send->sequence)) {
        finish(link, &channel->send);
    } else if (is_small && channel->unacknowledged.count < EAGER_WINDOW) {
        EagerMessage *eager = new_outgoing(link, channel, send->sequence, send->size);
        eager->wants_ack = channel->unacknowledged.count > EAGER_WINDOW / 2;
        IovCursor source = cursor_at(send->parts.items, 0, send->size);
        cursor_read(&source, eager->bytes, send->size);
        writer_wake(link);
        finish(link, &channel->send);
    } else if (!is_small && channel->cleared == send->sequence && channel->sent < send->size) {
        writer_enqueue(link, QUEUE_CHUNKS, channel);
        writer_wake(link);
    }
}

void link_owe_ack(Link *link, Channel *channel, bool at_once)
{
    channel->owes_ack = true;
    writer_enqueue(link, QUEUE_FRAMES, channel);
    if (at_once)
        writer_wake(link);
}

static void deliver(Link *link, Channel *channel, bool wants_ack)
{
    channel->delivered = channel->recv->sequence;
    link_owe_ack(link, channel, wants_ack);
    finish(link, &channel->recv);
}

static void advance_recv(Link *link, Channel *channel)
{
    const Transfer *recv = channel->recv;
    const EagerMessage *eager = channel->unexpected.first;
    if (link->is_aborted) {
        finish(link, &channel->recv);
    } else if (recv->size > EAGER_LIMIT && channel->received == recv->size) {
        channel->arrived = recv->sequence;
        deliver(link, channel, true);
    } else if (eager && eager->sequence == recv->sequence && eager->size == recv->size) {
        IovCursor destination = cursor_at(recv->parts.items, 0, recv->size);
        cursor_write(&destination, eager->bytes, eager->size);
        deliver(link, channel, eager->wants_ack);
        eager_release(channel, eager_queue_pop(&channel->unexpected));
    } else if (eager) {
        link_break(link, "a message that is not the one that the plan expects");
    }
}

/* A transfer never ends while nng may still touch its memory. */
void link_advance(Link *link, Channel *channel)
{
    EagerQueue *unacknowledged = &channel->unacknowledged;
    while (unacknowledged->count && unacknowledged->first->sequence <= channel->acknowledged) {
        if (channel->unwritten == unacknowledged->first)
            channel->unwritten = unacknowledged->first->next;
        eager_release(channel, eager_queue_pop(unacknowledged));
    }
    if (channel->send && link->writer.chunk_channel != channel)
        advance_send(link, channel);
    if (channel->recv && link->reader.chunk_channel != channel)
        advance_recv(link, channel);
}

/* nng never ends a read or a write that begins after the close, so that waits for the last caller. */
static void close_if_broken(Link *link)
{
    if (!link->status.is_connected && !link->callers)
        nng_stream_close(link->stream);
}

void link_break(Link *link, const char *protocol_error)
{
    if (!link->status.protocol_error)
        link->status.protocol_error = protocol_error;
    if (link->status.is_connected) {
        link->status.is_connected = false;
        link->status.broke_at = now_seconds();
        if (!link->status.failed_streams)
            link->status.failing_since = link->status.broke_at;
        link->status.failed_streams++;
        close_if_broken(link);
    }
    sem_post(link->options.wake);
}

static void call(Link *link, StreamRequest request, nng_aio *aio, bool is_try)
{
    nng_stream *stream = link->stream;
    link->callers++;
    link_unlock(link);
    nng_aio_set_iov(aio, request.count, request.iovs);
    request.operation(stream, aio);
    if (is_try) {
        nng_aio_cancel(aio);
        nng_aio_wait(aio);
    }
    pthread_mutex_lock(&link->lock);
    link->callers--;
    close_if_broken(link);
}

void link_call(Link *link, StreamRequest request, nng_aio *aio)
{
    call(link, request, aio, false);
}

size_t link_try(Link *link, StreamRequest request, nng_aio *try_aio)
{
    call(link, request, try_aio, true);
    return nng_aio_count(try_aio);
}

void link_unlock(Link *link)
{
    Transfer *finished = link->finished;
    const Error *failure = link->is_aborted ? &link->failure : NULL;
    link->finished = NULL;
    if (!link->status.is_connected)
        pthread_cond_broadcast(&link->is_quiet);
    pthread_mutex_unlock(&link->lock);
    for (Transfer *next; finished; finished = next) {
        next = finished->next;
        finished->done(finished, failure);
    }
}

Link *link_new(LinkOptions options)
{
    Link *link = allocate(1, sizeof *link);
    link->options = options;
    pthread_mutex_init(&link->lock, NULL);
    pthread_cond_init(&link->is_quiet, NULL);
    link->channels = allocate(CONTROL_COUNT, sizeof *link->channels);
    link->channel_count = CONTROL_COUNT;
    link->reader.aio = aio_new(on_link_read, link);
    link->writer.aio = aio_new(on_link_written, link);
    link->reader.try_aio = aio_new(NULL, NULL);
    link->writer.try_aio = aio_new(NULL, NULL);
    return link;
}

static void detach(Link *link)
{
    if (link->status.is_connected)
        link_break(link, NULL);
    while (link->reader.is_busy || link->writer.is_busy || link->callers)
        pthread_cond_wait(&link->is_quiet, &link->lock);
    connection_close(&(Connection){link->stream, link->seal});
    link->stream = NULL;
    link->seal = NULL;
}

static void free_eager_list(EagerMessage *eager)
{
    for (EagerMessage *next; eager; eager = next) {
        next = eager->next;
        free(eager);
    }
}

void link_stop(Link *link)
{
    pthread_mutex_lock(&link->lock);
    detach(link);
    pthread_mutex_unlock(&link->lock);
    nng_aio_stop(link->reader.aio);
    nng_aio_stop(link->writer.aio);
}

void link_free(Link *link)
{
    nng_aio_free(link->reader.aio);
    nng_aio_free(link->writer.aio);
    nng_aio_free(link->reader.try_aio);
    nng_aio_free(link->writer.try_aio);
    vec_each (Channel *, channel, link->used) {
        free_eager_list((*channel)->free_list);
        free_eager_list((*channel)->unacknowledged.first);
        free_eager_list((*channel)->unexpected.first);
    }
    text_free(&link->writer.staged);
    arena_free(&link->arena);
    free(link->channels);
    free(link);
}

/* Retransmits whatever the last stream may have lost: eager messages, acknowledgements and clear-to-sends. */
void link_attach(Link *link, Connection connection)
{
    pthread_mutex_lock(&link->lock);
    detach(link);
    link->stream = connection.stream;
    link->seal = connection.seal;
    link->allows_tries = !stream_is_tls(link->stream);
    link->status.is_sealed = link->seal != NULL;
    link->status.is_connected = true;
    /* Only the first handshake counts as a sign of life: streams that carry nothing else must not keep a run
     * waiting for ever. */
    if (!link->status.heard_at)
        link->status.heard_at = now_seconds();
    link->writer.owed_resync = 1;
    link->writer.owes_redial = false;
    vec_each (Channel *, used, link->used) {
        Channel *channel = *used;
        channel->unwritten = channel->unacknowledged.first;
        channel->cleared = NONE;
        channel->owes_ack = channel->delivered != NONE;
        channel->owes_clear_to_send = true;
        writer_enqueue(link, QUEUE_FRAMES, channel);
    }
    writer_wake(link);
    reader_start(link);
    link_unlock(link);
}

void link_open_channels(Link *link, int count)
{
    Channel **channels = allocate((size_t)count + CONTROL_COUNT, sizeof *channels);
    pthread_mutex_lock(&link->lock);
    for (int number = 0; number < CONTROL_COUNT; number++)
        channels[number] = link->channels[number];
    free(link->channels);
    link->channels = channels;
    link->channel_count = count + CONTROL_COUNT;
    pthread_mutex_unlock(&link->lock);
}

void link_start(Link *link, Transfer *transfer)
{
    pthread_mutex_lock(&link->lock);
    Channel *channel = link_channel(link, CONTROL_COUNT + transfer->channel);
    if (transfer->is_send)
        channel->send = transfer;
    else
        channel->recv = transfer;
    if (!transfer->is_send && transfer->size > EAGER_LIMIT) {
        channel->received = 0;
        channel->owes_clear_to_send = true;
        writer_enqueue(link, QUEUE_FRAMES, channel);
        writer_wake(link);
    }
    link_advance(link, channel);
    link_unlock(link);
}

void link_abort(Link *link, const Error *failure)
{
    pthread_mutex_lock(&link->lock);
    if (!link->is_aborted)
        link->failure = *failure;
    link->is_aborted = true;
    /* Only closing the stream frees a buffer from a chunk that a frozen peer will never complete. */
    if (link->reader.chunk_channel || link->writer.chunk_channel)
        link_break(link, NULL);
    vec_each (Channel *, channel, link->used)
        link_advance(link, *channel);
    link_unlock(link);
}

void link_queue_control(Link *link, ControlKind kind, int64_t sequence, const ProtobufCMessage *message)
{
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    pthread_mutex_lock(&link->lock);
    EagerMessage *eager = new_outgoing(link, link_channel(link, kind), sequence, size);
    eager->wants_ack = kind == CONTROL_GOODBYE;
    if (message)
        protobuf_c_message_pack(message, eager->bytes);
    link_unlock(link);
}

void link_flush(Link *link)
{
    pthread_mutex_lock(&link->lock);
    if (link->writer.queues[QUEUE_FRAMES].first)
        writer_wake(link);
    link_unlock(link);
}

void link_send_control(Link *link, ControlKind kind, int64_t sequence, const ProtobufCMessage *message)
{
    link_queue_control(link, kind, sequence, message);
    link_flush(link);
}

void link_forward_signal(Link *link, int number)
{
    Wire__Signal signal = WIRE__SIGNAL__INIT;
    signal.number = (uint32_t)number;
    link_send_control(link, CONTROL_SIGNAL, 0, &signal.base);
}

int unpack_signal(const ControlMessage *control)
{
    Wire__Signal *message = wire__signal__unpack(NULL, control->size, control->bytes);
    if (!message)
        return 0;
    bool is_known = message->number == SIGHUP || message->number == SIGINT || message->number == SIGUSR1 ||
                    message->number == SIGUSR2;
    int number = is_known ? (int)message->number : SIGTERM;
    wire__signal__free_unpacked(message, NULL);
    return number;
}

void link_send_heartbeat(Link *link)
{
    pthread_mutex_lock(&link->lock);
    link->writer.owes_heartbeat = true;
    writer_wake(link);
    link_unlock(link);
}

void link_ask_for_redial(Link *link)
{
    pthread_mutex_lock(&link->lock);
    link->writer.owes_redial = true;
    writer_wake(link);
    link_unlock(link);
}

LinkStatus link_status(Link *link)
{
    pthread_mutex_lock(&link->lock);
    if (link->status.is_connected && !link->allows_tries && stream_has_missed_close(link->stream))
        link_break(link, NULL);
    LinkStatus status = link->status;
    status.awaits_goodbye_ack = link_channel(link, CONTROL_GOODBYE)->unacknowledged.count > 0;
    pthread_mutex_unlock(&link->lock);
    return status;
}
