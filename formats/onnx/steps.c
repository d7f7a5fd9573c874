#include "formats/onnx/steps.h"

#include <stdlib.h>

static int64_t step_read(const InputSpec *input, int64_t step)
{
    return input->season && step > 0 ? step - input->season * divide_up(step, input->season) : step;
}

StepRange onnx_steps_read(const InputSpec *input)
{
    StepRange steps = {INT64_MAX, INT64_MIN};
    for (int64_t step = input_first_step(input); step <= input_last_step(input); step++)
        steps = (StepRange){min_i64(steps.first, step_read(input, step)),
                            max_i64(steps.last, step_read(input, step))};
    return steps;
}

static const char *fill_from(OnnxGraph *graph, const char *x, const char *source, const int64_t *indices,
                             int64_t count)
{
    const char *others = onnx_gather(graph, source, 1, onnx_int_list(graph, indices, count));
    return onnx_apply(graph, "Where", onnx_apply(graph, "IsNaN", x), others, x);
}

/* Gives each gap the nearest value that lies a multiple of `stride` away. Each round doubles the reach. */
static const char *fill_along(OnnxGraph *graph, const char *x, int64_t count, int64_t stride)
{
    for (; llabs(stride) < count; stride *= 2) {
        int64_t *indices = arena_new(graph->arena, int64_t, count);
        for (int64_t k = 0; k < count; k++)
            indices[k] = k + stride >= 0 && k + stride < count ? k + stride : k;
        x = fill_from(graph, x, x, indices, count);
    }
    return x;
}

/* As gather_earlier_seasons, as far as the column's `steps` reach. `taken` are the window's places in it. */
static const char *fill_from_before(OnnxGraph *graph, const InputSpec *input, const char *x,
                                    const char *column, StepRange steps, const int64_t *taken)
{
    int64_t count = input_step_count(input), first = input_first_step(input), season = input->season;
    int64_t start = first - season * max_i64(divide_up(first, season), 1);
    for (int round = 0; round < MOST_SEASONS_BACK && start + season > steps.first; round++, start -= season) {
        int64_t *indices = arena_new(graph->arena, int64_t, count);
        for (int64_t k = 0, step = start; k < count; k++, step++)
            indices[k] = k < season && step >= steps.first && step <= 0 ? step - steps.first : taken[k];
        x = fill_from(graph, x, column, indices, count);
    }
    return x;
}

const char *onnx_take_steps(OnnxGraph *graph, const InputSpec *input, const char *column, StepRange steps)
{
    int64_t count = input_step_count(input), *indices = arena_new(graph->arena, int64_t, count);
    bool takes_all = count == steps.last - steps.first + 1;
    for (int64_t k = 0; k < count; k++) {
        indices[k] = step_read(input, input_first_step(input) + k) - steps.first;
        takes_all &= indices[k] == k;
    }
    const char *x = takes_all ? column : onnx_gather(graph, column, 1, onnx_int_list(graph, indices, count));
    if (!input->season)
        return x;
    /* As fill_by_seasons: the season before, the season after, the neighbour, the latest value. */
    x = fill_along(graph, fill_from_before(graph, input, x, column, steps, indices), count, -input->season);
    x = fill_along(graph, fill_along(graph, x, count, input->season), count, -1);
    int64_t latest = min_i64(steps.last, 0) - steps.first;
    return fill_from(graph, x, fill_along(graph, column, steps.last - steps.first + 1, -1), &latest, 1);
}
