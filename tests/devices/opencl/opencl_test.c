/* The shared GPU kernels against the references, on the first OpenCL device. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "devices/adapter.h"
#include "devices/cpu_fallback.h"
#include "devices/plugins.h"
#include "tests/devices/reference.h"
#include "tests/devices/runner.h"
#include "tests/support/scratch.h"

#define USUAL_TOLERANCE 2e-5

/* The runner poisons and inspects memory from the host, so each block has a mirror there, which goes to the
 * device before a launch and comes back after it. */
typedef struct {
    Memory *memory;
    size_t size;
    char bytes[];
} Mirror;

static Memory *allocate_mirror(Context *context, size_t bytes, Error *error)
{
    Mirror *mirror = allocate(1, sizeof *mirror + bytes);
    *mirror = (Mirror){plugin_adapter.allocate(context, bytes, error), bytes};
    cr_assert_not_null(mirror->memory, "%s", error->message);
    return (Memory *)mirror;
}

static void release_mirror(Context *context, Memory *memory)
{
    plugin_adapter.release(context, ((Mirror *)memory)->memory);
    free(memory);
}

static void *mirror_address(Region region)
{
    return ((Mirror *)region.memory)->bytes + region.offset;
}

static bool launch_mirrored(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    cr_assert_str_neq(kernel->method, CPU_FALLBACK_METHOD, "the device has no %s", kernel->name);
    Arena arena = {0};
    IntVec touched = ints_copy(&arena, kernel->reads.items, kernel->reads.count);
    vec_each (const int, id, kernel->writes)
        vec_push(&arena, &touched, *id);
    ints_sort_unique(&touched);
    Region *own = arena_new(&arena, Region, vec_last(touched) + 1);
    bool ok = true;
    vec_each (const int, id, touched) {
        const Mirror *mirror = (Mirror *)regions[*id].memory;
        own[*id] = (Region){mirror->memory, regions[*id].offset};
        ok = ok &&
             plugin_adapter.write(context, (Region){mirror->memory, 0}, mirror->bytes, mirror->size, error);
    }
    Fence *fence = NULL;
    ok = ok && plugin_adapter.launch(context, kernel, own, error) &&
         plugin_adapter.place_fence(context, &fence, error) &&
         plugin_adapter.await_fence(context, fence, error);
    vec_each (const int, id, touched) {
        Mirror *mirror = (Mirror *)regions[*id].memory;
        ok = ok &&
             plugin_adapter.read(context, mirror->bytes, (Region){mirror->memory, 0}, mirror->size, error);
    }
    arena_free(&arena);
    return ok;
}

static Device open_opencl(void)
{
    static Backend mirrored;
    mirrored = plugin_adapter;
    mirrored.allocate = allocate_mirror;
    mirrored.release = release_mirror;
    mirrored.host_address = mirror_address;
    mirrored.launch = launch_mirrored;
    Device device;
    Error error;
    cr_assert(device_find((Place){.kind = DEVICE_OPENCL}, (CoreShare){0}, &device, &error), "%s",
              error.message);
    device.backend = &mirrored;
    cr_assert(device_open(&device, &error), "%s", error.message);
    return device;
}

static void check_case(const Device *device, const Case *source, Form form)
{
    Arena arena = {0};
    Trial trial = make_trial(&arena, source, form);
    Outcome outcome = run_trial(&arena, device, &trial);
    cr_assert_not_null(outcome.values[trial.result]);
    expect_close(&trial, outcome.values, run_reference(&arena, &trial),
                 fmax(source->tolerance, USUAL_TOLERANCE),
                 arena_printf(&arena, "%s (form %d)", source->net, form));
    arena_free(&arena);
}

/* One test, because a cold compiler cache would otherwise be filled once by each. */
Test(opencl, matches_the_references)
{
    /* More queries than one block, and more images than one im2col takes. */
    static const Case large[] = {
        {.net = "input shape=3,300,12; attention num_heads=2 causal=1"},
        {.net = "input shape=5,1,128,128; conv2d out_channels=1 kernel_size=21 padding=10",
         .tolerance = 1e-4},
    };
    Device device = open_opencl();
    for (const Case *source = cases; source < cases + case_count; source++) {
        check_case(&device, source, FORM_GRADIENTS);
        if (source->update)
            check_case(&device, source, FORM_TRAINING);
        if (source->valid_rows || strstr(source->net, "batch_norm") || strstr(source->net, "attention"))
            check_case(&device, source, FORM_EVALUATION);
    }
    for (int k = 0; k < COUNT_OF(large); k++)
        check_case(&device, &large[k], FORM_TRAINING);
    device_close(&device);
}

/* Declining needs no open device. */
Test(opencl, declines_an_op_whose_exact_name_it_does_not_know)
{
    Error error;
    const DfrunBackend *backend = plugin_load(DEVICE_OPENCL, &error);
    cr_assert_not_null(backend, "%s", error.message);
    static const char *const unknown[] = {"", "conv", "conv2d_grad", "grad", "relu relu_grad", "RELU"};
    for (int k = 0; k < COUNT_OF(unknown); k++) {
        DfrunKernel kernel = {0};
        cr_expect(backend->prepare(NULL, &(DfrunNode){.op = unknown[k]}, &kernel, &(DfrunError){""}));
        cr_expect_null(kernel.code, "'%s'", unknown[k]);
    }
}
