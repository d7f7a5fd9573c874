/* Weights that stay in their file's 16 bits give the bits that their widened values give. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "formats/safetensors.h"
#include "tests/cli/plugin_paths.h"
#include "tests/cli/ranks_workers.h"
#include "tests/devices/isa.h"

/* Odd sizes, both orders of a weight, a tied table, and `mix`, which a formula reads too. */
static const char MODEL[] =
    "pretrained: ./f32\n"
    "inputs: {ids: {shape: [2], classes: 41}, y: {shape: [2], classes: 41}}\n"
    "data: {train: {synthetic: 16}, eval: {synthetic: 8}}\n"
    "net:\n"
    "  - {op: embedding, name: table, in: ids, embedding_dim: 35}\n"
    "  - {op: linear, name: first, out_features: 35, bias: false}\n"
    "  - tanh\n"
    "  - {op: linear, name: turned, out_features: 33, bias: false, transposed: true}\n"
    "  - {op: parameter, name: mix, shape: [33, 35]}\n"
    "  - {op: matmul, name: mixed, in: [turned, mix]}\n"
    "  - {op: reshape, name: column, in: turned, shape: [2, 33, 1]}\n"
    "  - {op: formula, value: 'tanh(column * mix)'}\n"
    "  - {op: mean, name: side, dim: 2}\n"
    "  - {op: add, in: [mixed, side]}\n"
    "  - {op: linear, name: head, out_features: 41, bias: false, share: table}\n"
    "  - {op: cross_entropy, in: [head, y]}\n"
    "train: {batch_size: 8, epochs: 1, lora: {rank: 2, targets: [first]}}\n";

static const struct {
    const char *name;
    int rows, columns;
} tensors[] = {
    {"table.weight", 41, 35}, {"first.weight", 35, 35}, {"turned.weight", 35, 33}, {"mix", 33, 35}};

/* Eight bits, which both types hold. One in five is so small that it is subnormal in F16. */
static float element(int tensor, int index)
{
    float u = random_uniform(random_key((uint64_t)tensor, "stored"), (uint64_t)index);
    return ldexpf(roundf(u * 510 - 255), index % 5 ? -9 : -24);
}

static uint32_t bits_in(ElementType type, float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (type != TYPE_F16)
        return type == TYPE_F32 ? bits : bits >> 16;
    uint32_t magnitude = fabsf(value) < 0x1p-14F ? (uint32_t)ldexpf(fabsf(value), 24)
                                                 : ((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10);
    return (bits >> 16 & 0x8000) | magnitude;
}

static void write_model_folder(ElementType type, const char *dtype)
{
    enum { HEADER_BYTES = 512, MOST_BYTES = 1 << 15 };
    static uint8_t file[MOST_BYTES];
    uint8_t *data = file + sizeof(uint64_t) + HEADER_BYTES;
    const char *header = "";
    size_t size = 0;
    for (int k = 0; k < COUNT_OF(tensors); k++) {
        size_t begin = size;
        for (int index = 0; index < tensors[k].rows * tensors[k].columns; index++, size += type_size(type))
            memcpy(data + size, &(uint32_t){bits_in(type, element(k, index))}, type_size(type));
        header = arena_printf(
            test_arena(), "%s%c\"%s\":{\"dtype\":\"%s\",\"shape\":[%d,%d],\"data_offsets\":[%zu,%zu]}",
            header, k ? ',' : '{', tensors[k].name, dtype, tensors[k].rows, tensors[k].columns, begin, size);
    }
    memcpy(file, &(uint64_t){HEADER_BYTES}, sizeof(uint64_t));
    memcpy(file + sizeof(uint64_t), arena_printf(test_arena(), "%-*s}", HEADER_BYTES - 1, header),
           HEADER_BYTES);
    scratch_bytes(arena_printf(test_arena(), "%s/model.safetensors", type_name(type)), file,
                  (size_t)(data - file) + size);
}

static void prepare(void)
{
    offer_devices();
    scratch_text("model.yaml", MODEL);
    write_model_folder(TYPE_F32, "F32");
    write_model_folder(TYPE_BF16, "BF16");
    write_model_folder(TYPE_F16, "F16");
}

TestSuite(stored_types, .init = prepare, .timeout = 600);

static void expect_the_bits_of_floats(const char *flags)
{
    static const char *const types[] = {"f32", "bf16", "f16"};
    for (int k = 0; k < COUNT_OF(types); k++) {
        const char *run = arena_printf(test_arena(), "run-%s", types[k]);
        dfrun_ok(TRAIN "--force --out %s --set pretrained=./%s %s", run, types[k], flags);
        if (k > 0)
            assert_same_run("run-f32", run, 0);
    }
}

/* A batch of 2 has four rows, and so takes the GEMV. */
static void check_cpu(Isa isa)
{
    use_isa_or_skip(isa);
    expect_the_bits_of_floats("");
    expect_the_bits_of_floats("--set train.batch_size=2");
}

Test(stored_types, change_no_bit_under_baseline)
{
    check_cpu(ISA_BASELINE);
}

Test(stored_types, change_no_bit_under_avx2)
{
    check_cpu(ISA_AVX2);
}

Test(stored_types, change_no_bit_under_avx512)
{
    check_cpu(ISA_AVX512);
    expect_the_bits_of_floats("--set train.precision=bf16");
}

Test(stored_types, change_no_bit_on_two_ranks)
{
    expect_the_bits_of_floats("--ranks 2 --strategy data");
    expect_the_bits_of_floats("--ranks 2 --strategy pipeline --set train.microbatches=2");
}

Test(stored_types, change_no_bit_when_sharded)
{
    expect_the_bits_of_floats("--devices cpu:0,cpu:1,cpu:2 --strategy sharded");
    dfrun_ok(TRAIN "--out whole --devices cpu:0,cpu:1,cpu:2 --strategy data");
    assert_same_run("whole", "run-bf16", 0);
    expect_the_bits_of_floats("--ranks 2 --strategy sharded --set train.microbatches=2");
    expect_the_bits_of_floats("--devices opencl:0,opencl:1 --strategy sharded --set train.precision=bf16");
}

/* `lazy` runs a kernel only when it is waited for, so the host must not widen into memory still in use. */
Test(stored_types, change_no_bit_on_plugins)
{
    expect_the_bits_of_floats("--devices fpga:0");
    expect_the_bits_of_floats("--devices lazy:0 --set train.microbatches=2");
}

Test(stored_types, change_no_bit_on_opencl)
{
    expect_the_bits_of_floats("--devices opencl:0");
    expect_the_bits_of_floats("--devices opencl:0 --set train.precision=bf16");
}

static double weights_bytes(const char *flags)
{
    const Json *report = parse_json(dfrun_ok("check model.yaml --json %s", flags).out);
    return number_at(json_item(json_member(report, "devices"), 0), "weights_bytes");
}

Test(stored_types, take_half_the_memory_and_no_rounded_copy)
{
    const double frozen = 41 * 35 + 35 * 35 + 2 * 33 * 35, adapters = 2 * 2 * 35;
    cr_expect_eq(weights_bytes(""), 4 * (frozen + adapters));
    cr_expect_eq(weights_bytes("--set pretrained=./f16"), 2 * frozen + 4 * adapters);
    cr_expect_eq(weights_bytes("--set pretrained=./bf16 --devices cuda:0 --set train.precision=bf16"),
                 2 * frozen + 4 * adapters);
    cr_expect_eq(weights_bytes("--set pretrained=./bf16 --set train.lora=null"), 4 * frozen);
    cr_expect_float_eq(weights_bytes("--set pretrained=./f16 --devices cpu:0,cpu:1 --strategy sharded"),
                       (2 * frozen + 4 * adapters) / 2, 200);
}

Test(stored_types, are_kept_by_all_matrices_when_nothing_is_trained)
{
#define EVAL "eval model.yaml --json --set train.lora=null --set pretrained=./"
    double loss = number_at(parse_json(dfrun_ok(EVAL "f32").out), "loss");
    cr_expect_eq(number_at(parse_json(dfrun_ok(EVAL "bf16").out), "loss"), loss);
    assert_contains(dfrun_ok(EVAL "bf16 --dump-graph=rounded").out, "mix.f32");
}
