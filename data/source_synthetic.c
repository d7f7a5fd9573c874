/* `synthetic`: classes drawn evenly, and raw numbers in [0, 1), which suit every transform and loss. A
 * window of text is one text that fills it. */
#include <stdlib.h>
#include <string.h>

#include "data/source.h"
#include "data/text/window.h"

typedef struct {
    RowSource source;
    const DataSpec *spec;
    RandomKey keys[]; /* for each input */
} Synthetic;

static Scalars read_synthetic(const RowSource *source, int input, int64_t row, void *scratch)
{
    const Synthetic *synthetic = (const Synthetic *)source;
    const InputSpec *spec = &synthetic->spec->inputs.items[input];
    RandomKey key = random_split(synthetic->keys[input], row);
    int64_t elements = shape_elements(spec->shape);
    if (spec->classes) {
        int32_t *labels = scratch;
        for (int64_t k = 0; k < elements; k++)
            labels[k] = (int32_t)(spec->holds <= HOLDS_NEXT
                                      ? (int64_t)random_below(key, k, spec->classes)
                                      : min_i64(part_of_full_window(spec->holds, k), spec->classes - 1));
        return (Scalars){SCALAR_I32, scratch};
    }
    float *values = scratch;
    VECTOR_LOOP(k, elements, values[k] = random_uniform(key, k));
    return (Scalars){SCALAR_F32, scratch};
}

static void close_synthetic(RowSource *source)
{
    free(source);
}

RowSource *open_synthetic(const SourceRequest *request, Error *error)
{
    (void)error;
    const DataSpec *spec = request->spec;
    Synthetic *synthetic = allocate(1, sizeof *synthetic + spec->inputs.count * sizeof *synthetic->keys);
    synthetic->source = (RowSource){.rows = spec->sources[request->split].synthetic_rows,
                                    .read = read_synthetic,
                                    .close = close_synthetic};
    synthetic->spec = spec;
    /* Each split has samples of its own. */
    RandomKey key = random_split(random_key(request->options->seed, "synthetic data"), request->split);
    for (int k = 0; k < spec->inputs.count; k++)
        synthetic->keys[k] = hash_bytes(key, spec->inputs.items[k].name, strlen(spec->inputs.items[k].name));
    return &synthetic->source;
}
