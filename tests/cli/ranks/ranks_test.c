/* Runs across processes that go well, if not always smoothly. */
#include <glob.h>
#include <openssl/macros.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/random_net.h"
#include "tests/cli/ranks_workers.h"

TestSuite(ranks, .init = prepare_ranks, .timeout = 600);

Test(ranks, a_worker_serves_every_command_in_turn_as_a_local_rank_would)
{
    Worker worker = start_worker();
    const char *peers = arena_printf(test_arena(), "--peers %s", worker.address);
    dfrun_ok(TRAIN "--out alone");
    dfrun_ok(TRAIN "--out local --ranks 2");
    dfrun_ok(TRAIN "--out remote %s", peers);
    assert_same_run("alone", "remote", 1e-4);
    assert_same_run("local", "remote", 0);
    cr_assert_str_eq(dfrun_ok("eval model.yaml --threads 1 --weights local --json %s", peers).out,
                     dfrun_ok("eval model.yaml --threads 1 --weights local --json --ranks 2").out);
    dfrun_ok("predict model.yaml --threads 1 --weights local --to remote.npy %s", peers);
    dfrun_ok("predict model.yaml --threads 1 --weights local --to local.npy --ranks 2");
    cr_assert(shell("cmp local.npy remote.npy"));
    cr_assert_gt(
        number_at(parse_json(dfrun_ok("bench model.yaml --json --steps 5 %s", peers).out), "step_ms"), 0);
    program_signal(worker.program, SIGTERM);
    const char *said = assert_ends_with(worker.program, 143, "serving as rank 1 of 2");
    cr_assert(!strstr(said, "warning"), "%s", said);
}

Test(ranks, peers_may_start_in_any_order)
{
    Worker first = new_worker(), second = new_worker();
    Program *run =
        program_start((Conditions){0}, TRAIN "--out run --peers %s,%s", first.address, second.address);
    program_await_output(run, label_printf("waiting for rank 1 (%s)", first.address).text);
    launch_worker(second, NULL, "");
    launch_worker(first, NULL, "");
    assert_status(program_wait(run), 0);
    assert_matches_one_device("run", "");
}

Test(ranks, a_second_coordinator_is_told_that_the_worker_is_busy)
{
    Worker worker = start_worker();
    const char *peers = arena_printf(test_arena(), "--peers %s", worker.address);
    Program *run = start_endless(peers);
    assert_contains(dfrun_fails(4, "is busy with another run", TRAIN "%s", peers).err, worker.address);
    await_progress(run);
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, peers);
}

/* Under STAGES, rank 0 reads no input and gives no output. Messages are both small and large. */
static void write_pipeline(void)
{
    scratch_text("model.yaml",
                 "vars: {width: 2200}\n"
                 "placement: {strategy: data}\n"
                 "inputs: {x: {shape: [16]}, z: {shape: [6]}, y: {classes: 3}}\n"
                 "data: {train: {synthetic: 256}, eval: {synthetic: 40}}\n"
                 "net:\n"
                 "  - {op: linear, name: wide, in: x, out_features: $width}\n"
                 "  - {op: tanh, name: bent}\n"
                 "  - {op: linear, name: narrow, out_features: 6}\n"
                 "  - {op: add, name: joined, in: [narrow, z]}\n"
                 "  - {op: linear, name: logits, out_features: 3}\n"
                 "  - {op: cross_entropy, name: entropy, in: [logits, y]}\n"
                 "  - {op: accuracy, name: hits, in: [logits, y]}\n"
                 "train: {batch_size: 32, microbatches: 4, epochs: 3, optimizer: {lr: 0.01}}\n");
}

#define STAGES                                                                                               \
    "--place wide,bent=2/cpu:0 --place narrow=0/cpu:0 --place joined,logits,hits=1/cpu:0 --place "           \
    "entropy=3/cpu:0 "

Test(ranks, an_asymmetric_pipeline_with_one_slow_rank_gives_the_one_device_result)
{
    write_pipeline();
    Worker workers[] = {start_worker(), start_worker(), start_worker()};
    dfrun_ok(TRAIN "--out alone");
    dfrun_ok(TRAIN "--out even --ranks 4 " STAGES);
    assert_same_run("alone", "even", 1e-5);
    /* The last rank's orders come later than other ranks' tensors would. */
    Relay *slow = relay_open((RelayOptions){workers[2].port, .delay = 0.002});
    Program *run = program_start((Conditions){0}, TRAIN "--out slowed " STAGES "--peers %s,%s,%s",
                                 workers[0].address, workers[1].address, relay_address(slow));
    while (program_is_running(run)) {
        program_signal(workers[0].program, SIGSTOP);
        sleep_seconds(0.02);
        program_signal(workers[0].program, SIGCONT);
        sleep_seconds(0.02);
    }
    assert_status(program_wait(run), 0);
    assert_same_run("even", "slowed", 0);
}

static void train_through_relays(RelayOptions options, const char *flags)
{
    write_pipeline();
    Relay *relays[2];
    for (int k = 0; k < 2; k++) {
        options.port = launch_worker(new_worker(), NULL, flags).port;
        options.seed = (uint64_t)k;
        relays[k] = relay_open(options);
    }
    const char *settings = "--epochs 8 --set train.checkpoint_every=10 --set width=4400";
    dfrun_ok(TRAIN "%s --out unbroken --ranks 3", settings);
    dfrun_ok(TRAIN "%s --out relayed %s --peers %s,%s", settings, flags, relay_address(relays[0]),
             relay_address(relays[1]));
    assert_same_run("unbroken", "relayed", 0);
    assert_matches_one_device("relayed", settings);
    cr_assert_eq(relay_cuts(relays[0], 0), options.cuts);
    cr_assert_eq(relay_cuts(relays[1], 0), options.cuts);
    cr_assert_eq(relay_cuts(relays[1], 1), options.cuts, "between the workers");
}

Test(ranks, twenty_cuts_of_every_link_change_no_bit)
{
    train_through_relays((RelayOptions){.cuts = 20, .reach = 1000000}, "");
}

Test(ranks, damage_on_every_link_changes_no_bit)
{
    train_through_relays((RelayOptions){.cuts = 10, .reach = 1000000, .harm = HARM_FLIP}, "");
}

Test(ranks, frames_that_come_twice_change_no_bit)
{
    train_through_relays((RelayOptions){.doubles = true}, "--no-seal");
}

Test(ranks, random_nets_on_random_ranks_give_the_one_device_result)
{
    static const Machines three = {{"0/cpu:0", "0/cpu:1", "1/cpu:0", "2/cpu:0", "2/cpu:1"}, "--ranks 3"};
    const char *count = getenv("DFRUN_TEST_NETS");
    for (long seed = 0; seed < (count ? strtol(count, NULL, 10) : 6); seed++)
        check_random_net((uint64_t)seed, &three);
}

Test(ranks, a_trace_has_all_ranks)
{
    check_training_on("--trace trace.json --peers %s", start_worker().address);
    const char *trace = scratch_read("trace.json");
    cr_assert_not_null(parse_json(trace));
    assert_contains(trace, "rank 0");
    assert_contains(trace, "rank 1");
    assert_contains(trace, "\"recv\"");
}

static size_t count_threads(pid_t process)
{
    glob_t found;
    cr_assert(!glob(label_printf("/proc/%d/task/*", (int)process).text, 0, NULL, &found));
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

Test(ranks, the_thread_count_does_not_grow_with_the_tensors)
{
    write_pipeline();
    size_t counts[2][2];
    for (int k = 0; k < 2; k++) {
        Program *run = start_endless(
            label_printf("--ranks 2 --strategy pipeline --set train.microbatches=%d", k ? 32 : 1).text);
        pid_t child;
        cr_assert_eq(count_children(run, &child), 1);
        counts[k][0] = count_threads(program_id(run));
        counts[k][1] = count_threads(child);
        program_signal(run, SIGINT);
        assert_status(program_wait(run), 130);
        cr_assert(shell("rm -r run"));
    }
    cr_assert_arr_eq(counts[0], counts[1], sizeof counts[0]);
}

static bool has_cipher(pid_t process)
{
    return shell("grep -q /libcrypto /proc/%d/maps", (int)process);
}

Test(ranks, only_tcp_loads_the_cipher)
{
    Program *run = start_endless("--ranks 2");
    pid_t child;
    cr_assert_eq(count_children(run, &child), 1);
    cr_assert(!has_cipher(program_id(run)) && !has_cipher(child));
    Worker near = launch_worker((Worker){.address = "ipc://socket"}, NULL, "");
    check_training_on("--peers %s", near.address);
    cr_assert(!has_cipher(program_id(near.program)));
    cr_assert(has_cipher(program_id(start_worker().program)));
}

Test(ranks, without_the_cipher_tcp_is_refused_rather_than_left_open)
{
    scratch_text("libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION), "no library");
    Worker worker = launch_worker(new_worker(), NULL, "--no-seal");
    const char *path = getenv("LD_LIBRARY_PATH");
    setenv("LD_LIBRARY_PATH", arena_printf(test_arena(), "%s:%s", scratch_path("."), path ? path : ""), 1);
    dfrun_fails(4, "cannot seal links over TCP", "worker --listen 127.0.0.1:0");
    dfrun_fails(4, "install OpenSSL", TRAIN "--peers %s", worker.address);
    check_training_on("--no-seal --peers %s", worker.address);
}

Test(ranks, nothing_is_left_behind)
{
    Conditions confined = {
        .environment = {"TMPDIR=.", "XDG_RUNTIME_DIR=.", "XDG_CONFIG_HOME=.", "DFRUN_TOKEN="},
        .folder = "empty"};
    Program *run = program_start(confined, "train ../model.yaml --out ../local --ranks 3");
    assert_status(program_wait(run), 0);
    cr_assert_eq(count_children(run, NULL), 0);
    Worker worker = launch_worker((Worker){.address = "ipc://empty/socket"}, NULL, "");
    check_training_on("--peers %s", worker.address);
    program_signal(worker.program, SIGINT);
    assert_status(program_wait(worker.program), 130);
    cr_assert(shell("rmdir empty"));
}

Test(ranks, a_worker_on_port_0_says_which_port_it_got)
{
    Worker worker = launch_worker((Worker){.address = "0"}, NULL, "");
    program_signal(worker.program, SIGTERM);
    const char *said = program_wait(worker.program).out;
    assert_contains(said, "listening on tcp://127.0.0.1:");
    cr_assert_gt(port_of(said), 0);
}
