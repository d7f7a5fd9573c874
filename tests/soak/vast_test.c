/* A tensor that 32 bits cannot index. It takes 9 GiB, which is why `make test` leaves it out. */
#include <criterion/criterion.h>

#include "base/machine.h"
#include "tests/cli/program.h"

Test(vast, a_tensor_of_more_than_2_to_the_31_elements_gives_the_right_numbers, .timeout = 600)
{
    if (machine_free_memory() < (size_t)10 << 30)
        cr_skip_test("this machine has too little memory");
    /* The means of an outer product's rows, and the same without that product. */
    scratch_text("model.yaml", "inputs: {x: {shape: [37000, 1]}, z: {shape: [1, 60000]}}\n"
                               "data: {train: {synthetic: 1}}\n"
                               "net:\n"
                               "  - {op: scale, name: shifted, in: z, offset: 1}\n"
                               "  - {op: mul, in: [x, shifted]}\n"
                               "  - {op: scale, factor: 2}\n"
                               "  - {op: mean, name: long, dim: 2, keepdim: true}\n"
                               "  - {op: mean, name: centre, in: shifted, dim: 2, keepdim: true}\n"
                               "  - {op: mul, name: half, in: [x, centre]}\n"
                               "  - {op: scale, name: short, factor: 2}\n"
                               "  - {op: linear, name: trained, out_features: 1}\n"
                               "  - {op: mse_loss, in: [trained, x]}\n"
                               "  - {op: mse_loss, name: gap, in: [long, short]}\n"
                               "  - {op: mse_loss, name: size, in: [long, half]}\n"
                               "train: {batch_size: 1, steps: 1}\n");
    dfrun_ok("train model.yaml --out run --devices cpu");
    cr_assert_gt(number_at(last_record("run", "train"), "size"), 0.5);
    cr_assert_lt(number_at(last_record("run", "train"), "gap"), 1e-6);
}
