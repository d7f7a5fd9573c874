#include "base/file.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/scratch.h"

static Error error;

static void assert_failed(bool ok, const char *path, const char *words)
{
    cr_assert(!ok && error.status == STATUS_FILE, "%s", words);
    assert_contains(error.message, path);
    assert_contains(error.message, words);
}

static size_t count_scratch_files(void)
{
    glob_t found = {0};
    glob(scratch_path("*"), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* As a shell's <(…) gives it. */
static const char *pipe_holding(const char *text)
{
    int ends[2];
    cr_assert(!pipe(ends) && write_all(ends[1], text, strlen(text)) && !close(ends[1]));
    return arena_printf(test_arena(), "/dev/fd/%d", ends[0]);
}

Test(file, reads_files_and_pipes_up_to_the_limit)
{
    const char *paths[] = {scratch_text("file", "12345"), pipe_holding("12345")};
    const char *longer[] = {scratch_text("longer", "123456"), pipe_holding("123456")};
    for (int k = 0; k < COUNT_OF(paths); k++) {
        FileContent content;
        cr_assert(file_read(paths[k], 5, &content, &error), "%s", error.message);
        cr_assert(content.size == 5 && (content.mapping == NULL) == k);
        cr_assert_arr_eq(content.bytes, "12345", 5);
        file_release(&content);
        assert_failed(file_read(longer[k], 5, &content, &error), longer[k], "limit of 5 B");
    }
}

Test(file, reads_an_empty_file_but_no_folder_or_absent_one)
{
    FileContent content;
    cr_assert(file_read(scratch_text("empty", ""), 0, &content, &error) && content.bytes && !content.size);
    file_release(&content);
    assert_failed(file_read(scratch_path("absent"), 9, &content, &error), "absent", "No such file");
    assert_failed(file_read(scratch_path(""), 9, &content, &error), scratch_path(""), "Is a directory");
}

Test(file, the_old_content_stays_until_the_commit)
{
    const char *path = scratch_text("file", "old");
    for (int commits = 0; commits < 2; commits++) {
        AtomicFile *file = atomic_open(path, &error);
        cr_assert(file && atomic_write(file, "ne", 2, &error) && atomic_write(file, "w", 1, &error));
        cr_assert_str_eq(read_whole(path, NULL), "old");
        if (commits)
            cr_assert(atomic_commit(file, &error));
        else
            atomic_abandon(file);
        cr_assert_str_eq(read_whole(path, NULL), commits ? "new" : "old");
        cr_assert_eq(count_scratch_files(), 1);
    }
}

/* A limit on the size of files stands in for a full disk. */
Test(file, a_write_that_fails_halfway_leaves_only_the_old_file)
{
    const char *path = scratch_text("file", "old");
    struct rlimit before;
    signal(SIGXFSZ, SIG_IGN);
    cr_assert(!getrlimit(RLIMIT_FSIZE, &before) &&
              !setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max}));
    bool ok = file_write(path, "12345678", 8, &error);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_failed(ok, path, "too large");
    cr_assert_str_eq(read_whole(path, NULL), "old");
    cr_assert_eq(count_scratch_files(), 1);
    assert_failed(file_write(scratch_path("absent/file"), "", 0, &error), "absent/file", "No such file");
}

Test(file, writes_through_a_link_and_into_a_pipe)
{
    const char *target = scratch_text("target", "old"), *fifo = scratch_path("fifo");
    cr_assert(!symlink(target, scratch_path("link")) && file_write(scratch_path("link"), "new", 3, &error));
    cr_assert_str_eq(read_whole(target, NULL), "new");

    cr_assert_eq(mkfifo(fifo, 0600), 0);
    int reader = open(fifo, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    char got[8] = "";
    cr_assert(file_write(fifo, "piped", 5, &error) && read(reader, got, sizeof got) == 5);
    cr_assert_str_eq(got, "piped");
    close(reader);
}

Test(file, makes_folders_with_their_parents)
{
    cr_assert_not(path_exists(scratch_path("a")));
    cr_assert(make_folder(scratch_path("a//b/c/"), &error) && make_folder(scratch_path("a/b"), &error));
    cr_assert(path_is_folder(scratch_path("a/b/c")));
    const char *file = scratch_text("file", "");
    cr_assert(path_exists(file) && !path_is_folder(file));
    assert_failed(make_folder(file, &error), file, "File exists");
    assert_failed(make_folder(scratch_path("file/a"), &error), "file/a", "Not a directory");
}

Test(file, joins_paths)
{
    cr_assert_str_eq(path_join(test_arena(), "a", "b"), "a/b");
    cr_assert_str_eq(path_join(test_arena(), "a/", "b"), "a/b");
    cr_assert_str_eq(path_join(test_arena(), "", "b"), "b");
    cr_assert_str_eq(path_join(test_arena(), "a", "/b"), "/b");
}
