/* Decides which devices hold each state tensor, and which of them owns each of its elements. */
#include "rewrite/blueprint.h"

enum {
    /* A bucket closes at this many elements: enough to hide a message's fixed cost, and few enough that
     * the exchange starts early in the backward pass. */
    BUCKET_ELEMENTS = 256 << 10,
    PIECE_MULTIPLE = 64, /* whole cache lines */
};

/* Microbatches have at most two sizes, and the first and the last show both. */
static bool ever_gets_rows(const Recipe *recipe, ShareVec shares, int index)
{
    RowRange first = share_of_rows(shares, index, microbatch_rows(recipe, 0));
    RowRange last = share_of_rows(shares, index, microbatch_rows(recipe, recipe->microbatches - 1));
    return first.end > first.begin || last.end > last.begin;
}

static void add_holders(Blueprint *blueprint, int layer)
{
    const Block *block = &blueprint->net->block;
    const Node *node = &block->nodes.items[layer];
    ShareVec shares = blueprint->shares[layer];
    bool is_live = false;
    for (int k = 0; k < node->in.count; k++) {
        int state = node_input(block, node, k)->state;
        if (state == NONE)
            continue;
        IntVec *holders = &blueprint->residences[state].holders;
        bool is_statistic = blueprint->state.items[state].role == STATE_STATISTIC;
        is_live |= !is_statistic && !blueprint->is_frozen[state];
        /* Statistics that change have one home, which updates them in one order. */
        for (int share = 0; share < shares.count && !(is_statistic && is_live && holders->count); share++)
            if (ever_gets_rows(blueprint->recipe, shares, share))
                ints_add_once(blueprint->arena, holders, shares.items[share].place);
    }
}

/* Lays the bucket's tensors end to end, and gives each holder an equal stretch. */
static void divide_bucket(Blueprint *blueprint, IntVec tensors, int64_t elements)
{
    IntVec holders = blueprint->residences[tensors.items[0]].holders;
    int64_t start = 0;
    vec_each (const int, state, tensors) {
        Residence *residence = &blueprint->residences[*state];
        int64_t size = shape_elements(blueprint->state.items[*state].shape), offset = 0;
        for (int k = 0; k < holders.count; k++) {
            int64_t stretch_end = divide_up(elements, holders.count) * (k + 1) - start;
            int64_t end = min_i64(size, round_up(max_i64(stretch_end, 0), PIECE_MULTIPLE));
            if (end > offset)
                vec_push(blueprint->arena, &residence->pieces,
                         (Piece){holders.items[k], offset, end - offset});
            offset = end;
        }
        residence->bucket = holders.count > 1 ? blueprint->bucket_count : NONE;
        start += size;
    }
    blueprint->bucket_count += holders.count > 1;
}

/* From the last tensor to the first, which is the order in which gradients become whole. */
static void fill_buckets(Blueprint *blueprint)
{
    IntVec tensors = {0};
    int64_t elements = 0;
    for (int state = blueprint->state.count - 1; state >= 0; state--) {
        if (!is_trained(blueprint, state))
            continue;
        if (tensors.count &&
            (elements >= BUCKET_ELEMENTS || !ints_equal(blueprint->residences[tensors.items[0]].holders,
                                                        blueprint->residences[state].holders))) {
            divide_bucket(blueprint, tensors, elements);
            tensors.count = 0;
            elements = 0;
        }
        vec_push(blueprint->arena, &tensors, state);
        elements += shape_elements(blueprint->state.items[state].shape);
    }
    if (tensors.count)
        divide_bucket(blueprint, tensors, elements);
}

/* Named as in the state of PyTorch's optimizers. */
static void add_moments(Blueprint *blueprint, int state)
{
    static const char *const adam[] = {"exp_avg", "exp_avg_sq"}, *const sgd = "momentum_buffer";
    const Optimizer *optimizer = &blueprint->recipe->optimizer;
    bool is_sgd = optimizer->type == OPTIMIZER_SGD;
    Residence *residence = &blueprint->residences[state];
    int count = residence->moment_count = is_sgd ? optimizer->momentum != 0 : COUNT_OF(adam);
    for (int k = 0; k < count; k++) {
        StateTensor moment = blueprint->state.items[state];
        moment.name = arena_printf(blueprint->arena, "%s:%s", moment.name, is_sgd ? sgd : adam[k]);
        moment.role = STATE_MOMENT;
        moment.init = (Init){INIT_ZEROS, 0};
        moment.value = NONE;
        residence->moments[k] = blueprint->state.count;
        blueprint->residences[blueprint->state.count] =
            (Residence){.pieces = residence->pieces, .bucket = NONE};
        vec_push(blueprint->arena, &blueprint->state, moment);
    }
}

void house_state(Blueprint *blueprint)
{
    const Net *net = blueprint->net;
    blueprint->residences = arena_new(blueprint->arena, Residence, (1 + MAX_MOMENTS) * net->state.count);
    for (int state = 0; state < net->state.count; state++) {
        vec_push(blueprint->arena, &blueprint->state, net->state.items[state]);
        blueprint->residences[state].bucket = NONE;
    }
    for (int layer = 0; layer < net->layers.count; layer++)
        add_holders(blueprint, layer);
    fill_buckets(blueprint);
    for (int state = 0; state < net->state.count; state++)
        if (is_trained(blueprint, state))
            add_moments(blueprint, state);
    for (int state = 0; state < blueprint->state.count; state++) {
        Residence *residence = &blueprint->residences[state];
        residence->first_slot = blueprint->slot_count;
        blueprint->slot_count +=
            residence->holders.count ? residence->holders.count : residence->pieces.count;
    }
}
