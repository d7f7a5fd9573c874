/* `images` with `masks`: a picture and its mask in each row. The mask shows the same window of the same
 * upright picture, whatever the scaling and the crop. */
#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "data/masks/legend.h"
#include "data/masks/pairs.h"
#include "data/pictures/resample.h"
#include "data/source.h"

typedef struct {
    RowSource source;
    Arena arena;
    const char *root;
    int input_count;
    const InputSpec *picture, *mask;
    MaskPairs pairs;
    Legend legend;            /* if the mask has classes */
    atomic_bool *is_doubtful; /* by row: the mask fits both the upright picture and the stored one */
} MaskedImages;

static bool read_picture_header(const MaskedImages *images, int64_t row, PictureHeader *header, Error *error)
{
    const char *path = images->pairs.pictures.items[row].path;
    return check_inside_root(path, images->root, error) && picture_file_header(path, header, error);
}

static bool has_size_of(PictureHeader a, PictureHeader b)
{
    return upright_width(a) == upright_width(b) && upright_height(a) == upright_height(b);
}

/* Most programs show a photo upright, and save its mask so. Where only the stored pixels fit, the mask was
 * drawn on those, and turns as they do. */
static bool orient_mask(const MaskedImages *images, int64_t row, PictureHeader *mask, Error *error)
{
    PictureHeader picture;
    if (!read_picture_header(images, row, &picture, error))
        return false;
    bool fits_stored =
        mask->orientation == 1 && mask->width == picture.width && mask->height == picture.height;
    if (has_size_of(*mask, picture)) {
        images->is_doubtful[row] = fits_stored && picture.orientation != 1;
        return true;
    }
    if (fits_stored)
        mask->orientation = picture.orientation;
    return fits_stored ||
           fail(error, STATUS_FILE,
                "it is %" PRId64 " by %" PRId64 " pixels, but its picture %s is %" PRId64 " by %" PRId64
                "; scale the mask to that size, by nearest neighbour",
                upright_width(*mask), upright_height(*mask), images->pairs.pictures.items[row].path,
                upright_width(picture), upright_height(picture));
}

/* For bce_with_logits, which takes any number for a target. */
static bool check_shares(const InputSpec *input, const MaskPixels *mask, Error *error)
{
    if (mask->kind != MASK_GREY)
        return fail(error, STATUS_FILE, "it has colours, but input '%s' takes greys; give that `classes`",
                    input->name);
    uint32_t highest = 0;
    for (int64_t at = 0; at < mask->header.width * mask->header.height; at++)
        highest = mask->codes[at] > highest ? mask->codes[at] : highest;
    double share = highest * input->scale;
    const double rounding = 1e-2;
    return (share < 1 + rounding && (highest != 1 || mask->is_lossy || share > rounding)) ||
           fail(error, STATUS_FILE,
                "its highest value %" PRIu32 " becomes %.3g in input '%s', where 1 marks the object; write "
                "`scale: 1/%" PRIu32 "`, or `classes: auto`",
                highest, share, input->name, highest);
}

/* All pixels, so that whether a stray value is found does not depend on the crop. */
static bool label_pixels(const MaskedImages *images, MaskPixels *mask, Error *error)
{
    if (!images->mask->classes)
        return check_shares(images->mask, mask, error);
    uint32_t last = ~mask->codes[0];
    int32_t label = 0;
    for (int64_t at = 0; at < mask->header.width * mask->header.height; at++) {
        if (mask->codes[at] != last && !legend_find(&images->legend, mask, mask->codes[at], &label, error))
            return false;
        last = mask->codes[at];
        mask->codes[at] = (uint32_t)label;
    }
    return true;
}

/* The pixel under the centre of a sample's, or NONE in the padding. */
static int64_t nearest_pixel(double start, double length, int64_t index, int64_t count, int64_t size,
                             bool is_reversed)
{
    int64_t pixel = (int64_t)floor(start + ((double)index + 0.5) * length / (double)count);
    return pixel < 0 || pixel >= size ? NONE : is_reversed ? size - 1 - pixel : pixel;
}

static void sample_labels(const MaskedImages *images, const MaskPixels *mask, const RandomKey *crop,
                          int32_t *sample)
{
    PictureHeader header = mask->header;
    Shape shape = images->mask->shape;
    int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    PictureWindow window =
        picture_window(upright_height(header), upright_width(header), images->picture, crop);
    int32_t outside = images->mask->has_ignored_label ? (int32_t)images->mask->ignored_label : 0;
    for (int64_t y = 0; y < height; y++) {
        int64_t line = nearest_pixel(window.top, window.height, y, height, upright_height(header),
                                     picture_is_upside_down(header));
        for (int64_t x = 0; x < width; x++) {
            int64_t column = nearest_pixel(window.left, window.width, x, width, upright_width(header),
                                           picture_is_mirrored(header));
            int64_t at =
                picture_is_transposed(header) ? column * header.width + line : line * header.width + column;
            *sample++ = line == NONE || column == NONE ? outside : (int32_t)mask->codes[at];
        }
    }
}

static bool decode_labels(const void *context, FileContent file, int64_t row, const RandomKey *crop,
                          void *sample, ScalarType *type, Error *error)
{
    const MaskedImages *images = context;
    MaskPixels mask;
    *type = SCALAR_I32;
    if (!sample)
        return picture_read_header(file, &mask.header, error) &&
               orient_mask(images, row, &mask.header, error);
    if (!mask_decode(file, &mask, error))
        return false;
    bool ok = orient_mask(images, row, &mask.header, error) && label_pixels(images, &mask, error);
    if (ok)
        sample_labels(images, &mask, crop, sample);
    free(mask.codes);
    return ok;
}

/* Depth, or a clean picture: it is scaled as pictures are, to its own shape. */
static bool decode_amounts(const void *context, FileContent file, int64_t row, const RandomKey *crop,
                           void *sample, ScalarType *type, Error *error)
{
    const MaskedImages *images = context;
    PictureHeader header;
    if (!picture_read_header(file, &header, error) || !orient_mask(images, row, &header, error))
        return false;
    *type = header.is_deep ? SCALAR_F32 : SCALAR_U8;
    InputSpec framed = *images->mask;
    framed.squeezes = images->picture->squeezes;
    framed.resize = divide_up(images->picture->resize * framed.shape.dims[2], images->picture->shape.dims[2]);
    return !sample || picture_scale(file, header, &framed, crop, sample, type, error);
}

static Scalars read_row(const RowSource *source, int input, int64_t row, void *scratch)
{
    return picture_files_read(source->pictures[input], row, NULL, scratch);
}

static const char *path_of_row(const RowSource *source, int64_t row, int tag)
{
    (void)tag;
    return ((const MaskedImages *)source)->pairs.pictures.items[row].path;
}

static void close_masked_images(RowSource *source)
{
    MaskedImages *images = (MaskedImages *)source;
    for (int k = 0; k < images->input_count; k++)
        picture_files_close(source->pictures[k]);
    arena_free(&images->arena);
    free(images);
}

static bool has_labels(const InputSpec *input)
{
    return input->classes || (input->is_mask && input->shape.dims[0] != 3);
}

static bool check_mask_shape(const InputSpec *mask, const InputSpec *picture, Error *error)
{
    Shape shape = mask->shape;
    if (!has_labels(mask) && !check_picture_shape(mask, error))
        return false;
    int64_t height = shape.rank < 2 ? 0 : shape.dims[shape.rank - 2];
    int64_t width = shape.rank < 2 ? 0 : shape.dims[shape.rank - 1];
    bool is_one_plane = !has_labels(mask) || shape_elements(shape) == height * width;
    return (width && is_one_plane && height * picture->shape.dims[2] == width * picture->shape.dims[1]) ||
           fail_at(
               error, mask->span,
               "a mask lies over its picture, but input '%s' has the shape %s; end that with the height and "
               "width of '%s': %" PRId64 ", %" PRId64,
               mask->name, format_shape(shape).text, picture->name, picture->shape.dims[1],
               picture->shape.dims[2]);
}

static bool check_inputs(const SourceRequest *request, int picture, int mask, Error *error)
{
    const InputSpec *inputs = request->spec->inputs.items;
    if (picture == NONE || mask == NONE)
        return fail_at(error, request->spec->sources[request->split].masks.span,
                       "pictures and masks need an input each, such as image: {shape: [3, 64, 64]} and "
                       "mask: {shape: [64, 64], classes: auto}");
    for (int k = 0; k < request->spec->inputs.count; k++)
        if (request->needed[k] && k != picture && k != mask)
            return fail_at(error, inputs[k].span,
                           "`images` and `masks` feed one input each, so '%s' gets nothing; remove it",
                           inputs[k].name);
    if (inputs[picture].role == INPUT_TARGET && inputs[mask].role == INPUT_FEATURE && !inputs[mask].classes)
        return fail_at(error, inputs[picture].span,
                       "the first float input gets `images`, but '%s' is the target; list '%s' before it",
                       inputs[picture].name, inputs[mask].name);
    return check_picture_shape(&inputs[picture], error) &&
           check_mask_shape(&inputs[mask], &inputs[picture], error);
}

static bool check_void(const Legend *legend, Error *error)
{
    const InputSpec *mask = legend->input;
    if (mask->has_unknown_class)
        return fail_at(error, mask->span,
                       "no value of a mask stands for the unknown class of input '%s'; remove `unknown`, and "
                       "list such values under `void`",
                       mask->name);
    if (mask->void_values.count && !mask->has_ignored_label)
        return fail_at(error, mask->span,
                       "input '%s' has `void` values, but not all that reads it can ignore pixels; use "
                       "cross_entropy, with one `ignore_index` in all losses and metrics",
                       mask->name);
    for (int k = 0; mask->has_ignored_label && mask->ignored_label >= mask->classes && k < mask->classes; k++)
        if (legend->values.items[k].low == mask->ignored_label)
            return fail_at(error, mask->span,
                           "`ignore_index` is %" PRId64
                           ", but in the masks that value is class %d of input '%s'; "
                           "give the input `void: %" PRId64 "`",
                           mask->ignored_label, k, mask->name, mask->ignored_label);
    return true;
}

static void warn_of_doubtful_masks(const MaskedImages *images, const Notes *notes)
{
    int count = 0, first = 0;
    for (int row = 0; row < images->source.rows; row++)
        if (images->is_doubtful[row] && !count++)
            first = row;
    if (count)
        add_note(notes, NOTE_WARNING,
                 "EXIF turns %s picture%s, such as %s, and their masks are taken to be upright already; if "
                 "they were drawn on the pixels as stored, remove the pictures' orientation",
                 format_count(count).text, plural(count), images->pairs.pictures.items[first].path);
}

static bool open_files(MaskedImages *images, const SourceRequest *request, Error *error)
{
    const DataSpec *spec = request->spec;
    const DatasetOptions *options = request->options;
    int picture = first_input_of_type(spec, TYPE_F32), mask = mask_input(spec);
    if (!check_inputs(request, picture, mask, error))
        return false;
    images->picture = &spec->inputs.items[picture];
    images->mask = &spec->inputs.items[mask];
    PairOptions pairing = {images->root, images->mask->missing == MISSING_DROP, options->notes};
    if (!pair_masks(&images->arena, &spec->sources[request->split], &pairing, &images->pairs, error))
        return false;
    if (request->needed[mask] && images->mask->classes &&
        (!legend_make(&images->arena, images->mask, &images->legend, error) ||
         !check_void(&images->legend, error)))
        return false;
    RowSource *source = &images->source;
    source->rows = images->pairs.pictures.count;
    source->dropped_rows = images->pairs.dropped;
    images->is_doubtful = arena_new(&images->arena, atomic_bool, source->rows);
    source->pictures[picture] = picture_files_open(images->pairs.pictures, options, picture);
    source->pictures[mask] = picture_files_open(images->pairs.masks, options, mask);
    picture_files_set_decoder(source->pictures[mask],
                              has_labels(images->mask) ? decode_labels : decode_amounts, images);
    for (int k = 0; k < spec->inputs.count; k++)
        if (request->needed[k] && !picture_files_check(source->pictures[k], options->picture_check, error))
            return false;
    warn_of_doubtful_masks(images, options->notes);
    return true;
}

RowSource *open_masked_images(const SourceRequest *request, Error *error)
{
    MaskedImages *images = allocate(1, sizeof *images);
    Arena *arena = &images->arena;
    images->input_count = request->spec->inputs.count;
    images->source = (RowSource){.read = read_row,
                                 .pictures = arena_new(arena, PictureFiles *, images->input_count),
                                 .tag = path_of_row,
                                 .close = close_masked_images};
    vec_push(arena, &images->source.tag_names, "file");
    images->root = request->options->root ? arena_string(arena, request->options->root) : NULL;
    if (open_files(images, request, error))
        return &images->source;
    close_masked_images(&images->source);
    return NULL;
}
