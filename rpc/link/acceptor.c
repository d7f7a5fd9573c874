#include "rpc/link/acceptor.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/pool.h"
#include "rpc/link/address.h"

static const double HANDSHAKE_SECONDS = 5, RETRY_SECONDS = 0.01, IDLE_SECONDS = 60, COMPLAINT_SECONDS = 1;
enum { MOST_PENDING = 64 };

struct Gate {
    GateOptions options;
    pthread_t thread;
    sem_t wake;
    atomic_bool is_closing, has_accepted;
    nng_aio *accept;
    Handshake *pending[MOST_PENDING]; /* the oldest first */
    int pending_count;
    double complained_at;
};

static void on_accept(void *context)
{
    Gate *gate = context;
    atomic_store(&gate->has_accepted, true);
    sem_post(&gate->wake);
}

static void complain(Gate *gate, HandshakeResult result)
{
    if (now_seconds() < gate->complained_at + COMPLAINT_SECONDS)
        return;
    gate->complained_at = now_seconds();
    if (result.verdict == VERDICT_WRONG_TOKEN)
        add_note(gate->options.notes, NOTE_WARNING, "refused a peer whose token is not that of %s",
                 gate->options.token.origin.text);
    else if (result.verdict == VERDICT_OTHER_SEALING)
        add_note(gate->options.notes, NOTE_WARNING,
                 "refused a peer that %s --no-seal; give it to every rank, or to none",
                 gate->options.is_unsealed ? "lacks" : "has");
    else
        add_note(gate->options.notes, NOTE_WARNING, "refused a peer that speaks protocol %u, not %d",
                 result.version, PROTOCOL_VERSION);
}

static void end_handshake(Gate *gate, int index)
{
    Greeting greeting = {0};
    if (handshake_state(gate->pending[index]) == HANDSHAKE_OVER)
        greeting = handshake_greeting(gate->pending[index]);
    HandshakeResult result = handshake_finish(gate->pending[index]);
    for (gate->pending_count--; index < gate->pending_count; index++)
        gate->pending[index] = gate->pending[index + 1];
    if (result.connection.stream && greeting.ranks)
        gate->options.admit(gate->options.context, &greeting, result.connection);
    else if (result.connection.stream)
        connection_close(&result.connection);
    else if (result.verdict == VERDICT_WRONG_TOKEN || result.verdict == VERDICT_OTHER_SEALING ||
             result.verdict == VERDICT_WRONG_VERSION)
        complain(gate, result);
}

static void tend_handshakes(Gate *gate)
{
    for (int k = 0; k < gate->pending_count; k++) {
        handshake_check(gate->pending[k]);
        HandshakeState state = handshake_state(gate->pending[k]);
        if (state == HANDSHAKE_WANTS_VERDICT) {
            Greeting greeting = handshake_greeting(gate->pending[k]);
            handshake_judge(gate->pending[k], gate->options.judge(gate->options.context, &greeting));
        } else if (state == HANDSHAKE_OVER) {
            end_handshake(gate, k--);
        }
    }
}

/* A failed accept, as when a client has already left or descriptors have run out, is simply tried again. */
static void take_connection(Gate *gate)
{
    if (nng_aio_result(gate->accept)) {
        wait_for_posts(&gate->wake, RETRY_SECONDS);
        sem_post(&gate->wake);
    } else {
        if (gate->pending_count == MOST_PENDING)
            end_handshake(gate, 0);
        HandshakeOptions options = {&gate->options.token, &gate->wake, HANDSHAKE_SECONDS,
                                    gate->options.is_unsealed};
        gate->pending[gate->pending_count++] = handshake_answer(options, nng_aio_get_output(gate->accept, 0));
    }
    nng_stream_listener_accept(gate->options.listener, gate->accept);
}

static void *keep_gate(void *context)
{
    Gate *gate = context;
    nng_stream_listener_accept(gate->options.listener, gate->accept);
    while (!atomic_load(&gate->is_closing)) {
        wait_for_posts(&gate->wake, gate->pending_count ? HANDSHAKE_SECONDS : IDLE_SECONDS);
        tend_handshakes(gate);
        if (atomic_exchange(&gate->has_accepted, false))
            take_connection(gate);
    }
    nng_aio_stop(gate->accept);
    if (atomic_load(&gate->has_accepted) && !nng_aio_result(gate->accept))
        nng_stream_free(nng_aio_get_output(gate->accept, 0));
    while (gate->pending_count)
        end_handshake(gate, 0);
    return NULL;
}

static void gate_free(Gate *gate)
{
    nng_aio_free(gate->accept);
    nng_stream_listener_close(gate->options.listener);
    nng_stream_listener_free(gate->options.listener);
    free(gate);
}

Gate *gate_open(const GateOptions *options, Error *error)
{
    Gate *gate = allocate(1, sizeof *gate);
    gate->options = *options;
    gate->accept = aio_new(on_accept, gate);
    sem_init(&gate->wake, 0, 0);
    bool seals = !options->is_unsealed && listener_has_port(options->listener);
    if ((!seals || seal_load(error)) && thread_start(&gate->thread, "gate", keep_gate, gate, error))
        return gate;
    gate_free(gate);
    return NULL;
}

void gate_close(Gate *gate)
{
    if (!gate)
        return;
    atomic_store(&gate->is_closing, true);
    sem_post(&gate->wake);
    pthread_join(gate->thread, NULL);
    gate_free(gate);
}
