#include "data/pictures/colour_jitter.h"

#include <string.h>

#include "data/sample.h"

/* ITU-R 601, with torchvision's digits. */
static const float luma[] = {0.2989F, 0.587F, 0.114F};

typedef struct {
    float *values; /* [channels, pixels] */
    int64_t channels, pixels;
    float lowest, highest;
} Canvas;

ColourJitter draw_colour_jitter(Augmentation asked, RandomKey draw)
{
    const double reaches[] = {asked.brightness, asked.contrast, asked.saturation, asked.hue};
    RandomKey key = random_key(draw, "colour");
    ColourJitter jitter = {0};
    for (int k = 0; k < JITTER_KINDS; k++) {
        jitter.amounts[k] = (float)((k != JITTER_HUE) + reaches[k] * (2.0 * random_uniform(key, k) - 1));
        /* Fisher and Yates's shuffle, inside out. */
        uint64_t place = random_below(mix64(key), k, k + 1);
        jitter.order[k] = jitter.order[place];
        jitter.order[place] = (JitterKind)k;
    }
    return jitter;
}

/* Unlike fminf and fmaxf, these vectorise. */
static inline float lesser(float a, float b)
{
    return a < b ? a : b;
}

static inline float greater(float a, float b)
{
    return a > b ? a : b;
}

static inline float blend(Canvas canvas, float value, float other, float factor)
{
    return lesser(greater(factor * value + (1 - factor) * other, canvas.lowest), canvas.highest);
}

static void blend_with_level(Canvas canvas, float level, float factor)
{
    float *values = canvas.values;
    VECTOR_LOOP(k, canvas.channels * canvas.pixels, values[k] = blend(canvas, values[k], level, factor));
}

static float mean_grey(Canvas canvas)
{
    double mean = 0;
    for (int64_t channel = 0; channel < canvas.channels; channel++) {
        const float *plane = canvas.values + channel * canvas.pixels;
        double sums[LANES] = {0};
        VECTOR_LOOP(k, canvas.pixels, sums[k - loop_start] += plane[k]);
        for (int lane = 0; lane < LANES; lane++)
            mean += sums[lane] * (canvas.channels == 3 ? luma[channel] : 1 / (double)canvas.channels);
    }
    return (float)(mean / (double)canvas.pixels);
}

static void blend_with_grey(Canvas canvas, float *restrict red, float *restrict green, float *restrict blue,
                            float factor)
{
    VECTOR_LOOP(k, canvas.pixels, {
        float grey = luma[0] * red[k] + luma[1] * green[k] + luma[2] * blue[k];
        red[k] = blend(canvas, red[k], grey, factor);
        green[k] = blend(canvas, green[k], grey, factor);
        blue[k] = blend(canvas, blue[k], grey, factor);
    });
}

/* How far below the brightest channel one lies, as a share of the chroma, when the hue is `sixths` of a turn
 * past its own. That is between -12 and 12. */
static inline float dimming(float sixths)
{
    float away = __builtin_fabsf(sixths);
    away = __builtin_fabsf(away - 6 * (float)(int)(away * (1.0F / 6) + 0.5F));
    return (__builtin_fabsf(away - 1) - __builtin_fabsf(away - 2) + 1) / 2; /* away - 1, held from 0 to 1 */
}

/* HSV's value and chroma stay as they are. Without branches, so that it vectorises. */
static void turn_hue(int64_t pixels, float *restrict red, float *restrict green, float *restrict blue,
                     float turn)
{
    VECTOR_LOOP(k, pixels, {
        float r = red[k], g = green[k], b = blue[k];
        float top = greater(r, greater(g, b)), chroma = top - lesser(r, lesser(g, b));
        int is_red = top == r, is_green = (top == g) & !is_red, is_blue = 1 - is_red - is_green;
        float scaled = (float)is_red * (g - b) + (float)is_green * (b - r + 2 * chroma) +
                       (float)is_blue * (r - g + 4 * chroma);
        float hue = scaled / (chroma + 1e-30F) + 6 * turn;
        red[k] = top - chroma * dimming(hue);
        green[k] = top - chroma * dimming(hue - 2);
        blue[k] = top - chroma * dimming(hue - 4);
    });
}

static Canvas make_canvas(float white, int64_t channels, int64_t pixels, float *values)
{
    float lowest[LANES] = {0}, highest[LANES] = {white};
    VECTOR_LOOP(k, channels * pixels, {
        lowest[k - loop_start] = lesser(lowest[k - loop_start], values[k]);
        highest[k - loop_start] = greater(highest[k - loop_start], values[k]);
    });
    Canvas canvas = {values, channels, pixels};
    for (int lane = 0; lane < LANES; lane++) {
        canvas.lowest = lesser(canvas.lowest, lowest[lane]);
        canvas.highest = greater(canvas.highest, highest[lane]);
    }
    return canvas;
}

/* values[channels, pixels] are held from 0 to `white`, or within their own range if that is wider. Only three
 * channels have a saturation and a hue. */
static void jitter_colours(ColourJitter jitter, float white, int64_t channels, int64_t pixels, float *values)
{
    Canvas canvas = make_canvas(white, channels, pixels, values);
    for (int k = 0; k < JITTER_KINDS; k++) {
        JitterKind kind = jitter.order[k];
        float amount = jitter.amounts[kind];
        if (amount == (kind == JITTER_HUE ? 0 : 1))
            continue;
        if (kind == JITTER_BRIGHTNESS || kind == JITTER_CONTRAST)
            blend_with_level(canvas, kind == JITTER_CONTRAST ? mean_grey(canvas) : 0, amount);
        else if (channels == 3 && kind == JITTER_SATURATION)
            blend_with_grey(canvas, values, values + pixels, values + 2 * pixels, amount);
        else if (channels == 3)
            turn_hue(pixels, values, values + pixels, values + 2 * pixels, amount);
    }
}

/* An array of floats may run to 1 or to 255. */
static float white_of_array(const float *values, int64_t count)
{
    for (int64_t k = 0; k < count; k++)
        if (values[k] > 1)
            return UINT8_MAX;
    return 1;
}

static void round_to_bytes(const float *restrict values, int64_t count, uint8_t *restrict bytes)
{
    VECTOR_LOOP(k, count, bytes[k] = (uint8_t)(int)(values[k] + 0.5F));
}

Scalars jitter_sample(const InputSpec *input, Scalars raw, bool is_from_file, RandomKey draw,
                      uint8_t *scratch)
{
    Augmentation asked = input->augment;
    if (!(asked.brightness > 0 || asked.contrast > 0 || asked.saturation > 0 || asked.hue > 0))
        return raw;
    int64_t count = shape_elements(input->shape), channels = input->shape.dims[0];
    float *values = (float *)(scratch + sample_buffer_size(input));
    scalars_to_floats(raw, 0, count, values);
    float white = is_from_file || raw.type == SCALAR_U8 ? UINT8_MAX : white_of_array(values, count);
    jitter_colours(draw_colour_jitter(asked, draw), white, channels, count / channels, values);
    if (raw.type != SCALAR_U8)
        return (Scalars){SCALAR_F32, memcpy(scratch, values, count * sizeof *values)};
    round_to_bytes(values, count, scratch);
    return (Scalars){SCALAR_U8, scratch};
}
