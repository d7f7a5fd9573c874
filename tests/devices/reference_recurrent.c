/* The reference for a recurrent layer and its gradient, a row at a time. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/devices/reference.h"

enum { X, WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, LAYER_OPERANDS };

/* One row. Every array has one entry for each step, in the order in which they are run. */
typedef struct {
    const Tensor *in;
    int64_t row, length, features, hidden, gates;
    bool is_reverse;
    double *a, *b; /* [length, gates · hidden] */
    double *h, *c; /* [1 + length, hidden], which start with zeros */
} Sequence;

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

/* Of the step's first element, in a tensor of [rows, length, width]. */
static int64_t index_of(const Sequence *s, int64_t step, int64_t width)
{
    return (s->row * s->length + (s->is_reverse ? s->length - 1 - step : step)) * width;
}

static void affine(Tensor weight, Tensor bias, const double *x, double *y)
{
    int64_t width = weight.shape.dims[1];
    for (int64_t out = 0; out < bias.count; out++) {
        y[out] = bias.at[out];
        for (int64_t k = 0; k < width; k++)
            y[out] += weight.at[out * width + k] * x[k];
    }
}

/* Adds to each gradient that is there. */
static void affine_grad(Tensor weight, const double *x, const double *dy, double *dx, double *dweight,
                        double *dbias)
{
    int64_t width = weight.shape.dims[1];
    for (int64_t out = 0; out < weight.shape.dims[0]; out++) {
        for (int64_t k = 0; dx && k < width; k++)
            dx[k] += dy[out] * weight.at[out * width + k];
        for (int64_t k = 0; dweight && k < width; k++)
            dweight[out * width + k] += dy[out] * x[k];
        if (dbias)
            dbias[out] += dy[out];
    }
}

/* i, f, g and o; or r, z and n. */
static void gate_values(const Sequence *s, int64_t step, int64_t unit, double *gates)
{
    const double *a = s->a + step * s->gates * s->hidden + unit,
                 *b = s->b + step * s->gates * s->hidden + unit;
    for (int64_t k = 0; k < s->gates; k++) {
        double factor = s->gates == 3 && k == 2 ? gates[0] : 1;
        double sum = a[k * s->hidden] + factor * b[k * s->hidden];
        gates[k] = k == 2 ? tanh(sum) : logistic(sum);
    }
}

static void run_forward(const Sequence *s)
{
    int64_t hidden = s->hidden, width = s->gates * hidden;
    for (int64_t step = 0; step < s->length; step++) {
        double *h = s->h + step * hidden, *c = s->c + step * hidden;
        affine(s->in[WEIGHT_IH], s->in[BIAS_IH], s->in[X].at + index_of(s, step, s->features),
               s->a + step * width);
        affine(s->in[WEIGHT_HH], s->in[BIAS_HH], h, s->b + step * width);
        for (int64_t unit = 0; unit < hidden; unit++) {
            double gates[4] = {0};
            gate_values(s, step, unit, gates);
            if (s->gates == 3) {
                h[hidden + unit] = (1 - gates[1]) * gates[2] + gates[1] * h[unit];
                continue;
            }
            c[hidden + unit] = gates[1] * c[unit] + gates[0] * gates[2];
            h[hidden + unit] = gates[3] * tanh(c[hidden + unit]);
        }
    }
}

/* Turns the unit's a and b into their gradients, and dh and dc into those of the step before, but for what
 * passes through the weight. */
static void cell_grad(const Sequence *s, int64_t step, int64_t unit, double *dh, double *dc)
{
    int64_t hidden = s->hidden, before = step * hidden + unit;
    double *a = s->a + step * s->gates * hidden + unit, *b = s->b + step * s->gates * hidden + unit;
    double gates[4] = {0}, slopes[4] = {0};
    gate_values(s, step, unit, gates);
    for (int k = 0; k < 4; k++)
        slopes[k] = k == 2 ? 1 - gates[k] * gates[k] : gates[k] * (1 - gates[k]);
    if (s->gates == 3) {
        a[2 * hidden] = *dh * (1 - gates[1]) * slopes[2];
        a[0] = b[0] = a[2 * hidden] * b[2 * hidden] * slopes[0];
        a[hidden] = b[hidden] = *dh * (s->h[before] - gates[2]) * slopes[1];
        b[2 * hidden] = a[2 * hidden] * gates[0];
        *dh *= gates[1];
        return;
    }
    double squashed = tanh(s->c[before + hidden]);
    *dc += *dh * gates[3] * (1 - squashed * squashed);
    double of_gates[] = {*dc * gates[2], *dc * s->c[before], *dc * gates[0], *dh * squashed};
    for (int k = 0; k < 4; k++)
        a[k * hidden] = b[k * hidden] = of_gates[k] * slopes[k];
    *dc *= gates[1];
    *dh = 0;
}

static void run_backward(const Sequence *s, const double *dy, double *const *gradients)
{
    int64_t hidden = s->hidden, width = s->gates * hidden;
    double *dh = allocate((size_t)(2 * hidden), sizeof(double)), *dc = dh + hidden;
    for (int64_t step = s->length - 1; step >= 0; step--) {
        for (int64_t unit = 0; unit < hidden; unit++) {
            dh[unit] += dy[index_of(s, step, hidden) + unit];
            cell_grad(s, step, unit, &dh[unit], &dc[unit]);
        }
        int64_t at = index_of(s, step, s->features);
        affine_grad(s->in[WEIGHT_IH], s->in[X].at + at, s->a + step * width,
                    gradients[X] ? gradients[X] + at : NULL, gradients[WEIGHT_IH], gradients[BIAS_IH]);
        affine_grad(s->in[WEIGHT_HH], s->h + step * hidden, s->b + step * width, dh, gradients[WEIGHT_HH],
                    gradients[BIAS_HH]);
    }
    free(dh);
}

void reference_recurrent(const Call *call)
{
    const Node *node = call->node;
    const Tensor *in = call->in + node->in.count - LAYER_OPERANDS;
    Shape x = in[X].shape, weight = in[WEIGHT_HH].shape;
    Sequence s = {in,
                  0,
                  x.dims[1],
                  x.dims[2],
                  weight.dims[1],
                  weight.dims[0] / weight.dims[1],
                  node_flag(node, "reverse")};
    size_t gate_count = (size_t)(s.length * weight.dims[0]),
           state_count = (size_t)((1 + s.length) * s.hidden);
    s.a = allocate(2 * (gate_count + state_count), sizeof(double));
    s.b = s.a + gate_count;
    s.h = s.b + gate_count;
    s.c = s.h + state_count;
    double *gradients[LAYER_OPERANDS] = {0};
    for (int k = 0; k < node->out.count; k++)
        gradients[k + (node->out.count == LAYER_OPERANDS - 1)] = call->out[k].at;
    for (s.row = 0; s.row < x.dims[0]; s.row++) {
        run_forward(&s);
        if (in != call->in) {
            run_backward(&s, call->in[0].at, gradients);
            continue;
        }
        for (int64_t step = 0; step < s.length; step++)
            memcpy(call->out[0].at + index_of(&s, step, s.hidden), s.h + (step + 1) * s.hidden,
                   (size_t)s.hidden * sizeof(double));
    }
    free(s.a);
}
