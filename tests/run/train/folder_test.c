#include "run/train/folder.h"

#include <criterion/criterion.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/support/scratch.h"

static void enter_scratch(void)
{
    cr_assert(!chdir(scratch_path(".")));
}

TestSuite(folder, .init = enter_scratch, .timeout = 60);

static Folder *open_folder(const char *path, const char *model_name)
{
    Error error;
    Folder *folder = folder_open(path, model_name, &error);
    cr_assert(folder, "%s", error.message);
    return folder;
}

Test(folder, a_new_run_is_numbered_after_the_highest_of_its_name)
{
    scratch_text("runs/a_b-7/notes", "");
    scratch_text("runs/a_b-90-old/notes", "");
    scratch_text("runs/a_bc-50/notes", "");
    Folder *folder = open_folder(NULL, "a/b");
    cr_assert_str_eq(folder_path(folder), "runs/a_b-8");
    folder_close(folder);
    cr_assert(!path_exists("runs/a_b-8"), "a run that never began left its folder");
}

Test(folder, is_locked_until_it_is_closed)
{
    Error error;
    Folder *first = open_folder("run", "model");
    cr_assert_null(folder_open("run", "model", &error));
    assert_contains(error.message, "another dfrun");
    cr_assert(path_exists("run/metrics.jsonl"));
    folder_close(first);
    folder_close(open_folder("run", "model"));
}

Test(folder, keeps_the_records_that_it_is_told_to_and_adds_to_them)
{
#define KEPT "{\"split\": \"train\", \"step\": 4, \"lr\": 1}\n{\"split\": \"eval\", \"step\": 5}\n"
    scratch_text("run/metrics.jsonl", KEPT "{\"split\": \"train\", \"step\": 8, \"lr\": 1}\n{\"spl");
    Error error;
    Folder *folder = open_folder("run", "model");
    Setup setup;
    cr_assert(setup_from_text(&setup, "inputs: {x: {shape: [1]}}\nnet: [relu]", &error));
    cr_assert(folder_holds_run(folder) && folder_prepare_run(folder, &setup, false, &error) &&
              folder_begin_run(folder, 2, &error));
    cr_assert_eq(folder_last_step(folder), 4);
    Json *record = json_new_object();
    json_put(record, "split", json_new_text("eval"));
    folder_add_record(folder, record);
    cr_assert(folder_flush(folder, &error));
    cr_assert_eq(folder_record_count(folder), 3);
    cr_assert_str_eq(read_whole("run/metrics.jsonl", NULL), KEPT "{\"split\": \"eval\"}\n");
    json_free(record);
    folder_close(folder);
    setup_close(&setup);
}
