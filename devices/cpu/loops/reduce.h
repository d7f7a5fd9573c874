/* Sums and maxima of a formula's results, which exist only a span at a time. */
#pragma once

#include "devices/cpu/loops/interpreter.h"
#include "devices/cpu/loops/strided.h"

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
        terms->end = min_i64(at + terms->machine.job->span, limit);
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

INLINE Floats folded(bool is_max, Floats total, Floats terms)
{
    return is_max ? maximum(total, terms) : total + terms;
}

INLINE Floats no_terms(bool is_max)
{
    return splat(is_max ? -INFINITY : 0);
}

/* As a tree, which is a few vector instructions. */
INLINE double fold_lanes(bool is_max, Floats value)
{
    double lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = value[lane];
    UNROLLED
    for (int round = 1; round <= __builtin_ctzl(LANES); round++)
        for (int lane = 0; lane < LANES >> round; lane++)
            lanes[lane] = combined(is_max, lanes[lane], lanes[lane + (LANES >> round)]);
    return lanes[0];
}

/* Takes neighbouring terms into one total. */
INLINE double fold_run(bool is_max, double total, const float *terms, int64_t count)
{
    enum { FEW_TERMS = 6 };
    if (count <= FEW_TERMS) {
        for (int64_t at = 0; at < count; at++)
            total = combined(is_max, total, terms[at]);
        return total;
    }
    for (int64_t at = 0; at < count;) {
        int64_t end = min_i64(count, at + SHORT_SUM * LANES);
        Floats part = no_terms(is_max);
        for (; at + LANES < end; at += LANES)
            part = folded(is_max, part, load(terms + at));
        part = folded(is_max, part, choose(first_lanes(end - at), load(terms + at), no_terms(is_max)));
        total = combined(is_max, total, fold_lanes(is_max, part));
        at = end;
    }
    return total;
}

static double sum_in_doubles(const float *terms, int64_t count)
{
    double sums[LANES] = {0}, total = 0;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += terms[at + lane];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane] + (at + lane < count ? terms[at + lane] : 0);
    return total;
}

/* Lines begin … end-1 of all outer · length, and no position from `limit` on. */
typedef struct {
    int64_t outer, column, part;
    int64_t begin, end, limit;
} ReduceTask;

INLINE void reduce_runs(const ReduceJob *job, bool is_max, Terms *terms, ReduceTask task)
{
    const int results = job->formula.result_count;
    double totals[2] = {empty_total(job), empty_total(job)};
    for (int64_t at = task.begin, count; at < task.end; at += count) {
        const float *run = terms_at(terms, at, 1, task.limit);
        count = min_i64(task.end, terms->end) - at;
        for (int k = 0; k < results; k++)
            totals[k] = job->is_double ? totals[k] + sum_in_doubles(run + k * (SPAN + LANES), count)
                                       : fold_run(is_max, totals[k], run, count);
    }
    for (int k = 0; k < results; k++)
        put_part(job, task.outer * results + k, task.part, totals[k]);
}

/* A float for each column, from at most SHORT_SUM lines. */
INLINE void fold_lines(const ReduceJob *job, bool is_max, Terms *terms, ReduceTask task, int64_t width,
                       float *parts)
{
    for (int64_t line = task.begin, lines; line < task.end; line += lines) {
        int64_t at = line * job->inner + task.column;
        const float *first = terms_at(terms, at, width, width == job->inner ? task.limit : at + width);
        lines = task.end - line;
        if (at + lines * width > terms->end)
            lines = (terms->end - at) / width;
        for (int64_t column = 0; column < width; column += LANES) {
            Floats part = line == task.begin ? no_terms(is_max) : load(parts + column);
            for (int64_t k = 0; k < lines; k++)
                part = folded(is_max, part, load(first + k * width + column));
            store(parts + column, part);
        }
    }
}

INLINE void reduce_lines(const ReduceJob *job, bool is_max, Terms *terms, ReduceTask task)
{
    const int64_t width = min_i64(SPAN, job->inner - task.column),
                  first = task.outer * job->inner + task.column;
    _Alignas(BUFFER_ALIGNMENT) float parts[SPAN];
    _Alignas(BUFFER_ALIGNMENT) double totals[SPAN];
    for (int64_t k = 0; k < width; k++)
        totals[k] = empty_total(job);
    for (ReduceTask some = task; some.begin < task.end; some.begin = some.end) {
        some.end = min_i64(some.begin + SHORT_SUM, task.end);
        fold_lines(job, is_max, terms, some, width, parts);
        for (int64_t k = 0; k < width; k++)
            totals[k] = combined(is_max, totals[k], parts[k]);
    }
    if (job->parts > 1 || job->channels) {
        for (int64_t k = 0; k < width; k++)
            put_part(job, first + k, task.part, totals[k]);
        return;
    }
    for (int64_t k = 0; k < width; k++)
        ((float *)job->out)[first + k] = (float)(totals[k] * job->factor);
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
        terms.machine.slots[k] = contiguous_slot(stage_of(&terms.machine, k));
    int64_t limit = reduce_task(job, length, tasks.end - 1).end * job->inner;
    for (int64_t index = tasks.begin; index < tasks.end; index++) {
        ReduceTask task = reduce_task(job, length, index);
        task.limit = limit;
        if (job->inner == 1 && job->is_max)
            reduce_runs(job, true, &terms, task);
        else if (job->inner == 1)
            reduce_runs(job, false, &terms, task);
        else if (job->is_max)
            reduce_lines(job, true, &terms, task);
        else
            reduce_lines(job, false, &terms, task);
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
