/* A link whose peer, a plain socket, breaks the rules. */
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "rpc/link/address.h"
#include "rpc/link/state.h"
#include "tests/rpc/ends.h"

TestSuite(frames, .timeout = 120);

enum { SMALL_CHANNEL = CONTROL_COUNT, LARGE_CHANNEL, IDLE_CHANNEL, SMALL = 8, LARGE = 100000 };

static sem_t wake;
static Link *victim;
static int peer;
static atomic_int ended;

static bool refuse_control(void *context, const ControlMessage *control)
{
    (void)context, (void)control;
    return false;
}

static void count_end(Transfer *transfer, const Error *failure)
{
    (void)transfer, (void)failure;
    ended++;
}

static void post_recv(int channel, size_t size)
{
    Transfer *recv = arena_new(test_arena(), Transfer, 1);
    *recv = (Transfer){.channel = channel - CONTROL_COUNT, .size = size, .done = count_end};
    vec_push(test_arena(), &recv->parts, (Bytes){arena_allocate(test_arena(), 1, size), size});
    link_start(victim, recv);
}

static void open_victim(void)
{
    Error error;
    const char *bound = "";
    nng_stream_listener *listener =
        listener_open(test_arena(), loopback_address(0), NULL, NULL, &bound, &error);
    peer = connect_to_port(port_of(bound));
    nng_aio *accepted = aio_new(NULL, NULL);
    nng_stream_listener_accept(listener, accepted);
    nng_aio_wait(accepted);
    sem_init(&wake, 0, 0);
    victim = link_new((LinkOptions){1, refuse_control, NULL, &wake});
    link_open_channels(victim, 3);
    link_attach(victim, (Connection){nng_aio_get_output(accepted, 0), NULL});
    nng_aio_free(accepted);
    nng_stream_listener_free(listener);
    ended = 0;
    post_recv(SMALL_CHANNEL, SMALL);
    post_recv(LARGE_CHANNEL, LARGE);
}

static void close_victim(void)
{
    link_abort(victim, &(Error){.status = STATUS_DEVICE});
    AWAIT(ended == 2);
    link_stop(victim);
    link_free(victim);
}

typedef struct {
    uint32_t kind, channel;
    int64_t sequence;
    uint64_t offset, size;
} Header;

/* With the first bytes of its payload. */
static void send_frame(Header header)
{
    Wire__Frame frame = WIRE__FRAME__INIT;
    frame.has_channel = frame.has_sequence = frame.has_offset = frame.has_size = true;
    frame.kind = header.kind;
    frame.channel = header.channel;
    frame.sequence = header.sequence;
    frame.offset = header.offset;
    frame.size = header.size;
    uint8_t bytes[128] = {0};
    bytes[0] = (uint8_t)wire__frame__pack(&frame, bytes + 1);
    cr_assert(write_all(peer, bytes, 1 + bytes[0] + (header.size < SMALL ? header.size : SMALL)));
}

static void assert_closed_for(const char *protocol_error)
{
    await_close(peer);
    assert_contains(link_status(victim).protocol_error, protocol_error);
    close_victim();
}

Test(frames, each_wrong_header_closes_the_stream_with_its_reason)
{
    static const struct {
        Header header;
        const char *protocol_error;
    } cases[] = {
        {{.kind = FRAME_KIND_COUNT}, "unknown kind"},
        {{FRAME_ACK, .channel = IDLE_CHANNEL + 1}, "or channel"},
        {{FRAME_ACK, .channel = UINT32_MAX}, "or channel"},
        {{FRAME_ACK, .sequence = -1}, "unknown"},
        {{FRAME_HEARTBEAT, .size = 1}, "oversized"},
        {{FRAME_EAGER, CONTROL_ASSIGNMENT, .size = LARGEST_CONTROL_MESSAGE + 1}, "oversized"},
        {{FRAME_CHUNK, LARGE_CHANNEL, .size = UINT64_MAX}, "oversized"},
        {{FRAME_EAGER, IDLE_CHANNEL, .size = EAGER_LIMIT + 1}, "side buffer"},
        {{FRAME_EAGER, SMALL_CHANNEL, .size = SMALL - 1}, "not the one"},
        {{FRAME_EAGER, SMALL_CHANNEL, 1, .size = SMALL}, "not the one"},
        {{FRAME_EAGER, .channel = CONTROL_ORDER}, "out of turn"},
        {{FRAME_CHUNK, IDLE_CHANNEL, .size = 1}, "not asked for"},
        {{FRAME_CHUNK, SMALL_CHANNEL, .size = 1}, "not asked for"},
        {{FRAME_CHUNK, LARGE_CHANNEL, 1, .size = 1}, "not asked for"},
        {{FRAME_CHUNK, LARGE_CHANNEL, .size = LARGE + 1}, "not asked for"},
        {{FRAME_CHUNK, LARGE_CHANNEL, .offset = UINT64_MAX, .size = 2}, "not asked for"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        open_victim();
        send_frame(cases[k].header);
        assert_closed_for(cases[k].protocol_error);
    }
}

Test(frames, the_unexpected_message_queue_is_bounded)
{
    open_victim();
    for (int sequence = 0; sequence <= EAGER_WINDOW; sequence++)
        send_frame((Header){FRAME_EAGER, IDLE_CHANNEL, sequence, .size = SMALL});
    assert_closed_for("side buffer");
}

Test(frames, noise_closes_the_stream)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint8_t noise[512];
        for (size_t k = 0; k < sizeof noise; k++)
            noise[k] = (uint8_t)random_below(seed, k, seed % 2 ? 256 : 48);
        open_victim();
        cr_assert(write_all(peer, noise, sizeof noise));
        assert_closed_for("frame");
    }
}

static bool is_inside_chunk(void)
{
    pthread_mutex_lock(&victim->lock);
    bool answer = victim->reader.chunk_channel != NULL;
    pthread_mutex_unlock(&victim->lock);
    return answer;
}

Test(frames, an_abort_frees_a_buffer_from_a_chunk_that_never_ends)
{
    open_victim();
    send_frame((Header){FRAME_CHUNK, LARGE_CHANNEL, .size = LARGE});
    AWAIT(is_inside_chunk());
    cr_assert_eq(ended, 0);
    close_victim();
    await_close(peer);
}

static void break_victim(Transfer *transfer, const Error *failure)
{
    pthread_mutex_lock(&victim->lock);
    link_break(victim, NULL);
    link_unlock(victim);
    count_end(transfer, failure);
}

/* A transfer's callback runs after the reader has chosen to read on, and before nng hears of that read. */
Test(frames, a_stream_that_breaks_between_two_reads_is_let_go)
{
    open_victim();
    uint8_t byte = 1;
    Transfer recv = {.channel = IDLE_CHANNEL - CONTROL_COUNT, .size = 1, .done = break_victim};
    vec_push(test_arena(), &recv.parts, (Bytes){&byte, 1});
    link_start(victim, &recv);
    send_frame((Header){FRAME_EAGER, IDLE_CHANNEL, .size = 1});
    AWAIT(ended == 1);
    cr_assert_eq(byte, 0);
    ended = 0;
    close_victim();
}
