#include "base/error.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/scratch.h"

static Error error;

static void assert_excerpt(const char *text, int line, int column, int length, const char *expected)
{
    Source source = {.name = "model.yaml", .text = text, .size = strlen(text)};
    cr_assert_not(fail_at(&error, ((Span){&source, line, column, length}), "wrong"));
    cr_assert_str_eq(error.detail, expected, "\n%s", error.detail);
}

Test(error, shows_the_place_the_line_and_the_context)
{
    assert_excerpt("net:\n  - {strid: 2}\ntrain:\n", 2, 6, 5,
                   "    2 |   - {strid: 2}\n"
                   "      |      ^~~~~\n");
    cr_assert_eq(error.status, STATUS_USAGE);
    cr_assert_str_eq(error.where, "model.yaml:2:6");
    error_add_line(&error, "in block '%s'", "stage");
    assert_contains(error.detail, "^~~~~\n   in block 'stage'\n");
}

Test(error, counts_every_kind_of_line_end_and_whole_characters)
{
    assert_excerpt("a\r\nb\rc\né\t\033€x\r\n", 4, 4, 9,
                   "    4 | é  €x\n"
                   "      |    ^~\n");
}

Test(error, points_past_the_end_of_the_text)
{
    assert_excerpt("a\n", 2, 1, 3,
                   "    2 | \n"
                   "      | ^\n");
}

Test(error, cuts_a_long_line_around_the_caret)
{
    assert_excerpt(arena_printf(test_arena(), "%1000s%1000s", "X", ""), 1, 1000, 1,
                   arena_printf(test_arena(), "    1 | ...%60s%80s...\n      |    %60s\n", "X", "", "^"));
}

Test(error, names_a_flag_without_a_line_number)
{
    Source flag = {.name = "--set", .text = "a=b", .size = 3, .is_flag = true};
    error_set_at(&error, STATUS_USAGE, (Span){&flag, 1, 3, 1}, "wrong");
    cr_assert_str_eq(error.where, "--set");
    cr_assert_str_eq(error.detail, "      | a=b\n      |   ^\n");
}

Test(error, replaces_the_old_one_and_may_quote_it)
{
    assert_excerpt("a", 1, 1, 1, "    1 | a\n      | ^\n");
    cr_assert_not(fail(&error, STATUS_FILE, "row 3: %s", error.message));
    cr_assert_str_eq(error.message, "row 3: wrong");
    cr_assert(error.status == STATUS_FILE && !*error.where && !*error.detail);
}

Test(error, cuts_what_does_not_fit)
{
    error_set(&error, STATUS_FILE, "%9000d", 1);
    for (int k = 0; k < 20; k++)
        error_add_line(&error, "%2000d", k);
    cr_assert_eq(strlen(error.message), sizeof error.message - 1);
    cr_assert_eq(strlen(error.detail), sizeof error.detail - 1);
}

static void keep_note(void *kept, NoteLevel level, const char *text)
{
    *(Label *)kept = label_printf("%s: %s", level == NOTE_WARNING ? "warning" : "note", text);
}

Test(error, notes_go_to_their_listener_or_nowhere)
{
    Label kept = {""};
    add_note(&(Notes){keep_note, &kept}, NOTE_WARNING, "%d rows", 3);
    add_note(NULL, NOTE_INFO, "dropped");
    cr_assert_str_eq(kept.text, "warning: 3 rows");
}
