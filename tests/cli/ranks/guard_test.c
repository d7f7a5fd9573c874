/* What a worker refuses: data that is not its to read or not rank 0's, unauthenticated clients, and the wrong
 * certificates. */
#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/random.h"
#include "formats/npy_writer.h"
#include "tests/cli/ranks_workers.h"

TestSuite(ranks_guard, .init = prepare_ranks, .timeout = 600);

static void write_rows(const char *name, int count, float last)
{
    float rows[16][2] = {{1, 2}};
    rows[count - 1][1] = last;
    Error error;
    NpyWriter *writer = npy_writer_open(scratch_text(name, ""), TYPE_F32, (Shape){2, {count, 2}}, &error);
    cr_assert(writer && npy_writer_append(writer, rows, count, &error) && npy_writer_commit(writer, &error));
}

static void write_array_model(void)
{
    write_rows("x.npy", 8, 1);
    scratch_text("model.yaml", "inputs: {x: {shape: [2]}}\n"
                               "data: {train: {arrays: {x: x.npy}}}\n"
                               "net: [{op: linear, name: y, out_features: 2}, {op: mse_loss, in: [y, x]}]\n"
                               "train: {batch_size: 4, epochs: 1}\n"
                               "placement: {strategy: data}\n");
}

static void assert_refused(Worker worker, int status, const char *words, const char *flags)
{
    assert_contains(dfrun_fails(status, words, TRAIN "--peers %s %s", worker.address, flags).err,
                    label_printf("rank 1 (%s)", worker.address).text);
}

Test(ranks_guard, a_workers_own_words_reach_the_user)
{
    write_array_model();
    Worker worker = launch_worker(new_worker(), "far", "");
    assert_refused(worker, 3, "x.npy under this worker's data root", "");
    scratch_text("far/x.npy", "no array");
    assert_refused(worker, 3, "far/x.npy", "");
    write_rows("far/x.npy", 9, 1);
    assert_refused(worker, 3, "9 rows, not 8", "");
    write_rows("far/x.npy", 8, 2);
    assert_refused(worker, 3, "data for 'x' is different from rank 0's", "");
    write_rows("far/x.npy", 8, 1);
    assert_refused(worker, 4, "cuda:99", "--devices cpu:0,1/cuda:99");
    check_training_on("--peers %s", worker.address);
}

Test(ranks_guard, no_link_or_path_leads_out_of_the_data_root)
{
    write_array_model();
    write_rows("root/store/rows.npy", 8, 1);
    cr_assert(shell("ln -s root alias && ln -s ../x.npy root/x.npy"));
    Worker worker = launch_worker(new_worker(), NULL, "--data-root alias");
    assert_refused(worker, 3, "--data-root", "");
    assert_refused(worker, 3, "--data-root", "--set data.train.arrays.x=root/../x.npy");
    assert_refused(worker, 3, "--data-root",
                   label_printf("--set data.train.arrays.x=%s", scratch_path("x.npy")).text);
    cr_assert(shell("ln -sf store/rows.npy root/x.npy"));
    check_training_on("--peers %s", worker.address);
    check_training_on("--peers %s --set data.train.arrays.x=alias/store/rows.npy", worker.address);
    dfrun_fails(3, "--data-root nowhere", "worker --listen 0 --data-root nowhere");
    dfrun_fails(3, "is not a folder", "worker --listen 0 --data-root x.npy");
}

Test(ranks_guard, local_ranks_have_no_data_root)
{
    write_array_model();
    assert_status(
        dfrun_under((Conditions){.folder = "aside"}, "train ../model.yaml --log-every 1 --ranks 2 --out run"),
        0);
    assert_matches_one_device("aside/run", "");
}

static void send_and_be_dropped(int port, const void *bytes, size_t size)
{
    int client = connect_to_port(port);
    cr_assert_gt(send(client, bytes, size, MSG_NOSIGNAL), 0);
    await_close(client);
}

/* An eager message of 2^40 bytes. */
static const uint8_t OVERSIZED_FRAME[] = {9, 0x08, 1, 0x28, 0x80, 0x80, 0x80, 0x80, 0x80, 0x20};

Test(ranks_guard, strangers_are_dropped_and_do_not_disturb_a_run)
{
    Worker worker = start_worker();
    Program *run = start_endless(label_printf("--peers %s", worker.address).text);
    int silent[100];
    for (int k = 0; k < COUNT_OF(silent); k++)
        silent[k] = connect_to_port(worker.port);
    static uint8_t noise[1 << 20];
    for (size_t k = 0; k < sizeof noise; k++)
        noise[k] = (uint8_t)random_bits(1, k);
    send_and_be_dropped(worker.port, noise, sizeof noise);
    send_and_be_dropped(worker.port, "GET / HTTP/1.0\r\n\r\n", 18);
    send_and_be_dropped(worker.port, OVERSIZED_FRAME, sizeof OVERSIZED_FRAME);
    Ran ran =
        dfrun_under((Conditions){.environment = {"DFRUN_TOKEN=a guess"}}, TRAIN "--peers %s", worker.address);
    assert_contains(assert_status(ran, 4).err, "has another token than DFRUN_TOKEN");
    program_await_output(worker.program, "refused a peer whose token");
    for (int k = 0; k < COUNT_OF(silent) / 4; k++) /* the oldest, which the others have pushed out */
        await_close(silent[k]);
    await_progress(run);
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, "--ranks 2");
}

Test(ranks_guard, a_frame_slipped_into_a_sealed_link_changes_no_bit)
{
    Relay *relay = relay_open((RelayOptions){.port = start_worker().port});
    Program *run = start_endless(label_printf("--peers %s", relay_address(relay)).text);
    relay_inject(relay, OVERSIZED_FRAME, sizeof OVERSIZED_FRAME);
    while (relay_connections(relay) < 2)
        await_progress(run);
    await_progress(run);
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, "--ranks 2");
}

Test(ranks_guard, an_oversized_frame_on_an_unsealed_link_ends_the_run_and_spares_the_worker)
{
    Worker worker = launch_worker(new_worker(), NULL, "--no-seal");
    Relay *relay = relay_open((RelayOptions){.port = worker.port});
    Program *run = start_endless(label_printf("--no-seal --peers %s", relay_address(relay)).text);
    relay_inject(relay, OVERSIZED_FRAME, sizeof OVERSIZED_FRAME);
    assert_ends_with(run, 4, "rank 1");
    program_await_output(worker.program, "it sent an oversized frame; the network may have damaged it");
    check_training_on("--no-seal --peers %s", worker.address);
}

/* The second worker's relay carries its links to rank 0 and to the first worker. */
static bool shows_names(const char *flags, const char *folder)
{
    Relay *relay =
        relay_open((RelayOptions){launch_worker(new_worker(), NULL, flags).port, .is_opaque = true});
    relay_watch_for(relay, "logits");
    dfrun_ok(TRAIN "%s --out %s --peers %s,%s", flags, folder,
             launch_worker(new_worker(), NULL, flags).address, relay_address(relay));
    return relay_has_seen(relay);
}

Test(ranks_guard, traffic_is_hidden_unless_all_have_no_seal)
{
    cr_assert(!shows_names("", "sealed") && shows_names("--no-seal", "unsealed"));
    assert_matches_one_device("sealed", "");
    assert_same_run("sealed", "unsealed", 0);
    Worker sealed = start_worker(), unsealed = launch_worker(new_worker(), NULL, "--no-seal");
    assert_refused(sealed, 4, "was started without --no-seal, and rank 0 with it", "--no-seal");
    program_await_output(sealed.program, "refused a peer that has --no-seal");
    assert_refused(unsealed, 4, "was started with --no-seal, and rank 0 without it", "");
    program_await_output(unsealed.program, "refused a peer that lacks --no-seal");
}

Test(ranks_guard, one_config_folder_needs_no_set_up)
{
    Conditions fresh = {.environment = {"DFRUN_TOKEN=", "XDG_CONFIG_HOME=config"}};
    Worker worker = new_worker();
    program_start(fresh, "worker --listen %s", worker.address);
    assert_status(dfrun_under(fresh, TRAIN "--peers %s", worker.address), 0);
    cr_assert(scratch_exists("config/dfrun/token"));
    dfrun_fails(4, "another token", TRAIN "--peers %s", worker.address);
}

Test(ranks_guard, wrong_flags_say_what_to_do)
{
    dfrun_fails(2, "twice", TRAIN "--peers 1,tcp://127.0.0.1:1");
    dfrun_fails(2, "write tcp://HOST:PORT", TRAIN "--peers udp://127.0.0.1:1");
    dfrun_fails(2, "3 ranks need 2", TRAIN "--peers 1 --ranks 3");
    dfrun_fails(2, "needs --tls-ca", TRAIN "--peers tls+tcp://127.0.0.1:1");
    dfrun_fails(2, "would not use TLS", TRAIN "--peers 1 --tls-ca model.yaml");
    dfrun_fails(3, "not a PEM file", TRAIN "--peers tls+tcp://127.0.0.1:1 --tls-ca model.yaml");
    dfrun_fails(2, "--tls-cert", "worker --listen tls+tcp://127.0.0.1:0");
    Worker worker = start_worker();
    dfrun_fails(4, "another port", "worker --listen %s", worker.address);
    const char *alias = relay_address(relay_open((RelayOptions){.port = worker.port}));
    dfrun_fails(4, "name each worker once", TRAIN "--peers %s,%s", worker.address, alias);
}

static void make_certificate(const char *name, const char *host)
{
    cr_assert(shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=%s "
                    "-keyout %s.key -out %s.pem",
                    host, name, name),
              "this needs the `openssl` command");
}

static const char *tls_address(int port)
{
    return arena_printf(test_arena(), "tls+tcp://127.0.0.1:%d", port);
}

static Worker start_tls_worker(const char *name, const char *flags)
{
    int port = reserve_port();
    return launch_worker((Worker){NULL, port, tls_address(port)}, NULL,
                         label_printf("--tls-cert %s.pem --tls-key %s.key %s", name, name, flags).text);
}

Test(ranks_guard, tls_hides_the_traffic_and_outlasts_cuts)
{
    make_certificate("own", "127.0.0.1");
    Relay *secret = relay_open(
        (RelayOptions){start_tls_worker("own", "").port, .cuts = 10, .reach = 40000, .is_opaque = true});
    relay_watch_for(secret, "logits");
    dfrun_ok(TRAIN "--epochs 40 --out plain --ranks 3");
    dfrun_ok(TRAIN "--epochs 40 --out secret --tls-ca own.pem --peers %s,%s",
             start_tls_worker("own", "").address, tls_address(relay_port(secret)));
    assert_same_run("plain", "secret", 0);
    assert_matches_one_device("secret", "--epochs 40");
    cr_assert(!relay_has_seen(secret));
    cr_assert_geq(relay_cuts(secret, 0), 10);
}

Test(ranks_guard, tls_hides_the_traffic_without_a_seal_too)
{
    make_certificate("own", "127.0.0.1");
    Relay *relay = relay_open((RelayOptions){start_tls_worker("own", "--no-seal").port, .is_opaque = true});
    relay_watch_for(relay, "logits");
    check_training_on("--no-seal --tls-ca own.pem --peers %s", tls_address(relay_port(relay)));
    cr_assert(!relay_has_seen(relay));
}

Test(ranks_guard, tls_refuses_other_signers_other_hosts_and_plain_peers)
{
    make_certificate("own", "127.0.0.1");
    make_certificate("other", "127.0.0.1");
    make_certificate("elsewhere", "elsewhere.invalid");
    Worker worker = start_tls_worker("own", "");
    assert_refused(worker, 4, "no certificate that --tls-ca vouches for", "--tls-ca other.pem");
    assert_refused(start_tls_worker("elsewhere", ""), 4, "under that host name", "--tls-ca elsewhere.pem");
    dfrun_fails(4, "tls+tcp://", TRAIN "--peer-wait 2 --peers %d", worker.port);
    dfrun_fails(4, "only one side", TRAIN "--peer-wait 2 --tls-ca own.pem --peers %s",
                tls_address(start_worker().port));
    dfrun_fails(3, "its own unencrypted key", "worker --listen %s --tls-cert own.pem --tls-key other.key",
                tls_address(0));
    check_training_on("--tls-ca own.pem --peers %s", worker.address);
}

Test(ranks_guard, a_tls_peer_that_never_answers_holds_nobody_up)
{
    int port;
    listen_on_loopback(&port);
    make_certificate("own", "127.0.0.1");
    dfrun_fails(4, "could not reach rank 1", TRAIN "--peer-wait 0.5 --tls-ca own.pem --peers %s",
                tls_address(port));
}
