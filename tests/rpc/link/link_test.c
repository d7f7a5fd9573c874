/* Two ranks exchange steps of small and large messages, each rank at its own pace. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tests/rpc/ends.h"

enum { STEPS = 60, MOST_PARTS = 12, LARGEST = 5 << 20 };

static uint64_t noise[LARGEST / sizeof(uint64_t) * 2];

static void make_noise(void)
{
    for (int k = 0; k < COUNT_OF(noise); k++)
        noise[k] = random_split(0, (uint64_t)k);
}

TestSuite(link, .init = make_noise, .timeout = 300);

typedef struct {
    Transfer transfer;
    Bytes parts[MOST_PARTS];
    uint8_t *bytes;
    RandomKey key;
    atomic_int ends, failures;
} Message;

typedef struct {
    End *end;
    int rank;
    uint64_t seed;
    Message messages[TEST_CHANNELS];
} Side;

static void on_done(Transfer *transfer, const Error *failure)
{
    Message *message = transfer->context;
    message->failures += failure != NULL;
    message->ends++;
}

static const uint8_t *content_of(RandomKey key)
{
    return (const uint8_t *)noise + key % LARGEST;
}

/* Around every limit: empty, the largest eager message, the smallest other, and several chunks. */
static size_t draw_size(RandomKey key)
{
    static const size_t sizes[] = {0, 1, 100, 20000, 64 << 10, (64 << 10) + 1, 300000};
    return random_below(key, 0, 40) ? sizes[random_below(key, 1, COUNT_OF(sizes))] : LARGEST;
}

/* The two ends cut a message into different parts, some of them empty. */
static void start(End *end, Message *message, Transfer transfer, RandomKey key)
{
    uint8_t *bytes = message->bytes;
    transfer.parts.items = message->parts;
    transfer.parts.count = 1 + (int)random_below(key, 2 + transfer.is_send, MOST_PARTS);
    for (size_t k = 0, at = 0; k < (size_t)transfer.parts.count; at += message->parts[k++].size) {
        size_t left = transfer.size - at;
        size_t size = random_below(key, 9 + 2 * k + transfer.is_send, 4) ? left / 3 : 0;
        message->parts[k] = (Bytes){bytes + at, k + 1 == (size_t)transfer.parts.count ? left : size};
    }
    if (transfer.is_send)
        memcpy(bytes, content_of(key), transfer.size);
    transfer.done = on_done;
    transfer.context = message;
    message->transfer = transfer;
    message->key = key;
    link_start(end->link, &message->transfer);
}

static void run_step(Side *side, int step)
{
    RandomKey key = random_split(side->seed, (uint64_t)step);
    link_send_control(side->end->link, CONTROL_ORDER, step, NULL);
    for (int k = 0; k < TEST_CHANNELS; k++) {
        int channel = side->rank ? k : TEST_CHANNELS - 1 - k;
        RandomKey own = random_split(key, (uint64_t)channel);
        if (!random_below(own, 4 + (uint64_t)side->rank, 10))
            usleep(1000);
        start(side->end, &side->messages[channel],
              (Transfer){channel % 2 == side->rank, !side->rank, channel, step, .size = draw_size(own)}, own);
    }
    for (Message *message = side->messages; message < side->messages + TEST_CHANNELS; message++) {
        AWAIT(message->ends > step || side->end->is_lost);
        cr_assert(!side->end->is_lost, "%s", side->end->loss.message);
        cr_assert(message->ends == step + 1 && !message->failures &&
                      !memcmp(message->bytes, content_of(message->key), message->transfer.size),
                  "step %d, channel %d", step, message->transfer.channel);
        memset(message->bytes, 0xEE, message->transfer.size); /* the link must be done with it */
    }
}

static void *run_side(void *context)
{
    Side *side = context;
    for (int k = 0; k < TEST_CHANNELS; k++)
        side->messages[k].bytes = allocate(1, LARGEST);
    for (int step = 0; step < STEPS; step++)
        run_step(side, step);
    AWAIT(side->end->control_counts[CONTROL_ORDER] == STEPS);
    for (int k = 0; k < TEST_CHANNELS; k++)
        free(side->messages[k].bytes);
    return NULL;
}

static void exchange(RelayOptions options)
{
    Side sides[2] = {{.seed = options.seed}, {end_listen(60), 1, .seed = options.seed}};
    end_expect(sides[1].end);
    options.port = sides[1].end->port;
    Relay *relay = relay_open(options);
    sides[0].end = end_dial(relay_port(relay), 60);
    double began = now_seconds();
    pthread_t thread;
    cr_assert(!pthread_create(&thread, NULL, run_side, &sides[1]));
    run_side(&sides[0]);
    pthread_join(thread, NULL);
    cr_assert_eq(relay_cuts(relay, 0), options.cuts);
    /* On a busy machine, a stream may also be replaced for a second's silence. */
    cr_assert_leq(relay_connections(relay), options.cuts + 1 + (int)(now_seconds() - began));
    end_close(sides[0].end);
    end_close(sides[1].end);
}

Test(link, messages_of_all_sizes_arrive_whole_and_once)
{
    exchange((RelayOptions){.seed = 1});
}

Test(link, frames_that_come_twice_do_no_harm)
{
    ends_are_unsealed = true; /* a seal lets nothing in twice */
    exchange((RelayOptions){.seed = 2, .doubles = true});
}

Test(link, damage_changes_nothing)
{
    exchange((RelayOptions){.seed = 3, .cuts = 40, .reach = 400000, .harm = HARM_FLIP});
}

/* DFRUN_TEST_SEEDS asks for a longer search. */
Test(link, cuts_lose_nothing)
{
    const char *count = getenv("DFRUN_TEST_SEEDS");
    for (long seed = 0; seed < (count ? strtol(count, NULL, 10) : 4); seed++) {
        ends_are_unsealed = seed % 4 > 1;
        exchange((RelayOptions){.seed = (uint64_t)seed,
                                .cuts = seed % 2 ? 200 : 20,
                                .reach = seed % 2 ? 40000 : 1500000,
                                .doubles = ends_are_unsealed});
    }
}

Test(link, a_sender_runs_only_a_few_small_messages_ahead)
{
    End *receiver = end_listen(60), *sender = end_dial(receiver->port, 60);
    uint8_t sent, received;
    Message send = {.bytes = &sent}, recv = {.bytes = &received};
    for (int step = 0; step < 5; step++) {
        AWAIT(send.ends == step);
        start(sender, &send, (Transfer){true, 1, 0, step, .size = 1}, (RandomKey)step);
    }
    usleep(50000);
    cr_assert_eq(send.ends, 4);
    for (int step = 0; step < 5; step++) {
        start(receiver, &recv, (Transfer){false, 0, 0, step, .size = 1}, (RandomKey)step);
        AWAIT(recv.ends > step);
        cr_assert_eq(received, *content_of((RandomKey)step));
    }
    AWAIT(send.ends == 5);
    end_close(sender);
    end_close(receiver);
}

Test(link, an_abort_ends_every_transfer_once_and_lets_control_messages_pass)
{
    End *receiver = end_listen(60), *sender = end_dial(receiver->port, 60);
    Message messages[3] = {0};
    for (int k = 0; k < 3; k++) {
        if (k == 2)
            link_abort(sender->link, &(Error){.status = STATUS_DEVICE});
        messages[k].bytes = arena_new(test_arena(), uint8_t, 100000);
        start(sender, &messages[k], (Transfer){k % 2, 1, k, 0, .size = 100000}, 0);
    }
    link_send_control(sender->link, CONTROL_GOODBYE, 0, NULL);
    AWAIT(receiver->control_counts[CONTROL_GOODBYE] && !link_status(sender->link).awaits_goodbye_ack);
    end_close(sender);
    end_close(receiver);
    for (int k = 0; k < 3; k++)
        cr_assert(messages[k].ends == 1 && messages[k].failures == 1);
}
