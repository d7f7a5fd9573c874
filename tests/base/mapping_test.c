#include <criterion/criterion.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/support/scratch.h"

static void survive(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (!mapping_survive_fault(info->si_addr))
        signal(number, SIG_DFL);
}

Test(mapping, a_file_that_is_cut_reads_as_zeros_and_fails_its_checks)
{
    Error error;
    FileContent content;
    const char *path = scratch_text("data", "12345");
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = survive, .sa_flags = SA_SIGINFO}, NULL);
    cr_assert(file_read(path, 9, &content, &error) && file_check_unchanged(content, &error));
    cr_assert(!truncate(path, 0) && mappings_check_faults(&error));
    cr_assert_eq(*(const volatile uint8_t *)content.bytes, 0);
    cr_assert_not(file_check_unchanged(content, &error));
    file_release(&content);
    cr_assert_not(mappings_check_faults(&error));
    assert_contains(error.message, path);
}

Test(mapping, a_file_that_another_replaces_by_name_is_unchanged)
{
    Error error;
    FileContent content;
    const char *path = scratch_text("data", "old");
    cr_assert(file_read(path, 9, &content, &error) && !rename(scratch_text("next", "newer"), path));
    cr_assert(file_check_unchanged(content, &error) && content.bytes[0] == 'o');
    file_release(&content);
}
