#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "rpc/link/address.h"
#include "tests/rpc/ends.h"

TestSuite(handshake, .timeout = 120);

enum { HELLO_SIZE = 48, REQUEST_SIZE = 72, RESPONSE_SIZE = 40 };

static sem_t wake;
static Token token;
static bool was_sealed; /* the last outcome */

static Handshake *dial_address(const char *address, const char *secret, double seconds, bool is_unsealed)
{
    Error error;
    static nng_stream_dialer *dialers[8];
    static int count;
    token = token_from_text(secret);
    sem_init(&wake, 0, 0);
    dialers[count] = dialer_open(address, NULL, &error);
    return handshake_dial((HandshakeOptions){&token, &wake, seconds, is_unsealed}, dialers[count++],
                          (ConnectRequest){.to = 1, .ranks = 2});
}

static Handshake *dial(int port, const char *secret, double seconds)
{
    return dial_address(loopback_address(port), secret, seconds, false);
}

static HandshakeResult outcome(Handshake *handshake)
{
    AWAIT(handshake_state(handshake) == HANDSHAKE_OVER);
    HandshakeResult result = handshake_finish(handshake);
    cr_assert_eq(result.connection.stream != NULL, result.status == CONNECT_ACCEPTED);
    was_sealed = result.connection.seal != NULL;
    connection_close(&result.connection);
    return result;
}

static void say_hello(int descriptor, uint8_t version)
{
    char hello[HELLO_SIZE] = "dfrun link\r\n";
    hello[12] = (char)version;
    cr_assert(write_all(descriptor, hello, sizeof hello));
}

static void hear(int descriptor, uint8_t *bytes, size_t size)
{
    cr_assert_eq(recv(descriptor, bytes, size, MSG_WAITALL), (ssize_t)size);
}

Test(handshake, only_the_right_token_gets_in_and_it_is_never_sent)
{
    End *end = end_listen(60);
    Relay *relay = relay_open((RelayOptions){.port = end->port});
    relay_watch_for(relay, TEST_TOKEN);
    cr_assert_eq(outcome(dial(end->port, "a guess", 60)).status, CONNECT_WRONG_TOKEN);
    cr_assert_eq(link_status(end->link).heard_at, 0);
    cr_assert_eq(outcome(dial(relay_port(relay), TEST_TOKEN, 60)).status, CONNECT_ACCEPTED);
    AWAIT(link_status(end->link).heard_at);
    cr_assert(!relay_has_seen(relay));
    end_close(end);
}

Test(handshake, tcp_is_sealed_unless_both_sides_decline)
{
    for (int declining = 0; declining < 4; declining++) {
        ends_are_unsealed = declining & 1;
        End *end = end_listen(60);
        ConnectStatus status =
            outcome(dial_address(loopback_address(end->port), TEST_TOKEN, 60, declining & 2)).status;
        cr_assert_eq(status, declining % 3 ? CONNECT_OTHER_SEALING : CONNECT_ACCEPTED);
        cr_assert_eq(was_sealed, !declining);
        end_close(end);
    }
}

/* One flipped bit makes a dialler that wants a seal seem to decline it, as the listener does. */
Test(handshake, nobody_on_the_way_can_turn_sealing_off)
{
    ends_are_unsealed = true;
    End *end = end_listen(60);
    Relay *relay = relay_open((RelayOptions){end->port, .cuts = 1, .reach = 1, .spared = SEALING_BYTE,
                                             .is_opaque = true, .harm = HARM_FLIP});
    cr_assert_eq(outcome(dial(relay_port(relay), TEST_TOKEN, 60)).status, CONNECT_WRONG_TOKEN);
    cr_assert_eq(link_status(end->link).heard_at, 0);
    end_close(end);
}

/* A listener without the token can only say that it accepts, and hand the dialler's own proof back. */
Test(handshake, an_impostor_learns_nothing_that_opens_a_later_connection)
{
    int port;
    int listener = listen_on_loopback(&port);
    Handshake *handshake = dial(port, TEST_TOKEN, 60);
    int victim = accept(listener, NULL, NULL);
    uint8_t hello[HELLO_SIZE], request[REQUEST_SIZE], reply[HELLO_SIZE], response[RESPONSE_SIZE] = {0};
    hear(victim, hello, sizeof hello);
    say_hello(victim, PROTOCOL_VERSION);
    hear(victim, request, sizeof request);
    memcpy(response + RESPONSE_SIZE - PROOF_SIZE, request + REQUEST_SIZE - PROOF_SIZE, PROOF_SIZE);
    cr_assert(write_all(victim, response, sizeof response));
    cr_assert_eq(outcome(handshake).status, CONNECT_WRONG_TOKEN);

    End *end = end_listen(60);
    int replay = connect_to_port(end->port);
    cr_assert(write_all(replay, hello, sizeof hello) && write_all(replay, request, sizeof request));
    hear(replay, reply, sizeof reply);
    hear(replay, response, sizeof response);
    cr_assert_arr_eq(response, (uint8_t[RESPONSE_SIZE]){CONNECT_WRONG_TOKEN}, sizeof response);
    end_close(end);
}

Test(handshake, a_dialler_tells_other_versions_other_programs_and_silence_apart)
{
    int port;
    int listener = listen_on_loopback(&port);
    Handshake *handshake = dial(port, TEST_TOKEN, 60);
    say_hello(accept(listener, NULL, NULL), PROTOCOL_VERSION + 1);
    HandshakeResult result = outcome(handshake);
    cr_assert(result.status == CONNECT_WRONG_VERSION && result.version == PROTOCOL_VERSION + 1);

    /* Shorter than a hello, and then it waits. */
    static const char banner[] = "SSH-2.0-Other\r\n";
    handshake = dial(port, TEST_TOKEN, 60);
    cr_assert(write_all(accept(listener, NULL, NULL), banner, strlen(banner)));
    cr_assert_eq(outcome(handshake).status, CONNECT_NOT_DFRUN);

    result = outcome(dial(port, TEST_TOKEN, 0.05));
    cr_assert(result.status == CONNECT_BROKEN && result.nng_error == NNG_ETIMEDOUT);
}

Test(handshake, a_listener_tells_another_version_its_own)
{
    End *end = end_listen(60);
    uint8_t reply[HELLO_SIZE];
    int client = connect_to_port(end->port);
    say_hello(client, PROTOCOL_VERSION + 1);
    hear(client, reply, sizeof reply);
    cr_assert_eq(reply[12], PROTOCOL_VERSION);
    say_hello(client, PROTOCOL_VERSION);
    await_close(client);
    cr_assert_eq(link_status(end->link).heard_at, 0);
    end_close(end);
}

Test(handshake, silent_clients_are_dropped_and_keep_nobody_out)
{
    End *end = end_listen(60);
    int clients[100];
    for (int k = 0; k < COUNT_OF(clients); k++)
        clients[k] = connect_to_port(end->port);
    cr_assert_eq(outcome(dial(end->port, TEST_TOKEN, 60)).status, CONNECT_ACCEPTED);
    for (int k = 0; k < COUNT_OF(clients); k++)
        await_close(clients[k]);
    end_close(end);
}
