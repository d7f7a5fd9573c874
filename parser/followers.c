#include "parser/followers.h"

#include "graph/ops/ops.h"

/* A smaller grid is as likely to be a few boxes, or a matrix. */
enum { SMALLEST_GRID = 8 };

static bool moves_pixels(const InputSpec *input)
{
    Augmentation asked = input->augment;
    return asked.hflip || asked.crop_padding || asked.random_resized_crop || asked.rotation > 0;
}

static bool move_alike(Augmentation a, Augmentation b)
{
    return a.hflip == b.hflip && a.crop_padding == b.crop_padding &&
           a.random_resized_crop == b.random_resized_crop && a.rotation == b.rotation;
}

/* From the end: 1 is the width. */
static int64_t side(const InputSpec *input, int from_end)
{
    return input->shape.rank < 2 ? 0 : input->shape.dims[input->shape.rank - from_end];
}

static bool is_grid(const InputSpec *input)
{
    return min_i64(side(input, 1), side(input, 2)) >= SMALLEST_GRID;
}

/* It has the picture's height and width, or both times a whole number, or both divided by one. */
static bool lies_over(const InputSpec *input, const InputSpec *picture)
{
    int64_t width = side(input, 1), own_width = side(picture, 1);
    if (!width || !own_width || input->role == INPUT_UNUSED ||
        width * side(picture, 2) != side(input, 2) * own_width)
        return false;
    return width == own_width || (is_grid(input) && (width % own_width == 0 || own_width % width == 0));
}

/* By input. The role alone does not tell: under a mean_loss all may be features, and of two views that the
 * same layers see, a loss takes one for the target. */
static const bool *find_targets(Arena *arena, const Net *net, InputSpecVec inputs)
{
    bool *feeds_layer = arena_new(arena, bool, net->block.values.count);
    vec_each (const Node, node, net->block.nodes) {
        bool reads_state = false;
        vec_each (const int, value, node->in)
            reads_state |= net->origins.items[*value] == FROM_STATE;
        vec_each (const int, value, node->in)
            feeds_layer[*value] |= reads_state;
    }
    net_mark_ancestors(net, feeds_layer);
    bool *is_target = arena_new(arena, bool, inputs.count);
    for (int k = 0; k < inputs.count; k++) {
        const InputSpec *input = &inputs.items[k];
        if (feeds_layer[net->block.nodes.items[k].out.items[0]])
            is_target[k] = input->role == INPUT_TARGET && !moves_pixels(input);
        else
            is_target[k] = input->role == INPUT_TARGET || (input->role == INPUT_FEATURE && net->state.count);
    }
    return is_target;
}

static bool is_binary_target(const Net *net, int input)
{
    vec_each (const Node, node, net->block.nodes)
        if (node->op == &op_bce_with_logits &&
            node->in.items[1] == net->block.nodes.items[input].out.items[0])
            return true;
    return false;
}

/* Without a target among them, the inputs are views that are meant to differ. */
static bool gather_followers(InputSpecVec inputs, const bool *is_target, int leader, Error *error)
{
    const InputSpec *picture = &inputs.items[leader];
    bool has_target = false;
    for (int k = 0; k < inputs.count; k++)
        has_target |= is_target[k] && lies_over(&inputs.items[k], picture);
    vec_each (InputSpec, input, inputs) {
        if (!has_target || input == picture || input->follows || !lies_over(input, picture))
            continue;
        if (moves_pixels(input) && !move_alike(input->augment, picture->augment))
            return fail_at(
                error, input->span,
                "input '%s' lies over '%s' and moves with it, so it cannot have other crops, flips "
                "or rotation; remove them from its `augment`",
                input->name, picture->name);
        input->follows = picture->name;
    }
    return true;
}

static void warn_of_strays(InputSpecVec inputs, const bool *is_target, const InputSpec *picture,
                           const Notes *notes)
{
    int64_t area = side(picture, 1) * side(picture, 2);
    for (int k = 0; k < inputs.count && is_grid(picture); k++) {
        const InputSpec *input = &inputs.items[k];
        if (is_target[k] && input != picture && !input->follows &&
            (is_grid(input) || shape_elements(input->shape) % area == 0))
            add_note(
                notes, NOTE_WARNING,
                "'%s' is cropped or flipped at random, but the target '%s' of shape %s is not; if it lies "
                "over the picture, end its shape with the picture's height and width, or remove `augment`",
                picture->name, input->name, format_shape(input->shape).text);
    }
}

bool find_followers(const Net *net, InputSpecVec inputs, const Notes *notes, Error *error)
{
    Arena scratch = {0};
    const bool *is_target = find_targets(&scratch, net, inputs);
    for (int k = 0; k < inputs.count; k++) {
        InputSpec *input = &inputs.items[k];
        input->follows = NULL;
        input->is_mask = input->shape.rank >= 2 &&
                         (input->classes || (input->role == INPUT_TARGET && is_binary_target(net, k)));
    }
    bool ok = true;
    /* A target leads only where no picture does. */
    for (int pass = 0; pass < 2; pass++) {
        for (int k = 0; ok && k < inputs.count; k++) {
            const InputSpec *input = &inputs.items[k];
            if (is_target[k] != (pass == 1) || !moves_pixels(input) || input->follows ||
                input->role == INPUT_UNUSED)
                continue;
            ok = gather_followers(inputs, is_target, k, error);
            if (ok)
                warn_of_strays(inputs, is_target, input, notes);
        }
    }
    arena_free(&scratch);
    return ok;
}
