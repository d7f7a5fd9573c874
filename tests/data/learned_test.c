/* What is learned from a table, and what becomes of its gaps and names. */
#include "data/learned.h"

#include <criterion/criterion.h>

#include "data/classes.h"
#include "data/infer_spec.h"
#include "tests/data/tables.h"
#include "tests/support/scratch.h"

static const char *survey(DataSpec *spec)
{
    Error error;
    bool ok = infer_data_spec(test_arena(), spec, (bool[]){true, true, true}, &test_notes, &error);
    return ok ? "" : arena_printf(test_arena(), "%s %s", error.message, error.detail);
}

static DataSpec *birds(void)
{
    DataSpec *spec = table_spec(",m1,kind,M2\n0,1,tern,10\n1,NA,auk,20\n2,100,,30\n3,3,Zebra,30\n");
    InputSpec *x = add_columns(spec, "x", "*", 0), *kind = add_columns(spec, "kind", "kind", 1);
    x->missing = MISSING_MEAN;
    kind->class_origin = CLASSES_AUTO;
    kind->missing = MISSING_DROP;
    return spec;
}

static DataSpec *trained_birds(void)
{
    DataSpec *spec = birds();
    cr_assert_str_eq(survey(spec), "");
    Dataset *training = open_split(spec, SPLIT_TRAIN);
    Error error;
    cr_assert(statistics_learn(test_arena(), spec, training, &error));
    dataset_close(training);
    return spec;
}

Test(learned, columns_names_and_means_come_from_the_rows_that_are_kept)
{
    DataSpec *spec = trained_birds();
    cr_assert_str_eq(list_names(spec->inputs.items[0].columns).text, "m1, M2");
    cr_assert_str_eq(list_names(spec->inputs.items[1].class_names).text, "Zebra, auk, tern");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1 10; 2 20; 3 30");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "2; 1; 0");
    assert_contains(note_text(), "column 1 has no name");
    assert_contains(note_text(),
                    "dropped 1 of 4 rows for an empty cell (the first at line 4, column 'kind')");
    assert_contains(note_text(), "1 empty cell (1 in 'm1'): the training mean is used");
}

Test(learned, comes_back_without_the_training_file)
{
    Json *learned = learned_to_json(trained_birds());
    DataSpec *spec = birds();
    scratch_text("t.csv", "m2,extra,KIND,m1\n5,x,TERN,\n");
    Error error;
    cr_assert(learned_restore_names(test_arena(), spec, learned, "w", &error) &&
              statistics_restore(test_arena(), spec, NULL, learned, "w", &error));
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "2 5");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 1), "2");
    cr_assert_not(statistics_restore(test_arena(), spec, NULL, NULL, "w", &error));
    assert_contains(error.message, "w holds no means for empty cells");
    json_free(learned);
}

Test(learned, every_reader_drops_the_same_rows)
{
    DataSpec *spec = trained_birds();
    Error error;
    Dataset *all = open_split(spec, SPLIT_TRAIN);
    for (int reads_x = 0; reads_x < 2; reads_x++) {
        Dataset *part = dataset_open(&(DatasetOptions){spec, .needed = (bool[]){reads_x, false}}, &error);
        cr_assert_eq(dataset_rows(part), 3);
        cr_assert(!reads_x || dataset_input_fingerprint(part, 0) == dataset_input_fingerprint(all, 0));
        dataset_close(part);
    }
    dataset_close(all);
}

Test(learned, predictions_keep_rows_with_gaps_and_their_tags)
{
    DataSpec *spec = trained_birds();
    spec->sources[SPLIT_TRAIN].keeps_every_row = true;
    Error error;
    Dataset *dataset = dataset_open(&(DatasetOptions){spec, .kept_columns = split_names("m1")}, &error);
    cr_assert(dataset_rows(dataset) == 4 && dataset_row_has_gap(dataset, 2) &&
              !dataset_row_has_gap(dataset, 1));
    cr_assert_str_eq(dataset_tag(dataset, 2, 0), "100");
    dataset_close(dataset);
}

Test(learned, a_column_without_values_has_no_mean)
{
    DataSpec *spec = table_spec("a,b\n1,\n2,NA\n");
    add_columns(spec, "x", "a|b", 0)->missing = MISSING_MEAN;
    Dataset *training = open_split(spec, SPLIT_TRAIN);
    Error error;
    cr_assert_not(statistics_learn(test_arena(), spec, training, &error));
    assert_contains(error.message, "column 'b' is empty in every training row");
    dataset_close(training);
}

static const char *read_classes(const char *text, int64_t count, ClassOrigin origin)
{
    DataSpec *spec = table_spec(text);
    add_columns(spec, "y", "y", count)->class_origin = origin;
    const char *error = survey(spec);
    return *error ? error : read_rows(spec, SPLIT_TRAIN, 0);
}

Test(classes, integers_are_indices_under_a_count_and_names_under_auto)
{
    cr_assert_str_eq(read_classes("y\n10\n2.0\n", 11, CLASSES_COUNTED), "10; 2");
    cr_assert_str_eq(read_classes("y\n10\n2\n", 1, CLASSES_AUTO), "0; 1");
    assert_contains(read_classes("y\n1\n3\n", 3, CLASSES_COUNTED),
                    "t.csv:3: column 'y': 3 is outside the classes");
    assert_contains(read_classes("y\n0\n1\nl\n", 2, CLASSES_COUNTED), "t.csv:4 has 'l'");
}

Test(classes, spellings_of_a_word_are_one_class_but_symbols_are_not)
{
    cr_assert_str_eq(read_classes("y\nmale\nMale\nfemale\n", 1, CLASSES_AUTO), "1; 1; 0");
    assert_contains(note_text(), "differ only in spelling");
    cr_assert_str_eq(read_classes("y\nCo\nCO\n", 1, CLASSES_AUTO), "1; 0");
    cr_assert_str_eq(read_classes("y\nYes\nyes\nY\ny\n", 1, CLASSES_AUTO), "1; 1; 0; 2");
}

Test(classes, na_is_a_name_among_regions_and_a_gap_elsewhere)
{
    cr_assert_str_eq(read_classes("y\nNA\nEU\nAsia\n", 1, CLASSES_AUTO), "2; 1; 0");
    cr_assert_str_eq(read_classes("y,z\n\"EU\",1\n\"NA\",NA\n", 1, CLASSES_AUTO), "0; 1");
    assert_contains(note_text(), "NA is a class of input 'y'");
    static const char *const gaps[] = {"y\ncat\nNA\ndog\n", "y\nCR\nNA\nPD\n", "\"y\"\n\"EU\"\nNA\n\"AS\"\n",
                                       "y,z\nEU,1\nNA,2\nAS,NA\n"};
    for (int k = 0; k < COUNT_OF(gaps); k++)
        assert_contains(read_classes(gaps[k], 1, CLASSES_AUTO),
                        "t.csv:3: column 'y' has no value, only 'NA'");
}

Test(classes, a_listed_name_is_no_gap_and_others_need_the_unknown_class)
{
    DataSpec *spec = table_spec("y,z\nNA,0\n fr ,0\nDE,0\n,0\n");
    InputSpec *y = add_columns(spec, "y", "y", 2);
    y->class_origin = CLASSES_LISTED;
    y->class_names = split_names("FR|NA");
    assert_contains(read_rows(spec, SPLIT_TRAIN, 0), "t.csv:4: column 'y': 'DE' is not among the classes");
    y->classes += y->has_unknown_class = true;
    y->missing = MISSING_UNKNOWN;
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1; 0; 2; 2");
}

Test(classes, auto_counts_the_labels_of_an_array)
{
    DataSpec *spec = spec_of(SCALAR_SHAPE, 1, counting_file("y.npy", 7));
    spec->inputs.items[0].class_origin = CLASSES_AUTO;
    cr_assert_str_eq(survey(spec), "");
    cr_assert_eq(spec->inputs.items[0].classes, 7);
}

Test(learned, a_pattern_keeps_a_column_whose_gaps_are_marked)
{
    DataSpec *spec = table_spec("a,b,y\n1,2,3\n");
    add_columns(spec, "x", "*", 0);
    add_columns(spec, "gaps", "a", 0)->cell_part = CELL_MISSING;
    add_columns(spec, "y", "y", 0);
    cr_assert_str_eq(survey(spec), "");
    cr_assert_str_eq(list_names(spec->inputs.items[0].columns).text, "a, b");
}

Test(learned, a_pattern_does_not_take_a_sample_for_the_header)
{
    DataSpec *spec = table_spec("x\n1,5\n2,5\n");
    add_columns(spec, "x", "*", 0);
    cr_assert_str_eq(survey(spec), "");
    cr_assert_str_eq(read_rows(spec, SPLIT_TRAIN, 0), "1.5; 2.5");
    spec = table_spec("1,2\n3,4\n");
    add_columns(spec, "x", "*", 0);
    assert_contains(survey(spec), "this row looks like a sample");
}
