/* The models that ship in configs/. Tests start in the repository's root. */
#include <criterion/criterion.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

TestSuite(configs, .timeout = 600);

/* Flags that let a large net train in a moment. It is still checked at its full size. */
static const char *shrink(const char *path)
{
    static const struct {
        const char *name, *flags;
    } large[] = {
        {"resnet18.yaml", "--set size=32 --batch-size 2 --set 'units=[1, 1, 1, 1]'"},
        {"resnet50.yaml", "--set size=32 --batch-size 2 --set 'units=[1, 1, 1, 1]'"},
        {"finetune.yaml", "--set size=32 --batch-size 2"},
        {"gpt2.yaml", "--set context=4 --batch-size 4 --set width=12 --set layers=2"},
    };
    for (int k = 0; k < COUNT_OF(large); k++)
        if (!strcmp(strrchr(path, '/') + 1, large[k].name))
            return large[k].flags;
    return "";
}

Test(configs, each_passes_check_and_trains_without_a_warning)
{
    glob_t found;
    cr_assert(!glob("configs/*.yaml", 0, NULL, &found));
    for (size_t k = 0; k < found.gl_pathc; k++) {
        char *path = realpath(found.gl_pathv[k], NULL);
        /* These stand in for the classes that it finds among the user's pictures. */
        const char *classes = strstr(found.gl_pathv[k], "finetune") ? "--set inputs.label.classes=3" : "";
        Ran checked = dfrun_ok("check '%s' --no-data %s", path, classes);
        Ran trained =
            dfrun_ok("train '%s' --json --steps 3 --batch-size 32 --set 'data.train={synthetic: 64}' "
                     "--set 'data.eval={synthetic: 8}' %s %s",
                     path, classes, shrink(path));
        cr_assert(!strstr(checked.err, "warning") && !strstr(trained.err, "warning"), "%s: %s", path,
                  trained.err);
        cr_assert_eq(number_at(parse_json(trained.out), "step"), 3, "%s", path);
        free(path);
    }
    globfree(&found);
}

Test(configs, the_language_models_learn_to_go_on_with_a_text)
{
    static const char *const models[][2] = {{"configs/lstm.yaml", "hidden=64"},
                                            {"configs/llama.yaml", "width=32"}};
    const char *text = "";
    for (int k = 0; k < 200; k++)
        text = arena_printf(test_arena(), "%sabracadabra ", text);
    scratch_text("t.txt", text);
    for (int k = 0; k < COUNT_OF(models); k++) {
        char *path = realpath(models[k][0], NULL);
        dfrun_ok(
            "train '%s' --set text=t.txt --set context=16 --set layers=1 --set %s --steps 400 --threads 1 "
            "--out run%d",
            path, models[k][1], k);
        assert_contains(dfrun_ok("generate run%d --prompt abrac --length 18 --temperature 0", k).out,
                        "abracadabra abracadabra");
        free(path);
    }
}
