/* Lowers a recurrent layer to a GEMM and a kernel for each step, between GEMMs over the whole sequence.
 * Nothing is kept for the gradient: given y, one more GEMM makes every step's gates again. */
#include "devices/gpu/lower/recurrent.h"

RecurrentLayer recurrent_layer(const DfrunNode *node, Direction direction)
{
    bool is_gradient = direction != FORWARD;
    int first = is_gradient ? 2 : 0; /* after dy and y */
    const int64_t *x = node->inputs[first].dims, *weight = node->inputs[first + 1 + WEIGHT_HH].dims;
    RecurrentLayer layer = {.rows = x[0],
                            .length = x[1],
                            .features = x[2],
                            .hidden = weight[1],
                            .gates = weight[0] / weight[1],
                            .is_reverse = dfrun_number(node, "reverse", 0) != 0,
                            .is_gradient = is_gradient,
                            .x = {FROM_INPUT, first},
                            .y = {FROM_OUTPUT, 0}};
    for (int k = 0; k < RECURRENT_WEIGHTS; k++) {
        layer.weights[k] = (BufferRef){FROM_INPUT, first + 1 + k, 0};
        if (node->output_count >= RECURRENT_WEIGHTS)
            layer.dweights[k] = (BufferRef){FROM_OUTPUT, node->output_count - RECURRENT_WEIGHTS + k, 0};
    }
    if (is_gradient) {
        layer.dy = (BufferRef){FROM_INPUT, 0, 0};
        layer.y = (BufferRef){FROM_INPUT, 1, 0};
        layer.dx = node->output_count == RECURRENT_WEIGHTS ? ABSENT : (BufferRef){FROM_OUTPUT, 0, 0};
    }
    return layer;
}

static BufferRef new_floats(Lowering *lowering, int64_t count)
{
    return new_scratch(lowering, count * (int64_t)sizeof(float));
}

static StepsJob steps_job(const Lowering *lowering, const RecurrentLayer *layer, BufferRef sequence,
                          int64_t delay)
{
    return (StepsJob){layer->rows, layer->length, tensor_of(lowering->node, sequence)->dims[2],
                      layer->is_reverse, delay};
}

BufferRef add_to_steps(Lowering *lowering, const RecurrentLayer *layer, BufferRef sequence, int64_t delay)
{
    StepsJob job = steps_job(lowering, layer, sequence, delay);
    int64_t count = job.length * job.rows * job.width;
    BufferRef steps = new_floats(lowering, count);
    LAUNCH(lowering, to_steps, groups_for(count), job, steps, sequence);
    return steps;
}

void add_from_steps(Lowering *lowering, const RecurrentLayer *layer, BufferRef sequence, BufferRef steps)
{
    if (sequence.source == FROM_NOWHERE)
        return;
    StepsJob job = steps_job(lowering, layer, sequence, 0);
    LAUNCH(lowering, from_steps, groups_for(job.length * job.rows * job.width), job, sequence, steps);
}

/* Steps of `width` floats for each row. The one before the first is absent. */
static BufferRef step_of(const RecurrentLayer *layer, BufferRef steps, int64_t step, int64_t width)
{
    return step < 0 ? ABSENT : offset_by(steps, step * layer->rows * width);
}

/* The three products of gates[steps · rows, gates · hidden] = inputs · weightᵀ. */
typedef enum { GIVES_GATES, GIVES_INPUTS, GIVES_WEIGHT } Product;

/* `which` is WEIGHT_IH or WEIGHT_HH. GIVES_WEIGHT writes that weight's gradient. */
static void add_product(Lowering *lowering, const RecurrentLayer *layer, Product product, int which,
                        int64_t steps, BufferRef gates, BufferRef inputs, bool accumulates)
{
    int64_t lines = steps * layer->rows, out = layer->gates * layer->hidden,
            in = which == WEIGHT_IH ? layer->features : layer->hidden;
    MatrixLayout wide = {out}, narrow = {in}, wide_turned = {out, .is_transposed = true},
                 narrow_turned = {in, .is_transposed = true};
    if (product == GIVES_GATES)
        add_gemm(lowering, (Gemm){lines, out, in, 1, narrow, narrow_turned, wide, 1, accumulates}, inputs,
                 layer->weights[which], gates);
    else if (product == GIVES_INPUTS)
        add_gemm(lowering, (Gemm){lines, in, out, 1, wide, narrow, narrow, 1, accumulates}, gates,
                 layer->weights[which], inputs);
    else
        add_gemm(lowering, (Gemm){out, in, lines, 1, wide_turned, narrow, narrow, 1, accumulates}, gates,
                 inputs, layer->dweights[which]);
}

#define LAUNCH_CELLS(kernel, steps, a, ...)                                                                  \
    LAUNCH(lowering, kernel, groups_for(layer->rows * layer->hidden),                                        \
           ((CellJob){layer->rows, layer->hidden, steps}), a, layer->weights[BIAS_IH],                       \
           layer->weights[BIAS_HH], __VA_ARGS__)

static void lower_forward(Lowering *lowering, const RecurrentLayer *layer, BufferRef all_a)
{
    int64_t hidden = layer->hidden, width = layer->gates * hidden;
    bool is_lstm = layer->gates == LSTM_GATES;
    BufferRef all_h = new_floats(lowering, layer->length * layer->rows * hidden);
    BufferRef c_or_b = new_floats(lowering, layer->rows * (is_lstm ? hidden : width));
    for (int64_t step = 0; step < layer->length && !lowering->has_failed; step++) {
        BufferRef a = step_of(layer, all_a, step, width), h = step_of(layer, all_h, step, hidden),
                  previous_h = step_of(layer, all_h, step - 1, hidden);
        if (step > 0)
            add_product(lowering, layer, GIVES_GATES, WEIGHT_HH, 1, is_lstm ? a : c_or_b, previous_h,
                        is_lstm);
        if (is_lstm)
            LAUNCH_CELLS(lstm_cells, 1, a, c_or_b, step > 0 ? c_or_b : ABSENT, h);
        else
            LAUNCH_CELLS(gru_cells, 1, a, step > 0 ? c_or_b : ABSENT, previous_h, h);
    }
    add_from_steps(lowering, layer, layer->y, all_h);
}

/* Backpropagation through time: turns a and b into da and db. */
static void add_backward_steps(Lowering *lowering, const RecurrentLayer *layer, BufferRef all_a,
                               BufferRef all_b, BufferRef all_previous_h)
{
    int64_t hidden = layer->hidden, width = layer->gates * hidden;
    BufferRef all_dh = add_to_steps(lowering, layer, layer->dy, 0), all_c = ABSENT, dc = ABSENT;
    if (layer->gates == LSTM_GATES) {
        all_c = new_floats(lowering, layer->length * layer->rows * hidden);
        dc = new_floats(lowering, layer->rows * hidden);
        LAUNCH_CELLS(lstm_cells, layer->length, all_a, all_c);
    }
    for (int64_t step = layer->length - 1; step >= 0 && !lowering->has_failed; step--) {
        BufferRef a = step_of(layer, all_a, step, width), b = step_of(layer, all_b, step, width);
        BufferRef dh = step_of(layer, all_dh, step, hidden),
                  previous_dh = step_of(layer, all_dh, step - 1, hidden);
        if (layer->gates == LSTM_GATES)
            LAUNCH_CELLS(lstm_cells_grad, 1, a, step_of(layer, all_c, step, hidden),
                         step_of(layer, all_c, step - 1, hidden), dh, dc,
                         step + 1 < layer->length ? dc : ABSENT);
        else
            LAUNCH_CELLS(gru_cells_grad, 1, a, b, step_of(layer, all_previous_h, step, hidden), dh,
                         previous_dh);
        if (step > 0)
            add_product(lowering, layer, GIVES_INPUTS, WEIGHT_HH, 1, b, previous_dh, true);
    }
}

static void lower_gradient(Lowering *lowering, const RecurrentLayer *layer, BufferRef x, BufferRef a)
{
    int64_t length = layer->length, lines = length * layer->rows, width = layer->gates * layer->hidden;
    bool is_lstm = layer->gates == LSTM_GATES;
    BufferRef previous_h = add_to_steps(lowering, layer, layer->y, 1);
    BufferRef b = is_lstm ? a : new_floats(lowering, lines * width);
    add_product(lowering, layer, GIVES_GATES, WEIGHT_HH, length, b, previous_h, is_lstm);
    add_backward_steps(lowering, layer, a, b, previous_h);
    if (layer->dweights[0].source != FROM_NOWHERE) {
        add_product(lowering, layer, GIVES_WEIGHT, WEIGHT_IH, length, a, x, false);
        add_product(lowering, layer, GIVES_WEIGHT, WEIGHT_HH, length, b, previous_h, false);
        add_sum(lowering, layer->dweights[BIAS_IH], a, lines, width, 1, false);
        add_sum(lowering, layer->dweights[BIAS_HH], b, lines, width, 1, false);
    }
    if (layer->dx.source != FROM_NOWHERE) {
        add_product(lowering, layer, GIVES_INPUTS, WEIGHT_IH, length, a, x, false);
        add_from_steps(lowering, layer, layer->dx, x);
    }
}

void lower_recurrent(Lowering *lowering)
{
    RecurrentLayer layer = recurrent_layer(lowering->node, lowering->variant.direction);
    BufferRef x = add_to_steps(lowering, &layer, layer.x, 0);
    BufferRef a = new_floats(lowering, layer.length * layer.rows * layer.gates * layer.hidden);
    add_product(lowering, &layer, GIVES_GATES, WEIGHT_IH, layer.length, a, x, false);
    if (layer.is_gradient)
        lower_gradient(lowering, &layer, x, a);
    else
        lower_forward(lowering, &layer, a);
}
