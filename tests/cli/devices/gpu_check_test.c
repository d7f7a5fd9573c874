/* scripts/gpu-check, without PyTorch, and mostly with the CPU as the device. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"

/* Tests start in the repository's root. */
static void prepare(void)
{
    offer_devices();
    char *script = realpath("scripts/gpu-check", NULL);
    cr_assert(script);
    setenv("CHECK", script, 1);
    free(script);
    setenv("SMALL", "1", 1);
    setenv("PYTHON", "false", 1);
}

TestSuite(devices_gpu_check, .init = prepare, .timeout = 600);

static const char *check(const char *variables, const char *arguments, bool passes)
{
    bool has_passed = shell("%s \"$CHECK\" %s >log 2>&1", variables, arguments);
    const char *log = scratch_read("log");
    cr_assert_eq(has_passed, passes, "%s", log);
    return log;
}

/* An executable whose body is these lines of shell. */
static void write_stand_in(const char *name, const char *body)
{
    scratch_text(name, arena_printf(test_arena(), "#!/bin/sh\n%s\n", body));
    cr_assert(shell("chmod +x %s", name));
}

Test(devices_gpu_check, runs_to_its_end_and_fails_without_its_device)
{
    const char *log = check("", "cpu:0", true);
    static const char *const expected[] = {"== kernels",
                                           "== fp32",
                                           "== bf16",
                                           "adam_update",
                                           "conv2d_grad_weight",
                                           "false has no PyTorch",
                                           "gpu-check: cpu:0 passed"};
    for (int k = 0; k < COUNT_OF(expected); k++)
        assert_contains(log, expected[k]);
    assert_contains(check("", "fpga:2", false), "fpga:2 cannot run a step");
    assert_contains(check("", "cpu:0 gpt", false), "there is no part 'gpt'");
}

Test(devices_gpu_check, fails_where_the_cpu_stands_in)
{
    const char *log = check("", "fpga:0 kernels resnet50", false);
    assert_contains(log, "FAILED  a fall-back: the CPU stood in for");
    assert_contains(log, "FAILED  a fall-back: sgd_update runs on the CPU");
}

Test(devices_gpu_check, fails_on_a_librarys_refusal_but_only_notes_its_absence)
{
    write_stand_in("dfrun", "echo 'conv2d  1  0.5  im2col (no cudnn: libcudnn.so.9 was not found)'\n"
                            "echo \"linear  1  0.5  tiled$ONE, gemm$ONE\"");
    const char *log = check("DFRUN=./dfrun ONE=", "cuda:0 kernels gpt2", true);
    static const char note[] = "note: some of this ran with no cudnn: libcudnn.so.9 was not found\n";
    assert_contains(log, note);
    cr_assert_not(strstr(strstr(log, note) + 1, note), "%s", log);
    check("DFRUN=./dfrun ONE=' (no cudnn: attention needs version 9.10.2 or later)'", "cuda:0 gpt2", true);

    log =
        check("DFRUN=./dfrun ONE=' (no cublaslt: status (15), DFRUN_CUBLAS=0 helps)'", "cuda:0 gpt2", false);
    assert_contains(log, "FAILED  a fall-back: no cublaslt: status (15), DFRUN_CUBLAS=0 helps\n");
    assert_contains(log, "failed 1 of the checks");
}

Test(devices_gpu_check, bf16_must_stay_near_fp32_and_repeat_its_bits)
{
    write_stand_in("dfrun", "[ $1 = train ] || exit 0\n"
                            "case $* in *=bf16*) loss=$LOSS ;; *) loss=2 ;; esac\n"
                            "while [ $1 != --out ]; do shift; done\n"
                            "mkdir -p $2 && echo \"{\\\"loss\\\":$loss}\" >$2/metrics.jsonl\n"
                            "echo ${VARIES:+$2} >$2/weights.safetensors");
    check("DFRUN=./dfrun LOSS=2.05", "cuda:0 bf16", true);
    assert_contains(check("DFRUN=./dfrun LOSS=2.07", "cuda:0 bf16", false), "in fp32 by 3.5e-02");
    assert_contains(check("DFRUN=./dfrun LOSS=2 VARIES=1", "cuda:0 bf16", false), "different bits");
}

Test(devices_gpu_check, compares_with_the_fastest_mode_of_pytorch_that_works)
{
    write_stand_in("dfrun", "echo 'step        40.000 ms (median of 30; least 39.000 ms)'\n"
                            "echo 'memory      8.0 GiB planned'");
    write_stand_in("python", "case $* in\n"
                             "-c*) echo 2.0 . ;;\n"
                             "*eager) echo '{\"step_ms\": 100.5, \"step_ms_min\": 1}' ;;\n"
                             "*compiled) echo '{\"step_ms\": 50.0, \"reserved_bytes\": 1610612736}' ;;\n"
                             "*) exit 1 ;;\n"
                             "esac");
    const char *log = check("DFRUN=./dfrun PYTHON=./python", "cuda:0 gpt2", true);
    assert_contains(log, "40.0 ms    8.0 GiB   1.25 times the speed of PyTorch, compiled");
    assert_contains(log, "50.0 ms    1.5 GiB");
    assert_contains(log, "PyTorch, graphs            failed");

    write_stand_in(
        "python",
        "case $* in -c*) echo 2.0 . ;; *eager) echo '{\"step_ms\": 80}' ;; *) exec sleep 900 ;; esac");
    log = check("DFRUN=./dfrun PYTHON=./python LIMIT=3", "cuda:0 gpt2", true);
    assert_contains(log, "2.00 times the speed of PyTorch, eager");
    assert_contains(log, "PyTorch, compiled     out of time");
}

Test(devices_gpu_check, stops_a_part_that_hangs_and_goes_on)
{
    write_stand_in("dfrun", "case $* in *--test*) echo 'so far'; exec sleep 900 ;; esac\n"
                            "echo 'step 40 ms'");
    const char *log = check("DFRUN=./dfrun LIMIT=3", "cuda:0 kernels gpt2", false);
    assert_contains(log, "FAILED  stopped after 3 s, in: ./dfrun devices --test cuda:0");
    assert_contains(log, "so far");
    assert_contains(log, "40.0 ms");
}
