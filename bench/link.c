/* Moves a 100 MB tensor over loopback TCP, in turns through a sealed link, an unsealed one and a plain
 * socket. Each move ends when the sender knows that it has arrived. */
#include <math.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "rpc/link/acceptor.h"
#include "rpc/link/address.h"
#include "rpc/link/peer_links.h"

enum { SIZE = 100 * 1000 * 1000, TURNS = 30 };
static const double TIMEOUT = 60;

static uint8_t *source, *destination;
static sem_t done;
static Error error;

static void require(bool ok, const char *what)
{
    if (ok)
        return;
    fprintf(stderr, "error: cannot %s. %s\n", what, error.message);
    exit(STATUS_DEVICE);
}

static bool on_control(void *context, const ControlMessage *control)
{
    (void)context, (void)control;
    return false;
}

static void on_loss(void *context, int peer, const Error *failure)
{
    (void)context, (void)peer;
    error = *failure;
    require(false, "keep the link");
}

static ConnectStatus accept_any(void *links, const ConnectRequest *request)
{
    (void)links, (void)request;
    return CONNECT_ACCEPTED;
}

static void on_connection(void *links, const ConnectRequest *request, Connection connection)
{
    peer_links_adopt(links, (int)request->from, connection);
}

static Acceptor *open_links(Arena *arena, PeerLinks *links[2], bool is_unsealed)
{
    const char *address = NULL;
    Token token = token_from_text(secure_random_text().text);
    nng_stream_listener *listener = listener_open(arena, "tcp://127.0.0.1:0", NULL, NULL, &address, &error);
    require(listener, "listen");
    for (int rank = 0; rank < 2; rank++) {
        links[rank] = peer_links_open(&(PeerLinksOptions){1, rank, 2, TIMEOUT, token, on_control,
                                                          .on_loss = on_loss, .is_unsealed = is_unsealed},
                                      &error);
        require(links[rank] &&
                    peer_links_connect(links[rank],
                                       &(PeerOptions){!rank, "the peer", address, .connect_timeout = TIMEOUT},
                                       &error),
                "open the links");
        link_open_channels(peer_link(links[rank], !rank), 1);
    }
    Acceptor *acceptor = acceptor_open(
        &(AcceptorOptions){listener, token, accept_any, on_connection, links[1], NULL, is_unsealed}, &error);
    require(acceptor, "open the acceptor");
    return acceptor;
}

static void on_done(Transfer *transfer, const Error *failure)
{
    (void)transfer, (void)failure;
    sem_post(&done);
}

static double time_link(PeerLinks *links[2], int turn)
{
    Transfer transfers[2];
    Bytes parts[2] = {{source, SIZE}, {destination, SIZE}};
    double began = now_seconds();
    for (int rank = 0; rank < 2; rank++) {
        transfers[rank] = (Transfer){rank == 0, !rank, 0, turn, {&parts[rank], 1, 0}, SIZE, .done = on_done};
        link_start(peer_link(links[rank], !rank), &transfers[rank]);
    }
    sem_wait(&done);
    sem_wait(&done);
    return now_seconds() - began;
}

static void open_sockets(int ends[2])
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(!bind(listener, (struct sockaddr *)&address, size) && !listen(listener, 1) &&
                !getsockname(listener, (struct sockaddr *)&address, &size) &&
                !connect(ends[0], (struct sockaddr *)&address, size),
            "connect two sockets");
    ends[1] = accept(listener, NULL, NULL);
    close(listener);
}

static void *receive_plainly(void *context)
{
    const int *end = context;
    for (int turn = 0; turn < TURNS; turn++)
        require(recv(*end, destination, SIZE, MSG_WAITALL) == SIZE && write_all(*end, "", 1), "receive");
    return NULL;
}

static double time_socket(int end)
{
    char answer;
    double began = now_seconds();
    require(write_all(end, source, SIZE) && read(end, &answer, 1) == 1, "send");
    return now_seconds() - began;
}

static void check_and_clear(void)
{
    require(!memcmp(source, destination, SIZE), "find the same bytes at both ends");
    memset(destination, 0, SIZE);
}

static void print_rate(const char *way, double seconds, double plain_seconds)
{
    printf("  %-13s %5.2f GB/s, ratio %.2f\n", way, 1e-9 * SIZE / seconds, plain_seconds / seconds);
}

int main(void)
{
    Arena arena = {0};
    PeerLinks *sealed[2], *unsealed[2];
    int ends[2];
    pthread_t receiver;
    source = allocate(1, SIZE);
    destination = allocate(1, SIZE);
    for (size_t k = 0; k < SIZE; k++)
        source[k] = (uint8_t)(k % 251);
    sem_init(&done, 0, 0);
    Acceptor *acceptors[] = {open_links(&arena, sealed, false), open_links(&arena, unsealed, true)};
    open_sockets(ends);
    require(!pthread_create(&receiver, NULL, receive_plainly, &ends[1]), "start a thread");
    double with_seal = INFINITY, without_seal = INFINITY, plain = INFINITY;
    for (int turn = 0; turn < TURNS; turn++) {
        with_seal = fmin(with_seal, time_link(sealed, turn));
        check_and_clear();
        without_seal = fmin(without_seal, time_link(unsealed, turn));
        check_and_clear();
        plain = fmin(plain, time_socket(ends[0]));
        check_and_clear();
    }
    pthread_join(receiver, NULL);
    printf("100 MB over loopback TCP, best of %d:\n", TURNS);
    print_rate("sealed link", with_seal, plain);
    print_rate("unsealed link", without_seal, plain);
    print_rate("plain socket", plain, plain);
    for (int k = 0; k < 2; k++) {
        acceptor_close(acceptors[k]);
        peer_links_close(sealed[k]);
        peer_links_close(unsealed[k]);
    }
    arena_free(&arena);
    return 0;
}
