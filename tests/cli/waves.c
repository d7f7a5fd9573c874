#include "tests/cli/waves.h"

#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "formats/safetensors.h"
#include "tests/support/scratch.h"

float *wave(Shape shape, float amplitude, int phase)
{
    float *values = arena_new(test_arena(), float, shape_elements(shape));
    for (int64_t k = 0; k < shape_elements(shape); k++)
        values[k] = amplitude * (float)sin((double)(k * k + phase));
    return values;
}

void write_weights_like(const char *folder)
{
    Error error;
    Safetensors *file =
        safetensors_open(scratch_path(label_printf("%s/weights.safetensors", folder).text), &error);
    cr_assert(file, "%s", error.message);
    VEC(NamedTensor) tensors = {0};
    for (int k = 0; k < safetensors_count(file); k++) {
        const StoredTensor *stored = safetensors_tensor(file, k);
        int phase = 0;
        for (const char *at = stored->name; *at; at++)
            phase += *at;
        float *values = wave(stored->shape, 0.5F, phase);
        for (int64_t j = 0; strstr(stored->name, "running_var") && j < shape_elements(stored->shape); j++)
            values[j] += 1;
        vec_push(test_arena(), &tensors, (NamedTensor){stored->name, stored->shape, values});
    }
    cr_assert(
        safetensors_write(scratch_path("start.safetensors"), tensors.items, tensors.count, NULL, &error));
    safetensors_close(file);
}
