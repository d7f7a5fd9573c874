/* Lowers the optimizers' updates, the sums of squares that clipping needs, and moving averages. Those that
 * stand together share one launch, which also writes the weights' rounded copies. */
#include "devices/gpu/kernels/updates.h"

#include "devices/gpu/lower/tables.h"

typedef struct {
    GpuLowering *lowering;
    VEC(UpdatedTensor) tensors;
    VEC(Tensor) operands; /* UPDATED_OPERANDS or EMA_OPERANDS for each tensor */
    VEC(Tensor) squares;
    IntVec tensor_of_chunk;
} Bucket;

static int formula_of(const Node *node)
{
    if (node->op == &op_sgd_update)
        return node->out.count > 2 ? UPDATE_MOMENTUM : UPDATE_SGD;
    return node->op == &op_adam_update ? UPDATE_ADAM : UPDATE_NONE;
}

/* The step's scalars follow the state, with the rate first. */
static ValueId rate_of(const Node *node)
{
    return node->op == &op_ema_update ? NONE : input_of(node, node->out.count);
}

/* Whether they differ only in their tensors, their weight decay and their rate. */
static bool are_alike(const Node *a, const Node *b)
{
    if (a->op != b->op || a->in.count != b->in.count || a->out.count != b->out.count)
        return false;
    for (int k = a->out.count + 1; k < a->in.count; k++)
        if (a->in.items[k] != b->in.items[k])
            return false;
    for (int k = 0; k < a->op->attribute_count; k++)
        if (k != op_attribute_index(a->op, "weight_decay") &&
            a->settings[k].numbers[0] != b->settings[k].numbers[0])
            return false;
    return true;
}

/* The copy that follows from this weight, if it has the same order of elements. */
static Tensor write_rounded_copy(GpuLowering *lowering, ValueId weight, TensorLayout layout)
{
    const Node *assign = later_reader(lowering, weight, &op_assign);
    if (!assign || type_of_value(lowering, assign->out.items[0]) != TYPE_BF16)
        return ABSENT;
    TensorLayout own = settle_layout(lowering, assign->out.items[0], layout);
    if ((own & ~(TensorLayout)LAYOUT_PADDED_OUTER) != layout || !absorb(lowering, assign))
        return ABSENT;
    return write_value(lowering, assign->out.items[0], own);
}

static void add_chunks(Bucket *bucket, int64_t count, double weight_decay)
{
    Arena *arena = bucket->lowering->arena;
    UpdatedTensor tensor = {count, bucket->tensor_of_chunk.count, weight_decay};
    for (int64_t first = 0; first < count; first += UPDATE_CHUNK)
        vec_push(arena, &bucket->tensor_of_chunk, bucket->tensors.count);
    vec_push(arena, &bucket->tensors, tensor);
}

/* The work is element by element, so the state takes the gradient's layout where it has none yet. */
static void add_tensor(Bucket *bucket, const Node *node)
{
    GpuLowering *lowering = bucket->lowering;
    ValueId grad = node->in.items[0], weight = output_of(node, 1);
    TensorLayout layout = layout_of_value(lowering, grad) & ~(TensorLayout)LAYOUT_PADDED_OUTER;
    if (weight != NONE)
        layout = settle_layout(lowering, weight, layout & LAYOUT_CHANNELS_LAST);
    Tensor operands[UPDATED_OPERANDS] = {read_value(lowering, grad, layout)};
    for (int k = 1; k < node->out.count; k++) {
        read_value(lowering, node->out.items[k], layout);
        operands[k] = write_value(lowering, node->out.items[k], layout);
    }
    if (weight != NONE)
        operands[UPDATED_ROUNDED] = write_rounded_copy(lowering, weight, layout);
    for (int k = 0; k < UPDATED_OPERANDS; k++)
        vec_push(lowering->arena, &bucket->operands, operands[k]);
    vec_push(lowering->arena, &bucket->squares, write_output_of(lowering, node, 0));
    add_chunks(bucket, tensor_elements(operands[UPDATED_GRAD]),
               weight == NONE ? 0 : node_number(node, "weight_decay"));
}

static void add_average(Bucket *bucket, const Node *node)
{
    GpuLowering *lowering = bucket->lowering;
    ValueId value = node->in.items[EMA_VALUE], average = node->in.items[EMA_AVERAGE];
    TensorLayout layout =
        settle_layout(lowering, average, layout_of_value(lowering, value) & LAYOUT_CHANNELS_LAST);
    vec_push(lowering->arena, &bucket->operands, read_value(lowering, value, layout));
    read_value(lowering, average, layout);
    vec_push(lowering->arena, &bucket->operands, write_value(lowering, average, layout));
    add_chunks(bucket, tensor_elements(vec_last(bucket->operands)), 0);
}

/* Between a bucket's nodes stand their reports, the running sum of their squares, copies that are not fused,
 * and the updates at other rates, which make a bucket of their own. */
static Bucket fill_bucket(GpuLowering *lowering, void (*add)(Bucket *, const Node *))
{
    Bucket bucket = {lowering};
    add(&bucket, lowering->node);
    for (const Node *node = lowering->node; (node = next_node(lowering, node));) {
        if (node->op->role == ROLE_ENGINE || node->op == &op_accumulate || node->op == &op_assign)
            continue;
        if (!are_alike(lowering->node, node))
            break;
        if (rate_of(node) != rate_of(lowering->node))
            continue;
        if (!absorb(lowering, node))
            break;
        add(&bucket, node);
    }
    return bucket;
}

static Tensor upload_owners(const Bucket *bucket)
{
    IntVec owners = bucket->tensor_of_chunk;
    return upload_constants(bucket->lowering, owners.items, (size_t)owners.count * sizeof(int32_t));
}

static Tensor upload_tensors(const Bucket *bucket)
{
    return upload_constants(bucket->lowering, bucket->tensors.items,
                            (size_t)bucket->tensors.count * sizeof(UpdatedTensor));
}

static void lower_update(GpuLowering *lowering)
{
    Bucket bucket = fill_bucket(lowering, add_tensor);
    UpdateJob job = {.is_nesterov = int_attribute(lowering, "nesterov", 0),
                     .is_decoupled = int_attribute(lowering, "decoupled", 0),
                     .momentum = float_attribute(lowering, "momentum", 0),
                     .beta1 = float_attribute(lowering, "beta1", 0),
                     .beta2 = float_attribute(lowering, "beta2", 0),
                     .eps = float_attribute(lowering, "eps", 0),
                     .max_norm = float_attribute(lowering, "max_norm", 0)};
    int formula = formula_of(lowering->node), next = lowering->node->out.count;
    Tensor lr = read_input(lowering, next++);
    Tensor step = formula == UPDATE_ADAM ? read_input(lowering, next++) : ABSENT;
    Tensor all_squares = read_input(lowering, next);

    int chunks = bucket.tensor_of_chunk.count;
    Tensor squares = new_scratch(lowering, TYPE_F64, SHAPE(chunks));
    Tensor owners = upload_owners(&bucket);
    Tensor tensors = upload_tensors(&bucket);
    specialise(lowering, "FORMULA", formula);
    specialise(lowering, "VECTOR", vector_width(4, bucket.operands.items, bucket.operands.count));
    set_table(lowering, bucket.operands.items, bucket.operands.count);
    LAUNCH(lowering, update, chunks, job, squares, owners, tensors, lr, step, all_squares);
    set_table(lowering, bucket.squares.items, bucket.squares.count);
    LAUNCH(lowering, tensor_squares, bucket.tensors.count, job, squares, tensors);
}

static void lower_ema_update(GpuLowering *lowering)
{
    Bucket bucket = fill_bucket(lowering, add_average);
    EmaJob job = {1 - float_attribute(lowering, "decay", 0)};
    Tensor owners = upload_owners(&bucket);
    Tensor tensors = upload_tensors(&bucket);
    specialise(lowering, "VECTOR", vector_width(4, bucket.operands.items, bucket.operands.count));
    set_table(lowering, bucket.operands.items, bucket.operands.count);
    LAUNCH(lowering, ema_update, bucket.tensor_of_chunk.count, job, owners, tensors);
}

const GpuOp gpu_update_ops[] = {
    {&op_sum_of_squares, lower_update},
    {&op_sgd_update, lower_update},
    {&op_adam_update, lower_update},
    {&op_ema_update, lower_ema_update},
    {0},
};
