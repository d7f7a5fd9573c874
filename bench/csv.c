/* Loading a table of 20 numbers a row: time and peak memory for a million rows, and for ten times as many.
 * The files, of 170 MB and 1.7 GB, are written to $TMPDIR and removed. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "data/dataset.h"

enum { COLUMNS = 20, ROWS = 1000000, DISTINCT_ROWS = 10000, TRIALS = 3 };

typedef struct {
    double seconds, processor_seconds;
} Cost;

static bool write_table(const char *path, int64_t rows)
{
    Text block = {0};
    RandomKey key = random_key(0, "table");
    for (int k = 0; k < DISTINCT_ROWS * COLUMNS; k++)
        text_printf(&block, "%.6g%c", 100 * random_normal(key, k), k % COLUMNS == COLUMNS - 1 ? '\n' : ',');
    FILE *file = fopen(path, "w");
    for (int k = 0; file && k < COLUMNS; k++)
        fprintf(file, "c%d%c", k, k == COLUMNS - 1 ? '\n' : ',');
    for (int64_t row = 0; file && row < rows; row += DISTINCT_ROWS)
        fputs(text_string(&block), file);
    text_free(&block);
    return file && !fclose(file);
}

static bool load(const char *path)
{
    Arena arena = {0};
    InputSpec input = {"x", .shape = SHAPE(COLUMNS), .scale = 1};
    for (int k = 0; k < COLUMNS; k++)
        vec_push(&arena, &input.columns, arena_printf(&arena, "c%d", k));
    DataSpec spec = {{&input, 1, 1}, {{SOURCE_CSV, .file = {.path = path}}}};
    Error error;
    if (dataset_open(&(DatasetOptions){.spec = &spec}, &error))
        return true;
    fprintf(stderr, "%s\n", error.message);
    return false;
}

/* The best of a few trials, each a process of its own so that its peak memory is known; zeroed on failure. */
static Cost measure(const char *path, int64_t rows)
{
    double best = 0, processor = 0, peak = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = now_seconds();
        pid_t child = fork();
        if (!child)
            _exit(!load(path));
        int status;
        struct rusage usage;
        if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status)
            return (Cost){0};
        double seconds = now_seconds() - start;
        if (trial && seconds >= best)
            continue;
        best = seconds;
        processor = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                    1e-6 * (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
        peak = 1024 * (double)usage.ru_maxrss;
    }
    printf("%10s rows: %6.2f s (%.2f s of CPU), %s at most, %.2f times the tensor\n", format_count(rows).text,
           best, processor, format_bytes(peak).text, peak / (double)(rows * COLUMNS * sizeof(float)));
    return (Cost){best, processor};
}

int main(void)
{
    Arena arena = {0};
    const char *folder = getenv("TMPDIR");
    char *path = path_join(&arena, folder ? folder : "/tmp", "dfrun-bench-XXXXXX");
    int descriptor = mkstemp(path);
    Cost small = descriptor >= 0 && write_table(path, ROWS) ? measure(path, ROWS) : (Cost){0};
    Cost large = small.seconds && write_table(path, 10 * (int64_t)ROWS) ? measure(path, 10 * (int64_t)ROWS)
                                                                        : (Cost){0};
    if (large.seconds)
        printf("ten times the rows take %.1f times as long (%.1f times the CPU)\n",
               large.seconds / small.seconds, large.processor_seconds / small.processor_seconds);
    else
        fprintf(stderr, "cannot write and load %s; set TMPDIR to a folder with 2 GB free\n", path);
    unlink(path);
    arena_free(&arena);
    return !large.seconds;
}
