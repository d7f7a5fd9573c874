#include "graph/dump.h"
#include "tests/plans/plans.h"

Test(golden, each_pass_gives_its_dump)
{
    Design design = design_of("%s", read_whole("tests/rewrite/golden/model.yaml", NULL));
    for (PlanStage stage = 0; stage < STAGE_COUNT; stage++) {
        Label path = label_printf("tests/rewrite/golden/%s.txt", stage_name(stage));
        Text dump = {0};
        dump_plan(plan_at(design, PLAN_TRAIN, stage), DUMP_TEXT, &dump);
        cr_expect_str_eq(
            text_string(&dump), read_whole(path.text, NULL),
            "if the change is meant: dfrun train tests/rewrite/golden/model.yaml --dump-graph=%s > %s",
            stage_name(stage), path.text);
        text_free(&dump);
    }
}
