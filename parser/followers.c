#include "parser/followers.h"

#include <fnmatch.h>
#include <stdlib.h>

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

/* Whether the two meet while they are still pictures, as when their channels are joined. */
static bool are_merged_by_pixel(const Net *net, int one, int other)
{
    enum { ONE = 1, OTHER = 2, PICTURE_RANK = 4 };
    uint8_t *reads = allocate(net->block.values.count, 1);
    reads[net->block.nodes.items[one].out.items[0]] = ONE;
    reads[net->block.nodes.items[other].out.items[0]] = OTHER;
    bool are_merged = false;
    vec_each (const Node, node, net->block.nodes) {
        Shape shape = node->out.count ? net->block.values.items[node->out.items[0]].shape : (Shape){0};
        uint8_t all = 0, alone = 0;
        for (int k = 0; k < node->in.count && !node->op->reads_only_shape; k++) {
            uint8_t own = reads[node->in.items[k]];
            Shape part = net->block.values.items[node->in.items[k]].shape;
            all |= own;
            if (own != (ONE | OTHER) && shape.rank == PICTURE_RANK && part.rank == PICTURE_RANK &&
                part.dims[2] == shape.dims[2] && part.dims[3] == shape.dims[3])
                alone |= own;
        }
        are_merged |= alone == (ONE | OTHER);
        vec_each (const int, value, node->out)
            reads[*value] |= all;
    }
    free(reads);
    return are_merged;
}

/* Without a target among them, inputs that the net keeps apart are views that are meant to differ. */
static bool gather_followers(const Net *net, InputSpecVec inputs, const bool *is_target, int leader,
                             Error *error)
{
    const InputSpec *picture = &inputs.items[leader];
    bool has_target = false;
    for (int k = 0; k < inputs.count; k++)
        has_target |= is_target[k] && lies_over(&inputs.items[k], picture);
    for (int k = 0; k < inputs.count; k++) {
        InputSpec *input = &inputs.items[k];
        if (k == leader || input->follows || !lies_over(input, picture) ||
            !(has_target || are_merged_by_pixel(net, leader, k)))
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

static bool names_positions(const char *name)
{
    return !fnmatch("?(*[_. -])@(x*([0-9])|xm@(in|ax)|cx|?(b)box|bboxes|keypoint?(s)|landmark?(s))?([_. -]*)",
                    name, FNM_CASEFOLD | FNM_EXTMATCH);
}

/* Only their names and shapes tell points and boxes from other numbers. */
static bool seems_positions(const InputSpec *input)
{
    enum { MOST_COORDINATES = 5 };
    bool seems = names_positions(input->name) ||
                 (side(input, 2) > 1 && side(input, 1) > 1 && side(input, 1) <= MOST_COORDINATES);
    vec_each (const char *, column, input->columns)
        seems |= names_positions(*column);
    return seems && !input->classes;
}

static void warn_of_strays(InputSpecVec inputs, const bool *is_target, const InputSpec *picture,
                           const Notes *notes)
{
    int64_t area = side(picture, 1) * side(picture, 2);
    for (int k = 0; k < inputs.count && is_grid(picture); k++) {
        const InputSpec *input = &inputs.items[k];
        if (!is_target[k] || input == picture || input->follows)
            continue;
        const char *advice = NULL;
        if (shape_elements(input->shape) % area != 0 && seems_positions(input))
            advice = "if it holds positions, remove the crops, flips and rotation from `augment`";
        else if (shape_elements(input->shape) % area == 0 || min_i64(side(input, 1), side(input, 2)) > 1)
            advice =
                "if it lies over the picture, end its shape with the picture's height and width, or remove "
                "`augment`";
        if (advice)
            add_note(
                notes, NOTE_WARNING,
                "'%s' is cropped, flipped or turned at random, but the target '%s' of shape %s is not; %s",
                picture->name, input->name, format_shape(input->shape).text, advice);
    }
}

/* A folder's masks take their picture's framing, but each input that a table names has its own. */
static void warn_of_other_framing(InputSpecVec inputs, const InputSpec *target, const Notes *notes)
{
    vec_each (const InputSpec, picture, inputs)
        if (picture->cell_part == CELL_PICTURE && picture->role == INPUT_FEATURE &&
            lies_over(target, picture) &&
            (picture->squeezes != target->squeezes ||
             picture->resize * side(target, 1) != target->resize * side(picture, 1)))
            add_note(
                notes, NOTE_WARNING,
                "'%s' and the target '%s' show different parts of their files; if one lies over the other, "
                "give both the same `squeeze` and `resize`",
                picture->name, target->name);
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
        if (input->cell_part == CELL_PICTURE && input->role == INPUT_TARGET)
            warn_of_other_framing(inputs, input, notes);
    }
    bool ok = true;
    /* A target leads only where no picture does. */
    for (int pass = 0; pass < 2; pass++) {
        for (int k = 0; ok && k < inputs.count; k++) {
            const InputSpec *input = &inputs.items[k];
            if (is_target[k] != (pass == 1) || !moves_pixels(input) || input->follows ||
                input->role == INPUT_UNUSED)
                continue;
            ok = gather_followers(net, inputs, is_target, k, error);
            if (ok)
                warn_of_strays(inputs, is_target, input, notes);
        }
    }
    arena_free(&scratch);
    return ok;
}
