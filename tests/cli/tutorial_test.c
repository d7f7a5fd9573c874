/* Runs the commands of the tutorials, on invented data under the names that they use. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/cli/data_files.h"
#include "tests/cli/program.h"

TestSuite(tutorial, .timeout = 300);

/* Gives all that they printed as results. */
static const char *follow(const char *page)
{
    static const char prompt[] = "\n$ dfrun ";
    const char *results = "";
    for (const char *at = read_whole(page, NULL); (at = strstr(at, prompt));) {
        at += strlen(prompt);
        results =
            arena_printf(test_arena(), "%s%s", results, dfrun_ok("%.*s", (int)strcspn(at, "\n"), at).out);
    }
    return results;
}

Test(tutorial, of_tables)
{
    write_penguins("penguins.csv", 150, true);
    write_penguins("new.csv", 3, false);
    const char *results = follow("docs/tables.md");
    assert_contains(results, "precision  recall");
    assert_contains(results, "id,predicted_species,p_Adelie,p_Chinstrap,p_Gentoo\nbird 0,Adelie,");
    assert_contains(scratch_read("masses.csv"), "body_mass_g,predicted_body_mass_g\n");
}

Test(tutorial, of_forecasts)
{
    write_sales("sales.csv", 200, 0);
    write_sales("newer.csv", 228, 0);
    write_sales("planned.csv", 207, 7);
    const char *results = follow("docs/forecasts.md");
    assert_contains(results, "last_season_mae");
    assert_contains(results, "date,shop,predicted_sales\n2024-07-19,harbour,");
    assert_contains(scratch_read("backtest.csv"), "date,shop,last_known,sales,predicted_sales\n");
    cr_assert_lt(number_at(last_record("runs/b", "eval"), "mae"),
                 0.8 * number_at(last_record("runs/a", "eval"), "mae"));
}

Test(tutorial, of_pictures)
{
    write_photos("photos", 20);
    write_photos("unsorted", 2);
    size_t size;
    const char *bytes = read_whole(scratch_path("photos/dog/0.jpg"), &size);
    scratch_bytes("rex.jpg", bytes, size);
    scratch_text("pets.csv", "file,weight\n"
                             "photos/cat/0.png,4.1\nphotos/cat/1.png,3.5\nphotos/cat/2.png,5.2\n"
                             "photos/dog/0.jpg,31\nphotos/dog/1.jpg,24.5\nphotos/dog/2.jpg,28\n");
    assert_contains(follow("docs/pictures.md"), "file,predicted_label,p_cat,p_dog\nrex.jpg,dog,");
    assert_contains(scratch_read("sorted.csv"), "\nunsorted/cat/0.png,cat,");
    assert_contains(scratch_read("weights.csv"), "file,predicted_weight\nphotos/cat/0.png,");
}

Test(tutorial, of_segmentation)
{
    write_boxes("photos", "masks", 5);
    write_boxes("more/photos", "more/masks", 2);
    write_boxes("new", "unseen", 2);
    follow("docs/segmentation.md");
    cr_assert_gt(number_at(last_record("run", "eval"), "iou"), 0.8);
    cr_assert(scratch_exists("found/1.png") && scratch_exists("one.png"));
}
