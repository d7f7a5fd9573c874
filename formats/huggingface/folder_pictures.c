#include "formats/huggingface/folder_pictures.h"

enum { PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

/* NULL if there is none. */
static const char *find_obstacle(const InputSpec *input, bool is_timm)
{
    if (!input_is_affine(input))
        return input->clamp ? "`clamp`" : "`transform`";
    if (is_timm && input->shape.dims[0] != 3)
        return "other than 3 channels";
    bool is_square = input->shape.dims[1] == input->shape.dims[2];
    return is_square || input->squeezes ? NULL : "a crop that is not square";
}

bool check_pictures_can_be_described(const InputSpec *input, bool is_timm, Error *error)
{
    const char *obstacle = find_obstacle(input, is_timm);
    return !obstacle || fail_at(error, input->span,
                                "input '%s' has %s, which %s cannot be told, so the model would see other "
                                "pictures there; export with --format onnx",
                                input->name, obstacle, is_timm ? "timm" : "transformers");
}

/* Both libraries first divide a pixel by 255. The model's own scale may be another. */
static Json *by_channel(const InputSpec *input, NumberVec numbers)
{
    Json *list = json_new_array();
    for (int k = 0; k < input->shape.dims[0]; k++)
        json_push(list,
                  json_new_number(numbers.items[numbers.count > 1 ? k : 0] / (input->scale * UINT8_MAX)));
    return list;
}

static Json *height_and_width(const InputSpec *input)
{
    Json *size = json_new_object();
    json_put(size, "height", json_new_int(input->shape.dims[1]));
    json_put(size, "width", json_new_int(input->shape.dims[2]));
    return size;
}

void put_preprocessor_settings(Json *config, const InputSpec *input)
{
    json_put(config, "do_resize", json_new_bool(true));
    json_put(config, "resample", json_new_int(input->is_bicubic ? PILLOW_BICUBIC : PILLOW_BILINEAR));
    json_put(config, "do_center_crop", json_new_bool(!input->squeezes));
    if (input->squeezes) {
        json_put(config, "size", height_and_width(input));
    } else {
        json_put(json_put(config, "size", json_new_object()), "shortest_edge",
                 json_new_int(input->resize ? input->resize : input->shape.dims[1]));
        json_put(config, "crop_size", height_and_width(input));
    }
    json_put(config, "do_rescale", json_new_bool(true));
    json_put(config, "rescale_factor", json_new_number(1.0 / UINT8_MAX));
    json_put(config, "do_normalize", json_new_bool(true));
    json_put(config, "image_mean", by_channel(input, input->mean));
    json_put(config, "image_std", by_channel(input, input->std));
}

void put_timm_settings(Json *config, const InputSpec *input)
{
    Json *size = json_put(config, "input_size", json_new_array());
    for (int dim = 0; dim < input->shape.rank; dim++)
        json_push(size, json_new_int(input->shape.dims[dim]));
    /* timm divides the side by this and rounds down, so it must err on the small side. */
    double share = input->resize ? (double)input->shape.dims[1] / ((double)input->resize + 0.01) : 1;
    json_put(config, "crop_pct", json_new_number(share));
    json_put(config, "test_input_size", json_clone(size));
    json_put(config, "test_crop_pct", json_new_number(share));
    json_put(config, "crop_mode", json_new_text(input->squeezes ? "squash" : "center"));
    json_put(config, "interpolation", json_new_text(input->is_bicubic ? "bicubic" : "bilinear"));
    json_put(config, "mean", by_channel(input, input->mean));
    json_put(config, "std", by_channel(input, input->std));
}
