#include "graph/dump/dump.h"
#include "tests/plans/plans.h"

static void expect_dump(const char *model_name, PlanStage stage, const char *dump_name)
{
    Label model = label_printf("tests/rewrite/golden/%s.yaml", model_name);
    Label path = label_printf("tests/rewrite/golden/%s.txt", dump_name);
    Text dump = {0};
    dump_plan(plan_at(design_of("%s", read_whole(model.text, NULL)), PLAN_TRAIN, stage), DUMP_TEXT, &dump);
    cr_expect_str_eq(text_string(&dump), read_whole(path.text, NULL),
                     "if the change is meant: dfrun train %s --dump-graph=%s > %s", model.text,
                     stage_name(stage), path.text);
    text_free(&dump);
}

Test(golden, each_pass_gives_its_dump)
{
    for (PlanStage stage = 0; stage < STAGE_COUNT; stage++)
        expect_dump("model", stage, stage_name(stage));
}

Test(golden, gpus_in_bf16_give_their_dump)
{
    expect_dump("bf16", STAGE_FINAL, "bf16");
}
