/* The references of softmax, losses, metrics and optimizers. */
#include <math.h>

#include "graph/ops/ops.h"
#include "tests/devices/reference.h"

/* The elements first, first + step, … of a tensor: one run along `dim`. */
typedef struct {
    int64_t first, step, length;
} Fiber;

static Fiber fiber_of(const Call *call, int64_t index)
{
    Shape shape = call->in[0].shape;
    int dim = (int)node_int(call->node, "dim");
    int64_t step = shape_product(shape, dim + 1, shape.rank), length = shape.dims[dim];
    return (Fiber){index / step * step * length + index % step, step, length};
}

static double logsumexp(const double *x, Fiber fiber)
{
    double max = -INFINITY, sum = 0;
    for (int64_t k = 0; k < fiber.length; k++)
        max = fmax(max, x[fiber.first + k * fiber.step]);
    for (int64_t k = 0; k < fiber.length; k++)
        sum += exp(x[fiber.first + k * fiber.step] - max);
    return max + log(sum);
}

void reference_softmax(const Call *call)
{
    const double *x = call->in[0].at, *dy = x, *y = call->in[1].at;
    bool is_log = call->node->op == &op_log_softmax || call->node->op == &op_log_softmax_grad;
    for (int64_t index = 0; index < call->in[0].count / fiber_of(call, 0).length; index++) {
        Fiber fiber = fiber_of(call, index);
        double sum = y ? 0 : logsumexp(x, fiber);
        int64_t end = fiber.first + fiber.length * fiber.step;
        for (int64_t at = fiber.first; y && at < end; at += fiber.step)
            sum += is_log ? dy[at] : dy[at] * y[at];
        for (int64_t at = fiber.first; at < end; at += fiber.step) {
            if (y)
                call->out[0].at[at] = is_log ? dy[at] - exp(y[at]) * sum : y[at] * (dy[at] - sum);
            else
                call->out[0].at[at] = is_log ? x[at] - sum : exp(x[at] - sum);
        }
    }
}

/* Of the row that a target is in, and 0 past the valid rows. The targets are input `labels`, and any weights
 * follow them. */
static double row_weight(const Call *call, int labels, int64_t target)
{
    const Op *op = call->node->op;
    bool is_weighted = op == &op_weighted_cross_entropy || op == &op_weighted_cross_entropy_count ||
                       op == &op_weighted_cross_entropy_grad;
    const Tensor *targets = &call->in[labels];
    int64_t row = target / (targets->count / targets->shape.dims[0]);
    const double *valid_rows = op_is_reported(op) ? targets[1 + is_weighted].at : NULL;
    if (valid_rows && call->node->first_row + row >= (int64_t)*valid_rows)
        return 0;
    return is_weighted ? targets[1].at[row] : 1;
}

static double class_weight(const Node *node, int64_t label)
{
    Setting weights = node_setting(node, "class_weights");
    return weights.count ? weights.numbers[label] : 1;
}

static void add_accuracy(const Call *call, Fiber fiber, int64_t label)
{
    const double *x = call->in[0].at + fiber.first;
    bool is_right;
    if (fiber.length == 1) {
        is_right = label == (*x > 0 ? 1 : 0);
    } else {
        double own = x[label * fiber.step];
        int64_t ahead = 0;
        for (int64_t k = 0; k < fiber.length; k++)
            if (x[k * fiber.step] > own || (k < label && x[k * fiber.step] == own))
                ahead++;
        is_right = ahead < node_int(call->node, "top_k");
    }
    if (is_right)
        call->out[0].at[0]++;
    call->out[0].at[1]++;
}

static void add_cross_entropy(const Call *call, Fiber fiber, int64_t label, double weight)
{
    const Node *node = call->node;
    const double *x = call->in[0].at;
    double *out = call->out[0].at, smoothing = node_number(node, "label_smoothing");
    double log_sum = logsumexp(x, fiber), shares = 0;
    bool is_loss = op_is_reported(node->op);
    double count = is_loss ? 0 : call->in[node->in.count - 1].at[0];
    double factor = count == 0 ? 0 : node_number(node, "weight") / count;
    for (int64_t k = 0, at = fiber.first; k < fiber.length; k++, at += fiber.step) {
        double target = (k == label ? 1 - smoothing : 0) + smoothing / (double)fiber.length;
        double share = weight * class_weight(node, k) * target;
        shares += share;
        if (is_loss)
            out[0] += share * (log_sum - x[at]);
        else
            out[at] = -share * factor;
    }
    if (is_loss)
        out[1] += weight * class_weight(node, label);
    else
        for (int64_t k = 0, at = fiber.first; k < fiber.length; k++, at += fiber.step)
            out[at] += shares * exp(x[at] - log_sum) * factor;
}

void reference_classes(const Call *call)
{
    for (int64_t k = 0; k < call->in[1].count; k++) {
        int64_t label = (int64_t)call->in[1].at[k];
        double weight = row_weight(call, 1, k);
        if (label == node_int(call->node, "ignore_index") || weight == 0)
            continue;
        if (call->node->op == &op_accuracy)
            add_accuracy(call, fiber_of(call, k), label);
        else
            add_cross_entropy(call, fiber_of(call, k), label, weight);
    }
}

void reference_class_count(const Call *call)
{
    for (int64_t k = 0; k < call->in[0].count; k++)
        if ((int64_t)call->in[0].at[k] != node_int(call->node, "ignore_index"))
            call->out[0].at[0] +=
                row_weight(call, 0, k) * class_weight(call->node, (int64_t)call->in[0].at[k]);
}

void reference_squares(const Call *call)
{
    for (int64_t k = 0; k < call->in[0].count; k++)
        call->out[0].at[0] += call->in[0].at[k] * call->in[0].at[k];
}

static double clip_factor(const Call *call, const double *all_squares)
{
    return all_squares ? fmin(1, node_number(call->node, "max_norm") / (sqrt(*all_squares) + 1e-6)) : 1;
}

void reference_sgd(const Call *call)
{
    const Node *node = call->node;
    double *weight = call->out[1].at, *velocity = call->out[2].at, momentum = node_number(node, "momentum");
    double lr = call->in[node->out.count].at[0], clip = clip_factor(call, call->in[node->out.count + 1].at);
    reference_squares(call);
    for (int64_t k = 0; k < call->in[0].count; k++) {
        double grad = call->in[0].at[k] * clip + node_number(node, "weight_decay") * weight[k];
        if (velocity) {
            velocity[k] = momentum * velocity[k] + grad;
            grad = node_flag(node, "nesterov") ? grad + momentum * velocity[k] : velocity[k];
        }
        weight[k] -= lr * grad;
    }
}

void reference_adam(const Call *call)
{
    const Node *node = call->node;
    double *weight = call->out[1].at, *first = call->out[2].at, *second = call->out[3].at;
    double lr = call->in[4].at[0], step = call->in[5].at[0], decay = node_number(node, "weight_decay");
    double beta1 = node_number(node, "beta1"), beta2 = node_number(node, "beta2");
    reference_squares(call);
    for (int64_t k = 0; k < call->in[0].count; k++) {
        double grad = call->in[0].at[k] * clip_factor(call, call->in[6].at);
        if (node_flag(node, "decoupled"))
            weight[k] *= 1 - lr * decay;
        else
            grad += decay * weight[k];
        first[k] = beta1 * first[k] + (1 - beta1) * grad;
        second[k] = beta2 * second[k] + (1 - beta2) * grad * grad;
        double deviation = sqrt(second[k] / (1 - pow(beta2, step))) + node_number(node, "eps");
        weight[k] -= lr * first[k] / (1 - pow(beta1, step)) / deviation;
    }
}

void reference_ema(const Call *call)
{
    double *average = call->out[0].at, decay = node_number(call->node, "decay");
    for (int64_t k = 0; k < call->in[0].count; k++)
        average[k] = decay * average[k] + (1 - decay) * call->in[0].at[k];
}
