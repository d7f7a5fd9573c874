/* The slips that people make with their own data: each is refused, forgiven or pointed out. */
#include <criterion/criterion.h>
#include <string.h>

#include "base/file.h"
#include "tests/cli/data_files.h"
#include "tests/cli/program.h"
#include "tests/support/pictures.h"

TestSuite(slips, .timeout = 300);

/* Forty rows of `row`, in which # becomes a number from 10 to 48, and @ that modulo 2. */
static void write_table(const char *name, const char *header, const char *row, const char *last)
{
    Text text = {0};
    text_printf(&text, "%s\n", header);
    for (int k = 0; k < 40; k++) {
        int number = 10 + k * 7 % 39;
        for (const char *at = row; *at; at++) {
            if (*at == '#' || *at == '@')
                text_printf(&text, "%d", *at == '#' ? number : number % 2);
            else
                text_append(&text, at, 1);
        }
        text_printf(&text, "\n");
    }
    text_printf(&text, "%s\n", last);
    scratch_text(name, text_string(&text));
    text_free(&text);
}

static void train_on(const char *header, const char *row)
{
    write_table("t.csv", header, row, "");
    dfrun_ok("init table --data t.csv --target y");
    dfrun_ok("train model.yaml --epochs 1 --out run");
}

Test(slips, a_class_is_the_same_with_a_decimal_zero)
{
    train_on("shop_id,y", "@,@");
    write_table("gaps.csv", "shop_id,y", "@.0,@.0", "");
    cr_assert_str_eq(dfrun_ok("eval model.yaml --weights run --data gaps.csv").out,
                     dfrun_ok("eval model.yaml --weights run --data t.csv").out);
    scratch_text("other.csv", "shop_id,y\n1,1.5\n");
    dfrun_fails(3, "'1.5' is not among", "eval model.yaml --weights run --data other.csv");
}

Test(slips, another_unit_than_in_training_gets_a_warning)
{
    train_on("rate,mass,y", "#%,4#0,@");
    scratch_text("same.csv", "rate,mass\n90%,4200\n,\n,\n");
    cr_assert_null(strstr(dfrun_ok("predict model.yaml --weights run --data same.csv").err, "the unit"));
    scratch_text("plain.csv", "rate,mass\n12,4200\n");
    assert_contains(dfrun_ok("predict model.yaml --weights run --data plain.csv").err,
                    "saw in 'rate' (about 0.");
    write_table("kilos.csv", "rate,mass", "#%,4.#", "");
    assert_contains(dfrun_ok("predict model.yaml --weights run --data kilos.csv").err,
                    "saw in 'mass' (about 4");
}

Test(slips, predictions_stay_in_step_with_the_rows_or_say_that_they_do_not)
{
    train_on("a,b,y", "#,#.@,@");
    scratch_text("new.csv", "a,b\n20,20\n,\n30,30\na,b\n40,40\nTotal,90\n");
    const char *line = dfrun_ok("predict model.yaml --weights run --data new.csv").out;
    for (int row = 0; row < 6; row++) {
        line = strchr(line, '\n') + 1;
        cr_assert_eq(!strncmp(line, ",,\n", 3), row % 2, "row %d: %s", row, line);
    }
    scratch_text("new.csv", "a,b\n20,20\n\n30,30\n");
    assert_contains(dfrun_ok("predict model.yaml --weights run --data new.csv").err,
                    "new.csv:4: a blank line");
    cr_assert_str_empty(dfrun_ok("predict model.yaml --weights run --data new.csv --keep a").err);
    cr_assert_str_empty(dfrun_ok("predict model.yaml --weights run --data t.csv").err);
}

Test(slips, init_tells_a_document_from_a_text)
{
    const char *words = "the quick brown fox jumps over the dog";
    write_table("plain.txt", "A title", words, "");
    cr_assert_null(strstr(dfrun_ok("init text --data plain.txt").err, "warning"));
    assert_contains(scratch_read("model.yaml"), "dfrun generate runs/a --prompt");
    write_table("book.pdf", "%PDF-1.7", words, "");
    dfrun_fails(3, "is no plain text", "init text --data book.pdf --to book.yaml");
}

Test(slips, init_asks_for_the_marks_that_the_table_does_not_show)
{
    write_table("t.csv", "x y", "# #,500", "");
    dfrun_fails(3, "--delimiter", "init table --data t.csv --target y");
    dfrun_fails(3, "--decimal point", "init table --data t.csv --target y --delimiter space");
    dfrun_fails(2, "one of point, comma", "init table --data t.csv --decimal dot");
    dfrun_fails(2, "--decimal belongs to", "init text --decimal point");
    dfrun_ok("init table --data t.csv --target y --delimiter space --decimal .");
    assert_contains(scratch_read("model.yaml"), "from 10500 to 48500");
    dfrun_ok("train model.yaml --epochs 1");
}

Test(slips, a_given_decimal_mark_leaves_out_a_column_that_has_the_other)
{
    write_table("t.csv", "version\tmass\ty", "1.@\t#,5\t@", "");
    assert_contains(dfrun_ok("init table --data t.csv --target y --decimal comma").err,
                    "left out 'version': t.csv:2:");
    assert_contains(scratch_read("model.yaml"), "&numbers [mass]");
}

Test(slips, init_leaves_out_a_column_that_training_would_refuse)
{
    write_table("t.csv", "x,price,y", "#,$#,@", "3,5 €,1");
    assert_contains(dfrun_ok("init table --data t.csv --target y").err, "left out 'price': t.csv:42:");
    assert_contains(scratch_read("model.yaml"), "t.csv:42: column 'price' has '5 €'");
    dfrun_ok("train model.yaml --epochs 1");
    dfrun_fails(3, "another unit", "init table --data t.csv --target price --to price.yaml");
}

Test(slips, init_says_what_it_skips_and_retypes)
{
    write_table("t.csv", "Report\nname,x,rooms,y", "n#,#,@,@", "last,7,1 or 2,1\nTotal,1148,,20");
    const char *notes = dfrun_ok("init table --data t.csv --target y").err;
    assert_contains(notes, "the header is line 2");
    assert_contains(notes, "t.csv:44: this row sums up the others");
    assert_contains(notes, "t.csv:43: column 'rooms' has '1 or 2' among numbers");
}

Test(slips, init_does_not_take_a_sample_for_the_header)
{
    write_table("bare.csv", "5.1,3.5,kind1", "#.5,#,kind@", "");
    dfrun_fails(3, "looks like a sample", "init table --data bare.csv");
    write_table("years.csv", "2019,2020,kind", "#.5,#,kind@", "");
    dfrun_ok("init table --data years.csv");
}

Test(slips, class_names_cannot_drive_the_terminal)
{
    train_on("x,y", "#,\"a\x1B[2J\nb@\"");
    assert_contains(dfrun_ok("eval model.yaml --weights run").out, "a\uFFFD[2J b1");
}

static uint8_t stripes(int x, int y, int channel)
{
    return (uint8_t)(x * 31 + y * y * 17 + channel);
}

Test(slips, a_class_of_unreadable_photos_is_named_and_file_names_become_utf8)
{
    write_photos("album", 12);
    scratch_text("album/notes/1.txt", "another kind");
    assert_contains(dfrun_ok("init images --data album").err, "is no class (notes)");
    assert_contains(dfrun_ok("train model.yaml --steps 1 --out run").err, "is no class (notes)");
    scratch_text("album/bird/1.heic", "....ftypheic");
    dfrun_fails(3, "bird/1.heic: this is no JPEG", "train model.yaml --steps 1 --out other");
    scratch_png("new/caf\xE9.png", 8, 8, stripes);
    assert_contains(dfrun_ok("predict model.yaml --weights run --data new").out, "new/café.png,");
}

Test(slips, damage_inside_a_picture_ends_the_run_with_its_name)
{
    write_photos("album", 12);
    dfrun_ok("init images --data album");
    FileContent file;
    Error error;
    cr_assert(file_read(scratch_png("sound.png", 32, 32, stripes), 1 << 20, &file, &error));
    uint8_t *bytes = arena_copy(test_arena(), file.bytes, file.size);
    bytes[file.size / 2] ^= 0xFF;
    scratch_bytes("album/cat/damaged.png", bytes, file.size);
    file_release(&file);
    dfrun_fails(3, "damaged.png: this PNG cannot be decoded", "train model.yaml --threads 2");
    dfrun_fails(3, "damaged.png: this PNG cannot be decoded", "train model.yaml --ranks 2 --strategy data");
}
