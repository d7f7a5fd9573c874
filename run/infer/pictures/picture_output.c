#include "run/infer/pictures/picture_output.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "data/sample.h"
#include "data/source.h"
#include "graph/ops/ops.h"
#include "run/infer/output_info.h"
#include "run/infer/pictures/file_names.h"
#include "run/infer/pictures/mask_painter.h"

typedef enum { PAINTS_SCORES, PAINTS_LABELS, PAINTS_AMOUNTS } Painting;

struct PictureOutput {
    Setup *setup;
    const Value *value;
    Painting painting;
    int64_t planes, height, width;
    int source;         /* the input whose files give the names, if it has files; or NONE */
    const char **paths; /* by row */
    /* Of masks: */
    MaskPainter painter;
    bool are_scores_last;
    bool was_cropped, was_resized; /* the source, in training */
    bool is_seen_otherwise;        /* some picture, for that reason */
    /* Of amounts: */
    const InputSpec *units; /* NULL for none */
    bool are_logits, is_deep;
    double white; /* in those units; 0 until the first batch shows it */
    int64_t written, clipped;
};

static const InputSpec *input_at(const Setup *setup, int input)
{
    return input == NONE ? NULL : &setup->model->data.inputs.items[input];
}

static void take_shape(PictureOutput *output, Shape shape)
{
    int64_t elements = shape_elements(shape_of_sample(output->value->shape));
    output->height = shape.rank < 2 ? 0 : shape.dims[shape.rank - 2];
    output->width = shape.rank < 2 ? 0 : shape.dims[shape.rank - 1];
    output->planes = output->width ? elements / (output->height * output->width) : 0;
}

/* What compares the output with a mask of classes, or NULL. A softmax changes no pixel's highest score. */
static const Node *find_mask_scorer(const Setup *setup, ValueId output, int *mask)
{
    const Net *net = setup->net;
    ValueId logits = output;
    vec_each (const Node, node, net->block.nodes)
        if ((node->op == &op_softmax || node->op == &op_log_softmax) && node->out.items[0] == output)
            logits = node->in.items[0];
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || node->op->has_no_target ||
            (node->in.items[0] != output && node->in.items[0] != logits))
            continue;
        *mask = input_behind(net, node->in.items[1]);
        const InputSpec *target = input_at(setup, *mask);
        bool takes_logits = node->op == &op_bce_with_logits || op_attribute_index(node->op, "dim") != NONE;
        if (target && target->classes && target->is_mask && takes_logits &&
            shape_product(target->shape, 0, target->shape.rank - 2) == 1)
            return node;
    }
    return NULL;
}

bool output_is_mask(const Setup *setup, ValueId output)
{
    return find_mask_scorer(setup, output, &(int){NONE});
}

/* The first picture among the inputs that the output is computed from, or else among all; or NONE. */
static int find_source(Setup *setup)
{
    const bool *is_fed = setup_fed_inputs(setup);
    int source = NONE;
    for (int k = 0; k < setup->net->input_count; k++) {
        const InputSpec *input = input_at(setup, k);
        if (!input->classes && input->shape.rank == 3 && (source == NONE || (is_fed[k] && !is_fed[source])))
            source = k;
    }
    return source;
}

static bool prepare_amounts(PictureOutput *output, ValueId id, Error *error)
{
    const Setup *setup = output->setup;
    OutputInfo info = output_info_of(setup->net, id);
    int own = input_behind(setup->net, id);
    const InputSpec *units = input_at(setup, own == NONE ? info.target : own);
    output->painting = PAINTS_AMOUNTS;
    output->are_logits = own == NONE && info.kind == OUTPUT_MULTILABEL;
    output->units = units && !units->classes ? units : NULL;
    Shape shape = shape_of_sample(output->value->shape);
    take_shape(output, units && shape.rank < 2 ? units->shape : shape);
    if (output->value->type == TYPE_F32 && (output->planes == 1 || output->planes == 3))
        return true;
    return fail(
        error, STATUS_USAGE,
        "'%s' has the shape %s, so it is no picture, and no loss compares it with a mask; write it to a "
        ".csv or .npy file, or choose another --output",
        output->value->name, format_shape(shape).text);
}

/* A centre crop would leave the edges without a prediction. */
static void see_whole_pictures(PictureOutput *output)
{
    InputSpec *picture = &output->setup->model->data.inputs.items[output->source];
    output->was_cropped = !picture->squeezes;
    output->was_resized = picture->resize;
    picture->squeezes = true;
    picture->resize = 0;
}

PictureOutput *picture_output_make(Setup *setup, ValueId id, Error *error)
{
    PictureOutput *output = arena_new(&setup->arena, PictureOutput, 1);
    *output = (PictureOutput){setup, &setup->net->block.values.items[id], .source = find_source(setup)};
    int mask = NONE;
    const Node *scorer = find_mask_scorer(setup, id, &mask);
    if (!scorer)
        mask = input_behind(setup->net, id);
    const InputSpec *input = input_at(setup, mask);
    if (input && input->classes && input->is_mask)
        take_shape(output, input->shape);
    if (!scorer && output->planes != 1)
        return prepare_amounts(output, id, error) ? output : NULL;
    output->painting = scorer ? PAINTS_SCORES : PAINTS_LABELS;
    output->are_scores_last =
        scorer && output->planes > 1 && node_int(scorer, "dim") == output->value->shape.rank - 1;
    if (scorer && output->source != NONE)
        see_whole_pictures(output);
    return mask_painter_make(&setup->arena, input, &output->painter, error) ? output : NULL;
}

static const PictureFile *source_file(const PictureOutput *output, int64_t row)
{
    return dataset_picture(output->setup->data[SPLIT_EVAL], output->source, row);
}

/* Whether the pictures that the units are those of have more than 8 bits. */
static bool has_deep_units(const PictureOutput *output)
{
    const char *masks = output->setup->model->data.sources[SPLIT_TRAIN].masks.path;
    const PictureFile *file = source_file(output, 0);
    Arena scratch = {0};
    PictureList list;
    PictureHeader header;
    Error ignored;
    if (masks && output->units != input_at(output->setup, output->source))
        file = list_pictures(&scratch, masks, NULL, false, &list, &ignored) ? list.files.items : NULL;
    bool is_deep = file && file->path && picture_file_header(file->path, &header, &ignored) && header.is_deep;
    arena_free(&scratch);
    return is_deep;
}

bool picture_output_begin(PictureOutput *output, const char *destination, Error *error)
{
    output->paths = name_picture_files(output->setup, output->source, destination, error);
    if (output->painting == PAINTS_AMOUNTS && output->units && !output->units->is_mask &&
        source_file(output, 0)) {
        output->white = UINT8_MAX;
        output->is_deep = has_deep_units(output);
    }
    return output->paths != NULL;
}

static double amount_at(const PictureOutput *output, const float *values, int64_t at)
{
    double value = output->are_logits ? 1 / (1 + exp(-(double)values[at])) : values[at];
    return output->units ? sample_restore(output->units, at, value) : value;
}

/* Arrays hold pictures as bytes or as fractions, and what no input gives units to may be either. */
static void find_white(PictureOutput *output, const Collector *collector, const StepOrder *order)
{
    enum { HIGHEST_FRACTION = 4 };
    const InputSpec *units = output->units;
    double highest = units ? sample_restore(units, 0, 1) : 0;
    for (int64_t index = 0; index < order->valid_rows; index++)
        for (int64_t at = 0; at < output->planes * output->height * output->width; at++)
            highest = fmax(highest, amount_at(output, collected_row(collector, 0, order->batch, index), at));
    output->white = highest > HIGHEST_FRACTION ? UINT8_MAX : 1;
    if (output->white == 1)
        add_note(output->setup->notes, NOTE_INFO,
                 "'%s' holds fractions, so 0 is written as black and 1 as white", output->value->name);
}

/* A net overshoots black and white a little. That is no news. */
static void paint_amounts(PictureOutput *output, const float *values, const PngPicture *picture)
{
    const double slack = 0.1;
    int64_t area = output->height * output->width;
    for (int64_t at = 0; at < output->planes * area; at++) {
        double share = amount_at(output, values, at) / output->white;
        output->clipped += !(share > -slack && share < 1 + slack);
        long level = lrint(fmin(fmax(share, 0), 1) * (picture->is_deep ? UINT16_MAX : UINT8_MAX));
        int64_t place = at % area * output->planes + at / area;
        if (picture->is_deep)
            ((uint16_t *)picture->values)[place] = (uint16_t)level;
        else
            ((uint8_t *)picture->values)[place] = (uint8_t)level;
    }
    output->written += output->planes * area;
}

/* A mask has the size of its upright picture. */
static bool size_picture(PictureOutput *output, int64_t row, PngPicture *picture, Error *error)
{
    *picture = output->painting == PAINTS_AMOUNTS
                   ? (PngPicture){.channels = (int)output->planes, .is_deep = output->is_deep}
                   : output->painter.form;
    picture->height = output->height;
    picture->width = output->width;
    PictureHeader header;
    if (output->painting != PAINTS_SCORES || !source_file(output, row))
        return true;
    if (!picture_file_header(source_file(output, row)->path, &header, error))
        return false;
    picture->height = upright_height(header);
    picture->width = upright_width(header);
    output->is_seen_otherwise |=
        output->was_resized ||
        (output->was_cropped && picture->height * output->width != picture->width * output->height);
    return true;
}

static bool write_sample(PictureOutput *output, int64_t row, const void *values, Error *error)
{
    const char *path = output->paths[row];
    PngPicture picture;
    if (!size_picture(output, row, &picture, error))
        return false;
    picture.values =
        calloc((size_t)(picture.height * picture.width * picture.channels), picture.is_deep ? 2 : 1);
    if (!picture.values)
        return fail(error, STATUS_DEVICE, "not enough memory for %s; scale its picture down", path);
    PixelScores scores = {values, output->height, output->width, output->planes, output->are_scores_last};
    switch (output->painting) {
    case PAINTS_SCORES: paint_scores(&output->painter, scores, &picture); break;
    case PAINTS_LABELS: paint_labels(&output->painter, values, &picture); break;
    case PAINTS_AMOUNTS: paint_amounts(output, values, &picture); break;
    }
    Arena scratch = {0};
    bool ok = make_folder(path_folder(&scratch, path), error) && png_write(path, &picture, error);
    arena_free(&scratch);
    free(picture.values);
    return ok;
}

bool picture_output_write(PictureOutput *output, const Collector *collector, const StepOrder *order,
                          Error *error)
{
    if (output->painting == PAINTS_AMOUNTS && output->white == 0)
        find_white(output, collector, order);
    for (int64_t index = 0; index < order->valid_rows; index++) {
        int64_t row = order->batch * output->setup->net->rows + index;
        if (output->paths[row] &&
            !write_sample(output, row, collected_row(collector, 0, order->batch, index), error))
            return false;
    }
    return true;
}

void picture_output_finish(const PictureOutput *output)
{
    const Notes *notes = output->setup->notes;
    if (output->is_seen_otherwise)
        add_note(notes, NOTE_INFO,
                 "for masks that cover them, the net saw whole pictures, where training saw their centres; "
                 "train with `squeeze: true` in input '%s' to have both alike",
                 input_at(output->setup, output->source)->name);
    if (100 * output->clipped > output->written)
        add_note(
            notes, NOTE_WARNING,
            "%.0f%% of the values of '%s' lie well outside 0 to %g, and are written as black or white; a "
            ".npy file keeps them",
            100 * (double)output->clipped / (double)output->written, output->value->name, output->white);
}
