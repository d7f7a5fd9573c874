/* `strategy: auto`. Its choices are tested on described clusters, where no measurement can sway them. */
#include <criterion/criterion.h>
#include <glob.h>
#include <string.h>

#include "tests/cli/models.h"
#include "tests/cli/program.h"
#include "tests/cli/ranks_workers.h"

TestSuite(automatic, .timeout = 600);

#define GPU "kind: cuda, flops: 1T, bandwidth: 1T, overhead: 1ns"
#define QUICK "{latency: 1us, rate: 1T}"
#define SLOW "{latency: 10us, rate: 1G}"

/* Eight equal layers of 4 MiB, with 24 MFLOP for each row of a step. */
static void write_deep_model(void)
{
    scratch_text("model.yaml", "inputs: {x: {shape: [1024]}, y: {shape: [1024]}}\n"
                               "data: {train: {synthetic: 64}}\n"
                               "blocks:\n"
                               "  residual:\n"
                               "    net: [{op: linear, name: fc, out_features: 1024}, tanh, "
                               "{op: add, in: [x, tanh]}]\n"
                               "net:\n"
                               "  - {op: residual, name: body, in: x, repeat: 8}\n"
                               "  - {op: mse_loss, in: [body, y]}\n"
                               "train: {batch_size: 256, steps: 2, optimizer: {type: adam}}\n");
}

static const Json *check_on(const char *cluster, const char *flags)
{
    write_deep_model();
    scratch_text("cluster.yaml", cluster);
    return parse_json(dfrun_ok("check model.yaml --no-data --json --cluster cluster.yaml %s", flags).out);
}

static const char *text_of(const Json *json)
{
    Text text = {0};
    json_write(&text, json, JSON_SHORT_DIGITS);
    char *result = arena_string(test_arena(), text_string(&text)), *to = result;
    text_free(&text);
    for (const char *at = result; *at; at++)
        if (*at != '"' && *at != ' ')
            *to++ = *at;
    *to = '\0';
    return result;
}

static const Json *choice_of(const Json *report, const char *key)
{
    return json_member(json_member(report, "auto"), key);
}

static void assert_chosen(const Json *report, const char *stages)
{
    cr_assert_str_eq(text_of(json_member(choice_of(report, "chosen"), "stages")), stages);
}

Test(automatic, shares_rows_by_speed_and_leaves_out_what_would_slow_it)
{
    assert_chosen(check_on("machines: [{devices: [{" GPU ", count: 2, link: " QUICK "}]}]", ""),
                  "{body.0.fc:[cuda:0,cuda:1]}");
    assert_chosen(check_on("machines: [{devices: [{" GPU ", link: " QUICK "},"
                           " {kind: cuda, flops: 3T, bandwidth: 3T, overhead: 1ns, link: " QUICK "},"
                           " {kind: cpu, flops: 1G, link: " SLOW "}]}]",
                           ""),
                  "{body.0.fc:[cuda:0,cuda:1*3]}");
    const Json *report = check_on("{network: " SLOW ", machines: [{count: 2, devices: [{" GPU "}]}]}",
                                  "--set train.microbatches=1");
    assert_chosen(report, "{body.0.fc:[0/cuda:0]}");
    cr_assert_eq(number_at(report, "ranks"), 1);
    assert_contains(json_as_text(choice_of(report, "advice")),
                    ", a pipeline of 2 stages on 2 devices would be");
}

Test(automatic, cuts_pipelines_where_gradients_would_be_slow_to_travel)
{
    const char *flags = "--batch-size 512 --set train.microbatches=16";
    assert_chosen(check_on("{network: " SLOW ", machines: [{count: 2, devices: [{" GPU "}]}]}", flags),
                  "{body.0.fc:[0/cuda:0],body.4.fc:[1/cuda:0]}");
    assert_chosen(check_on("{network: " SLOW ", machines: [{devices: [{kind: cuda, flops: 200G}]},"
                           " {devices: [{kind: cuda, flops: 600G}]}]}",
                           flags),
                  "{body.0.fc:[0/cuda:0],body.2.fc:[1/cuda:0]}");
    assert_chosen(check_on("{network: " SLOW ", machines: [{count: 2, devices: [{" GPU
                           ", count: 2, link: " QUICK "}]}]}",
                           flags),
                  "{body.0.fc:[0/cuda:0,0/cuda:1],body.4.fc:[1/cuda:0,1/cuda:1]}");
}

Test(automatic, simulates_what_can_be_worked_out_by_hand)
{
    const char *ideal =
        "machines: [{devices: [{kind: cuda, count: 2, flops: 1T, bandwidth: 1e20, overhead: 1e-12,"
        " link: {latency: 1e-12, rate: 1e20}}]}]";
    /* 23 products: the first layer's input needs no gradient. */
    double whole = 1e3 * 23 * 2 * 256 * 1024 * 1024 / 1e12;
    cr_assert_float_eq(number_at(check_on(ideal, "--devices cuda:0"), "predicted_step_ms"), whole, 1e-3);
    cr_assert_float_eq(number_at(check_on(ideal, "--strategy data"), "predicted_step_ms"), whole / 2, 1e-3);
    /* The second stage has 12 products and never waits. The first stage's 11 for one microbatch come on top,
     * but for one that overlaps with the second's last weight gradient. */
    const Json *staged =
        check_on(ideal, "--set train.microbatches=4 --set 'placement.stages={body: cuda:0, body.4: cuda:1}'");
    cr_assert_float_eq(number_at(staged, "predicted_step_ms"), whole * (12 + 10.0 / 4) / 23, 1e-3);
}

Test(automatic, honours_pins_and_weights)
{
    const char *cluster = "{network: " SLOW ", machines: [{count: 2, devices: [{" GPU "}]}]}";
    const Json *layers = json_member(check_on(cluster, "--place body.7.fc=1/cuda:0"), "layers");
    int pinned = 0;
    for (int k = 2; k < json_length(layers); k++) {
        const char *name = json_as_text(json_member(json_item(layers, k), "name"));
        bool is_pinned = !strcmp(name, "body.7.fc") || !strcmp(name, "body.7.tanh");
        pinned += is_pinned;
        if (is_pinned)
            cr_assert_str_eq(json_as_text(json_member(json_item(layers, k), "devices")), "1/cuda:0");
    }
    cr_assert_eq(pinned, 2);
    cr_assert_null(json_member(check_on(cluster, "--devices 0/cuda:0*2,1/cuda:0"), "auto"));
}

Test(automatic, fits_unequal_memories)
{
    const Json *report = check_on("machines: [{devices: [{" GPU ", memory: 1G, link: " QUICK "}, {" GPU
                                  ", memory: 4G, link: " QUICK "}]}]",
                                  "--batch-size 8192 --set train.microbatches=1 --recompute none");
    cr_assert_eq(number_at(choice_of(report, "chosen"), "devices"), 2);
    const Json *small = json_item(json_member(report, "devices"), 0);
    cr_assert_leq(number_at(small, "weights_bytes") + number_at(small, "optimizer_bytes") +
                      number_at(small, "working_bytes"),
                  256 << 20);
}

Test(automatic, leaves_out_a_device_with_too_little_memory)
{
    assert_chosen(check_on("machines: [{devices: [{kind: cuda, flops: 20T, memory: 10M},"
                           " {kind: cuda, flops: 5T, memory: 1G}]}]",
                           ""),
                  "{body.0.fc:[cuda:1]}");
    assert_chosen(check_on("machines: [{devices: [{" GPU ", memory: 1M}, {" GPU
                           ", count: 2, memory: 600M}]}]",
                           "--batch-size 16 --tensor-parallel 1"),
                  "{body.0.fc:[cuda:1],body.4.fc:[cuda:2]}");
}

Test(automatic, reads_units_as_data_sheets_write_them)
{
    const char *const spellings[][3] = {{"2e-5", "1.25e9", "2e12"},
                                        {"20 \u03bcs", "10 Gbps", "2 TFLOPS"},
                                        {"20us", "10Gb/s", "2000 GFLOP/s"}};
    double plain = 0;
    for (int k = 0; k < COUNT_OF(spellings); k++) {
        const char *cluster = arena_printf(
            test_arena(),
            "{network: {latency: %s, rate: %s}, machines: [{count: 2, devices: [{kind: cuda, flops: %s}]}]}",
            spellings[k][0], spellings[k][1], spellings[k][2]);
        double step = number_at(check_on(cluster, "--strategy data --memory-limit 1gb"), "predicted_step_ms");
        plain = k ? plain : step;
        cr_assert_float_eq(step, plain, 1e-6, "%s", cluster);
    }
}

Test(automatic, tells_when_microbatches_are_too_small_to_share)
{
    const char *small = "--batch-size 64 --set train.microbatches=64";
    const Json *report = check_on("machines: [{devices: [{kind: cuda, count: 2, flops: 1G, bandwidth: 100T,"
                                  " overhead: 1ns, link: {latency: 3ms, rate: 1T}}]}]",
                                  small);
    assert_contains(text_of(json_member(json_member(report, "auto"), "advice")),
                    "withtrain.microbatches:1,dataparallel");
    const char *check = "check model.yaml --no-data --strategy data --devices cuda:0,cuda:1";
    assert_contains(dfrun_ok("%s %s", check, small).err,
                    "cuda:1 gets no samples, since a microbatch has only 1");
    cr_assert_null(strstr(dfrun_ok("%s --batch-size 3 --set train.microbatches=2", check).err, "no samples"));
    dfrun_fails(4, "make the net or its samples smaller", "%s --memory-limit 513M %s", check, small);
}

Test(automatic, shortens_long_lists_of_devices)
{
    write_deep_model();
    scratch_text("cluster.yaml", "machines: [{count: 4, devices: [{kind: cuda, count: 8}]}]");
    assert_contains(dfrun_ok("check model.yaml --no-data --cluster cluster.yaml --strategy data").out,
                    " 0-3/cuda:0-7 ");
}

static const Conditions own_cache = {.environment = {"XDG_CACHE_HOME=cache"}};

Test(automatic, splits_a_net_that_fits_no_device_and_trains_it)
{
    write_deep_model();
    const char *train = "train model.yaml --batch-size 16 --log-every 1";
    dfrun_ok("%s --out one", train);
    dfrun_fails(4, "cpu:0 needs", "%s --memory-limit 120M", train);
    Ran ran = dfrun_under(own_cache, "%s --out cut --devices cpu:0,cpu:1 --memory-limit 120M", train);
    assert_contains(assert_status(ran, 0).err, "auto chose");
    assert_same_records("one", "cut", 1e-5);
    ran = dfrun_under(own_cache, "%s --devices cpu:0,cpu:1 --memory-limit 20M", train);
    assert_contains(assert_status(ran, 4).err, "no placement fits");
    assert_status(dfrun_under(own_cache, "check model.yaml --devices cpu:0,cpu:1 --memory-limit 20M"), 4);
}

static const char *check_small(const char *flags)
{
    Ran ran = dfrun_under(own_cache, "check model.yaml --strategy auto %s", flags);
    return assert_status(ran, 0).out;
}

Test(automatic, measures_once_and_only_what_it_must)
{
    write_small_model();
    cr_assert_null(strstr(check_small(""), "speeds"));
    assert_contains(check_small("--devices cuda:5,cuda:6"), "typical of their kinds");
    assert_contains(check_small("--peers 127.0.0.1:1"), "typical of their kinds");
    cr_assert_not(scratch_exists("cache/dfrun"));
    assert_contains(check_small("--ranks 2"), "measured just now");

    glob_t files;
    cr_assert_eq(glob(scratch_path("cache/dfrun/speeds-*"), 0, NULL, &files), 0);
    const char *path = strstr(files.gl_pathv[0], "cache/dfrun");
    char *cache = arena_string(test_arena(), scratch_read(path)), *busy = strstr(cache, "\"busy\"");
    assert_contains(cache, ", sealed;");
    /* Other tests may have been in the way, and an idle moment would then measure again. */
    if (busy)
        busy[1] = '_';
    scratch_text(path, cache);
    assert_contains(check_small("--ranks 2"), "measured earlier");
    scratch_text(path, "{\"figures\": [1");
    globfree(&files);
    assert_contains(check_small("--ranks 2"), "measured just now");
}

Test(automatic, measures_workers_asks_for_their_memory_and_gives_the_numbers_of_one_device)
{
    write_stateful_model();
    dfrun_ok("train model.yaml --out one");
    Worker worker = start_worker();
    Ran ran = dfrun_under(own_cache, "train model.yaml --strategy auto --out far --peers %s", worker.address);
    assert_contains(assert_status(ran, 0).err, "auto chose");
    assert_same_run("one", "far", 1e-4);

    /* The speeds are known by now, but memory is asked for each time. No sanitizer can live under a limit. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    program_signal(worker.program, SIGKILL);
    program_wait(worker.program);
    program_await_output(program_start((Conditions){.address_space = 900 << 20},
                                       "worker --threads 1 --listen %s", worker.address),
                         "listening on ");
    scratch_text("large.yaml", "inputs: {x: {shape: [16384]}}\n"
                               "net: [{op: linear, out_features: 16384}, mean_loss]\n");
    ran = dfrun_under(own_cache, "bench large.yaml --peers %s --memory-limit 1G", worker.address);
    assert_contains(assert_status(ran, 4).err, "on 1/cpu:0, which has 900.0 MiB");
#endif
}

Test(automatic, leaves_the_last_peers_alone_if_they_get_no_work)
{
    write_small_model();
    dfrun_ok(
        "train model.yaml --strategy auto --peers %s,127.0.0.1:1 --set 'placement.stages={hidden: 1/cpu}' "
        "--set placement.chosen_among=cpu",
        start_worker().address);
}

Test(automatic, keeps_its_choice_while_the_devices_stay)
{
    write_deep_model();
    scratch_text("quick.yaml", "machines: [{devices: [{kind: cpu, count: 2, link: " SLOW "}]}]");
    const char *train = "train model.yaml --batch-size 16 --steps 4 --resume --memory-limit 120M";
    dfrun_ok("%s --out whole --cluster quick.yaml", train);
    dfrun_ok("%s --out run --cluster quick.yaml --stop-after 1", train);
    assert_contains(scratch_read("run/model.yaml"), "chosen_tensor_parallel: 2");
    Ran ran = dfrun_under(own_cache, "%s --out run --devices cpu:0,cpu:1", train);
    assert_contains(assert_status(ran, 0).err, "keeps this run's placement: cpu:0,cpu:1");
    assert_same_run("whole", "run", 0);
    assert_status(dfrun_under(own_cache, "train run/model.yaml --out again"), 0);
    assert_same_run("whole", "again", 0);
    cr_assert_not(scratch_exists("cache/dfrun"));
    ran = dfrun_ok("check run/model.yaml --devices cpu:1 --memory-limit 1G");
    cr_assert_null(strstr(ran.out, "cpu:0"));
}

Test(automatic, chooses_again_only_if_its_choice_no_longer_fits)
{
    write_deep_model();
    /* Alone, a CPU device has the other's memory too. */
    scratch_text("halves.yaml",
                 "machines: [{devices: [{kind: cpu, count: 2, memory: 120M, link: {latency: 1s}}]}]");
    const char *train = "train model.yaml --batch-size 16 --steps 4 --resume --out run --cluster halves.yaml";
    assert_contains(dfrun_ok("%s --stop-after 1", train).err, "auto chose one device");
    Ran ran = dfrun_ok("%s --stop-after 2", train);
    assert_contains(ran.err, "keeps this run's placement: cpu:0");
    cr_assert_null(strstr(ran.err, "again"));

    ran = dfrun_ok("train run/model.yaml --out tight --cluster halves.yaml --memory-limit 120M");
    assert_contains(ran.err, "auto chooses again, since with its earlier choice cpu:0 needs");
    assert_contains(scratch_read("tight/model.yaml"), "'cpu:1']\n  chosen_among");
}

Test(automatic, names_what_is_wrong_with_stages_and_clusters)
{
    static const struct {
        const char *cluster, *flags, *message;
    } cases[] = {
        {"machines: []", "", "cluster.yaml:1:1: error: a cluster needs 'machines'"},
        {"machines: [{count: 2}]", "", "a machine needs 'devices'"},
        {"machines: [{devices: [{count: 2}]}]", "", "a device needs a 'kind'"},
        {"machines: [{devices: [{kind: cude}]}]", "", "did you mean 'cuda'"},
        {"machines: [{devices: [{kind: cuda, flop: 1T}]}]", "", "did you mean 'flops'"},
        {"machines: [{devices: [{kind: cuda, memory: lots}]}]", "", "600M or 16GiB"},
        {"machines: [{devices: [{kind: cuda, overhead: 0}]}]", "", "above 0"},
        {"machines: [{devices: [{kind: cuda, overhead: 5}]}]", "", "'overhead' needs a unit after 5"},
        {"machines: [{devices: [{kind: cuda, flops: 15}]}]", "", "'flops' needs a unit after 15"},
        {"machines: [{devices: [{kind: cuda}]}]", "--memory-limit 2", "needs a unit after 2"},
        {"machines: [{count: 1024, devices: [{kind: cuda, count: 1024}]}]", "", "at most"},
        {"machines: [{devices: [{kind: cuda}]}]", "--ranks 2", "only 1 machine"},
        {"machines: [{devices: [{kind: cuda}]}]", "--devices cuda:1", "the cluster lacks"},
        {"machines: [{devices: [{kind: cpu}]}]", "--set 'placement.stages={bdy: cpu}'",
         "did you mean 'body'"},
        {"machines: [{devices: [{kind: cpu}]}]", "--set 'placement.stages={body.3: cpu, body.1: cpu}'",
         "in the net's order"},
    };
    write_deep_model();
    for (int k = 0; k < COUNT_OF(cases); k++) {
        scratch_text("cluster.yaml", cases[k].cluster);
        dfrun_fails(2, cases[k].message, "check model.yaml --cluster cluster.yaml %s", cases[k].flags);
    }
}
