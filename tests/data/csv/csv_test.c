/* The ways in which tables are saved, and what is refused. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "data/csv/scan.h"
#include "data/csv/writer.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *text, *expected;
} Case;

static const char *read_columns(const char *text, const char *columns)
{
    DataSpec *spec = table_spec(text);
    add_columns(spec, "x", columns, 0);
    return read_rows(spec, SPLIT_TRAIN, 0);
}

static const char *read_bytes(const void *bytes, size_t size, const char *columns)
{
    DataSpec *spec = table_spec("");
    scratch_bytes("t.csv", bytes, size);
    add_columns(spec, "x", columns, 0);
    return read_rows(spec, SPLIT_TRAIN, 0);
}

Test(csv, every_dialect_gives_the_same_numbers)
{
    static const char *const texts[] = {
        "größe,b\n1.5,2\n-3,4000\n",
        "\xEF\xBB\xBFgröße,b\r\n1.5,2\r\n-3,4000\r\n,\r\n\r\n",
        "größe,b\r1.5,2\r\r-3,4e3",
        "gr\366\337e;b\n1,5;2\n-3;4.000\n",
        "gro\xCC\x88ße\tb\n1.5\t2\n−3\t4 000\n",
        " B | GRÖßE \n2 | +1.5\n4'000 | (3)\n",
        "Sales, spring\n\n,größe,b\n0,1.5,2\n1,-3,4000\n",
        "Report,,\nby me,,\ngröße,note,b\n1.5,\"a,\n\"\"b\"\"\",2\n-3,\"Hank\" Pym,\"4,000\"\n",
        "sep=;\ngröße;b\n\"1.5\";$2\n-3;$4000\n",
        "größe,b\n1.5,2,\n-3,4000,\n",
        "größe,b,\n1.5,2\n-3,4000\n",
        "größe,b\n\"1,5e0\",2\ngröße,b\n-3,=\"4000\"\n",
        "größe,b\n150%,2\u00A0\n-300%,\u00A04000\n",
        "größe,b\n150%,2\xC2\xA0\n-300%,\2404000\n",
        "gr\366\337e,b\n150%,2\240\200\240\n-300%,\2404\240000\n",
    };
    for (int k = 0; k < COUNT_OF(texts); k++)
        cr_expect_str_eq(read_columns(texts[k], "größe|b"), "1.5 2; -3 4000", "%s", texts[k]);
    assert_contains(note_text(), "the header is line 3");
    assert_contains(note_text(), "repeat the header");
    assert_contains(note_text(), "'150%' is read as 1.5");
}

Test(csv, may_be_utf16_or_gzipped)
{
    static const char little[] = "\xFF\xFE\x3D\xD8\x00\xDE\t\0b\0\n\0"
                                 "1\0\t\0"
                                 "2\0";
    static const char big[] = "\0a\0,\0b\0\n\0"
                              "1\0,\0"
                              "2";
    cr_expect_str_eq(read_bytes(little, sizeof little - 1, "😀|b"), "1 2");
    cr_expect_str_eq(read_bytes(big, sizeof big - 1, "a|b"), "1 2");
    size_t size;
    const char *packed = read_whole(gzip_file("t.gz", scratch_text("plain", "a,b\n1,2\n"), 1), &size);
    cr_expect_str_eq(read_bytes(packed, size, "a|b"), "1 2");
}

Test(csv, windows_1252_is_not_taken_for_utf8_or_another_code_page)
{
    static const Case cases[] = {
        {"Espa\361a;b\n1;2\n", "España"},
        {"\336\363r \305se S\370ren;b\n1;2\n", "Þór Åse Søren"},
        {"\214uvre \200 \243 \223a\224;b\n1;2\n", "Œuvre € £ “a”"},
        /* Their last letters, with the quotes, would be valid UTF-8. */
        {"\204Ja, Gru\337\223;b\n1;2\n", "„Ja, Gruß“"},
        {"\253\240oui, caf\351\240\273;b\n1;2\n", "«\u00A0oui, café\u00A0»"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(read_columns(cases[k].text, cases[k].expected), "1", "%s", cases[k].expected);
}

Test(csv, each_cell_may_have_its_own_encoding)
{
    static const Case cases[] = {
        {"é,b\n1,\351\n", "é"},
        {"\351,b\n1,é\n", "é"},
        {"\351;ü\n1;2\n", "é"},
        {"ü;\351\n1;2\n", "ü"},
        {"\"a, é\",\374\n1,2\n", "a, é"},
        {"\uFEFF\351,a\n1,2\n", "é"},
        /* All is Windows-1252 here, but the last cell is valid UTF-8 by chance. */
        {"th\351,b\n1,NESCAF\311\256\n", "thé"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(read_columns(cases[k].text, cases[k].expected), "1", "%d", k);
}

Test(csv, a_number_that_reads_two_ways_is_settled_by_the_file)
{
    static const Case cases[] = {
        {"a;b\n1,234;0\n0,5;0\n", "1.234; 0.5"},
        {"a;b\n1,234;0\n0.5;0\n", "1234; 0.5"},
        {"a;b\n1.234;0\n5;2,5\n", "1234; 5"},
        {"a,b\n\"1,234\",0\n5,2.5\n", "1234; 5"},
        {"a,b\n1.234,0\n", "1.234"},
        {"a\tb\n1.234\t0\n", "1.234"},
        {"a;b\n1.234.567;0\n", "1234567"},
        {"a;b\n12,34,567;0\n", "1234567"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(read_columns(cases[k].text, "a"), cases[k].expected, "%s", cases[k].text);
}

Test(csv, keys_settle_what_the_file_does_not)
{
    DataSpec *spec = table_spec("a;b\n1.234;0\n");
    add_columns(spec, "x", "a", 0);
    assert_contains(read_rows(spec, SPLIT_TRAIN, 0),
                    "t.csv:2: column 'a' has '1.234', which may be 1.234 or 1234");
    assert_contains(read_rows(spec, SPLIT_TRAIN, 0), "`decimal");
    spec->sources[SPLIT_TRAIN].decimal = ',';
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1234");

    spec = table_spec("a,b;a\n1,2;3\n");
    add_columns(spec, "x", "a", 0);
    assert_contains(read_rows(spec, SPLIT_TRAIN, 0), "`delimiter");
    spec->sources[SPLIT_TRAIN].delimiter = ';';
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "3");
}

Test(csv, errors_name_the_line_and_the_cause)
{
    static const Case cases[] = {
        {"", "is empty"},
        {"a,b\n", "a header but no rows"},
        {"PK\3\4", "is cut short or damaged"},
        {"\xD0\xCF\x11\xE0", "ssconvert"},
        {"PAR1\x15", "read_parquet"},
        {"a,b\n-Infinity,2\n", "t.csv:2: column 'a' has '-Infinity', and a net cannot compute with infinity"},
        {"a,b\n1,\"x\r\ny\"\nwide,z\n", "t.csv:4: column 'a' has 'wide', which is not a number"},
        {"a,b\n1,2\n,2\n", "t.csv:3: column 'a' is empty"},
        {"a,b\n1,2\ninf,2\n", "t.csv:3: column 'a' has 'inf'"},
        {"a,b\n1,2\n1e39,2\n", "32-bit float"},
        {"a,b\n1,2\n1,200,\n", "t.csv:3: this row has 3 cells"},
        {"a,b\n1,2\n3,4\n1\n", "t.csv:4: this row has 1 cell"},
        {"a,b\n1,\"2\n3,4\n5,\"6\"\n", "t.csv:2: the quote that opens cell 2 is never closed"},
        {"a;b\n1,5;2\n1.5;2\n", "decimal mark is ',' by line 2"},
        {"a,b\n5%,2\n5,2\n", "another unit"},
        {"a,b\n$5,2\n€5,2\n", "another unit"},
        {"a,b\n1 2,2\n", "not a number"},
        {"a,a\n1,2\n", "columns 1 and 2 are both called 'a'"},
        {"width,b\n1,2\n", "t.csv:1: there is no column 'a'"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_columns(cases[k].text, "a"), cases[k].expected);
}

Test(csv, lists_are_no_decimals)
{
    static const Case cases[] = {
        {"a,b\n\"1,2\",0.5\n\"2,12\",0.7\n",
         "t.csv:2: column 'a' has '1,2', which may be a list or a number"},
        {"a,b\n\"1,2\",5\n\"1,20\",7\n", "may be a list"},
        {"a,b\n\"1,2\",5\n\"2,12\",7\n", "may be a list"},
        {"a,b\n\"1,2\",\"-0,5\"\n\"2,12\",7\n", "1.2; 2.12"},
        {"a,b\n\"72,7\",5\n\"68,0\",7\n", "72.7; 68"},
        {"a\tb\n72,7\t1.2\n68,1\t1.3\n", "72.7; 68.1"},
        {"a\tb\n1,2\t1.2\n2,12\t1.3\n", "may be a list"},
        {"a,b\n\"1,2\",0.5\n\"2,05\",0.7\n", "1.2; 2.05"},
        {"a;b\n1,2;0.5\n2,12;0.7\n", "1.2; 2.12"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_columns(cases[k].text, "a"), cases[k].expected);
}

Test(csv, has_limits)
{
    size_t size = CSV_MOST_ROW_BYTES + 100;
    char *text = allocate(size, 1);
    memset(text, 'a', size);
    assert_contains(read_bytes(text, size, "a"), "limit of 16.0 MiB");
    text[1] = ',', text[2] = 'b', text[3] = '\n';
    memset(text + 4, ',', CSV_MOST_COLUMNS);
    assert_contains(read_bytes(text, CSV_MOST_COLUMNS + 10, "a"),
                    "t.csv:2: this row is past the limit of 100,000 columns");
    for (size_t k = 0; k <= CSV_MOST_COLUMNS; k++)
        text[2 * k] = 'a', text[2 * k + 1] = ';';
    assert_contains(read_bytes(text, 2 * CSV_MOST_COLUMNS + 1, "a"),
                    "t.csv:1: this row is past the limit of 100,000 columns");
    free(text);
}

Test(csv, numbers_are_what_strtod_gives)
{
    enum { ROWS = 3000 };
    Text text = {0};
    float expected[ROWS];
    text_printf(&text, "a,b\n");
    for (int k = 0; k < ROWS; k++) {
        double number = random_normal(1, k) * (double)(1 << k % 30) / 1024;
        Label cell = k % 7 ? label_printf("%.*f", k % 23, number) : label_printf("%e", number);
        text_printf(&text, "%s,0\n", cell.text);
        expected[k] = strtof(cell.text, NULL);
    }
    DataSpec *spec = table_spec(text_string(&text));
    add_columns(spec, "x", "a", 0);
    assert_floats(spec, expected, sizeof expected);
    text_free(&text);
}

Test(csv, large_numbers_keep_their_digits_until_the_mean_is_gone)
{
    DataSpec *spec = table_spec("a,b\n1,5\n2,1700000001\n3,1700000002\n");
    add_columns(spec, "x", "a|b", 0)->mean = NUMBERS(0, 1700000000);
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1 -1.7e+09; 2 1; 3 2");
}

/* Under the sanitizers this also shows that no such file is read beyond its end. */
Test(csv, any_damage_gives_rows_or_an_error_with_the_file)
{
    static const char clean[] = "Title\r\na;\"b\"\r\n\"1,5\";\"x\"\"y\"\r\n(2.000);é\r\n3e1;\r\n",
                      bytes[] = "\";,.\r\n\t =%\xA0\xC2-e0";
    for (int trial = 0; trial < 3000; trial++) {
        char text[sizeof clean];
        memcpy(text, clean, sizeof clean);
        for (int k = 0; k < 3; k++)
            text[random_below(trial, k, sizeof clean - 1)] = bytes[random_below(trial, 10 + k, sizeof bytes)];
        const char *result = read_bytes(text, sizeof clean - 1 - trial % 7, "a");
        cr_assert(strstr(result, "t.csv") || !result[strspn(result, "0123456789.-+e; ")], "%s", result);
    }
}

Test(csv_writer, quotes_and_disarms_text)
{
    static const char *const cells[] = {"plain", "a,\"b\"", "=1+1", "@x", " -2+3", "-3.5", "x;=1"};
    Text row = {0};
    for (int k = 0; k < COUNT_OF(cells); k++)
        csv_put_text(&row, cells[k]);
    csv_put_number(&row, 123456789.2, 7);
    csv_end_row(&row);
    cr_assert_str_eq(text_string(&row), "plain,\"a,\"\"b\"\"\",'=1+1,'@x,' -2+3,-3.5,\"x;=1\",123456789\n");
    text_free(&row);
}
