/* The two ends of a link inside the test's process, which record what happens to them. */
#pragma once

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "rpc/link/acceptor.h"
#include "rpc/link/peer_links.h"
#include "tests/relay/relay.h"
#include "tests/support/scratch.h"

#define TEST_TOKEN "a secret"
enum { TEST_CHANNELS = 6 };

/* Fails the test if the condition does not come true within a minute. */
#define AWAIT(condition)                                                                                     \
    for (double deadline = now_seconds() + 60; !(condition); usleep(200))                                    \
        if (now_seconds() > deadline)                                                                        \
    cr_assert_fail("waited in vain for %s", #condition)

/* One of the two ranks of a run. */
typedef struct {
    PeerLinks *links;
    Link *link;
    Acceptor *acceptor; /* of rank 1 */
    int port;
    atomic_int control_counts[CONTROL_COUNT];
    atomic_bool is_lost;
    Error loss, failure; /* why the peer was given up, and what a failure message said */
} End;

/* For the ends that are opened from then on. */
extern bool ends_are_unsealed;

/* Rank 1, listening. It does not wait for rank 0 until end_expect. */
End *end_listen(double timeout);
void end_expect(End *end);
/* Rank 0, dialling. Each is of a run of its own. */
End *end_dial(int port, double timeout);
/* Takes no End that has a transfer under way. */
void end_close(End *end);

const char *loopback_address(int port);
