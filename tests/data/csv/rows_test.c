/* Which rows of a table are its header and its samples, and which are totals or lie inside a cell. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "data/csv/number.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

typedef struct {
    const char *text, *expected;
} Case;

static const char *read_column(const char *text, const char *column)
{
    DataSpec *spec = table_spec(text);
    add_columns(spec, "x", column, 0);
    return read_rows(spec, SPLIT_TRAIN, 0);
}

static Csv *open_text(const char *text, bool has_format1_rows, Error *error)
{
    SourceSpec source = {SOURCE_CSV, .file.path = scratch_text("t.csv", text),
                         .has_format1_rows = has_format1_rows};
    return csv_open(&source, (StringVec){0}, NULL, error);
}

/* NONE if the table is refused, or a cell of its last column is. */
static int count_samples(const char *text, bool has_format1_rows)
{
    Error error;
    Csv *csv = open_text(text, has_format1_rows, &error);
    CsvStep step = CSV_FAILED;
    int count = 0;
    while (csv && (step = csv_next(csv, &error)) == CSV_ROW &&
           csv_number(csv, csv->columns.count - 1, &(double){0}, &error))
        count++;
    csv_close(csv);
    return step == CSV_END ? count : NONE;
}

#define SHOPS "n,3,1.5\no,4,2.5\np,5,3.5\nq,6,4.5\nr,7,5.5\n"

Test(csv_totals, are_no_samples)
{
    static const char *const texts[] = {
        "shop,a,b\n" SHOPS "Total,25,17.5\n",
        "shop,a,b\n" SHOPS ",25,17.5\n,,\n",
        "shop,a,b\n" SHOPS "Every shop,25,17.5\n",
        "shop,a,b\n" SHOPS "\nGrand total:,25,\nAverage,5,3.5\n",
        "shop,a,b\n" SHOPS "Total,25\n",
        "shop,a,b\n" SHOPS "Min,3,1.5\nMean,5,3.5\nMedian,5,3.5\nMax,7,5.5\n",
        "shop,a,b\nTotal east,7,4\nn,3,1.5\no,4,2.5\nTotal west,18,13.5\np,5,3.5\nq,6,4.5\nr,7,5.5\n",
        "shop,a,b\nAll,25,17.5\n" SHOPS,
        "shop,a,b\n,25,17.5\n" SHOPS,
        "shop,a,b\nn,3,1.5\no,4,2.5\nSubtotal,7,4\np,5,3.5\nq,6,4.5\nr,7,5.5\nSubtotal,18,13.5\nTotal,25,17."
        "5\n",
    };
    for (int k = 0; k < COUNT_OF(texts); k++)
        cr_expect_str_eq(read_column(texts[k], "a"), "3; 4; 5; 6; 7", "%s", texts[k]);
    assert_contains(note_text(), "t.csv:7: this row sums up the others");
    assert_contains(note_text(), "3 rows sum up others, so they are no samples (the first is line 4)");
}

Test(csv_totals, a_name_or_a_chance_sum_makes_none)
{
    static const char *const texts[] = {
        "firm,a,b\n" SHOPS "Total,5,2.25\n",
        "firm,a,b\n" SHOPS "Total Fitness,9,7.5\n",
        "firm,a,b\n" SHOPS "Total Wine,,6\n",
        "firm,a,b\nTotal,9,7.5\n" SHOPS,
        "firm,a,b\n" SHOPS "Max,7,5.5\n",
        "film,b\nn,1.5\no,2.5\np,3.5\nq,4.5\nr,5.5\nTotal Recall,3.5\n",
        "film,won,b\nn,0,8\no,1,7\np,0,9\nq,0,6\nr,0,8\nTotal Recall,1,7\n",
        "n,time\n65536,3\n65536,4\n65536,3\n65536,5\n65536,4\n327680,22\n",
        "pool,lr,size\nmax,0.25,384\nsum,0.25,384\nmean,0.25,384\nmax,0.5,384\nsum,0.5,384\nmean,0.5,384\n",
        "shop,a,b\n" SHOPS "s,900,700\n",
        "a,b\n1,1\n1,1\n2,2\n4,4\n8,8\n16,16\n",
        "visits,b\n1,7\n0,8\n1,7\n0,9\n1,8\n3,8\n",
        "kind,b\ncat,10\ndog,10\ncat,20\ndog,10\ncat,20\ndog,70\n",
    };
    for (int k = 0; k < COUNT_OF(texts); k++)
        cr_expect_eq(count_samples(texts[k], false), 6, "%s", texts[k]);
}

Test(csv_totals, a_label_with_large_numbers_that_do_not_add_up_is_refused)
{
    assert_contains(read_column("shop,a,b\n" SHOPS "Total,250,175\n", "a"),
                    "t.csv:7: this row has 'Total' and numbers as large as totals");
    cr_assert_eq(count_samples("shop,a,b\n" SHOPS "Max,7,5.5\nTotal,32,23\n", false), 6);
}

typedef enum { BELOW, ABOVE, AMID } Place;

/* Groups of shops with a row of sums for each; or, AMID them, one for all. Gives the count of samples. */
static int write_groups(Text *text, int groups, int size, Place place, const char *label)
{
    text->size = 0;
    text_printf(text, "shop,units,price\n");
    int span = place == AMID ? groups * size : size;
    for (int first = 0; first < groups * size; first += span) {
        int units = 0, cents = 0, at = first + (place == ABOVE ? 0 : place == AMID ? span / 2 : span);
        for (int row = first; row < first + span; row++)
            units += 10 + (int)random_below(1, row, 90), cents += 1500 + (int)random_below(2, row, 1000);
        for (int row = first; row <= first + span; row++) {
            if (row == at)
                text_printf(text, "%s,%d,%.2f\n", label, units, cents / 100.0);
            if (row < first + span)
                text_printf(text, "s%d,%d,%.2f\n", row, 10 + (int)random_below(1, row, 90),
                            15 + (int)random_below(2, row, 1000) / 100.0);
        }
    }
    return groups * size;
}

Test(csv_totals, are_found_above_below_and_amid_their_rows_with_any_label)
{
    static const char *const labels[] = {"Total", "", "World"};
    Text text = {0};
    for (Place place = BELOW; place <= AMID; place++) {
        for (int k = 0; k < COUNT_OF(labels); k++) {
            int rows = write_groups(&text, 4, 30, place, labels[k]);
            cr_expect_eq(count_samples(text_string(&text), false), rows, "place %d, '%s'", place, labels[k]);
        }
    }
    /* Past the part of a table that is always searched. */
    for (Place place = BELOW; place <= ABOVE; place++) {
        for (int groups = 1; groups <= 100; groups *= 100) {
            int rows = write_groups(&text, groups, 60000 / groups, place, "");
            cr_expect_eq(count_samples(text_string(&text), false), rows, "place %d, %d groups", place,
                         groups);
        }
    }
    text_free(&text);
}

/* Counts, flags, measurements, amounts with a long tail, and running sums. */
static double draw(int kind, RandomKey key, int row, double before)
{
    double normal = random_normal(key, row);
    return kind == 0   ? floor(exp(normal))
           : kind == 1 ? normal > 0.5
           : kind == 2 ? round(100 * normal) / 10
           : kind == 3 ? round(50 + 10 * normal)
           : kind == 4 ? round(1000 * exp(1.5 * normal)) / 10
                       : before + floor(3 * exp(normal));
}

/* Its first column has names, and with `label` it ends in a row of sums. Gives the count of samples. */
static int write_random_table(Text *text, int seed, int fewest_rows, const char *label)
{
    enum { KINDS = 6, MOST_COLUMNS = 5 };
    int rows = fewest_rows + (int)random_below(seed, 0, 30),
        columns = 1 + (int)random_below(seed, 1, MOST_COLUMNS);
    double last[MOST_COLUMNS] = {0}, sums[MOST_COLUMNS] = {0};
    text->size = 0;
    text_printf(text, "name%.*s\n", 2 * columns, ",a,b,c,d,e");
    for (int row = 0; row < rows; row++) {
        text_printf(text, "n%d", seed % 2 ? row : row % 3);
        for (int k = 0; k < columns; k++) {
            int kind = label && !k ? 3 : (int)random_below(seed, 2 + k, KINDS);
            sums[k] += last[k] = draw(kind, random_split(seed, k), row, last[k]);
            text_printf(text, ",%.10g", last[k]);
        }
        text_printf(text, "\n");
    }
    for (int k = 0; label && k < columns; k++)
        text_printf(text, "%s,%.10g", k ? "" : label, sums[k]);
    return rows;
}

Test(csv_totals, are_found_in_random_tables_that_have_them_and_in_no_others)
{
    static const char *const labels[] = {"Total", "", "Everything"};
    Text text = {0};
    for (int seed = 0; seed < 1000; seed++) {
        const char *label = seed % 4 ? NULL : labels[seed % 3];
        int rows = write_random_table(&text, seed, 6, label);
        cr_expect_eq(count_samples(text_string(&text), false), rows, "seed %d:\n%s", seed,
                     text_string(&text));
    }
    /* Long enough for the search to give up early on a table without totals. */
    for (int seed = 0; seed < 8; seed++) {
        int rows = write_random_table(&text, seed, 60000, seed < 3 ? labels[seed] : NULL);
        cr_expect_eq(count_samples(text_string(&text), false), rows, "seed %d", seed);
    }
    text_free(&text);
}

Test(csv_quotes, stray_ones_swallow_no_rows)
{
    static const Case cases[] = {
        {"text\ta\n\"so good\t1\nfine\t2\nsaid so\"\t3\n",
         "t.csv:2: the quote that opens cell 1 takes in the lines up to 4"},
        {"a,size,b\n1,big,2\n2,\"wide,3\n3,small,4\n4,12\",5\n",
         "t.csv:3: the quote that opens cell 2 takes in"},
        {"a,size,b\n1,big,2\n2,\",3\n3,\",2\n4,\",3\n5,\",2\n6,\",3\n7,\",2\n",
         "t.csv:3: the quote that opens cell 2 takes in"},
        {"a,size,b\n1,big,2\n2,\"wide,3\n3,small,4\"\n5,big,6\n", "a quote makes it go on to line 4"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_column(cases[k].text, "a"), cases[k].expected);
}

Test(csv_quotes, a_cell_may_have_lines_and_commas)
{
    static const char *const texts[] = {
        "a,address\n1,\"High Street\nLeeds, England\"\n2,none\n",
        "a,note,b\n1,\"Good, cheap\nbut late, sadly\",5\n2,fine,6\n",
        "a,b,note\n1,0.5,\"Sizes tried:\n8,9,10\"\n2,0.7,fine\n",
        "note\ta\n\"two\nlines\"\t1\nfine\t2\n",
    };
    for (int k = 0; k < COUNT_OF(texts); k++)
        cr_expect_str_eq(read_column(texts[k], "a"), "1; 2", "%s", texts[k]);
    cr_expect_str_eq(
        read_column(
            "home,a,b\n\"Ring, 2, 1\nBonn\",1,2\n\"Markt, 1, 3\nUlm\",2,1\n\"Damm, 3, 2\nKiel\",3,3\n", "a"),
        "1; 2; 3");
}

Test(csv_header, a_sample_is_none)
{
    static const char *const samples[] = {
        "5.1,3.5,cat\n4.9,3,dog\n4.7,3.2,cat\n",
        "1.5,-2\n3,4\n5,6\n",
        "2024-01-01,north,ok\n2024-02-01,north,bad\n2024-02-02,west,ok\n",
    };
    static const char *const headers[] = {
        "2019,2020,kind\n4.9,3,dog\n4.7,3.2,cat\n",
        "0,1,2,3,4\n1.5,2,3,4,5\n6,7,8,9,1\n",
        "town,colour\nLeeds,red\nYork,red\n",
    };
    for (int k = 0; k < COUNT_OF(samples); k++) {
        Error error;
        cr_assert_null(open_text(samples[k], false, &error), "%s", samples[k]);
        assert_contains(error.message, "looks like a sample");
    }
    for (int k = 0; k < COUNT_OF(headers); k++) {
        Error error;
        Csv *csv = open_text(headers[k], false, &error);
        cr_assert(csv && csv->header.line == 1, "%s", headers[k]);
        csv_close(csv);
    }
    cr_assert_str_eq(read_column("7,9\n3,4\n", "9"), "4");
}

Test(csv_header, lacks_a_cell_for_the_row_names_of_r)
{
    cr_expect_str_eq(read_column("\"a\"\t\"b\"\n\"1\"\t0.5\t2\n\"2\"\t0.7\t3\n", "a"), "0.5; 0.7");
    cr_expect_str_eq(read_column("a\tb\nFiat\t0.5\t2\nVolvo\t0.7\t3\n", "b"), "2; 3");
    cr_expect_str_eq(read_column("\"\",\"a\"\n\"1\",0.5\n\"2\",0.7\n", "a"), "0.5; 0.7");
    assert_contains(read_column("a,b\n1,5,2\n2,5,3\n", "a"), "this row has 3 cells");
}

Test(csv_header, a_mark_in_a_title_is_no_delimiter)
{
    Error error;
    Csv *csv = open_text(",\"Postcode; short\",\nstate,18-29,age\nOH,100,20\nUT,137,21\n", false, &error);
    cr_assert(csv && csv->row.delimiter == ',' && csv->header.line == 2);
    csv_close(csv);
}

/* Its split goes by the rows' numbers, so one row fewer would move it. */
Test(csv, a_run_of_format_1_keeps_its_rows)
{
    static const struct {
        const char *text;
        int today, then;
    } cases[] = {
        {"shop,a,b\n" SHOPS "Total,25,17.5\n", 5, 6},
        {"text\ta\n\"so good\t1\nfine\t2\nsaid so\"\t3\nbad\t4\n", NONE, 2},
        {"a,tags\n0.5,\"1,2\"\n0.7,\"2,12\"\n", NONE, 2},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_expect_eq(count_samples(cases[k].text, false), cases[k].today, "%s", cases[k].text);
        cr_expect_eq(count_samples(cases[k].text, true), cases[k].then, "%s", cases[k].text);
    }
}
