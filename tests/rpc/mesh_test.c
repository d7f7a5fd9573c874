/* When a peer counts as lost, and when it does not. */
#include "tests/rpc/ends.h"

TestSuite(mesh, .timeout = 120);

static const double TIMEOUT = 2;

Test(mesh, a_rank_that_has_not_yet_learned_of_its_peer_keeps_it_alive)
{
    End *late = end_listen(TIMEOUT), *early = end_dial(late->port, TIMEOUT);
    AWAIT(link_status(early->link).heard_at);
    usleep((useconds_t)(1.25e6 * TIMEOUT));
    end_expect(late);
    link_notify(late->link, NOTICE_READY, 0, NULL);
    AWAIT(early->notices[NOTICE_READY]);
    cr_assert(!early->is_lost && !late->is_lost);
    end_close(early);
    end_close(late);
}

static Relay *connect_through_relay(End *ends[2], double timeout)
{
    ends[1] = end_listen(timeout);
    end_expect(ends[1]);
    Relay *relay = relay_open((RelayOptions){.port = ends[1]->port});
    ends[0] = end_dial(relay_port(relay), timeout);
    AWAIT(link_status(ends[0]->link).heard_at && link_status(ends[1]->link).heard_at);
    return relay;
}

Test(mesh, a_stream_that_dies_without_a_word_is_replaced)
{
    End *ends[2];
    relay_mute(connect_through_relay(ends, 2 * TIMEOUT), false);
    link_notify(ends[0]->link, NOTICE_ORDER, 0, NULL);
    AWAIT(ends[1]->notices[NOTICE_ORDER] || ends[0]->is_lost);
    cr_assert(!ends[0]->is_lost && !ends[1]->is_lost);
    end_close(ends[0]);
    end_close(ends[1]);
}

/* Only the dialler can mend it, and must do so before the listener's short wait is over. */
static void outlast_hidden_cut(RelayOptions options)
{
    End *listener = end_listen(1000);
    end_expect(listener);
    options.port = listener->port;
    options.cuts = 1;
    options.hides_cuts = true;
    Relay *relay = relay_open(options);
    End *dialler = end_dial(relay_port(relay), 1000);
    AWAIT(relay_cuts(relay, 0));
    link_notify(dialler->link, NOTICE_ORDER, 0, NULL);
    AWAIT(listener->notices[NOTICE_ORDER] || listener->is_lost || dialler->is_lost);
    cr_assert(!listener->is_lost && !dialler->is_lost);
    end_close(dialler);
    end_close(listener);
}

Test(mesh, a_cut_that_only_the_listener_sees_is_mended)
{
    outlast_hidden_cut((RelayOptions){.reach = 1, .spared = HANDSHAKE_BYTES, .is_opaque = true});
}

Test(mesh, a_handshake_that_stalls_is_begun_again)
{
    outlast_hidden_cut((RelayOptions){.reach = 1, .spared = HANDSHAKE_BYTES / 2, .is_opaque = true});
}

Test(mesh, handshakes_alone_keep_no_peer_alive)
{
    End *ends[2];
    relay_mute(connect_through_relay(ends, TIMEOUT), true);
    AWAIT(ends[0]->is_lost && ends[1]->is_lost);
    assert_contains(ends[0]->loss.message, "lost rank 1: it has been silent for 2 s");
    assert_contains(ends[1]->loss.message, "lost rank 0: it has been silent for 2 s");
    end_close(ends[0]);
    end_close(ends[1]);
}

Test(mesh, a_closed_connection_does_not_wait_for_the_timeout)
{
    End *ends[2];
    connect_through_relay(ends, 1000);
    end_close(ends[1]);
    AWAIT(ends[0]->is_lost);
    assert_contains(ends[0]->loss.message, "lost rank 1: the connection closed");
    end_close(ends[0]);
}
