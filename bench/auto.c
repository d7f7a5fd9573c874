/* How well `strategy: auto` chooses and predicts: its plan against one device, `data` and `pipeline`, in
 * turns. Usage: bench-auto DFRUN MODEL [--batch-size N] MODEL ... */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"

enum { ROUNDS = 3, MOST_WORDS = 16 };
/* A variant that is this many times slower than `auto` is timed only once. */
static const double RETIME_WITHIN = 2;

typedef struct {
    const char *title;
    const char *flag, *value;
    const char *steps; /* to time; NULL: a second's */
} Hardware;

static const Hardware hardware[] = {
    {"two CPU devices", "--devices", "cpu:0,cpu:1", NULL},
    {"two ranks", "--ranks", "2", NULL},
    {"CPU and OpenCL", "--devices", "cpu:0,opencl:0", "1"},
};

typedef struct {
    const char *path;
    const char *batch; /* NULL: the file's */
} Workload;

typedef enum { AUTO, ONE_DEVICE, DATA, PIPELINE, VARIANT_COUNT } Variant;
static const char *const strategies[] = {"auto", "data", "data", "pipeline"};

/* NULL if it fails, as it does without the devices. */
static Json *run_for_json(const char *const *words)
{
    FILE *output = tmpfile();
    pid_t child = output ? fork() : -1;
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        execv(words[0], (char *const *)words);
        _exit(127);
    }
    static char bytes[1 << 20];
    int status = 1;
    bool ok = child > 0 && waitpid(child, &status, 0) == child && !status && !fseek(output, 0, SEEK_SET);
    Error error;
    Json *report = ok ? json_parse(bytes, fread(bytes, 1, sizeof bytes, output), "bench", &error) : NULL;
    if (output)
        fclose(output);
    return report;
}

static Json *time_step(const char *dfrun, Workload model, const Hardware *on, Variant variant)
{
    const char *words[MOST_WORDS] = {dfrun,     "bench",      model.path,         "--json",
                                     "--quiet", "--strategy", strategies[variant]};
    int count = 7;
    words[count++] = variant == ONE_DEVICE ? "--devices" : on->flag;
    words[count++] = variant == ONE_DEVICE ? "cpu:0" : on->value;
    if (model.batch) {
        words[count++] = "--batch-size";
        words[count++] = model.batch;
    }
    if (on->steps && variant >= DATA) {
        words[count++] = "--steps";
        words[count++] = on->steps;
    }
    return run_for_json(words);
}

static double number_in(const Json *object, const char *key)
{
    double number;
    return json_as_number(json_member(object, key), &number) ? number : NAN;
}

static void compare(const char *dfrun, Workload model, const Hardware *on)
{
    double ms[VARIANT_COUNT] = {INFINITY, INFINITY, INFINITY, INFINITY}, predicted = NAN;
    Label choice = {""};
    for (int round = 0; round < ROUNDS; round++) {
        for (int k = 0; k < VARIANT_COUNT; k++) {
            if (round && ms[k] > RETIME_WITHIN * ms[AUTO])
                continue;
            Json *report = time_step(dfrun, model, on, k);
            if (!report) {
                printf("| %s | %s | not run | | | | | | | |\n", model.path, on->title);
                return;
            }
            ms[k] = fmin(ms[k], number_in(report, "step_ms"));
            const Json *chosen = json_member(json_member(report, "auto"), "chosen");
            if (chosen) {
                predicted = number_in(chosen, "step_ms");
                choice = label_printf("%s", json_as_text(json_member(chosen, "placement")));
            }
            json_free(report);
        }
    }
    double best = fmin(ms[ONE_DEVICE], fmin(ms[DATA], ms[PIPELINE]));
    printf("| %s | %s | %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f | %.2f |\n", model.path, on->title,
           choice.text, predicted, ms[AUTO], ms[ONE_DEVICE], ms[DATA], ms[PIPELINE], ms[AUTO] / best,
           predicted / ms[AUTO]);
}

int main(int count, char **arguments)
{
    if (count < 3) {
        fprintf(stderr, "usage: bench-auto DFRUN MODEL [--batch-size N] MODEL ...\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("| net | on | auto chose | predicted, ms | auto | one device | data | pipeline | auto / best | "
           "predicted / auto |\n| --- | --- | --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |\n");
    for (int k = 0; k < COUNT_OF(hardware); k++) {
        for (int word = 2; word < count; word++) {
            Workload model = {arguments[word], NULL};
            if (word + 2 < count && !strcmp(arguments[word + 1], "--batch-size")) {
                word += 2;
                model.batch = arguments[word];
            }
            compare(arguments[1], model, &hardware[k]);
        }
    }
    return 0;
}
