/* Ranks that die, freeze, are cut off or are signalled. Where a loss must not wait for --peer-timeout, that
 * is longer than a test waits for anything. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/cli/ranks_workers.h"

TestSuite(ranks_failure, .init = prepare_ranks, .timeout = 600);

static const char *flags_for(const char *first, const char *second, const char *more)
{
    return arena_printf(test_arena(), "--peers %s%s%s %s", first, second ? "," : "", second ? second : "",
                        more);
}

static void assert_lost(Program *run, int rank, const char *address, const char *reason)
{
    assert_contains(assert_ends_with(run, 4, label_printf("lost rank %d (%s)", rank, address).text), reason);
}

Test(ranks_failure, a_killed_worker_is_named_and_the_others_serve_on)
{
    Worker first = start_worker(), second = start_worker();
    Program *run = start_endless(flags_for(first.address, second.address, "--peer-timeout 1000"));
    program_signal(second.program, SIGKILL);
    assert_lost(run, 2, second.address, "the connection closed");
    check_training_on("--peers %s", first.address);
}

Test(ranks_failure, a_frozen_worker_is_named_and_serves_again_once_thawed)
{
    Worker worker = start_worker();
    Program *run = start_endless(flags_for(worker.address, NULL, "--peer-timeout 2"));
    program_signal(worker.program, SIGSTOP);
    assert_lost(run, 1, worker.address, "silent for 2 s");
    program_signal(worker.program, SIGCONT);
    check_training_on("--peers %s", worker.address);
}

Test(ranks_failure, a_worker_that_is_cut_off_is_named_and_goes_idle)
{
    Worker worker = start_worker();
    Relay *relay = relay_open((RelayOptions){.port = worker.port});
    Program *run = start_endless(flags_for(relay_address(relay), NULL, "--peer-timeout 2"));
    relay_mute(relay, true);
    assert_lost(run, 1, relay_address(relay), "silent for 2 s");
    program_await_output(worker.program, "lost the coordinator");
    check_training_on("--peers %s", worker.address);
}

static void check_local_rank(int signal, const char *flags, const char *reason)
{
    Program *run = start_endless(flags);
    pid_t child;
    cr_assert_eq(count_children(run, &child), 2);
    kill(child, signal);
    assert_contains(assert_ends_with(run, 4, label_printf("(process %d)", (int)child).text), reason);
    cr_assert_eq(count_children(run, NULL), 0);
}

Test(ranks_failure, a_killed_local_rank_is_named_with_its_exit_reason)
{
    check_local_rank(SIGKILL, "--ranks 3 --peer-timeout 1000", "killed by SIGKILL");
}

Test(ranks_failure, a_frozen_local_rank_is_named_and_ended)
{
    check_local_rank(SIGSTOP, "--ranks 3 --peer-timeout 2", "silent for 2 s");
}

/* Most often this catches it before its exec. Wherever it does, the run must end. */
Test(ranks_failure, a_local_rank_that_freezes_as_it_starts_is_given_up)
{
    if (access("/proc/thread-self/children", R_OK))
        cr_skip_test("this kernel does not list a thread's children");
    for (int attempt = 0; attempt < 3; attempt++) {
        Program *run = program_start(
            (Conditions){0}, ENDLESS "--ranks 2 --peer-wait 0.3 --peer-timeout 5 --out run%d", attempt);
        int id = (int)program_id(run),
            file = open(label_printf("/proc/%d/task/%d/children", id, id).text, O_RDONLY | O_CLOEXEC);
        char children[32] = "";
        for (double deadline = now_seconds() + PATIENCE_SECONDS;
             pread(file, children, sizeof children - 1, 0) <= 0;)
            if (now_seconds() > deadline)
                cr_assert_fail("it starts no rank");
        int child = (int)strtol(children, NULL, 10);
        kill(child, SIGSTOP);
        close(file);
        assert_contains(assert_ends_with(run, 4, label_printf("(process %d)", child).text), "--peer-");
        cr_assert_eq(count_children(run, NULL), 0);
    }
}

Test(ranks_failure, a_link_that_keeps_breaking_ends_the_run_and_spares_the_worker)
{
    Worker worker = start_worker();
    Relay *relay = relay_open((RelayOptions){worker.port, .cuts = INT_MAX, .reach = 1, .spared = 2000});
    dfrun_fails(4, "the connection keeps breaking", TRAIN "--peer-timeout 1 --peers %s",
                relay_address(relay));
    check_training_on("--peers %s", worker.address);
}

Test(ranks_failure, a_run_that_is_suspended_as_a_whole_goes_on)
{
    Program *run = start_endless("--ranks 2 --peer-timeout 2");
    program_signal_group(run, SIGSTOP);
    sleep_seconds(2.5);
    program_signal_group(run, SIGCONT);
    await_progress(run);
    program_signal_group(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, "--ranks 2");
}

Test(ranks_failure, local_ranks_die_with_their_coordinator)
{
    Program *run = start_endless("--ranks 3 --peer-timeout 1000");
    cr_assert_eq(count_children(run, NULL), 2);
    program_signal(run, SIGKILL);
    assert_status(program_wait(run), -SIGKILL);
    for (double deadline = now_seconds() + PATIENCE_SECONDS; count_children(run, NULL); sleep_seconds(0.01))
        cr_assert_lt(now_seconds(), deadline);
}

Test(ranks_failure, workers_go_idle_when_their_coordinator_dies)
{
    const char *flags = flags_for(start_worker().address, start_worker().address, "--peer-timeout 1000");
    Program *run = start_endless(flags);
    program_signal(run, SIGKILL);
    assert_status(program_wait(run), -SIGKILL);
    check_training_on("%s", flags);
}

Test(ranks_failure, a_peer_that_never_starts_is_named)
{
    Worker present = start_worker(), absent = new_worker();
    Ran ran = dfrun_fails(4, "--peer-wait", TRAIN "%s",
                          flags_for(absent.address, present.address, "--peer-wait 1"));
    assert_contains(ran.err, label_printf("could not reach rank 1 (%s) within 1 s", absent.address).text);
    check_training_on("--peers %s", present.address);
}

static void check_group_signal(int signal)
{
    Program *run = start_endless("--ranks 3");
    program_signal_group(run, signal);
    assert_stopped_cleanly(run, signal, "--ranks 3");
}

Test(ranks_failure, sigint_to_all_ranks_saves_and_exits_130)
{
    check_group_signal(SIGINT);
}

Test(ranks_failure, sigterm_to_all_ranks_saves_and_exits_143)
{
    check_group_signal(SIGTERM);
}

static void check_worker_signal(int signal)
{
    Worker worker = start_worker();
    Program *run = start_endless(flags_for(worker.address, NULL, "--restarts 1"));
    program_signal(worker.program, signal);
    assert_stopped_cleanly(run, signal, "--ranks 2");
    assert_status(program_wait(worker.program), 128 + signal);
}

Test(ranks_failure, sigint_to_one_worker_saves_and_stops_the_run)
{
    check_worker_signal(SIGINT);
}

Test(ranks_failure, sigterm_to_one_worker_saves_and_stops_the_run)
{
    check_worker_signal(SIGTERM);
}

Test(ranks_failure, a_signal_ends_the_wait_for_a_peer)
{
    Worker worker = start_worker();
    Program *run = start_endless(flags_for(worker.address, NULL, "--restarts 1 --peer-wait 1000"));
    program_signal(worker.program, SIGKILL);
    program_await_output(run, "waiting for rank 1");
    program_signal(run, SIGINT);
    assert_ends_with(run, 130, "stopped by SIGINT while waiting for rank 1");
}

static void kill_local_rank(Program *run)
{
    pid_t child;
    cr_assert_gt(count_children(run, &child), 0);
    kill(child, SIGKILL);
}

Test(ranks_failure, a_local_rank_is_started_again_and_no_bit_changes)
{
    Program *run = start_endless("--ranks 3 --restarts 2 --set train.checkpoint_every=7");
    for (int restart = 1; restart <= 2; restart++) {
        kill_local_rank(run);
        program_await_output(run, label_printf("restart %d of 2", restart).text);
        await_progress(run);
    }
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, "--ranks 3");
}

Test(ranks_failure, a_restarted_worker_is_waited_for_and_no_bit_changes)
{
    Worker first = start_worker(), second = start_worker();
    Program *run = start_endless(
        flags_for(first.address, second.address, "--restarts 1 --set train.checkpoint_every=7"));
    program_signal(first.program, SIGKILL);
    program_await_output(run, "restart 1 of 1");
    launch_worker(first, NULL, "");
    await_progress(run);
    program_signal(run, SIGINT);
    assert_stopped_cleanly(run, SIGINT, "--ranks 3");
}

Test(ranks_failure, restarts_need_no_checkpoint_and_run_out)
{
    Program *run = start_endless("--ranks 2 --restarts 1");
    kill_local_rank(run);
    program_await_output(run, "restart 1 of 1");
    await_progress(run);
    kill_local_rank(run);
    assert_ends_with(run, 4, "error: lost rank 1");
}

/* This thread moves into it, and so do the programs that it starts from then on. */
static int enter_new_network(void)
{
    return unshare(CLONE_NEWNET) ? NONE : open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

Test(ranks_failure, a_short_partition_between_two_networks_is_outlasted_and_a_long_one_is_reported)
{
    int near = enter_new_network(), far = near == NONE ? NONE : enter_new_network();
    if (far == NONE ||
        !shell("ip link add far type veth peer name near netns /proc/%d/fd/%d", (int)getpid(), near))
        cr_skip_test("this needs the right to make network namespaces, and the `ip` command");
    cr_assert(shell("ip address add 192.0.2.2/24 dev far && ip link set far up"));
    Worker worker = launch_worker((Worker){.address = "tcp://192.0.2.2:7464"}, NULL, "");
    cr_assert(!setns(near, CLONE_NEWNET) &&
              shell("ip address add 192.0.2.1/24 dev near && ip link set near up"));
    Program *run = start_endless("--peers 192.0.2.2 --peer-timeout 5");
    cr_assert(!setns(far, CLONE_NEWNET) && shell("ip link set far down && sleep 0.3 && ip link set far up"));
    await_progress(run);
    cr_assert(shell("ip link set far down"));
    assert_lost(run, 1, worker.address, "silent for 5 s");
    program_await_output(worker.program, "lost the coordinator");
    cr_assert(shell("ip link set far up") && !setns(near, CLONE_NEWNET));
    check_training_on("--peers 192.0.2.2");
}
