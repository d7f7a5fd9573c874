/* Each op's shape rule. See net_with for the way operands are written. */
#include <string.h>

#include "tests/graph/nets.h"

typedef struct {
    const char *call, *operands, *expected;
} Case;

/* A sample of the result, then the state that the node declares. */
static const Case accepted[] = {
    {"linear out_features=6", "[3,4]", "[3, 6] n.weight[6, 4] n.bias[6]"},
    {"linear out_features=6 transposed=1 bias=0", "[4]", "[6] n.weight[4, 6]"},
    {"conv2d out_channels=4 kernel_size=3", "[2,8,9]", "[4, 6, 7] n.weight[4, 2, 3, 3] n.bias[4]"},
    {"conv2d out_channels=1 kernel_size=3,1 stride=2,3 padding=1,0 bias=0", "[1,8,9]",
     "[1, 4, 3] n.weight[1, 1, 3, 1]"},
    {"conv2d out_channels=6 kernel_size=3 dilation=2 groups=2 bias=0", "[4,5,6]",
     "[6, 1, 2] n.weight[6, 2, 3, 3]"},
    {"max_pool2d kernel_size=2", "[3,7,8]", "[3, 3, 4]"},
    {"avg_pool2d kernel_size=3 stride=2,1 padding=1", "[3,7,8]", "[3, 4, 8]"},
    {"global_avg_pool", "[3,7,8]", "[3]"},
    {"batch_norm", "[3,7]", "[3, 7] n.weight[3] n.bias[3] n.running_mean[3] n.running_var[3]"},
    {"layer_norm", "[3,7]", "[3, 7] n.weight[7] n.bias[7]"},
    {"layer_norm bias=0", "[7]", "[7] n.weight[7]"},
    {"rms_norm", "[2,3,7]", "[2, 3, 7] n.weight[7]"},
    {"embedding embedding_dim=4", "9[2,3]", "[2, 3, 4] n.weight[9, 4]"},
    {"embedding embedding_dim=4 num_embeddings=12", "9[]", "[4] n.weight[12, 4]"},
    {"positional_embedding", "[3,4]", "[3, 4] n.weight[3, 4]"},
    {"positional_embedding max_length=8", "[3,4]", "[3, 4] n.weight[8, 4]"},
    {"attention num_heads=2 causal=1", "[7,12]", "[7, 4]"},
    {"attention num_heads=4", "[7,4] [2,4] [2,4]", "[7, 4]"},
    {"relu", "[]", "[]"},
    {"silu", "[2]", "[2]"},
    {"sigmoid", "[2]", "[2]"},
    {"tanh", "[2]", "[2]"},
    {"leaky_relu", "[2,3]", "[2, 3]"},
    {"gelu", "[2,3]", "[2, 3]"},
    {"dropout", "[2,3]", "[2, 3]"},
    {"scale", "[2,3]", "[2, 3]"},
    {"softmax", "[2,3]", "[2, 3]"},
    {"log_softmax dim=1", "[2,3]", "[2, 3]"},
    {"add", "[2,1,1] [1,3,1] [1,1,4]", "[2, 3, 4]"},
    {"average", "[2,3] p[3]", "[2, 3]"},
    {"sub", "p[2,1] [1,3]", "[2, 3]"},
    {"mul", "[] []", "[]"},
    {"matmul", "[2,3] [3,4]", "[2, 4]"},
    {"matmul", "[1,6,2,3] [7,1,3,4]", "[7, 6, 2, 4]"},
    {"matmul", "[3] p[3,4]", "[4]"},
    {"parameter shape=2,3", "", "n[2, 3]"},
    {"concat", "[1,3] [2,3] [4,3]", "[7, 3]"},
    {"concat dim=-1", "p[2,1] [2,3]", "[2, 4]"},
    {"slice start=1", "[4,3]", "[3, 3]"},
    {"slice dim=2 start=-3 end=-1", "[4,6]", "[4, 2]"},
    {"slice start=-99 end=99", "9[4]", "i32 [4]"},
    {"transpose dims=1,-1", "9[2,3,4]", "i32 [4, 3, 2]"},
    {"reshape shape=-1,4", "9[2,6]", "i32 [3, 4]"},
    {"reshape shape=", "[1,1]", "[]"},
    {"flatten", "9[2,3,4]", "i32 [24]"},
    {"flatten start_dim=-2", "[2,3,4]", "[2, 12]"},
    {"mean dim=1,3", "[2,3,4]", "[3]"},
    {"sum dim=-1 keepdim=1", "[2,3]", "[2, 1]"},
    {"identity", "9[]", "i32 []"},
    {"copy", "9[2]", "i32 [2]"},
    {"stop_gradient", "[2]", "[2]"},
    {"cross_entropy class_weights=1,2,3", "[3] 3[]", "total"},
    {"cross_entropy", "[4] 3[1]", "total"},
    {"cross_entropy dim=1", "[3,6,7] 3[6,7]", "total"},
    {"accuracy top_k=3", "[6,3] 3[6]", "total"},
    {"accuracy", "[1] 2[]", "total"},
    {"accuracy", "[] 2[]", "total"},
    {"mse_loss", "[1] []", "total"},
    {"l1_loss", "[2] [2,1]", "total"},
    {"bce_with_logits", "[3] 2[3]", "total"},
    {"huber_loss delta=2", "[3] [3] [1]", "total"},
    {"cross_entropy", "[3] 3[] 5[]", "total"},
    {"mean_loss", "[2,3] 2[1,3]", "total"},
    {"mean_metric", "[2,3] []", "total"},
    {"conv1d out_channels=4 kernel_size=3 stride=2 padding=1", "[2,9]", "[4, 5] n.weight[4, 2, 3] n.bias[4]"},
    {"max_pool1d kernel_size=2", "[3,7]", "[3, 3]"},
    {"avg_pool1d kernel_size=3 stride=1 padding=1", "[3,7]", "[3, 7]"},
    {"conv_transpose2d out_channels=4 kernel_size=3 stride=2 padding=1,2 output_padding=0,1 groups=2",
     "[6,4,6]", "[4, 7, 10] n.weight[6, 2, 3, 3] n.bias[4]"},
    {"upsample scale_factor=1.5,2", "[2,3,4]", "[2, 4, 8]"},
    {"upsample size=7", "[2,3,9]", "[2, 7, 7]"},
    {"pad pad=1,2,-1,0", "[2,3,4]", "[2, 2, 7]"},
    {"group_norm num_groups=2", "[6,5]", "[6, 5] n.weight[6] n.bias[6]"},
    {"layer_scale", "[3,5]", "[3, 5] n.weight[5]"},
    {"piecewise_linear bins=8 embedding_dim=2", "[3]", "[6] n.weight[3, 2, 8]"},
    {"rope head_dim=4", "[3,8]", "[3, 8]"},
    {"one_hot", "9[2]", "[2, 9]"},
    {"one_hot num_classes=4", "9[]", "[4]"},
    {"noise", "9[2,3]", "[2, 3]"},
    {"noise", "p[2,3]", "[2, 3]"},
    {"noise shape=1,4", "[2]", "[1, 4]"},
    {"max dim=1", "[2,3]", "[3]"},
    {"min dim=1,2 keepdim=1", "[2,3]", "[1, 1]"},
    {"logsumexp dim=-1", "[2,3]", "[2]"},
};

static const Case refused[] = {
    {"relu", "[2] [2]", "relu takes 1 input, not 2"},
    {"add", "[2]", "add takes 2 or more inputs, not 1"},
    {"relu", "3[2]", "relu needs floats, but 'a' holds classes"},
    {"add", "[2] 3[2]", "add needs floats, but 'b' holds classes"},
    {"relu", "p[2]", "the parameter 'a' cannot feed relu"},
    {"linear out_features=1", "[]", "needs at least one dimension"},
    {"linear out_features=2e9", "[1e6]", "'n.weight' would be [2000000000, 1000000], past the limit"},
    {"add", "[1e7,1] [1,1e7]", "a batch of 'n' would be [5, 10000000, 10000000], past the limit"},
    {"conv2d out_channels=1 kernel_size=1", "[4,4]", "needs samples of [channels, height, width]"},
    {"conv2d out_channels=3 kernel_size=1 groups=2", "[4,4,4]", "2 groups must divide"},
    {"conv2d out_channels=2 kernel_size=1 groups=2", "[3,4,4]", "2 groups must divide"},
    {"conv2d out_channels=1 kernel_size=3 dilation=2", "[1,5,4]", "spans 5, more than the padded width"},
    {"max_pool2d kernel_size=3", "[1,2,9]", "spans 3, more than the padded height"},
    {"avg_pool2d kernel_size=3 padding=2", "[1,9,9]", "at most half its kernel_size"},
    {"max_pool2d kernel_size=65536 padding=32768", "[1,9,9]", "limit of 2^31 places"},
    {"global_avg_pool", "[4]", "but gets 'a' [4]"},
    {"batch_norm", "[]", "needs a dimension of channels"},
    {"softmax dim=0", "[4]", "which is the batch"},
    {"softmax dim=-2", "[4]", "which is the batch"},
    {"log_softmax dim=2", "[4]", "has no dimension 2"},
    {"log_softmax dim=-3", "[4]", "has no dimension -3"},
    {"mul", "[2] [3]", "cannot combine 'b' [3] with the shape [2] of 'a'"},
    {"add", "[1] [2] [3]", "the shape [2] of the inputs before it"},
    {"sub", "[3] [2,3]", "cannot combine 'a' [3] with 'b' [2, 3], which has more dimensions"},
    {"add", "[3] p[2,3]", "which has more dimensions"},
    {"matmul", "[3] [3]", "without mixing the rows of the batch"},
    {"matmul", "[2,3] [4,2]", "the first has 3 columns and the second 4 rows"},
    {"matmul", "[2,3,3] [4,3,3]", "dimension 1 must be equal"},
    {"matmul", "p[3,3] [3,3]", "only as its second input"},
    {"matmul", "[3] p[3]", "a parameter of [k, m]"},
    {"parameter shape=1,1,1,1,1,1,1,1", "", "limit of 7 dimensions"},
    {"concat", "[1,3] [1,4]", "their other sizes must be equal"},
    {"slice start=2 end=2", "[4]", "slice keeps nothing"},
    {"transpose dims=1", "[2,3]", "swaps two dimensions"},
    {"transpose dims=0,1", "[2,3]", "which is the batch"},
    {"reshape shape=-1,-1", "[4]", "a single -1"},
    {"reshape shape=0,4", "[4]", "must be above 0"},
    {"reshape shape=-1,3", "[4]", "cannot lay out the 4 values of 'a' [4] as [-1, 3]"},
    {"reshape shape=1,1,1,1,1,1,1,1", "[1]", "limit of 7 dimensions"},
    {"flatten start_dim=0", "[2,3]", "which is the batch"},
    {"mean dim=2,-1", "[2,3]", "names a dimension twice"},
    {"sum dim=", "[2,3]", "must name from 1 to 7 dimensions"},
    {"cross_entropy", "[3]", "write in: [PREDICTION, TARGET]"},
    {"cross_entropy", "3[] [3]", "in that order"},
    {"cross_entropy", "[3] []", "needs a target of classes"},
    {"cross_entropy", "[2] 3[]", "gets 2 logits from 'a', but 'b' has 3 classes"},
    {"cross_entropy", "[3,6] 3[6]", "needs a target of [3], not 'b' [6]"},
    {"cross_entropy class_weights=1,2", "[3] 3[]", "2 numbers for 3 classes"},
    {"accuracy", "[1] 3[]", "gets 1 logit from 'a'"},
    {"accuracy top_k=4", "[3] 3[]", "only 3 logits"},
    {"mse_loss", "[3] [1]", "does not broadcast"},
    {"l1_loss", "[1,3] [3]", "does not broadcast"},
    {"bce_with_logits", "[1] 3[]", "use cross_entropy"},
    {"mse_loss", "[3] [3] [3]", "one weight for each sample, not 'c' [3]"},
    {"mse_loss", "[3] [3] [] []", "two inputs and maybe the samples' weights, not 4"},
    {"accuracy", "[3] 3[] [] []", "takes two inputs and maybe the samples' weights, not 4"},
    {"auc", "[3] 3[]", "tells two classes apart"},
    {"f1", "[1] 3[]", "gets one logit from 'a'"},
    {"iou", "[3,4,5] 3[4,5]", "set 'dim'"},
    {"f1", "[3] [3] [3]", "one weight for each sample"},
    {"mae", "[1] 3[]", "needs a target of numbers"},
    {"r2", "[2] [3]", "does not broadcast"},
    {"mean_loss", "[2,3] [3]", "cannot weigh 'a' [2, 3] by 'b' [3]"},
    {"mean_loss", "[1,3] [2,3]", "cannot weigh"},
    {"conv1d out_channels=1 kernel_size=1", "[1,4,4]", "needs samples of [channels, length]"},
    {"conv1d out_channels=1 kernel_size=5", "[1,4]", "conv1d's window spans 5, more than the padded length"},
    {"max_pool1d kernel_size=5", "[1,4]", "more than the padded length"},
    {"conv_transpose2d out_channels=1 kernel_size=1 output_padding=1", "[1,4,4]",
     "less than the stride of 1"},
    {"conv_transpose2d out_channels=1 kernel_size=1 padding=2", "[1,4,9]", "leaves nothing of the height"},
    {"conv_transpose2d out_channels=1 kernel_size=2e9 dilation=2e9 stride=2e9", "[1,1e6,1e6]",
     "past the limit"},
    {"upsample", "[1,4,4]", "needs one of 'scale_factor' and 'size'"},
    {"upsample size=2 scale_factor=2", "[1,4,4]", "not both"},
    {"upsample scale_factor=0.1", "[1,4,40]", "a height of 0"},
    {"pad pad=1", "[4]", "two numbers for each dimension"},
    {"pad pad=1,1,1,1", "[4]", "two numbers for each dimension"},
    {"pad pad=-4,9", "[4]", "keeps nothing of dimension 1"},
    {"group_norm num_groups=4", "[6,5]", "4 groups cannot share the 6 channels"},
    {"piecewise_linear bins=8", "[6,5]", "takes a list of numbers"},
    {"rope head_dim=3", "[2,6]", "must be even"},
    {"rope head_dim=4", "[2,6]", "divide the features"},
    {"one_hot", "[2]", "one_hot takes ids"},
    {"one_hot", "20000000[]", "limit of 2^24 classes"},
};

static Label describe_result(const Net *net)
{
    const Value *value = &net->block.values.items[net_find_value(net, "n")];
    if (value->kind == VALUE_WHOLE)
        return label_printf("%s%s", value->name, format_shape(value->shape).text);
    if (value->kind == VALUE_STEP_SUM)
        return label_printf("total");
    cr_expect_eq(value->shape.dims[0], ROWS);
    Label text = label_printf("%s%s", value->type == TYPE_I32 ? "i32 " : "",
                              format_shape(shape_of_sample(value->shape)).text);
    vec_each (const StateTensor, tensor, net->state)
        if (*tensor->name == 'n')
            text = label_printf("%s %s%s", text.text, tensor->name, format_shape(tensor->shape).text);
    return text;
}

Test(ops, give_the_shapes_and_parameters_of_pytorch)
{
    for (const Case *one = accepted; one < accepted + COUNT_OF(accepted); one++) {
        Error error;
        const Net *net = try_op(one->call, one->operands, &error);
        cr_assert(net, "%s: %s", one->call, error.message);
        Label got = describe_result(net);
        cr_expect_str_eq(got.text, one->expected, "%s of %s gives %s", one->call, one->operands, got.text);
    }
}

Test(ops, say_why_they_refuse_their_inputs)
{
    for (const Case *one = refused; one < refused + COUNT_OF(refused); one++) {
        Error error;
        cr_assert_null(try_op(one->call, one->operands, &error), "%s takes %s", one->call, one->operands);
        cr_expect_eq(error.status, STATUS_USAGE);
        assert_contains(error.message, one->expected);
    }
}

Test(ops, that_users_may_write_have_help_for_each_attribute)
{
    for (int k = 0; k < op_count; k++) {
        const Op *op = all_ops[k];
        cr_expect_eq(op_find(op->name), op, "two ops are called %s", op->name);
        if (!op_is_public(op))
            continue;
        for (int j = 0; j < op->attribute_count; j++)
            cr_expect(op->attributes[j].is_internal || op->attributes[j].help, "%s", op->attributes[j].name);
    }
}

Test(ops, leave_their_attributes_present_and_not_negative)
{
    Net *net = net_with("[2,6,8]");
    const Node *node = add_call(net, call_of(net, "s", "slice dim=-2 start=-4", "a"));
    cr_assert(node_int(node, "dim") == 2 && node_int(node, "start") == 2 && node_int(node, "end") == 6);
    node = add_call(net, call_of(net, "p", "max_pool2d kernel_size=2,4", "a"));
    cr_assert(node_size(node, "stride", 0) == 2 && node_size(node, "stride", 1) == 4);
}

Test(ops, count_their_arithmetic)
{
    static const struct {
        const char *call, *operands;
        int each_row;
    } cases[] = {
        {"linear out_features=6", "[3,4]", 2 * 3 * 4 * 6},
        {"conv2d out_channels=4 kernel_size=3 groups=2", "[6,4,4]", 2 * (4 * 2 * 2) * (3 * 3 * 3)},
        {"matmul", "[2,3] [3,4]", 2 * 2 * 3 * 4},
        {"relu", "[7]", 7},
        {"flatten", "[7,2]", 0},
    };
    for (int k = 0; k < COUNT_OF(cases); k++) {
        Error error;
        const Net *net = try_op(cases[k].call, cases[k].operands, &error);
        cr_expect_eq(node_flops(&net->block, &vec_last(net->block.nodes)), ROWS * cases[k].each_row, "%s",
                     cases[k].call);
    }
}
