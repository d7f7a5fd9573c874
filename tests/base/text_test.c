#include "base/text.h"

#include <criterion/criterion.h>
#include <string.h>

static void assert_label(Label label, const char *expected)
{
    cr_assert_str_eq(label.text, expected, "'%s', not '%s'", label.text, expected);
}

Test(text, stays_a_string_as_it_grows)
{
    Text text = {0};
    char expected[1000] = "";
    cr_assert_str_empty(text_string(&text));
    for (int k = 0; k + 1 < COUNT_OF(expected); k++) {
        expected[k] = (char)('a' + k % 26);
        if (k % 2)
            text_append(&text, &expected[k], 1);
        else
            text_printf(&text, "%c", expected[k]);
        cr_assert_str_eq(text_string(&text), expected);
    }
    cr_assert_eq(text.size, strlen(expected));
    text_free(&text);
    cr_assert_str_empty(text_string(&text));
}

Test(text, a_label_is_cut_to_fit)
{
    Label label = label_printf("%1000d", 1);
    cr_assert_eq(strlen(label.text), sizeof label.text - 1);
}

Test(text, writes_counts)
{
    assert_label(format_count(0), "0");
    assert_label(format_count(999), "999");
    assert_label(format_count(-1000), "-1,000");
    assert_label(format_count(25007032), "25,007,032");
    assert_label(format_count(INT64_MIN), "-9,223,372,036,854,775,808");
    assert_label(label_printf("row%s, row%s, row%s", plural(0), plural(1), plural(2)), "rows, row, rows");
}

Test(text, writes_sizes)
{
    assert_label(format_bytes(1023), "1023 B");
    assert_label(format_bytes(1024), "1.0 KiB");
    assert_label(format_bytes(97.5 * 0x1p20), "97.5 MiB");
    assert_label(format_bytes(0x1p70), "1024.0 EiB");
}

Test(text, writes_durations)
{
    assert_label(format_duration(0.42), "0.42 s");
    assert_label(format_duration(4.21), "4.2 s");
    assert_label(format_duration(59.4), "59 s");
    assert_label(format_duration(59.6), "1m 00s");
    assert_label(format_duration(187), "3m 07s");
    assert_label(format_duration(3599.6), "1h 00m");
    assert_label(format_duration(7500), "2h 05m");
}
