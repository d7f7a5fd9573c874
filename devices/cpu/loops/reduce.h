/* Sums and maxima of a formula's results, which exist only a span at a time. */
#pragma once

#include "devices/cpu/loops/interpreter.h"

/* The results of positions begin … end-1 are in their stages. */
typedef struct {
    Machine machine;
    int64_t begin, end;
} Terms;

/* The first result of `count` positions. It evaluates ahead, up to `limit`, so that short runs share a
 * span. */
INLINE const float *terms_at(Terms *terms, int64_t at, int64_t count, int64_t limit)
{
    if (at < terms->begin || at + count > terms->end) {
        terms->begin = at;
        terms->end = min_i64(at + SPAN, limit);
        evaluate_span(&terms->machine, at, terms->end - at);
    }
    return stage_of(&terms->machine, terms->machine.job->input_count) + (at - terms->begin);
}

INLINE double empty_total(const ReduceJob *job)
{
    return job->is_max ? -INFINITY : 0;
}

INLINE double combined(bool is_max, double total, double term)
{
    if (is_max)
        return total > term || isnan(total) ? total : term;
    return total + term;
}

static void put_result(const ReduceJob *job, int64_t index, double total)
{
    if (job->channels) {
        if (index % job->padded_channels >= job->channels)
            return;
        index = index / job->padded_channels * job->channels + index % job->padded_channels;
    }
    if (job->is_double)
        ((double *)job->out)[index] = total * job->factor;
    else
        ((float *)job->out)[index] = (float)(total * job->factor);
}

INLINE void put_part(const ReduceJob *job, int64_t index, int64_t part, double total)
{
    if (job->parts > 1)
        job->partials[index * job->parts + part] = total;
    else
        put_result(job, index, total);
}

/* Takes neighbouring terms into one total. */
INLINE double fold_run(bool is_max, double total, const float *terms, int64_t count)
{
    int64_t whole = count / LANES * LANES;
    if (whole && is_max) {
        Floats best = load(terms);
        for (int64_t at = LANES; at < whole; at += LANES)
            best = maximum(best, load(terms + at));
        for (int lane = 0; lane < LANES; lane++)
            total = combined(true, total, best[lane]);
    } else if (whole) {
        Doubles sums = {0};
        for (int64_t at = 0; at < whole; at += LANES)
            sums += TO_DOUBLES(load(terms + at));
        for (int lane = 0; lane < LANES; lane++)
            total += sums[lane];
    }
    for (int64_t at = whole; at < count; at++)
        total = combined(is_max, total, terms[at]);
    return total;
}

/* Takes `lines` lines of terms into a total for each column. */
INLINE void fold_lines(bool is_max, Doubles *totals, const float *terms, int64_t lines, int64_t width)
{
    for (int64_t column = 0; column < width; column += LANES, totals++) {
        if (!is_max) {
            add_vectors(totals, terms + column, lines, width, LANES);
            continue;
        }
        Floats best = TO_FLOATS(*totals);
        for (int64_t line = 0; line < lines; line++)
            best = maximum(best, load(terms + line * width + column));
        *totals = TO_DOUBLES(best);
    }
}

/* Lines begin … end-1 of all outer · length, and no position from `limit` on. */
typedef struct {
    int64_t outer, column, part;
    int64_t begin, end, limit;
} ReduceTask;

INLINE void reduce_runs(const ReduceJob *job, Terms *terms, ReduceTask task)
{
    const int results = job->formula.result_count;
    double totals[2] = {empty_total(job), empty_total(job)};
    for (int64_t at = task.begin, count; at < task.end; at += count) {
        const float *run = terms_at(terms, at, 1, task.limit);
        count = min_i64(task.end, terms->end) - at;
        for (int k = 0; k < results; k++)
            totals[k] = fold_run(job->is_max, totals[k], run + k * (SPAN + LANES), count);
    }
    for (int k = 0; k < results; k++)
        put_part(job, task.outer * results + k, task.part, totals[k]);
}

INLINE void reduce_lines(const ReduceJob *job, Terms *terms, ReduceTask task)
{
    const int64_t inner = job->inner, width = min_i64(SPAN, inner - task.column);
    Doubles totals[SPAN / LANES];
    for (int64_t k = 0; k * LANES < width; k++)
        totals[k] = (Doubles){0} + empty_total(job);
    for (int64_t line = task.begin, lines; line < task.end; line += lines) {
        int64_t at = line * inner + task.column;
        const float *first = terms_at(terms, at, width, width == inner ? task.limit : at + width);
        lines = min_i64(task.end - line, (terms->end - at) / width);
        fold_lines(job->is_max, totals, first, lines, width);
    }
    for (int64_t k = 0; k < width; k++)
        put_part(job, task.outer * inner + task.column + k, task.part, totals[k / LANES][k % LANES]);
}

INLINE ReduceTask reduce_task(const ReduceJob *job, int64_t length, int64_t task)
{
    int64_t spans = divide_up(job->inner, SPAN);
    if (spans == 1 && job->parts == 1)
        return (ReduceTask){task, .begin = task * length, .end = (task + 1) * length};
    int64_t part = task % job->parts, span = task / job->parts % spans, outer = task / job->parts / spans;
    return (ReduceTask){outer, span * SPAN, part, outer * length + length * part / job->parts,
                        outer * length + length * (part + 1) / job->parts};
}

static void loop_reduce(const void *data, Tasks tasks)
{
    const ReduceJob *job = data;
    if (tasks.begin == tasks.end)
        return;
    int64_t length = job->length;
    if (job->valid_rows)
        length = max_i64(0, min_i64(length, (*job->valid_rows - job->first_row) * job->row_length));
    Terms terms = {start_machine(&job->formula, tasks.thread)};
    for (int k = job->formula.input_count; k < job->formula.input_count + job->formula.result_count; k++)
        terms.machine.slots[k] = (Slot){stage_of(&terms.machine, k), -1};
    int64_t limit = reduce_task(job, length, tasks.end - 1).end * job->inner;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        ReduceTask task = reduce_task(job, length, index);
        task.limit = limit;
        if (job->inner == 1)
            reduce_runs(job, &terms, task);
        else
            reduce_lines(job, &terms, task);
    }
}

/* Tasks are results. */
static void loop_reduce_partials(const void *data, Tasks tasks)
{
    const ReduceJob *job = data;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        double total = empty_total(job);
        for (int64_t part = 0; part < job->parts; part++)
            total = combined(job->is_max, total, job->partials[index * job->parts + part]);
        put_result(job, index, total);
    }
}
