#include "base/printable.h"

#include <criterion/criterion.h>

#include "tests/support/scratch.h"

#define MARK "\xEF\xBF\xBD"

static const char *shown(const char *bytes, bool ends)
{
    Printable filter = {0};
    Text text = {0};
    for (const char *at = bytes; *at; at++)
        printable_add(&filter, (uint8_t)*at, &text);
    if (ends)
        printable_end(&filter, &text);
    const char *copy = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    return copy;
}

Test(printable, passes_text_and_holds_back_part_of_a_character)
{
    cr_expect_str_eq(shown("a\tñ€😀\n", false), "a\tñ€😀\n");
    cr_expect_str_eq(shown("a\xF0\x9F\x98", false), "a");
    cr_expect_str_eq(shown("a\xF0\x9F\x98", true), "a" MARK);
}

Test(printable, marks_what_is_not_utf8_and_keeps_what_follows)
{
    cr_expect_str_eq(shown("\xE2\x82z", false), MARK "z");
    cr_expect_str_eq(shown("\x80\xE2ñ", false), MARK MARK "ñ");
    cr_expect_str_eq(shown("\xC0\x9Bz", false), MARK "z", "an overlong escape");
    cr_expect_str_eq(shown("\xED\xA0\x80z", false), MARK "z", "a surrogate");
    cr_expect_str_eq(shown("\xFF\x80\x80\x80\x80z", false), MARK MARK "z");
}

Test(printable, gives_a_terminal_no_commands)
{
    cr_expect_str_eq(shown("\033[2J\a\b\x7F", false), MARK "[2J" MARK MARK MARK);
    cr_expect_str_eq(shown("\xC2\x9BJ\x9BJ", false), MARK "J" MARK "J");
    cr_expect_str_eq(shown("one\r\ntwo", false), "one\ntwo");
}
