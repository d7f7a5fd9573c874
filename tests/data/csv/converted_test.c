/* JSON records and workbooks, through csv_open. In these texts ' stands for ". */
#include <criterion/criterion.h>
#include <inttypes.h>
#include <string.h>

#include "data/csv/csv.h"
#include "data/infer_spec.h"
#include "tests/data/tables.h"
#include "tests/data/zip_writer.h"
#include "tests/support/scratch.h"

TestSuite(converted, .timeout = 60);

typedef struct {
    const char *given, *expected;
} Case;

static const char *quoted(const char *text)
{
    char *copy = arena_string(test_arena(), text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

/* As "a|b 2:1|x 3:4|y", with each row's line; or the error. */
static const char *cells_of(const char *path, const char *sheet)
{
    Error error = {0};
    Csv *csv = csv_open(&(SourceSpec){SOURCE_CSV, .file.path = path, .sheet = sheet}, (StringVec){0},
                        &test_notes, &error);
    Text text = {0};
    for (int k = 0; csv && k < csv->columns.count; k++)
        text_printf(&text, "%s%s", k ? "|" : "", csv->columns.items[k].name);
    while (csv && csv_next(csv, &error) == CSV_ROW) {
        text_printf(&text, " %" PRId64 ":", csv->row.line);
        for (int k = 0; k < csv->columns.count; k++)
            text_printf(&text, "%s%s", k ? "|" : "", csv_text(csv, csv->row.cells[k]));
    }
    const char *cells = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    csv_close(csv);
    return error.status ? arena_printf(test_arena(), "%s: %s %s", error.where, error.message, error.detail)
                        : cells;
}

static const char *records(const char *text)
{
    return cells_of(scratch_text("t.jsonl", quoted(text)), NULL);
}

static DataSpec *spec_for(const char *text, const char *columns)
{
    DataSpec *spec = table_spec(quoted(text));
    add_columns(spec, "x", columns, 0);
    return spec;
}

static const char *numbers(const char *text, const char *columns)
{
    return read_rows(spec_for(text, columns), SPLIT_TRAIN, 0);
}

Test(converted, records_become_rows_with_their_own_lines)
{
    static const Case cases[] = {
        {"{'a':1,'b':2}\n{'b':4,'a':3}", "a|b 1:1|2 2:3|4"},
        {"\xEF\xBB\xBF\r\n{'a':1}\r\n\r\n\xEF\xBB\xBF{'b':2}\r{'a':null,'b':NaN}\n{}\n",
         "a|b 2:1| 4:|2 5:| 6:|"},
        {"[{'a':1},{'a':2},\n {\n'a':\n3},\n{'a':4}]", "a 1:1 1:2 2:3 5:4"},
        {"{'a':18446744073709551617,'b':-1.10E+400,'c':true}",
         "a|b|c 1:18446744073709551617|-1.10E+400|true"},
        {"{'h':null,'z':null}\n{'h':{'x':{'y':1}}}", "z|h.x.y 1:| 2:|1"},
        {"{'v':[1,null,3]}\n{'v':[]}\n{'v':['NA',2]}", "v.0|v.1|v.2 1:1||3 2:|| 3:NA|2|"},
        {"{'t':['a',null,'b']}\n{'t':'c'}\n{'i':[{'p':1}]}", "t|i.0.p 1:a; b| 2:c| 3:|1"},
        {"{'s':'a,\\'b\\'\\n\\nc'}\n{'s':'\\u00e9\\ud83d\\ude00\\ud83d'}", "s 1:a,\"b\"\n\nc 2:é😀\uFFFD"},
        {"{'s':'caf\xE9'}\n{'s':'café'}", "s 1:café 2:café"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(records(cases[k].given), cases[k].expected);
}

Test(converted, records_may_be_gzipped_or_in_utf16_under_any_name)
{
    static const char text[] = "{\"a\":1}\n{\"a\":2}\n";
    char wide[2 * sizeof text] = "\xFF\xFE";
    for (size_t k = 0; text[k]; k++)
        wide[2 + 2 * k] = text[k];
    cr_expect_str_eq(cells_of(scratch_bytes("wide.txt", wide, sizeof wide), NULL), "a 1:1 2:2");
    cr_expect_str_eq(cells_of(gzip_file("t.gz", scratch_text("t", text), 1), NULL), "a 1:1 2:2");
}

Test(converted, bad_records_are_refused_with_their_line)
{
    static const Case cases[] = {
        {"{'a':1}\n{'a':2", "t.jsonl:2: this record is cut short"},
        {"{'a':1}\n{'a':'x", "t.jsonl:2: this record is cut short"},
        {"{'a':1}\n{'a':tr", "t.jsonl:2: this record is cut short"},
        {"{'a':1}\n{'a':\n{'a':3}\n{'a':4}\n", "t.jsonl:2: this record is cut short"},
        {"{'a':1}\n{'a':'x\n{'a':3}\n", "t.jsonl:2: this line ends inside a string"},
        {"[{'a':1},\n{'a':2},", "the file ends before its array does"},
        {"{'a':'x\\ny'}\n\n{'a':1,'a':2}", "t.jsonl:3: this record has the key 'a' twice"},
        {"{'a.b':1,'a':{'b':2}}", "the key 'a.b' twice"},
        {"{'a':1}\n{'a':None}\n", "t.jsonl:2: this is not JSON: `None}` stands where a value belongs"},
        {"{'a':1}\n{'a':1,5}\n", "t.jsonl:2: this is not JSON"},
        {"[\n {\n  'a': 1\n  'b': 2\n }\n]", "t.jsonl:4: this is not JSON"},
        {"Export\n{'a':1}", "t.jsonl:1: this is not JSON"},
        {"[[1,2],[3,4]]", "something other than records"},
        {"{'data':[{'a':1},{'a':2}]}", "jq -c '.\"data\"[]'"},
        {"{'a':{'0':1,'1':2}}", "orient=\"records\""},
        {"[]", "is empty"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(records(cases[k].given), cases[k].expected);
    char deep[100] = "{'a':";
    memset(deep + strlen(deep), '[', 80);
    assert_contains(records(deep), "64 levels");
    assert_contains(numbers("{'a':1,'s':'x\\n\\ny'}\n\n{'a':'wide'}", "a"), "t.csv:3: column 'a' has 'wide'");
    assert_contains(numbers("{'a':1}\n{'a':-Infinity}", "a"), "t.csv:2: column 'a' has '-Infinity'");
    assert_contains(numbers("{'a':1}\n{}", "a"), "t.csv:2: column 'a' is empty");
}

Test(converted, no_guess_about_csv_applies_to_records)
{
    cr_expect_str_eq(records("{'a':'a','b':'b'}\n{'a':'x;y','b':null}"), "a|b 1:a|b 2:x;y|");
    cr_expect_str_eq(records("{'1.5':1.5,'x':'x'}\n{'1.5':2.5,'x':'x'}"), "1.5|x 1:1.5|x 2:2.5|x");
    cr_expect_str_eq(numbers("{'k':'a','v':101.5}\n{'k':'b','v':202.25}\n{'k':'Total','v':303.75}", "v"),
                     "101.5; 202.25; 303.75");
    cr_expect_str_eq(numbers("{'a':'0,5'}\n{'a':1.234}\n{'a':true}\n{'a':false}\n{'a':'1.234,5'}", "a"),
                     "0.5; 1.234; 1; 0; 1234.5");
    assert_contains(numbers("{'a':0.5}\n{'a':'1,234'}", "a"), "may be 1234 or 1.234");
    DataSpec *spec = spec_for("{'a':1.234,'b':'1,234','c':1.5e3}", "a|b|c");
    spec->sources[SPLIT_TRAIN].decimal = ',';
    spec->sources[SPLIT_TRAIN].delimiter = ';';
    cr_expect_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1.234 1.234 1500");
}

Test(converted, a_string_is_a_name_and_only_null_a_gap)
{
    DataSpec *spec =
        table_spec(quoted("{'c':'NA','n':1}\n{'c':'null','n':'NA'}\n{'c':null,'n':3}\n{'c':'007','n':4}"));
    InputSpec *input = add_columns(spec, "c", "c", 1);
    input->class_origin = CLASSES_AUTO;
    input->knows_names = false;
    input->missing = MISSING_DROP;
    add_columns(spec, "n", "n", 0)->missing = MISSING_DROP;
    Error error;
    cr_assert(infer_data_spec(test_arena(), spec, NULL, NULL, &error), "%s", error.message);
    cr_expect_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1; 0");
    cr_expect_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "1; 4");
}

Test(converted, a_null_stands_for_the_members_that_a_model_reads)
{
    assert_contains(numbers("{'a':1,'h':null}", "h.x"), "column 'h.x' is empty");
    assert_contains(numbers("{'a':1}", "h.x"), "there is no column 'h.x'");
    records("{'age':1}\n{'Age':2}");
    assert_contains(note_text(), "the keys 'age' and 'Age' are two columns");
}

static ZipMember part(const char *name, const char *text)
{
    return (ZipMember){name, quoted(text), strlen(text)};
}

static const char *save_zip(const char *name, const ZipMember *members, int count)
{
    ZipMember archive = write_zip(test_arena(), members, count, ZIP_DEFLATED);
    return scratch_bytes(name, archive.bytes, archive.size);
}

#define TEXT(text) "<c t='inlineStr'><is><t>" text "</t></is></c>"
#define NUMBER(number) "<c><v>" #number "</v></c>"
#define ROW(cells) "<row>" cells "</row>"

/* Sheets Data and Other. The styles are 1: a built-in date, and 2: `format`. */
static const char *xlsx(const char *settings, const char *format, const char *rows, const char *state,
                        const char *other)
{
    Arena *arena = test_arena();
    const ZipMember parts[] = {
        part("xl/_rels/workbook.xml.rels",
             "<Relationships><Relationship Id='b' Target='/xl/b.xml'/><Relationship Id='a' Target='a.xml'/>"
             "<Relationship Id='s' Type='x/sharedStrings' Target='s.xml'/>"
             "<Relationship Id='f' Type='x/styles' Target='f.xml'/></Relationships>"),
        part("xl/workbook.xml", arena_printf(arena,
                                             "<x:workbook>%s<x:sheet name='Other' state='%s' r:id='b'/>"
                                             "<x:sheet name='Data' r:id='a'/></x:workbook>",
                                             settings, state)),
        part("xl/s.xml", "<sst>\n<si><t>a</t></si>\n<si><r><t>b &amp;</t></r> <r><t> "
                         "c_x000A_d</t></r><rPh><t>no</t></rPh></si></sst>"),
        part("xl/f.xml",
             arena_printf(
                 arena,
                 "<styleSheet><numFmt numFmtId='164' formatCode='%s'/><cellStyleXfs><xf numFmtId='14'/>"
                 "</cellStyleXfs><cellXfs><xf numFmtId='0'/><xf numFmtId='14'/><xf numFmtId='164'/>"
                 "</cellXfs></styleSheet>",
                 format)),
        part("xl/a.xml", arena_printf(arena, "<sheetData>%s</sheetData>", rows)),
        part("xl/b.xml", arena_printf(arena, "<sheetData>%s</sheetData>", other)),
    };
    return save_zip("t.xlsx", parts, COUNT_OF(parts));
}

/* Below the header "a". */
static const char *cell_as_read(const char *settings, const char *format, const char *cell)
{
    const char *rows = arena_printf(test_arena(), ROW(TEXT("a")) ROW("%s"), cell);
    const char *cells = cells_of(xlsx(settings, format, rows, "visible", ROW("<c s='1'/>")), NULL);
    return strncmp(cells, "a 2:", 4) ? cells : cells + 4;
}

Test(converted, a_cell_gives_its_value_whatever_it_shows)
{
    static const Case cases[] = {
        {NUMBER(1.1000000000000001), "1.1"},
        {NUMBER(0.30000000000000004), "0.30000000000000004"},
        {NUMBER(12345678901234567), "12345678901234567"},
        {"<c t='s'><v>1</v></c>", "b & c\nd"},
        {"<c t='b'><v>1</v></c>", "TRUE"},
        {"<c t='e'><f>1/0</f><v>#DIV/0!</v></c>", "#DIV/0!"},
        {"<c><f>B1+2</f><v>3.5</v></c>", "3.5"},
        {"<c><f>B1</f><v>0</v></c>", "0"},
        {"<c s='1'><v>45325</v></c>", "2024-02-03"},
        {"<c s='1'><v>45325.5</v></c>", "2024-02-03T12:00:00"},
        {"<c s='1'><v>59</v></c>", "1900-02-28"},
        {"<c s='1'><v>61</v></c>", "1900-03-01"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        cr_expect_str_eq(cell_as_read("", "", cases[k].given), cases[k].expected);
    cr_expect_str_eq(cell_as_read("<workbookPr date1904='1'/>", "", "<c s='1'><v>43863</v></c>"),
                     "2024-02-03");
    cr_expect_str_eq(cell_as_read("", "h:mm AM/PM", "<c s='2'><v>0.573266782407</v></c>"), "13:45:30.250");
    cr_expect_str_eq(cell_as_read("", "00000", "<c s='2'><v>2.5</v></c>"), "2.5");
    static const Case formats[] = {
        {"0000000", "0045325"},
        {"000;@", "45325"},
        {"d-mmm", "2024-02-03"},
        {"[$-409]mmmm;@", "2024-02-03"},
        {"yyyy\\-mm\\-dd h:mm", "2024-02-03T00:00:00"},
        {"[h]:mm", "45325"},
        {"0 &quot;days&quot;", "45325"},
        {"[Red]0.0E+00\\ \\m", "45325"},
        {"#,##0 [$USD]", "45325"},
        {"General", "45325"},
    };
    for (int k = 0; k < COUNT_OF(formats); k++)
        cr_expect_str_eq(cell_as_read("", formats[k].given, "<c s='2'><v>45325</v></c>"),
                         formats[k].expected);
}

Test(converted, a_workbook_that_would_be_misread_is_refused)
{
    assert_contains(cell_as_read("", "", "<c r='AB2'><f>1+2</f><v/></c>"),
                    "t.xlsx:2: the formula in cell AB2");
    assert_contains(cell_as_read("<calcPr fullCalcOnLoad='1'/>", "", "<c><f>1+2</f><v>0</v></c>"),
                    "never been calculated");
    assert_contains(cell_as_read("", "", "<c t='s'><v>2</v></c>"), "text is lost");
    assert_contains(cell_as_read("", "", "<c r='A1'><v>2</v></c>"), "out of order");
    assert_contains(cell_as_read("", "", "<c r='ZZZZ2'><v>2</v></c>"), "outside the sheet");
    assert_contains(cell_as_read("", "", "<c><v>2</c>"), "xl/a.xml: mismatched tag");
    assert_contains(cells_of(save_zip("a.zip", (ZipMember[]){part("t.csv", "a")}, 1), NULL),
                    "(of t.csv), but no workbook");
    assert_contains(cells_of(save_zip("a.npz", (ZipMember[]){part("x.npy", "a")}, 1), NULL),
                    "under `arrays`");
    assert_contains(cells_of(save_zip("a.ods", (ZipMember[]){part("content.xml", "a")}, 1), NULL),
                    "soffice --convert-to xlsx");
}

Test(converted, a_sheet_has_titles_and_totals_and_keeps_its_row_numbers)
{
    const char *path = xlsx("", "",
                            ROW(TEXT("Sales, 2024")) "<row r='3'>" TEXT("k") TEXT("v") TEXT("w") "</row>" ROW(
                                "<c t='s'><v>1</v></c>" NUMBER(101.5) NUMBER(1.234)) "<row r='7'>" TEXT("e")
                                NUMBER(202.25) "</row>" ROW("<c r='B8'><v>7</v></c>" NUMBER(2))
                                    ROW(TEXT("Total") NUMBER(310.75) NUMBER(3.234)),
                            "visible", "");
    cr_expect_str_eq(cells_of(path, NULL), "k|v|w 4:b & c\nd|101.5|1.234 7:e|202.25| 8:|7|2");
    DataSpec *spec = spec_for("", "v");
    spec->sources[SPLIT_TRAIN] =
        (SourceSpec){SOURCE_CSV, .file.path = path, .decimal = ',', .keeps_every_row = true};
    cr_expect_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "101.5; 0; 0; 202.25; 7; 0");
}

#define MERGE(range) "<mergeCell ref='" range "'/>"

Test(converted, a_merged_cell_stands_in_each_of_its_rows)
{
    /* clang-format off */
    const char *path = xlsx("", "",
        ROW(TEXT("Sales")) ROW("")
        ROW(TEXT("k") TEXT("v") TEXT("w"))
        ROW(TEXT("north") NUMBER(1) NUMBER(5))
        ROW("<c/>" NUMBER(2))
        ROW("<c/>" NUMBER(9))
        ROW(TEXT("east, south") "<c/>" NUMBER(7))
        ROW("<c/>" NUMBER(4))
        MERGE("A1:C2") MERGE("C7:C8") MERGE("A4:A5") MERGE("C4:C6") MERGE("A7:B7") MERGE("B"),
        "hidden", ROW(TEXT("other")) MERGE("A7:A8"));
    /* clang-format on */
    cr_expect_str_eq(cells_of(path, NULL), "k|v|w 4:north|1|5 5:north|2|5 6:|9|5 7:east, south||7 8:|4|7");
}

Test(converted, one_of_several_sheets_must_be_named)
{
    const char *data = ROW(TEXT("a")) ROW(NUMBER(1)), *other = ROW(TEXT("b")) ROW(NUMBER(2));
    const char *path = xlsx("", "", data, "visible", other);
    assert_contains(cells_of(path, NULL), "several sheets (Other, Data)");
    assert_contains(cells_of(path, "Rest"), "no sheet 'Rest'");
    cr_expect_str_eq(cells_of(path, "data"), "a 2:1");
    path = xlsx("", "", data, "hidden", other);
    cr_expect_str_eq(cells_of(path, NULL), "a 2:1");
    cr_expect_str_eq(cells_of(path, "Other"), "b 2:2");
    assert_contains(cells_of(scratch_text("t.csv", "a\n1\n"), "Data"), "is no workbook");
}
