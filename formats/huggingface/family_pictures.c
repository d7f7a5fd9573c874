#include "formats/huggingface/family_pictures.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/huggingface/family_rules.h"

typedef struct {
    const Repository *repository;
    const char *file;
    const Json *settings; /* NULL: all have their defaults */
    InputSpec *input;
    Error *error;
} PictureReader;

static bool refuse(const PictureReader *reader, const char *key, const char *supported)
{
    return fail(reader->error, STATUS_FILE, "%s/%s has %s: %s, but dfrun supports only %s",
                reader->repository->source, reader->file, key,
                show_json(json_member(reader->settings, key)).text, supported);
}

static bool says(const PictureReader *reader, const char *key, const char *value)
{
    return config_says(reader->settings, key, value);
}

/* Leaves `number` alone if the key is absent. */
static bool read_factor(const PictureReader *reader, const char *key, double *number)
{
    return says(reader, key, "null") ||
           (json_as_number(json_member(reader->settings, key), number) && *number > 0) ||
           refuse(reader, key, "a number above 0");
}

static bool read_statistic(const PictureReader *reader, const char *key, NumberVec usual, NumberVec *numbers)
{
    const Json *value = json_member(reader->settings, key);
    int count = json_length(value);
    bool is_absent = says(reader, key, "null"), ok = count == NONE || count == reader->input->shape.dims[0];
    *numbers = (NumberVec){0};
    for (int k = 0; ok && k < (is_absent ? usual.count : count == NONE ? 1 : count); k++) {
        double number = is_absent ? usual.items[k] : 0;
        ok = is_absent || json_as_number(count == NONE ? value : json_item(value, k), &number);
        vec_push(reader->repository->arena, numbers, number);
    }
    return ok || refuse(reader, key, "one number, or one for each channel");
}

static int64_t whole_or_zero(const Json *json)
{
    int64_t number;
    return json_as_int(json, &number) && number > 0 && number <= INT32_MAX ? number : 0;
}

/* The side of a square that is written as N, [N, N] or {height: N, width: N}; else 0. */
static int64_t square_side(const Json *size)
{
    const Json *height = json_holds_object(size) ? json_member(size, "height") : json_item(size, 0);
    const Json *width = json_holds_object(size) ? json_member(size, "width") : json_item(size, 1);
    return height ? (json_same(height, width) ? whole_or_zero(height) : 0) : whole_or_zero(size);
}

static bool read_preprocessor_geometry(const PictureReader *reader)
{
    InputSpec *input = reader->input;
    int64_t side = input->shape.dims[1];
    const Json *size = json_member(reader->settings, "size");
    if (!says(reader, "do_center_crop", "true")) {
        input->squeezes = true;
        return !size || says(reader, "do_resize", "false") || square_side(size) == side ||
               refuse(reader, "size",
                      label_printf("the net's own, %" PRId64 " by %" PRId64, side, side).text);
    }
    if (square_side(json_member(reader->settings, "crop_size")) != side)
        return refuse(reader, "crop_size", label_printf("the net's own size, %" PRId64, side).text);
    if (says(reader, "do_resize", "false"))
        return refuse(reader, "do_resize", "a crop of a resized picture");
    input->squeezes = square_side(size) == side;
    input->resize = whole_or_zero(json_member(size, "shortest_edge"));
    return input->squeezes || input->resize >= side ||
           refuse(reader, "size", "a shortest_edge before a crop, of at least the crop's size");
}

/* The defaults are ViTImageProcessor's. */
static bool read_preprocessor(const PictureReader *reader)
{
    InputSpec *input = reader->input;
    NumberVec half = {(double[]){0.5}, 1};
    input->is_bicubic = says(reader, "resample", "3");
    if (!input->is_bicubic && !says(reader, "resample", "2") && !says(reader, "resample", "null"))
        return refuse(reader, "resample", "2 and 3, which are bilinear and bicubic");
    if (says(reader, "do_pad", "true"))
        return refuse(reader, "do_pad", "false");
    if (says(reader, "do_rescale", "false"))
        input->scale = 1;
    else if (!read_factor(reader, "rescale_factor", &input->scale))
        return false;
    return read_preprocessor_geometry(reader) && (says(reader, "do_normalize", "false") ||
                                                  (read_statistic(reader, "image_mean", half, &input->mean) &&
                                                   read_statistic(reader, "image_std", half, &input->std)));
}

/* The defaults are those of timm's resolve_data_config. */
static bool read_timm(const PictureReader *reader)
{
    InputSpec *input = reader->input;
    const Json *size = json_member(reader->settings, "input_size");
    for (int k = 0; size && k < 3; k++)
        input->shape.dims[k] = whole_or_zero(json_item(size, k));
    int64_t channels = input->shape.dims[0], side = input->shape.dims[1];
    if (channels != 3 || !side || input->shape.dims[2] != side)
        return refuse(reader, "input_size", "a square of 3 channels");
    input->is_bicubic = !says(reader, "interpolation", "\"bilinear\"");
    if (input->is_bicubic && !says(reader, "interpolation", "\"bicubic\"") &&
        !says(reader, "interpolation", "null"))
        return refuse(reader, "interpolation", "bilinear and bicubic");
    if (!says(reader, "crop_mode", "\"center\"") && !says(reader, "crop_mode", "null"))
        return refuse(reader, "crop_mode", "center");
    double share = 0.875;
    if (!read_factor(reader, "crop_pct", &share))
        return false;
    if (share < 0.1 || share > 1)
        return refuse(reader, "crop_pct", "0.1 to 1");
    input->resize = (int64_t)floor((double)side / share);
    return read_statistic(reader, "mean", (NumberVec){(double[]){0.485, 0.456, 0.406}, 3}, &input->mean) &&
           read_statistic(reader, "std", (NumberVec){(double[]){0.229, 0.224, 0.225}, 3}, &input->std);
}

bool family_read_pictures(const Repository *repository, const Family *family, InputSpec *input, Error *error)
{
    bool is_timm = !family->block;
    int64_t side = is_timm ? 224 : (int64_t)family_number(family, "size");
    *input = input_make(repository->arena, "image", (Span){0});
    input->shape = SHAPE(is_timm ? 3 : (int64_t)family_number(family, "channels"), side, side);
    input->scale = 1.0 / 255;
    PictureReader reader = {repository, is_timm ? "config.json" : "preprocessor_config.json", NULL, input,
                            error};
    Json *json;
    if (!repository_read_json(repository, reader.file, &json, error))
        return false;
    const Json *nested = json_member(json, "pretrained_cfg");
    reader.settings = nested ? nested : json;
    bool ok = is_timm ? read_timm(&reader) : read_preprocessor(&reader);
    json_free(json);
    return ok;
}

static void write_statistic(const char *key, NumberVec numbers, Text *text)
{
    text_printf(text, "    %s: [", key);
    for (int k = 0; k < numbers.count; k++)
        text_printf(text, "%s%.9g", k ? ", " : "", numbers.items[k]);
    text_printf(text, "]\n");
}

void write_picture_keys(const InputSpec *input, Text *text)
{
    text_printf(text, "    shape: %s\n", format_shape(input->shape).text);
    if (input->squeezes)
        text_printf(text, "    squeeze: true # to that shape, with nothing cut off\n");
    if (input->resize)
        text_printf(text, "    resize: %" PRId64 " # the shorter side, before the centre is cut out\n",
                    input->resize);
    if (input->is_bicubic)
        text_printf(text, "    interpolation: bicubic\n");
    if (fabs(input->scale * 255 - 1) < 1e-6)
        text_printf(text, "    scale: 1/255\n");
    else
        text_printf(text, "    scale: %.9g\n", input->scale);
    write_statistic("mean", input->mean, text);
    write_statistic("std", input->std, text);
}
