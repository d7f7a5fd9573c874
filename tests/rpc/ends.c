#include "tests/rpc/ends.h"

#include <wire.pb-c.h>

#include "rpc/link/address.h"

bool ends_are_unsealed;

const char *loopback_address(int port)
{
    return arena_printf(test_arena(), "tcp://127.0.0.1:%d", port);
}

/* Each kind's sequence numbers must count from 0, with none lost or repeated. */
static bool on_control(void *context, const ControlMessage *control)
{
    End *end = context;
    Wire__Failure *failure =
        control->kind == CONTROL_FAILURE ? wire__failure__unpack(NULL, control->size, control->bytes) : NULL;
    if (failure)
        error_set(&end->failure, (Status)failure->status, "%s", failure->message);
    wire__failure__free_unpacked(failure, NULL);
    return control->sequence == end->control_counts[control->kind]++;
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
    end->links =
        peer_links_open(&(PeerLinksOptions){++runs, rank, 2, timeout, token_from_text(TEST_TOKEN), on_control,
                                            on_loss, .context = end, .is_unsealed = ends_are_unsealed},
                        &error);
    cr_assert(end->links, "%s", error.message);
    end->link = peer_link(end->links, !rank);
    link_open_channels(end->link, TEST_CHANNELS);
    return end;
}

static ConnectStatus accept_any(void *context, const ConnectRequest *request)
{
    (void)context, (void)request;
    return CONNECT_ACCEPTED;
}

static void on_connection(void *end, const ConnectRequest *request, Connection connection)
{
    peer_links_adopt(((End *)end)->links, (int)request->from, connection);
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
    end->acceptor = acceptor_open(&(AcceptorOptions){listener, token_from_text(TEST_TOKEN), accept_any,
                                                     on_connection, end, NULL, ends_are_unsealed},
                                  &error);
    cr_assert(end->acceptor, "%s", error.message);
    return end;
}

void end_expect(End *end)
{
    Error error;
    cr_assert(peer_links_connect(end->links, &(PeerOptions){0, "rank 0", .connect_timeout = 60}, &error));
}

End *end_dial(int port, double timeout)
{
    Error error;
    End *end = end_open(0, timeout);
    cr_assert(peer_links_connect(
        end->links, &(PeerOptions){1, "rank 1", loopback_address(port), .connect_timeout = 60}, &error));
    return end;
}

void end_close(End *end)
{
    acceptor_close(end->acceptor);
    peer_links_close(end->links);
}
