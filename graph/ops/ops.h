/* Every op, with its operands: this is the contract between passes and back ends. Arithmetic is PyTorch's.
 * A back end needs kernels only for those that have neither a formula nor a decomposition.
 *
 * Where its op's `signature` says so, an operand may be BF16 on a shipped GPU, or a weight of BF16 or F16.
 * Operands are F32 unless marked. `[x]` may be left out. B is the node's own rows, at least one. An output
 * without rows, from inputs with rows, is the sum over just those rows; it is overwritten, never added
 * to. A gradient op has the attributes of its forward op. By the time a node is in a block, its `dim`,
 * `dims`, `start`, `end` and pooling `stride` are present and not negative. */
#pragma once

#include "graph/op.h"
#include "graph/ops/recurrent.h"

/* clang-format off */
#define EVERY_OP(X) \
    /* formulas.c. `program` is as in dfrun/formula.h. Inputs are F32, I32, or F64[1]. Shapes are aligned at \
       their ends; missing dimensions and those of size 1 broadcast */ \
    X(map)                    /* [a, …] → y, …: the program's results, at each position of their one shape */ \
    X(reduce)                 /* a, … → y: `factor` times the `operation` of the program's result, over the \
                                 shape that the inputs broadcast to, along what y would broadcast. Or \
                                 a, …, [valid_rows] → F64[1] or F64[2]: `factor` times the sum of each result \
                                 over all positions, added in doubles; see the losses for valid_rows */ \
    /* dense.c. x[B, …, in]; weight[out, in], or [in, out] when `transposed` */ \
    X(linear)                 /* x, weight, [bias] → y */ \
    X(linear_grad_input)      /* dy, weight → dx */ \
    X(linear_grad_weight)     /* dy, x → dweight, [dbias] */ \
    X(matmul)                 /* a[B, …, n, k], b[B, …, k, m] → y. Sizes of 1 in … broadcast; `transpose_a` \
                                 and `transpose_b` swap an operand's last two dimensions. Or a[B, …, k] and \
                                 b[k, m] without rows, which is `linear` with `transposed` */ \
    /* convolution.c, pooling.c. x[B, C, H, W] */ \
    X(conv2d)                 /* x, weight, [bias] → y */ \
    X(conv2d_grad_input)      /* dy, weight → dx */ \
    X(conv2d_grad_weight)     /* dy, x → dweight, [dbias] */ \
    X(max_pool2d)             /* x → y */ \
    X(max_pool2d_grad)        /* dy, x → dx; a window's first maximum takes its gradient */ \
    X(avg_pool2d)             /* x → y; padding counts in the divisor */ \
    X(avg_pool2d_grad)        /* dy → dx */ \
    X(global_avg_pool)        /* x → y[B, C] */ \
    X(global_avg_pool_grad)   /* dy → dx */ \
    /* upsample.c. With the axis's `ratio`, result i reads x at floor(i / ratio + 1e-9) for `nearest`, and \
       around max((i + 0.5) / ratio - 0.5, 0) for `bilinear`; worked out in doubles, and kept within x */ \
    X(upsample)               /* x → y */ \
    X(upsample_grad)          /* dy → dx */ \
    /* batch_norm.c. x[B, C, …]. `sums` is F64[2C + 1]: Σx for each channel, Σx² for each, and the number \
       of values in one channel. The sums that an op reads may cover more rows than its own. \
       x̂ = (x - mean) / sqrt(biased variance + eps) */ \
    X(batch_norm)             /* x, weight, bias, running_mean, running_var → y, as in evaluation */ \
    X(batch_norm_grad_frozen) /* dy, weight, running_var → dx of the above */ \
    X(batch_norm_sums)        /* x → sums. Must keep the variance's digits when the mean is 1000 deviations */ \
    X(batch_norm_apply)       /* x, sums, weight, bias → y */ \
    X(batch_norm_track)       /* sums, running_mean, running_var → running_mean, running_var */ \
    X(batch_norm_grad_sums)   /* dy, x, sums → grad_sums F64[2C] (Σdy, then Σdy·x̂), dweight, dbias */ \
    X(batch_norm_grad_input)  /* dy, x, sums, grad_sums, weight → dx */ \
    /* layer_norm.c. x[B, …, D]; weight and bias are [D] */ \
    X(layer_norm)             /* x, weight, [bias] → y */ \
    X(layer_norm_grad)        /* dy, x, weight → dx, dweight, [dbias] */ \
    X(rms_norm)               /* x, weight → y */ \
    X(rms_norm_grad)          /* dy, x, weight → dx, dweight */ \
    /* embedding.c. weight[entries, D]. An id outside the table gives zeros, and has no gradient */ \
    X(embedding)              /* ids I32[B, …], weight → y[B, …, D] */ \
    X(embedding_grad)         /* dy, ids I32 → dweight */ \
    X(positional_embedding)   /* x[B, T, D], weight → y */ \
    X(positional_embedding_grad) /* dy → dweight, zero from row T on */ \
    /* attention.c. `qkv` is one tensor [B, T, 3D], or q[B, T, D], k[B, S, D], v[B, S, D]. Under `causal`, \
       query t sees keys 0 … t. logsumexp[B, heads, T] are the logs of each query's Σ e^(q·k / √(D / heads)) */ \
    X(attention)              /* qkv → y[B, T, D], [logsumexp] */ \
    X(attention_grad)         /* dy, y, logsumexp, qkv → dqkv */ \
    X(grouped_attention)      /* qkv, [segments I32[B, T]] → y, [logsumexp]: attention with `num_kv_heads` \
                                 heads in k and v, which are that much narrower, or with segments, for S = T. \
                                 Each run of one id sees only itself; a position of id 0 is seen by none, and \
                                 its y and logsumexp are 0 */ \
    X(grouped_attention_grad) /* dy, y, logsumexp, qkv, [segments] → dqkv */ \
    /* cached_attention.c. Causal attention for T new positions of one text, whose first is positions[0]. It \
       writes their k and v to those rows of keys and values [S, ·], as far as S allows, and each query sees \
       the rows up to its own. With rotation[1, T, D / heads], the cosines and then the sines of a head's \
       pairs, q and k are first turned as by `rope` */ \
    X(cached_attention)       /* qkv, positions I32[1, T], keys, values, [rotation] → y, keys, values */ \
    /* composite/rope.c. x[B, T, heads · 2 · half]; cos and sin are [B, T, 1, 1, half] */ \
    X(rotate_halves)          /* x, cos, sin → y: a head's halves a, b become a·cos - b·sin, b·cos + a·sin */ \
    /* recurrent.c */ \
    EVERY_RECURRENT_OP(X) \
    /* activations.c, which has their formulas: x → y, and dy, x → dx. The first three gradients read y in \
       place of x. A NaN stays a NaN, but a dy of 0 gives 0 */ \
    X(relu) X(relu_grad) \
    X(sigmoid) X(sigmoid_grad) \
    X(tanh) X(tanh_grad) \
    X(silu) X(silu_grad) \
    X(softplus) X(softplus_grad) \
    X(mish) X(mish_grad) \
    X(relu6) X(relu6_grad) \
    X(hardsigmoid) X(hardsigmoid_grad) \
    X(hardswish) X(hardswish_grad) \
    X(leaky_relu) X(leaky_relu_grad) \
    X(elu) X(elu_grad) \
    X(gelu) X(gelu_grad) \
    /* softmax.c */ \
    X(softmax)                /* x → y */ \
    X(softmax_grad)           /* dy, y → dx */ \
    X(log_softmax)            /* x → y */ \
    X(log_softmax_grad)       /* dy, y → dx */ \
    /* random.c. Element i of the global batch draws u = random_uniform(random_split(key, step), i) */ \
    X(dropout)                /* x → x, as in evaluation */ \
    X(dropout_apply)          /* x, step I32[1] → y, which is 0 if u < p, else x / (1 - p); its own gradient */ \
    X(uniform)                /* step I32[1] → u */ \
    /* arithmetic.c and reductions.c. They broadcast as `map` does, and each has a formula or a decomposition */ \
    X(parameter)              /* weight → nothing; readers take the tensor itself, so no plan holds this */ \
    X(add)                    /* a, b, … → y */ \
    X(average)                /* a, b, … → y */ \
    X(sub)                    /* a, b → y */ \
    X(mul)                    /* a, b → y */ \
    X(scale)                  /* x → y */ \
    X(sum) X(mean) X(max) X(min) /* x → y */ \
    /* movement.c. F32 or I32 */ \
    X(concat)                 /* a, b, … → y. An operand without rows is repeated for each */ \
    X(slice)                  /* x → y */ \
    X(slice_grad)             /* dy → dx, zero outside the slice */ \
    X(shift)                  /* ids I32 → ids - `by`, as I32: how a member finds the rows of its part of a table */ \
    X(transpose)              /* x → y */ \
    X(reshape)                /* x → y in the output's shape; this and the next three keep the bytes */ \
    X(flatten)                /* x → y */ \
    X(identity)               /* x → x */ \
    X(stop_gradient)          /* x → x */ \
    /* losses/classes.c. `total` is F64[2]: the sum, and the mean's divisor. Rows from valid_rows I32[1] on, \
       counted in the global batch, are left out, whatever they hold. A target has one I32 class for each \
       position outside `dim`. `weights` are F32 or I32, one for each row, and multiply its terms and its part \
       of the divisor; a row of weight 0 is left out */ \
    X(cross_entropy)          /* x, target I32, [valid_rows] → total */ \
    X(cross_entropy_count)    /* target I32 → count F64[1], the same divisor */ \
    X(cross_entropy_grad)     /* x, target I32, count → dx of weight · sum / count; 0 if count is 0 */ \
    X(accuracy)               /* x, target I32, [valid_rows] → total. Of equal logits the first ranks higher */ \
    X(weighted_cross_entropy)       /* x, target, weights, [valid_rows] → total */ \
    X(weighted_cross_entropy_count) /* target, weights → count */ \
    X(weighted_cross_entropy_grad)  /* x, target, weights, count → dx */ \
    /* losses/linear_cross_entropy.c: the two on linear(x, weight, [bias]), which is never stored */ \
    X(linear_cross_entropy)      /* x, target, weight, [bias], [valid_rows] → total */ \
    X(linear_cross_entropy_grad) /* x, target, weight, [bias], count → total, dx, [dweight, dbias] */ \
    /* updates.c. Element by element, so they also take flat shards of a tensor. lr is F32[1]; step is \
       I32[1], from 1. `squares` is F64[1], Σ grad² before clipping: not finite if an element is not. With \
       all_squares F64[1], grad is first multiplied by min(1, max_norm / (sqrt(all_squares) + 1e-6)) */ \
    X(accumulate)             /* a, b, … → their sum, from the left; all F32 or all F64, of one size */ \
    X(sum_of_squares)         /* grad → squares */ \
    X(sgd_update)             /* grad, weight, [velocity if momentum], lr, [all_squares] → squares, weight, [velocity] */ \
    X(adam_update)            /* grad, weight, m, v, lr, step, [all_squares] → squares, weight, m, v */ \
    X(ema_update)             /* value, average → average + (1 - `decay`) · (value - average) */ \
    X(assign)                 /* x → the same elements; how state is loaded and saved, whatever its layout. \
                                 It also widens a weight of 16 bits, or writes its rounded copy */ \
    /* Composite ops, which are always decomposed: no back end sees them. A new one goes in composite/ */ \
    X(formula) X(logsumexp) X(noise) X(one_hot) X(pad) X(group_norm) X(rope) \
    X(conv1d) X(max_pool1d) X(avg_pool1d) X(conv_transpose2d) X(piecewise_linear) X(layer_scale) \
    X(mean_loss) X(mean_metric) X(mse_loss) X(l1_loss) X(huber_loss) X(bce_with_logits) \
    /* losses/host_metrics.c. No plan has these either */ \
    X(auc) X(f1) X(iou) X(mae) X(rmse) X(r2) \
    /* transfers.c. No back end has kernels for these */ \
    X(input)                  /* → x, from the host */ \
    X(output)                 /* x → to the host */ \
    X(copy)                   /* a, … → a, … on the node's device */ \
    X(join_rows)              /* a, b, … → their rows, one after another; becomes copies */ \
    /* Collectives: a node on each of the `members`, side by side, with one channel and the same attributes. \
       They work on tensors of `sizes`, laid end to end, of which member m's shard is bounds[m] … bounds[m+1]-1. \
       A shard is an operand for each tensor that it overlaps. A member with no terms has no inputs */ \
    X(all_reduce)             /* [a] → the `operation` of all members' a, with the same bits on each */ \
    X(reduce_scatter)         /* [a, …] → its shard of their sums */ \
    X(all_gather)             /* its shard → a, …. The shard may be a view of those, in its place */ \
    X(send)                   /* a, … → to the `recv` with the same channel, on the peer */ \
    X(recv)                   /* → a, … */ \
    X(source_tick)            /* the step begins on this rank */ \
    X(sink_tick)              /* the step is done on this rank */
/* clang-format on */

#define DECLARE_OP(name) extern const Op op_##name;
EVERY_OP(DECLARE_OP)
#undef DECLARE_OP

static inline bool op_is_collective(const Op *op)
{
    return op == &op_all_reduce || op == &op_reduce_scatter || op == &op_all_gather;
}

/* The `from` attribute of `input`. With `index`: which input of the net, or which state tensor. */
typedef enum { FEED_DATA, FEED_STATE, FEED_STEP, FEED_LEARNING_RATE, FEED_VALID_ROWS, FEED_COUNT } Feed;

/* The `to` attribute of `output`. With `index`: which node of the net, predicted value or state tensor. */
typedef enum { RESULT_METRIC, RESULT_PREDICTION, RESULT_STATE, RESULT_GRADIENT_SQUARES } Result;
