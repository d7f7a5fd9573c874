#include "rpc/link/acceptor.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/pool.h"
#include "rpc/link/address.h"

static const double HANDSHAKE_SECONDS = 5, RETRY_SECONDS = 0.01, IDLE_SECONDS = 60, WARNING_SECONDS = 1;
enum { MOST_PENDING = 64 };

struct Acceptor {
    AcceptorOptions options;
    pthread_t thread;
    sem_t wake;
    atomic_bool is_closing, has_accepted;
    nng_aio *accept;
    Handshake *pending[MOST_PENDING]; /* the oldest first */
    int pending_count;
    double warned_at;
};

static void on_accept(void *context)
{
    Acceptor *acceptor = context;
    atomic_store(&acceptor->has_accepted, true);
    sem_post(&acceptor->wake);
}

static void warn_of_refusal(Acceptor *acceptor, HandshakeResult result)
{
    if (now_seconds() < acceptor->warned_at + WARNING_SECONDS)
        return;
    acceptor->warned_at = now_seconds();
    if (result.status == CONNECT_WRONG_TOKEN)
        add_note(acceptor->options.notes, NOTE_WARNING, "refused a peer whose token is not that of %s",
                 acceptor->options.token.origin.text);
    else if (result.status == CONNECT_OTHER_SEALING)
        add_note(acceptor->options.notes, NOTE_WARNING,
                 "refused a peer that %s --no-seal; give it to every rank, or to none",
                 acceptor->options.is_unsealed ? "lacks" : "has");
    else
        add_note(acceptor->options.notes, NOTE_WARNING, "refused a peer that speaks protocol %u, not %d",
                 result.version, PROTOCOL_VERSION);
}

static void end_handshake(Acceptor *acceptor, int index)
{
    ConnectRequest request = {0};
    if (handshake_state(acceptor->pending[index]) == HANDSHAKE_OVER)
        request = handshake_request(acceptor->pending[index]);
    HandshakeResult result = handshake_finish(acceptor->pending[index]);
    acceptor->pending_count--;
    for (int k = index; k < acceptor->pending_count; k++)
        acceptor->pending[k] = acceptor->pending[k + 1];
    if (result.connection.stream && request.ranks)
        acceptor->options.on_connection(acceptor->options.context, &request, result.connection);
    else if (result.connection.stream)
        connection_close(&result.connection);
    else if (result.status == CONNECT_WRONG_TOKEN || result.status == CONNECT_OTHER_SEALING ||
             result.status == CONNECT_WRONG_VERSION)
        warn_of_refusal(acceptor, result);
}

static void poll_handshakes(Acceptor *acceptor)
{
    for (int k = 0; k < acceptor->pending_count; k++) {
        handshake_check(acceptor->pending[k]);
        HandshakeState state = handshake_state(acceptor->pending[k]);
        if (state == HANDSHAKE_NEEDS_RESPONSE) {
            ConnectRequest request = handshake_request(acceptor->pending[k]);
            handshake_respond(acceptor->pending[k],
                              acceptor->options.on_request(acceptor->options.context, &request));
        } else if (state == HANDSHAKE_OVER) {
            end_handshake(acceptor, k--);
        }
    }
}

/* A failed accept, as when a client has already left or descriptors have run out, is simply tried again. */
static void take_connection(Acceptor *acceptor)
{
    if (nng_aio_result(acceptor->accept)) {
        wait_for_posts(&acceptor->wake, RETRY_SECONDS);
        sem_post(&acceptor->wake);
    } else {
        if (acceptor->pending_count == MOST_PENDING)
            end_handshake(acceptor, 0);
        HandshakeOptions options = {&acceptor->options.token, &acceptor->wake, HANDSHAKE_SECONDS,
                                    acceptor->options.is_unsealed};
        acceptor->pending[acceptor->pending_count++] =
            handshake_accept(options, nng_aio_get_output(acceptor->accept, 0));
    }
    nng_stream_listener_accept(acceptor->options.listener, acceptor->accept);
}

static void *run_acceptor(void *context)
{
    Acceptor *acceptor = context;
    nng_stream_listener_accept(acceptor->options.listener, acceptor->accept);
    while (!atomic_load(&acceptor->is_closing)) {
        wait_for_posts(&acceptor->wake, acceptor->pending_count ? HANDSHAKE_SECONDS : IDLE_SECONDS);
        poll_handshakes(acceptor);
        if (atomic_exchange(&acceptor->has_accepted, false))
            take_connection(acceptor);
    }
    nng_aio_stop(acceptor->accept);
    if (atomic_load(&acceptor->has_accepted) && !nng_aio_result(acceptor->accept))
        nng_stream_free(nng_aio_get_output(acceptor->accept, 0));
    while (acceptor->pending_count)
        end_handshake(acceptor, 0);
    return NULL;
}

static void acceptor_free(Acceptor *acceptor)
{
    nng_aio_free(acceptor->accept);
    nng_stream_listener_close(acceptor->options.listener);
    nng_stream_listener_free(acceptor->options.listener);
    free(acceptor);
}

Acceptor *acceptor_open(const AcceptorOptions *options, Error *error)
{
    Acceptor *acceptor = allocate(1, sizeof *acceptor);
    acceptor->options = *options;
    acceptor->accept = aio_new(on_accept, acceptor);
    sem_init(&acceptor->wake, 0, 0);
    bool seals = !options->is_unsealed && listener_has_port(options->listener);
    if ((!seals || seal_load(error)) &&
        thread_start(&acceptor->thread, "gate", run_acceptor, acceptor, error))
        return acceptor;
    acceptor_free(acceptor);
    return NULL;
}

void acceptor_close(Acceptor *acceptor)
{
    if (!acceptor)
        return;
    atomic_store(&acceptor->is_closing, true);
    sem_post(&acceptor->wake);
    pthread_join(acceptor->thread, NULL);
    acceptor_free(acceptor);
}
