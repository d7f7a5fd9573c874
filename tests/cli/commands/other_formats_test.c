/* Commands on JSON records, workbooks and .npz files. */
#include <string.h>

#include "tests/cli/ranks_workers.h"
#include "tests/data/zip_writer.h"

TestSuite(other_formats, .init = prepare_ranks, .timeout = 300);

static void save_text(const char *name, Text *text)
{
    scratch_text(name, text_string(text));
    text_free(text);
}

static void save_zip(const char *name, const ZipMember *members, int count)
{
    ZipMember archive = write_zip(test_arena(), members, count, ZIP_STORED);
    scratch_bytes(name, archive.bytes, archive.size);
}

static ZipMember part(const char *name, const char *text)
{
    return (ZipMember){name, text, strlen(text)};
}

/* One table as t.csv, t.jsonl, and the second sheet of t.xlsx. */
static void write_tables(void)
{
    enum { ROWS = 40 };
    static const char *const kinds[] = {"no", "yes"};
    Text csv = {0}, json = {0}, sheet = {0};
#define CELL(text) "<c t='str'><v>" text "</v></c>"
    text_printf(&csv, "at.x,sold\n");
    text_printf(&sheet, "<sheetData><row>" CELL("at.x") CELL("sold") "</row>");
    for (int k = 0; k < ROWS; k++) {
        double x = k * 7 % ROWS / 8.0;
        text_printf(&csv, "%g,%s\n", x, kinds[x > 2]);
        text_printf(&json, "{\"sold\": \"%s\", \"at\": {\"x\": %g}}\n", kinds[x > 2], x);
        text_printf(&sheet, "<row><c><v>%g</v></c>" CELL("%s") "</row>", x, kinds[x > 2]);
    }
    text_printf(&sheet, "</sheetData>");
    save_text("t.csv", &csv);
    save_text("t.jsonl", &json);
    const ZipMember parts[] = {
        part("xl/_rels/workbook.xml.rels",
             "<R><Relationship Id='a' Target='a'/><Relationship Id='b' Target='b'/></R>"),
        part("xl/workbook.xml", "<W><sheet name='Notes' r:id='a'/><sheet name='Q 1' r:id='b'/></W>"),
        part("xl/a", "<row>" CELL("none") "</row>"),
        part("xl/b", sheet.bytes),
    };
    save_zip("t.xlsx", parts, COUNT_OF(parts));
    text_free(&sheet);
}

Test(other_formats, every_kind_of_table_trains_alike_on_every_rank)
{
    write_tables();
    scratch_text("model.yaml",
                 "inputs: {x: {columns: [at.x], standardize: true}, sold: {classes: auto}}\n"
                 "data: {train: {csv: t.csv}, eval: {holdout: 0.2}}\n"
                 "net: [{op: linear, name: l, out_features: 2}, {op: cross_entropy, in: [l, sold]}]\n"
                 "train: {batch_size: 8, epochs: 1}\n");
    dfrun_ok(TRAIN "--ranks 2 --out csv");
    dfrun_ok(TRAIN "--ranks 2 --out json --set 'data.train={jsonl: t.jsonl}'");
    dfrun_ok(TRAIN "--ranks 2 --out xlsx --set 'data.train={csv: t.xlsx, sheet: Q 1}'");
    assert_same_run("csv", "json", 0);
    assert_same_run("csv", "xlsx", 0);
    const char *rows = dfrun_ok("predict json --data t.csv --keep at.x").out;
    cr_assert_str_eq(dfrun_ok("predict csv --data t.jsonl --keep at.x").out, rows);
    cr_assert_str_eq(dfrun_ok("predict csv --data 't.xlsx:Q 1' --keep at.x").out, rows);
    dfrun_fails(3, "several sheets", "eval xlsx --data t.xlsx");
    dfrun_fails(2, "a file that this command reads", "predict csv --data t.xlsx:Notes --to t.xlsx");
    assert_contains(dfrun_ok("predict csv --data t.csv --to out.xlsx").err, "out.xlsx gets CSV");
    dfrun_ok("init table --data t.jsonl --target sold --to json.yaml");
    dfrun_ok("init table --data t.xlsx --sheet 'Q 1' --target sold --to xlsx.yaml");
    dfrun_ok("check xlsx.yaml");
    dfrun_ok("init table --data 't.xlsx:Q 1' --target sold --to named.yaml");
    dfrun_ok("check named.yaml");
}

static ZipMember array(const char *name, const char *values)
{
    const char *header = "{'descr': '|u1', 'fortran_order': False, 'shape': (4,), }\n";
    Text text = {0};
    text_printf(&text, "\x93NUMPY\1%c%c%c%s%s", 0, (int)strlen(header), 0, header, values);
    ZipMember member = {name, arena_copy(test_arena(), text.bytes, text.size), text.size};
    text_free(&text);
    return member;
}

Test(other_formats, an_archive_feeds_inputs_by_name_on_a_worker_too)
{
    save_zip(
        "d.npz",
        (ZipMember[]){array("a.npy", "\1\2\3\4"), array("b.npy", "\1\1\1\1"), array("c.npy", "\5\5\5\5")}, 3);
    save_zip("e.npz", (ZipMember[]){array("a.npy", "\2\2\2\2"), array("c.npy", "\1\1\1\1")}, 2);
    scratch_text("model.yaml", "inputs: {a: {shape: [1]}, b: {shape: [1]}}\ndata: {eval: {arrays: d.npz}}\n"
                               "net: [{op: add, name: sum, in: [a, b]}]\ntrain: {batch_size: 4}\n");
#define OTHER_MEMBER "predict model.yaml --set 'data.eval.arrays={a: d.npz, b: d.npz:c}' "
    cr_assert_str_eq(dfrun_ok("predict model.yaml").out, "sum\n2\n3\n4\n5\n");
    cr_assert_str_eq(dfrun_ok(OTHER_MEMBER "--peers %s", start_worker().address).out, "sum\n6\n7\n8\n9\n");
    cr_assert_str_eq(dfrun_ok(OTHER_MEMBER "--data e.npz").out, "sum\n3\n3\n3\n3\n");
    cr_assert_str_eq(dfrun_ok("predict model.yaml --data e.npz --data b=d.npz:c").out, "sum\n7\n7\n7\n7\n");
    dfrun_fails(3, "e.npz has no array 'b'", "predict model.yaml --data e.npz");
    dfrun_fails(2, "one .npz file", "predict model.yaml --set data.eval.arrays=a.npy");
}
