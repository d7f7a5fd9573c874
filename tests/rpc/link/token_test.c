#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "tests/rpc/ends.h"

static void leave_home(void)
{
    unsetenv(TOKEN_VARIABLE);
    setenv("HOME", scratch_path("home"), 1);
    setenv("XDG_CONFIG_HOME", scratch_path("config"), 1);
}

TestSuite(token, .init = leave_home, .timeout = 120);

static bool loads_as(const char *text)
{
    Token token;
    Error error;
    cr_assert(token_load(&token, &error), "%s", error.message);
    return proofs_match(token.key, token_from_text(text).key);
}

static const char *refusal(void)
{
    Token token;
    Error error;
    cr_assert(!token_load(&token, &error));
    cr_assert_eq(error.status, STATUS_FILE);
    return arena_string(test_arena(), error.message);
}

Test(token, the_first_use_makes_a_private_file_that_later_ones_read)
{
    cr_assert(!loads_as(""));
    struct stat status;
    const char *path = scratch_path("config/dfrun/token"), *text = read_whole(path, NULL);
    cr_assert(!stat(path, &status) && (status.st_mode & 0777) == 0600);
    cr_assert_eq(strlen(text), 33);
    cr_assert(loads_as(text));
    unsetenv("XDG_CONFIG_HOME");
    cr_assert(!loads_as(text));
    cr_assert(loads_as(read_whole(scratch_path("home/.config/dfrun/token"), NULL)));
}

Test(token, the_variable_comes_first_and_blanks_around_it_do_not_count)
{
    setenv(TOKEN_VARIABLE, " two words\n", 1);
    cr_assert(loads_as("two words") && !loads_as("twowords"));
    cr_assert(!path_exists(scratch_path("config")));
    setenv(TOKEN_VARIABLE, " ", 1);
    cr_assert(!loads_as(""));
}

Test(token, a_file_that_keeps_no_secret_is_refused)
{
    const char *path = scratch_text("config/dfrun/token", "\n");
    cr_assert(!chmod(path, 0640));
    assert_contains(refusal(), "chmod 600");
    cr_assert(!chmod(path, 0600));
    assert_contains(refusal(), "is empty");
    unsetenv("XDG_CONFIG_HOME");
    unsetenv("HOME");
    assert_contains(refusal(), "set " TOKEN_VARIABLE);
}

Test(token, a_proof_depends_on_the_token_and_the_message)
{
    Token one = token_from_text("one"), two = token_from_text("two");
    uint8_t proofs[4][PROOF_SIZE];
    token_prove(&one, "a", 1, proofs[0]);
    token_prove(&one, "a", 1, proofs[1]);
    token_prove(&one, "b", 1, proofs[2]);
    token_prove(&two, "a", 1, proofs[3]);
    cr_assert(proofs_match(proofs[0], proofs[1]));
    cr_assert(!proofs_match(proofs[0], proofs[2]) && !proofs_match(proofs[0], proofs[3]));
}
