/* Kernels in which a team works on one line of a tensor: softmax, losses over classes, layer norms, and
 * attention's scores. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* softmax(x) = e^(x - peak) / sum. Taking away the line's maximum keeps the powers from overflowing. */
typedef struct {
    float peak, sum;
} LogSumExp;

HELPER LogSumExp normalise(LOCAL double *shared, GLOBAL const float *x, Line line)
{
    LogSumExp result = {-INFINITY, 0};
    FOR_LINE (place, at, line)
        result.peak = fmax(result.peak, x[at]);
    result.peak = (float)team_fold(shared, result.peak, line.team, true);
    FOR_LINE (place, at, line)
        result.sum += exp(x[at] - result.peak);
    result.sum = (float)team_sum(shared, result.sum, line.team);
    return result;
}

KERNEL(softmax, SoftmaxJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    LogSumExp logsumexp = normalise(shared, FLOATS(1), line);
    FOR_LINE (place, at, line) {
        float shifted = FLOATS(1)[at] - logsumexp.peak;
        FLOATS(0)[at] = job.is_log ? shifted - log(logsumexp.sum) : exp(shifted) / logsumexp.sum;
    }
}

KERNEL(softmax_grad, SoftmaxJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *dy = FLOATS(1), *y = FLOATS(2);
    Line line = own_line(job.lines);
    float sum = 0;
    FOR_LINE (place, at, line)
        sum += job.is_log ? dy[at] : dy[at] * y[at];
    sum = (float)team_sum(shared, sum, line.team);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = job.is_log ? dy[at] - exp(y[at]) * sum : y[at] * (dy[at] - sum);
}

/* -1 for a target that is ignored, or that names no class. */
HELPER int64_t class_of(const ClassJob *job, int64_t label)
{
    int64_t classes = job->lines.length == 1 && job->top_k ? 2 : job->lines.length;
    return label == job->ignored || label < 0 || label >= classes ? -1 : label;
}

/* Also -1 for a line past the last one, or in a row that is not valid. */
HELPER int64_t label_of(const ClassJob *job, Line line, GLOBAL const int32_t *targets, int64_t valid_rows)
{
    return line.length && line.index < (valid_rows - job->first_row) * job->row_size
               ? class_of(job, targets[line.index])
               : -1;
}

#define ALL_ROWS 0x7FFFFFFF
#define CLASS_WEIGHT(k, label) (HAS(k) ? FLOATS(k)[label] : 1.0F)

KERNEL(cross_entropy, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1);
    Line line = own_line(job.lines);
    int64_t label = label_of(&job, line, INTS(2), HAS(3) ? *INTS(3) : ALL_ROWS);
    LogSumExp logsumexp = normalise(shared, x, line);
    float gaps = 0;
    if (job.smoothing > 0)
        FOR_LINE (place, at, line)
            gaps += CLASS_WEIGHT(4, place) * (logsumexp.peak - x[at]);
    double spread = team_sum(shared, gaps, line.team), log_sum = log(logsumexp.sum), sum = 0, weight = 0;
    if (label >= 0) {
        weight = CLASS_WEIGHT(4, label);
        sum =
            (1 - job.smoothing) * weight * (logsumexp.peak - x[line.start + label * line.stride] + log_sum) +
            (spread + job.weight_sum * log_sum) * job.smoothing / (double)line.length;
    }
    if (line.length && line.member == 0) {
        DOUBLES(0)[2 * line.index] = sum;
        DOUBLES(0)[2 * line.index + 1] = weight;
    }
}

KERNEL(cross_entropy_grad, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    double count = *DOUBLES(3);
    int64_t label = count == 0 ? -1 : label_of(&job, line, INTS(2), ALL_ROWS);
    LogSumExp logsumexp = normalise(shared, FLOATS(1), line);
    float own = label < 0 ? 0 : (float)(job.factor / count * (1 - job.smoothing)) * CLASS_WEIGHT(4, label);
    float spread = (float)(job.factor / count * job.smoothing / (double)job.lines.length);
    float scale = (own + spread * (float)job.weight_sum) / logsumexp.sum;
    FOR_LINE (place, at, line) {
        float slope = exp(FLOATS(1)[at] - logsumexp.peak) * scale - CLASS_WEIGHT(4, place) * spread;
        FLOATS(0)[at] = label < 0 ? 0 : place == label ? slope - own : slope;
    }
}

KERNEL(class_count, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    double count = 0;
    FOR_EACH (k, job.lines.count) {
        int64_t label = class_of(&job, INTS(1)[k]);
        count += label < 0 ? 0 : CLASS_WEIGHT(2, label);
    }
    count = team_sum(shared, count, GROUP_SIZE);
    if (THREAD == 0)
        DOUBLES(0)[GROUP] = count;
}

/* A NaN on either side ranks the other class higher, so a diverged net scores nothing. */
KERNEL(accuracy, ClassJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1);
    Line line = own_line(job.lines);
    int64_t label = label_of(&job, line, INTS(2), HAS(3) ? *INTS(3) : ALL_ROWS), ahead = 0;
    float own = label < 0 ? 0 : x[line.start + (line.length > 1 ? label * line.stride : 0)];
    FOR_LINE (place, at, line)
        ahead += place < label ? !(x[at] < own) : place > label && !(x[at] <= own);
    bool is_among_top = team_sum(shared, (double)ahead, line.team) < (double)job.top_k;
    if (line.length && line.member == 0) {
        DOUBLES(0)
        [2 * line.index] = label >= 0 && (line.length > 1 ? is_among_top : (own > 0) == (label == 1));
        DOUBLES(0)[2 * line.index + 1] = label >= 0;
    }
}

/* x̂ = (x - mean) · scale */
typedef struct {
    float mean, scale;
} LineScale;

HELPER LineScale measure_line(LOCAL double *shared, const LineNormJob *job, GLOBAL const float *x, Line line)
{
    float sum = 0, squares = 0;
    LineScale result;
    FOR_LINE (place, at, line)
        sum += job->centres ? x[at] : 0;
    result.mean = (float)(team_sum(shared, sum, line.team) / (double)job->lines.length);
    FOR_LINE (place, at, line)
        squares += (x[at] - result.mean) * (x[at] - result.mean);
    result.scale =
        1 / sqrt((float)(team_sum(shared, squares, line.team) / (double)job->lines.length + job->eps));
    return result;
}

KERNEL(line_norm, LineNormJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    LineScale own = measure_line(shared, &job, FLOATS(1), line);
    FOR_LINE (place, at, line) {
        float normalised = (FLOATS(1)[at] - own.mean) * own.scale;
        FLOATS(0)[at] = normalised * FLOATS(2)[place] + (HAS(3) ? FLOATS(3)[place] : 0);
    }
}

/* With g = dy · weight: dx = scale · (g - mean(g) - x̂ · mean(g · x̂)); an RMS norm has no mean(g). */
KERNEL(line_norm_grad, LineNormJob)
{
    SHARED double shared[GROUP_SIZE];
    GLOBAL const float *x = FLOATS(1), *weight = FLOATS(2), *dy = FLOATS(3);
    Line line = own_line(job.lines);
    LineScale own = measure_line(shared, &job, x, line);
    float offset = 0, tilt = 0;
    FOR_LINE (place, at, line) {
        float gemm = FLOATS(4)[at] = dy[at] * (x[at] - own.mean) * own.scale;
        offset += job.centres ? dy[at] * weight[place] : 0;
        tilt += gemm * weight[place];
    }
    offset = (float)(team_sum(shared, offset, line.team) / (double)job.lines.length);
    tilt = (float)(team_sum(shared, tilt, line.team) / (double)job.lines.length);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = own.scale * (dy[at] * weight[place] - offset - (x[at] - own.mean) * own.scale * tilt);
}

/* A line of scores: its matrix, its query, and how many keys that sees. */
typedef struct {
    int64_t matrix, position, seen;
} Query;

HELPER Query query_of(const ScoreJob *job, Line line)
{
    Query query;
    query.matrix = line.index;
    query.position = job->first_query + take_digit(&query.matrix, job->queries);
    query.seen = job->is_causal ? smaller(line.length, query.position + 1) : line.length;
    return query;
}

KERNEL(scores_softmax, ScoreJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines), seen = line;
    Query query = query_of(&job, line);
    seen.length = query.seen;
    LogSumExp logsumexp = normalise(shared, FLOATS(0), seen);
    FOR_LINE (place, at, line)
        FLOATS(0)[at] = place < query.seen ? exp(FLOATS(0)[at] - logsumexp.peak) / logsumexp.sum : 0;
    int64_t own = query.matrix * job.logsumexp_stride + query.position;
    if (HAS(1) && line.length && line.member == 0)
        FLOATS(1)[own] = logsumexp.peak + log(logsumexp.sum);
}

/* The scores' gradient is p · (dp - Σ p·dp), and that sum is the query's dy · y. */
KERNEL(scores_grad, ScoreJob)
{
    SHARED double shared[GROUP_SIZE];
    Line line = own_line(job.lines);
    Query query = query_of(&job, line);
    int64_t start = query.matrix * job.y_stride + query.position * job.y_pitch;
    float mean_slope = 0;
    for (int64_t k = line.member; line.length && k < job.depth; k += line.team)
        mean_slope += FLOATS(3)[start + k] * FLOATS(4)[start + k];
    mean_slope = (float)team_sum(shared, mean_slope, line.team);
    FOR_LINE (place, at, line) {
        float logsumexp = FLOATS(1)[query.matrix * job.logsumexp_stride + query.position];
        float p = FLOATS(0)[at] = place < query.seen ? exp(FLOATS(0)[at] - logsumexp) : 0;
        FLOATS(2)[at] = p * (FLOATS(2)[at] - mean_slope);
    }
}
