#include "tests/fuzz/targets.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

const char *target_folder;

const char *put_file(Arena *arena, const char *name, Input content)
{
    const char *path = path_join(arena, target_folder, name);
    unlink(path); /* some file systems write a truncated file to the disk when it is closed */
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(file >= 0 && write_all(file, content.bytes, content.size) && !close(file), NULL);
    return path;
}

Input text_input(const char *text)
{
    return (Input){(const uint8_t *)text, strlen(text)};
}

Input load_input(Arena *arena, const char *path)
{
    Error error;
    FileContent content;
    REQUIRE(file_read(path, SIZE_MAX, &content, &error), &error);
    Input input = {arena_copy(arena, content.bytes, content.size), content.size};
    file_release(&content);
    return input;
}

_Noreturn void requirement_failed(const char *condition, const Error *error)
{
    fprintf(stderr, "this does not hold: %s\n%s\n", condition, error ? error->message : "");
    abort();
}

bool verdict(bool is_accepted, const Error *error)
{
    REQUIRE(is_accepted || (error->status >= STATUS_USAGE && *error->message), error);
    if (!is_accepted && getenv("FUZZ_EXPLAIN"))
        fprintf(stderr, "refused: %s\n", error->message);
    return is_accepted;
}

static void drop_note(void *context, NoteLevel level, const char *text)
{
    (void)context, (void)level;
    REQUIRE(strlen(text) > 0, NULL);
}

const Notes unheard_notes = {drop_note, NULL};
