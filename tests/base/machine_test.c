#include "base/machine.h"

#include <criterion/criterion.h>
#include <math.h>
#include <sched.h>
#include <unistd.h>

#include "tests/support/scratch.h"

static void assert_limits(double cpus, double bytes)
{
    cr_assert_eq(cgroup_cpu_limit(scratch_path("")), cpus);
    cr_assert_eq(cgroup_memory_limit(scratch_path("")), bytes);
}

Test(machine, takes_the_tightest_v2_limit_on_the_way_to_the_root)
{
    assert_limits(INFINITY, INFINITY);
    scratch_text("proc/self/cgroup", "0::/outer/inner\n");
    scratch_text("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    scratch_text("sys/fs/cgroup/outer/inner/memory.max", "max\n");
    scratch_text("sys/fs/cgroup/other/memory.max", "1\n");
    assert_limits(INFINITY, INFINITY);
    scratch_text("sys/fs/cgroup/outer/cpu.max", "150000 100000\n");
    scratch_text("sys/fs/cgroup/outer/memory.max", "8192\n");
    scratch_text("sys/fs/cgroup/cpu.max", "400000 100000\n");
    scratch_text("sys/fs/cgroup/memory.max", "4096\n");
    assert_limits(1.5, 4096);
}

/* A container sees its own group at the top, under a path that is the host's. */
Test(machine, reads_v1_limits_of_the_right_controllers)
{
    scratch_text("proc/self/cgroup", "5:cpuset:/decoy\n4:cpu,cpuacct:/host/box\n3:memory:/host/box\nodd\n");
    scratch_text("sys/fs/cgroup/cpu/decoy/cpu.cfs_quota_us", "1\n");
    scratch_text("sys/fs/cgroup/cpu/decoy/cpu.cfs_period_us", "100000\n");
    scratch_text("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    scratch_text("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_limits(INFINITY, INFINITY);
    scratch_text("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    scratch_text("sys/fs/cgroup/memory/memory.limit_in_bytes", "8589934592\n");
    assert_limits(0.5, 0x1p33);
}

Test(machine, lists_each_allowed_cpu_once)
{
    cpu_set_t allowed, listed;
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    Cores cores = machine_cores(test_arena());
    CPU_ZERO(&listed);
    vec_each (const int, cpu, cores.cpus)
        CPU_SET(*cpu, &listed);
    cr_assert(cores.cpus.count == CPU_COUNT(&allowed) && CPU_EQUAL(&listed, &allowed));
    cr_assert(cores.usable >= 1 && cores.usable <= cores.physical && cores.physical <= cores.cpus.count);

    int last = vec_last(cores.cpus);
    CPU_ZERO(&allowed);
    CPU_SET(last, &allowed);
    cr_assert_eq(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    cores = machine_cores(test_arena());
    cr_assert(cores.cpus.count == 1 && cores.cpus.items[0] == last && cores.usable == 1);
}

Test(machine, free_memory_is_within_the_machine_and_its_cgroup)
{
    double bytes = (double)machine_free_memory();
    cr_assert_gt(bytes, 0);
    cr_assert_leq(bytes, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE));
    cr_assert_leq(bytes, cgroup_memory_limit("/"));
}
