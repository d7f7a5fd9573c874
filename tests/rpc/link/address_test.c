#include <stdlib.h>
#include <string.h>

#include "rpc/link/address.h"
#include "tests/rpc/ends.h"

TestSuite(address, .timeout = 120);

Test(address, what_is_left_out_is_filled_in)
{
    static const char *const cases[][2] = {
        {"", "tcp://127.0.0.1:7464"},      {"9000", "tcp://127.0.0.1:9000"},
        {":9000", "tcp://127.0.0.1:9000"}, {"node2", "tcp://node2:7464"},
        {"node2:0", "tcp://node2:0"},      {"tcp://0.0.0.0", "tcp://0.0.0.0:7464"},
        {"[::1]", "tcp://[::1]:7464"},     {"tls+tcp://[::1]:5", "tls+tcp://[::1]:5"},
        {"ipc:///run/a", "ipc:///run/a"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        const char *address = address_complete(test_arena(), cases[k][0], "--peers", &error);
        cr_assert(address, "%s", error.message);
        cr_assert_str_eq(address, cases[k][1]);
    }
}

Test(address, nonsense_is_refused_with_the_flag_and_the_right_forms)
{
    static const char *const cases[] = {"http://a:1", "a:65536", "a:b",  "a:",   "a b",  "tcp://a:1/x",
                                        "::1",        "ipc://",  "a:-1", "[::1", "99999"};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        cr_assert_null(address_complete(test_arena(), cases[k], "--peers", &error), "%s", cases[k]);
        cr_assert_eq(error.status, STATUS_USAGE);
        assert_contains(error.message, "--peers");
        assert_contains(error.message, "tcp://HOST:PORT");
    }
}

Test(address, a_socket_path_has_a_limit)
{
    Error error;
    cr_assert_null(
        address_complete(test_arena(), arena_printf(test_arena(), "ipc://%0107d", 0), "--listen", &error));
    assert_contains(error.message, "106 bytes");
}

Test(address, a_port_that_is_taken_is_named)
{
    Error error;
    int port;
    const char *bound;
    listen_on_loopback(&port);
    cr_assert_null(listener_open(test_arena(), loopback_address(port), NULL, NULL, &bound, &error));
    assert_contains(error.message, loopback_address(port));
    assert_contains(error.message, "another port");
}

static nng_aio *await_aio(nng_aio *aio)
{
    nng_aio_wait(aio);
    cr_assert_eq(nng_aio_result(aio), 0);
    return aio;
}

Test(address, a_tls_close_is_found_though_no_read_was_waiting)
{
    const char *path = scratch_path("own.pem"), *bound;
    cr_assert(
        !system(arena_printf(test_arena(),
                             "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes "
                             "-subj /CN=127.0.0.1 -keyout - -out - >'%s' 2>/dev/null",
                             path)));
    const char *pem = read_whole(path, NULL);
    Error error;
    nng_stream_listener *listener =
        listener_open(test_arena(), "tls+tcp://127.0.0.1:0", pem, pem, &bound, &error);
    nng_stream_dialer *dialer = listener ? dialer_open(bound, pem, &error) : NULL;
    cr_assert(dialer, "%s", error.message);
    nng_aio *near_aio = aio_new(NULL, NULL), *far_aio = aio_new(NULL, NULL);
    nng_stream_listener_accept(listener, far_aio);
    nng_stream_dialer_dial(dialer, near_aio);
    nng_stream *near = nng_aio_get_output(await_aio(near_aio), 0),
               *far = nng_aio_get_output(await_aio(far_aio), 0);

    char said = 'a', heard = 0;
    nng_aio_set_iov(far_aio, 1, &(nng_iov){&said, 1});
    nng_aio_set_iov(near_aio, 1, &(nng_iov){&heard, 1});
    nng_stream_send(far, far_aio);
    nng_stream_recv(near, near_aio);
    nng_aio_free(await_aio(far_aio));
    nng_aio_free(await_aio(near_aio));
    cr_assert(heard == said && !stream_has_missed_close(near));

    nng_stream_free(far);
    AWAIT(stream_has_missed_close(near));
    nng_stream_free(near);
    nng_stream_dialer_free(dialer);
    nng_stream_listener_free(listener);
}
