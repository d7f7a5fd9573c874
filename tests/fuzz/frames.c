/* The input is all that a peer says to a link which has a small and a large transfer under way in each
 * direction. Zeros follow it, so that a short input can complete a large message. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/random.h"
#include "rpc/address.h"
#include "rpc/handshake.h"
#include "rpc/link_state.h"
#include "tests/fuzz/targets.h"

enum { SMALL = 8, LARGE = LARGEST_PARCEL + 2, TRANSFERS = 4, CHANNELS = TRANSFERS + 1 };

typedef struct {
    atomic_int ended, received;
} Tally;

static bool read_notice(void *context, const Notice *notice)
{
    (void)context;
    REQUIRE(notice->kind < NOTICE_COUNT && notice->sequence >= 0, NULL);
    return hash_bytes(0, notice->bytes, notice->size) % 16;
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
        *transfer =
            (Transfer){channel >= 2, .channel = channel, .size = size, .done = count_end, .context = tally};
        vec_push(arena, &transfer->parts, (Bytes){arena_allocate(arena, 1, 3), 3});
        vec_push(arena, &transfer->parts, (Bytes){arena_allocate(arena, 1, size - 3), size - 3});
        link_start(link, transfer);
    }
}

/* Returns the peer's socket. */
static int connect_peer(Arena *arena, Link *link)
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
    link_attach(link, nng_aio_get_output(accepted, 0));
    nng_aio_free(accepted);
    return peer;
}

/* The link may hang up at any point. */
static void speak(int peer, Input input)
{
    static const uint8_t zeros[LARGE];
    send(peer, input.bytes, input.size, MSG_NOSIGNAL);
    send(peer, zeros, sizeof zeros, MSG_NOSIGNAL);
    shutdown(peer, SHUT_WR);
}

bool fuzz_frames(Input input)
{
    Arena arena = {0};
    Tally tally = {0};
    sem_t has_broken;
    sem_init(&has_broken, 0, 0);
    start_nng();
    Link *link = link_new((LinkOptions){1, read_notice, NULL, &has_broken});
    link_open_channels(link, CHANNELS);
    start_transfers(&arena, link, &tally);
    int peer = connect_peer(&arena, link);
    speak(peer, input);
    while (sem_wait(&has_broken))
        continue;
    link_abort(link, &(Error){.status = STATUS_DEVICE});
    link_stop(link);
    REQUIRE(tally.ended == TRANSFERS, NULL);
    link_free(link);
    close(peer);
    arena_free(&arena);
    return tally.received > 0;
}
