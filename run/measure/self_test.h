/* `dfrun devices --test`: tiny built-in models, which together use every kernel, are trained and evaluated on
 * a device and on the CPU, and must give the same numbers. */
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "graph/plan.h"

/* Rounding stays more than ten times below this. */
#define SELF_TEST_TOLERANCE 2e-4
/* Rounding to bf16 stays several times below this, and a wrong gradient several times above. */
#define SELF_TEST_BF16_TOLERANCE 3e-2

typedef struct {
    const char *name;
    const char *inputs, *net, *train; /* the insides of a model's sections, in YAML's flow style */
    bool is_bf16;                     /* on the device; the CPU always has fp32 */
    bool decodes; /* in place of training, it fills a cache of keys and values, which is compared */
} SelfTest;

extern const SelfTest self_tests[];
extern const int self_test_count;

typedef struct {
    /* The largest error, relative to a loss or to how far a tensor moved; infinite if a number is not
     * finite. */
    double difference;
    const char *worst;       /* the loss, metric or tensor that shows it */
    StringVec kernels;       /* the ops that the device ran itself */
    StringVec methods;       /* the methods that it ran them by, for all of them together */
    StringVec cpu_fallbacks; /* the ops that the CPU ran for it */
} SelfTestResult;

/* Blocks. Opens an accelerator and closes it again, so that a reason that every test would give comes once.
 */
bool self_test_can_open(Arena *arena, Place place, Error *error);

/* Blocks. Fails if either run does. `device` is a name such as "cuda:0"; the result lives in the arena. */
bool self_test_run(Arena *arena, const SelfTest *test, const char *device, int64_t threads,
                   SelfTestResult *result, Error *error);
