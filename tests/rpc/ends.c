#include "tests/rpc/ends.h"

#include <wire.pb-c.h>

#include "rpc/link/address.h"

bool ends_are_unsealed;

const char *loopback_address(int port)
{
    return arena_printf(test_arena(), "tcp://127.0.0.1:%d", port);
}

/* Each kind's sequence numbers must count from 0, with none lost or repeated. */
static bool on_notice(void *context, const Notice *notice)
{
    End *end = context;
    Wire__Failure *failure =
        notice->kind == NOTICE_FAILURE ? wire__failure__unpack(NULL, notice->size, notice->bytes) : NULL;
    if (failure)
        error_set(&end->failure, (Status)failure->status, "%s", failure->message);
    wire__failure__free_unpacked(failure, NULL);
    return notice->sequence == end->notices[notice->kind]++;
}

static void on_loss(void *context, int peer, const Error *failure)
{
    (void)peer;
    End *end = context;
    end->loss = *failure;
    end->is_lost = true;
}

static End *end_open(int rank, double timeout)
{
    static uint64_t runs;
    Error error;
    End *end = arena_new(test_arena(), End, 1);
    end->mesh = mesh_open(&(MeshOptions){++runs, rank, 2, timeout, token_from_text(TEST_TOKEN), on_notice,
                                         on_loss, .context = end, .is_unsealed = ends_are_unsealed},
                          &error);
    cr_assert(end->mesh, "%s", error.message);
    end->link = mesh_link(end->mesh, !rank);
    link_open_channels(end->link, TEST_CHANNELS);
    return end;
}

static Verdict welcome(void *context, const Greeting *greeting)
{
    (void)context, (void)greeting;
    return VERDICT_WELCOME;
}

static void admit(void *end, const Greeting *greeting, Connection connection)
{
    mesh_admit(((End *)end)->mesh, (int)greeting->from, connection);
}

End *end_listen(double timeout)
{
    Error error;
    const char *bound = "";
    End *end = end_open(1, timeout);
    nng_stream_listener *listener =
        listener_open(test_arena(), loopback_address(0), NULL, NULL, &bound, &error);
    cr_assert(listener, "%s", error.message);
    end->port = port_of(bound);
    end->gate = gate_open(
        &(GateOptions){listener, token_from_text(TEST_TOKEN), welcome, admit, end, NULL, ends_are_unsealed},
        &error);
    cr_assert(end->gate, "%s", error.message);
    return end;
}

void end_expect(End *end)
{
    Error error;
    cr_assert(mesh_connect(end->mesh, &(PeerOptions){0, "rank 0", .patience = 60}, &error));
}

End *end_dial(int port, double timeout)
{
    Error error;
    End *end = end_open(0, timeout);
    cr_assert(
        mesh_connect(end->mesh, &(PeerOptions){1, "rank 1", loopback_address(port), .patience = 60}, &error));
    return end;
}

void end_close(End *end)
{
    gate_close(end->gate);
    mesh_close(end->mesh);
}
