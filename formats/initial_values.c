/* Normal values come from Marsaglia and Tsang's ziggurat, which costs one hash and one multiplication for 99%
 * of them; random_normal's logarithm and cosine would take several times as long over a large net. */
#include "formats/initial_values.h"

#include <math.h>
#include <pthread.h>

#include "base/scalar.h"

enum { LAYERS = 256 };

/* Where the tail starts, and the area of each layer under exp(-x²/2), for 256 layers. */
static const double tail_start = 3.6541528853610088, layer_area = 0.00492867323399;

/* Layer k spans ±widths[k], between heights[k] and heights[k + 1]. Layer 0 stands for the tail too. */
static double widths[LAYERS + 1], heights[LAYERS + 1];

static double gaussian(double x)
{
    return exp(-0.5 * x * x);
}

static void build_layers(void)
{
    widths[0] = layer_area / gaussian(tail_start);
    widths[1] = tail_start;
    for (int k = 1; k < LAYERS; k++) {
        heights[k] = gaussian(widths[k]);
        widths[k + 1] = k + 1 < LAYERS ? sqrt(-2 * log(heights[k] + layer_area / widths[k])) : 0;
    }
    heights[LAYERS] = 1;
}

/* In [-1, 1), from the high bits. */
static inline double signed_fraction(uint64_t bits)
{
    return (double)(int32_t)(bits >> 32) * 0x1p-31;
}

/* In (0, 1]. */
static double next_uniform(uint64_t *bits)
{
    *bits = random_split(*bits, 0);
    return (double)((*bits >> 11) + 1) * 0x1p-53;
}

static double draw_from_tail(uint64_t bits)
{
    for (;;) {
        double beyond = -log(next_uniform(&bits)) / tail_start;
        if (-2 * log(next_uniform(&bits)) > beyond * beyond)
            return tail_start + beyond;
    }
}

/* The low bits choose the layer and the high ones the place in it. A miss hashes them again. */
static inline double normal_of_bits(uint64_t bits)
{
    for (;; bits = random_split(bits, 0)) {
        int layer = (int)(bits % LAYERS);
        double x = signed_fraction(bits) * widths[layer];
        if (fabs(x) < widths[layer + 1])
            return x;
        if (!layer)
            return copysign(draw_from_tail(bits), x);
        if (heights[layer] + next_uniform(&bits) * (heights[layer + 1] - heights[layer]) < gaussian(x))
            return x;
    }
}

static void draw_run(Init init, RandomKey key, int64_t first, int64_t count, float *destination)
{
    if (init.kind == INIT_NORMAL) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, build_layers);
        for (int64_t k = 0; k < count; k++)
            destination[k] = (float)(init.scale * normal_of_bits(random_split(key, first + k)));
    } else if (init.kind == INIT_UNIFORM) {
        for (int64_t k = 0; k < count; k++)
            destination[k] = (float)(init.scale * signed_fraction(random_split(key, first + k)));
    } else {
        float value = init.kind == INIT_CONSTANT ? (float)init.scale : (float)(init.kind == INIT_ONES);
        VECTOR_LOOP(k, count, destination[k] = value);
    }
}

void draw_piece(Draw draw, Piece piece, float *destination)
{
    for (PieceRun run = {0}; piece_next_run(&piece, &run);)
        draw_run(draw.init, draw.key, run.in_tensor, run.count, destination + run.in_piece);
}
