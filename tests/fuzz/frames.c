/* The input is all that a peer says to a link which has a small and a large transfer under way in each
 * direction. Zeros follow it, so that a short input can complete a large message. It is said twice: as it is,
 * and sealed, with the bare input after the last record. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/random.h"
#include "rpc/link/address.h"
#include "rpc/link/handshake.h"
#include "rpc/link/state.h"
#include "tests/fuzz/targets.h"

enum { SMALL = 8, LARGE = EAGER_LIMIT + 2 };
/* The channels. The last has no transfer. */
enum { SMALL_RECV, LARGE_RECV, SMALL_SEND, LARGE_SEND, TRANSFERS, CHANNELS };

typedef struct {
    atomic_int ended, received;
} Tally;

static bool read_control(void *context, const ControlMessage *control)
{
    (void)context;
    REQUIRE(control->kind < CONTROL_COUNT && control->sequence >= 0, NULL);
    return hash_bytes(0, control->bytes, control->size) % 16;
}

static void count_end(Transfer *transfer, const Error *failure)
{
    Tally *tally = transfer->context;
    tally->received += !failure && !transfer->is_send;
    tally->ended++;
}

/* Each in two parts, whose ends a sanitizer watches. */
static void start_transfers(Arena *arena, Link *link, Tally *tally)
{
    for (int channel = 0; channel < TRANSFERS; channel++) {
        size_t size = channel % 2 ? LARGE : SMALL;
        Transfer *transfer = arena_new(arena, Transfer, 1);
        *transfer = (Transfer){channel >= SMALL_SEND, .channel = channel, .size = size, .done = count_end,
                               .context = tally};
        vec_push(arena, &transfer->parts, (Bytes){arena_allocate(arena, 1, 3), 3});
        vec_push(arena, &transfer->parts, (Bytes){arena_allocate(arena, 1, size - 3), size - 3});
        link_start(link, transfer);
    }
}

/* Returns the peer's socket. */
static int connect_peer(Arena *arena, Link *link, Seal *seal)
{
    static nng_stream_listener *listener;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/link", target_folder);
    if (!listener) {
        Error error;
        const char *bound;
        listener = listener_open(arena, arena_printf(arena, "ipc://%s", address.sun_path), NULL, NULL, &bound,
                                 &error);
        REQUIRE(listener, &error);
    }
    int peer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    REQUIRE(peer >= 0 && !connect(peer, (struct sockaddr *)&address, sizeof address), NULL);
    nng_aio *accepted = aio_new(NULL, NULL);
    nng_stream_listener_accept(listener, accepted);
    nng_aio_wait(accepted);
    REQUIRE(!nng_aio_result(accepted), NULL);
    link_attach(link, (Connection){nng_aio_get_output(accepted, 0), seal});
    nng_aio_free(accepted);
    return peer;
}

static Seal *make_seal(bool is_dialer)
{
    Error error;
    REQUIRE(seal_load(&error), &error);
    return seal_new(&(Token){0}, "", 1, is_dialer);
}

/* The link may hang up at any point. The seal may be NULL. */
static void say(int peer, Seal *seal, Input input)
{
    if (!seal)
        send(peer, input.bytes, input.size, MSG_NOSIGNAL);
    for (size_t done = 0; seal && done < input.size;) {
        /* Records end at many places within the frames. */
        size_t size = (size_t)min_i64((int64_t)(input.size - done), (int64_t)(1 + done + input.size % 7));
        done += seal_put(seal, &(nng_iov){(void *)(input.bytes + done), size}, 1);
        nng_iov records = seal_unsent(seal);
        send(peer, records.iov_buf, records.iov_len, MSG_NOSIGNAL);
        seal_mark_sent(seal, records.iov_len);
    }
}

static void speak(int peer, Input input, bool is_sealed)
{
    static const uint8_t zeros[LARGE];
    Seal *seal = is_sealed ? make_seal(true) : NULL;
    say(peer, seal, input);
    say(peer, seal, (Input){zeros, sizeof zeros});
    if (seal)
        say(peer, NULL, input);
    seal_free(seal);
    shutdown(peer, SHUT_WR);
}

static bool delivers(Input input, bool is_sealed)
{
    Arena arena = {0};
    Tally tally = {0};
    sem_t has_broken;
    sem_init(&has_broken, 0, 0);
    start_nng();
    Link *link = link_new((LinkOptions){1, read_control, NULL, &has_broken});
    link_open_channels(link, CHANNELS);
    start_transfers(&arena, link, &tally);
    int peer = connect_peer(&arena, link, is_sealed ? make_seal(false) : NULL);
    speak(peer, input, is_sealed);
    while (link_status(link).is_connected)
        sem_wait(&has_broken);
    link_abort(link, &(Error){.status = STATUS_DEVICE});
    link_stop(link);
    REQUIRE(tally.ended == TRANSFERS, NULL);
    link_free(link);
    close(peer);
    arena_free(&arena);
    return tally.received > 0;
}

bool fuzz_frames(Input input)
{
    bool is_accepted = delivers(input, false);
    return delivers(input, true) && is_accepted;
}

typedef struct {
    FrameKind kind;
    int channel; /* a control message's is below 0 */
    uint64_t offset, size;
} Header;

/* Every field is written out, for the fuzzer to change. A large payload is left to the zeros. */
static Input pack_frames(Arena *arena, const Header *headers, int count)
{
    uint8_t *bytes = arena_new(arena, uint8_t, count * (1 + LARGEST_HEADER + SMALL)), *end = bytes;
    for (const Header *header = headers; header < headers + count; header++) {
        Wire__Frame frame = WIRE__FRAME__INIT;
        frame.has_channel = frame.has_sequence = frame.has_offset = frame.has_size = frame.has_wants_ack =
            true;
        frame.kind = header->kind;
        frame.channel = (uint32_t)(CONTROL_COUNT + header->channel);
        frame.offset = header->offset;
        frame.size = header->size;
        *end = (uint8_t)wire__frame__pack(&frame, end + 1);
        end += 1 + *end + (header->size <= SMALL ? header->size : 0);
    }
    return (Input){bytes, (size_t)(end - bytes)};
}

InputVec make_frame_seeds(Arena *arena)
{
    static const Header small[] = {
        {.kind = FRAME_HEARTBEAT},
        {.kind = FRAME_REDIAL},
        {FRAME_EAGER, SMALL_RECV, .size = SMALL},
        {FRAME_EAGER, SMALL_RECV, .size = SMALL},
        {FRAME_EAGER, TRANSFERS, .size = 1},
        {FRAME_ACK, .channel = SMALL_SEND},
        {FRAME_EAGER, CONTROL_ORDER - CONTROL_COUNT, .size = 3},
    };
    static const Header large[] = {
        {FRAME_CLEAR_TO_SEND, LARGE_SEND, .offset = 5}, {FRAME_ACK, .channel = LARGE_SEND},
        {FRAME_CHUNK, LARGE_RECV, .size = 5},           {FRAME_CHUNK, LARGE_RECV, .size = 5},
        {FRAME_CHUNK, LARGE_RECV, 5, LARGE - 5},
    };
    InputVec seeds = {0};
    vec_push(arena, &seeds, pack_frames(arena, small, COUNT_OF(small)));
    vec_push(arena, &seeds, pack_frames(arena, large, COUNT_OF(large)));
    return seeds;
}
