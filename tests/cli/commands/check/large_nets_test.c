/* What keeps a large net readable: check's verdict, folded reports and dumps, narrowing, and --expect. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/program.h"

static void write_files(void)
{
    scratch_text(
        "model.yaml",
        "vars: {layers: 40}\n"
        "inputs: {x: {shape: [256]}, y: {classes: 4}}\n"
        "data: {train: {synthetic: 256}}\n"
        "blocks:\n"
        "  layer:\n"
        "    args: {hidden: 512}\n"
        "    net: [{op: linear, name: up, out_features: $hidden}, relu,\n"
        "          {op: linear, name: down, out_features: 256}]\n"
        "net: [{op: layer, name: layers, repeat: $layers}, {op: linear, name: head, out_features: 4},\n"
        "      {op: cross_entropy, in: [head, y]}]\n"
        "train: {batch_size: 64}\n");
    scratch_text("gpus.yaml", "machines: [{count: 2, devices: [{kind: cuda, count: 4, memory: 80GB}]}]");
}

TestSuite(large_nets, .init = write_files, .timeout = 600);

#define CHECK "check model.yaml --no-data "
#define ON_GPUS CHECK "--cluster gpus.yaml "

static int count_of(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

Test(large_nets, the_verdict_comes_first_and_the_report_is_folded)
{
    const char *report = dfrun_ok(ON_GPUS "--strategy data").out;
    cr_assert_eq(strstr(report, "It fits: the fullest device, "), report);
    assert_contains(report, " of its 74.5 GiB.\nThe placement is data parallel 8 ways, on 0-1/cuda:0-3.\n"
                            "By simulation, the step takes ");
    assert_contains(report, "\nlayers.1 ... layers.39  (39 more as layers.0) ");
    cr_assert_lt(count_of(report, "\n"), 25, "%s", report);
    const char *unfolded = dfrun_ok(ON_GPUS "--strategy data --unfold").out;
    assert_contains(unfolded, "\nlayers.17.up ");
    cr_assert(count_of(unfolded, "\n0/cuda:") == 4 && count_of(unfolded, "\n1/cuda:") == 4);
    const Json *json = parse_json(dfrun_ok(ON_GPUS "--strategy data --json").out);
    cr_assert(json_length(json_member(json, "layers")) == 124 &&
              json_length(json_member(json, "devices")) == 8);

    report = dfrun_ok(ON_GPUS "--strategy pipeline --set train.microbatches=8").out;
    assert_contains(report, "The placement is 8 stages, on 0-1/cuda:0-3, in 8 microbatches.\n");
    assert_contains(report, "\nThe devices change at layers.");
    cr_assert_lt(count_of(report, "\n"), 32, "%s", report);

    report = assert_status(dfrun(CHECK "--memory-limit 2M --recompute none"), 4).out;
    cr_assert_eq(strstr(report, "It does not fit: cpu:0 needs "), report);
    report = dfrun_ok(CHECK "--set layers=2").out;
    cr_assert_eq(strstr(report, "layer "), report);
}

Test(large_nets, expect_gates_memory_and_time)
{
    const char *check = ON_GPUS "--strategy data --set layers=2";
    const Json *report = parse_json(dfrun_ok("%s --json", check).out);
    double bytes = number_at(report, "memory_bytes"), milliseconds = number_at(report, "predicted_step_ms");
    dfrun_ok("%s --expect 'memory<=%.0f' --expect 'memory<80GB' --expect 'step_time<%gms' --expect "
             "'step_time>%gus' "
             "--expect 'sent_bytes<1G' --expect ranks==2",
             check, bytes, 1.01 * milliseconds, 990 * milliseconds);
    Ran unmet = dfrun_fails(1, "expected step_time>1m, but step_time is ",
                            "%s --expect 'memory<%.0f' --expect 'step_time>1m'", check, bytes);
    assert_contains(unmet.err, "but memory is ");
    assert_contains(unmet.out, "It fits");
    dfrun_fails(4, "memory", "%s --memory-limit 2M --expect 'ranks==1'", check);
    dfrun_fails(2, "did you mean 'memory'?", "%s --expect 'memroy<5'", check);
    dfrun_fails(2, "takes a size such as", "%s --expect 'memory<80'", check);
    dfrun_fails(2, "takes a time such as", "%s --expect 'step_time<5G'", check);
    dfrun_fails(2, "only memory, step_time and", "%s --expect 'ops<5k'", check);
}

static long read_count(const char *text)
{
    long count = 0;
    for (; *text == ',' || (*text >= '0' && *text <= '9'); text++)
        count = *text == ',' ? count : 10 * count + (*text - '0');
    return count;
}

/* Those on its lines, and those that it says are like them. */
static long count_ops(const char *dump)
{
    static const char more[] = "# ... and ", each[] = "each of the last ";
    long count = 0;
    for (const char *line = dump; *line; line = strchr(line, '\n') + 1) {
        const char *several = strstr(line, each);
        if (*line != '#')
            count++;
        else if (!strncmp(line, more, strlen(more)))
            count += read_count(line + strlen(more)) *
                     (several && several < strchr(line, '\n') ? read_count(several + strlen(each)) : 1);
    }
    return count;
}

Test(large_nets, a_folded_dump_accounts_for_every_op)
{
    static const char *const stages[] = {"placed", "final"};
    for (int k = 0; k < COUNT_OF(stages); k++) {
        Label line =
            label_printf(CHECK "--devices cpu:0,cpu:1,cpu:2 --strategy data --dump-graph=%s", stages[k]);
        const char *folded = dfrun_ok("%s", line.text).out,
                   *unfolded = dfrun_ok("%s --unfold", line.text).out;
        cr_assert_eq(count_ops(folded), count_ops(unfolded));
        cr_assert_lt(4 * count_of(folded, "\n"), count_of(unfolded, "\n"));
        assert_contains(folded, "; all are in layers.0-39");
        cr_assert_eq(json_length(json_member(parse_json(dfrun_ok("%s --json", line.text).out), "ops")),
                     count_ops(unfolded));
    }
}

Test(large_nets, repeats_of_other_sizes_are_not_folded)
{
    const char *dump = dfrun_ok(CHECK "--dump-graph=backward --set 'net.0.hidden=8+$i'").out;
    assert_contains(dump, "folded into");
    for (int layer = 0; layer < 40; layer++)
        assert_contains(dump, label_printf("\nlayers.%d.up f32[64, %d] = ", layer, 8 + layer).text);
}

Test(large_nets, a_dump_narrows_in_every_format)
{
    const char *dump = CHECK "--ranks 2 --strategy data --set train.microbatches=2 --set layers=4";
    const char *narrowly = "--graph-nodes layers.1.up,*.2.relu --graph-rank 1 --graph-microbatch 1";
    const Json *all = json_member(parse_json(dfrun_ok("%s --graph-format json", dump).out), "ops");
    const Json *ops = json_member(parse_json(dfrun_ok("%s %s --json", dump, narrowly).out), "ops");
    const char *text = dfrun_ok("%s %s", dump, narrowly).out;
    const char *dot = dfrun_ok("%s %s --graph-format dot", dump, narrowly).out;
    cr_assert(json_length(ops) >= 4 && json_length(ops) < 20);
    cr_assert(count_ops(text) == json_length(ops) && count_of(dot, " [fillcolor") == json_length(ops));
    for (int k = 0; k < json_length(ops); k++) {
        const Json *op = json_item(ops, k);
        cr_assert(number_at(op, "rank") == 1 && number_at(op, "microbatch") == 1);
        cr_assert(json_same(op, json_item(all, (int)number_at(op, "id"))));
    }
    for (const char *edge = dot; (edge = strstr(edge, "\n  n")); edge++)
        if (edge[4] != 'o')
            assert_contains(dot, label_printf("n%ld [fillcolor", read_count(edge + 4)).text);

    dfrun_fails(2, "did you mean 'layers.1'?", "%s --graph-nodes head,layer.1", dump);
    dfrun_fails(2, "no rank 2; it has 2", "%s --graph-rank 2 --graph-format dot", dump);
    dfrun_fails(2, "no microbatch 2; it has 2", "%s --graph-microbatch 2 --json", dump);
    dfrun_fails(2, "use --dump-graph=expanded or", "%s --graph-microbatch 0 --dump-graph=placed", dump);
    dfrun_fails(2, "no op of those nodes on rank 0",
                "%s --place head=1/cpu:0 --graph-nodes head.weight "
                "--graph-rank 0",
                dump);
}

Test(large_nets, dumps_show_sets_shardings_collectives_and_recomputation)
{
    const char *dump = CHECK "--devices cpu:0,cpu:1 --strategy data --tensor-parallel 2 --set layers=2 "
                             "--set blocks.layer.net.1=layer_norm --recompute all --dump-graph=";
    const char *divided = dfrun_ok("%sdivided", dump).out;
    assert_contains(divided, "\ncpu:0+cpu:1  layers.0.up f32[64, 512]{split on 1} = linear(x, ");
    assert_contains(divided, "is gathered: layer_norm normalises over it");
    assert_contains(divided, "  # recomputed\n");
    const char *json = dfrun_ok("%sdivided --json", dump).out;
    assert_contains(json, "\"read_shardings\": [\"whole\", \"split on 0\", \"split on 0\"]");
    assert_contains(json, "\"gathered\": \"'layers.0.up' is split");
    assert_contains(json, "\"recomputed\": true");
    const char *expanded = dfrun_ok("%sexpanded", dump).out;
    assert_contains(expanded, " = all_gather(layers.0.up@0) members=cpu:0,cpu:1 channel=");
    cr_assert(!strstr(expanded, "sizes=") && !strstr(expanded, "bounds="));
    assert_contains(dfrun_ok("%strees", dump).out, "  # part of all_gather");
    assert_contains(dfrun_ok("%strees --json", dump).out, "\"part_of\": \"all_gather\"");
}
