/* The MPI transport, in a world of one rank that sends to itself. */
#include <stdlib.h>
#include <string.h>

#include "devices/plugins.h"
#include "rpc/mpi/transport.h"
#include "tests/rpc/ends.h"

TestSuite(mpi, .timeout = 120);

enum { LARGE = 3 << 20, CHANNELS = 4 };

typedef struct {
    Transfer transfer;
    Bytes parts[2];
    atomic_int ends, failures;
} Message;

static MpiTransport *mpi;
static Transport transport;

static int never_stop(void)
{
    return 0;
}

static bool begin_run(Error *error)
{
    return mpi_transport_begin(mpi, mpi_transport_reserve_tags(mpi, CHANNELS), CHANNELS, &transport, error);
}

static void open_world(void)
{
    if (!plugin_find(test_arena(), "transport-mpi"))
        cr_skip_test("the MPI plugin is not built");
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 1);
    setenv("OMPI_MCA_btl", "self", 1);
    setenv("OMPI_MCA_pml", "ob1", 1);
    Error error;
    MpiWorld world;
    cr_assert((mpi = mpi_transport_open(100, never_stop, &world, &error)) && begin_run(&error), "%s",
              error.message);
    cr_assert(world.rank == 0 && world.ranks == 1 && world.is_on_one_machine);
}

static void count_end(Transfer *transfer, const Error *failure)
{
    Message *message = transfer->context;
    message->failures += failure != NULL;
    message->ends++;
}

/* In two parts, unless `cut` is 0. */
static Message *start(bool is_send, int channel, void *bytes, size_t size, size_t cut)
{
    Message *message = arena_new(test_arena(), Message, 1);
    message->parts[0] = (Bytes){(char *)bytes + cut, size - cut};
    message->parts[1] = (Bytes){bytes, cut};
    message->transfer = (Transfer){is_send,           0,
                                   channel,           .parts = {message->parts, cut ? 2 : 1, 0},
                                   .size = size,      .done = count_end,
                                   .context = message};
    transport.start(transport.context, &message->transfer);
    return message;
}

Test(mpi, messages_find_their_channels_however_each_side_has_cut_them)
{
    open_world();
    uint8_t *source = arena_new(test_arena(), uint8_t, LARGE),
            *turned = arena_new(test_arena(), uint8_t, LARGE);
    for (int k = 0; k < LARGE; k++)
        source[k] = (uint8_t)(k % 251);
    char small[4] = "abc", got[4] = "";
    Message *all[] = {start(true, 1, source, LARGE, 1000), start(true, 2, small, 4, 0),
                      start(false, 2, got, 4, 0), start(false, 1, turned, LARGE, 0)};
    for (int k = 0; k < COUNT_OF(all); k++) {
        AWAIT(all[k]->ends);
        cr_assert(all[k]->ends == 1 && !all[k]->failures);
    }
    cr_assert_str_eq(got, "abc");
    cr_assert(!memcmp(turned, source + 1000, LARGE - 1000) && !memcmp(turned + LARGE - 1000, source, 1000));
    mpi_transport_end(mpi);
    mpi_transport_close(mpi, true);
}

Test(mpi, an_abort_ends_every_transfer_and_the_next_run_gets_nothing_of_the_last)
{
    open_world();
    char stale[4] = "old", fresh[4] = "new", got[4] = "";
    Message *unclaimed = start(true, 0, stale, 4, 0), *waiting = start(false, 1, got, 4, 0);
    AWAIT(unclaimed->ends);
    Error error = {.status = STATUS_DEVICE};
    transport.abort(transport.context, &error);
    Message *late = start(false, 2, got, 4, 0);
    AWAIT(waiting->failures && late->failures);
    mpi_transport_end(mpi);
    cr_assert(waiting->ends == 1 && late->ends == 1);

    cr_assert(begin_run(&error), "%s", error.message);
    Message *recv = start(false, 0, got, 4, 0), *send = start(true, 0, fresh, 4, 0);
    AWAIT(recv->ends && send->ends);
    cr_assert_str_eq(got, "new");
    mpi_transport_end(mpi);
    mpi_transport_close(mpi, true);
}

Test(mpi, a_send_that_nobody_takes_is_given_up_and_mpi_is_not_used_again)
{
    open_world();
    char byte = 0;
    Message *send = start(true, 0, arena_new(test_arena(), char, LARGE), LARGE, 0),
            *next = start(true, 1, &byte, 1, 0);
    AWAIT(next->ends);
    Error error = {.status = STATUS_DEVICE};
    transport.abort(transport.context, &error);
    AWAIT(send->failures);
    mpi_transport_end(mpi);
    cr_assert(!begin_run(&error));
    assert_contains(error.message, "start the job again");
    mpi_transport_close(mpi, true);
}
