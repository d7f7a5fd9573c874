#include "tests/devices/mirror.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "tests/devices/reference.h"
#include "tests/support/scratch.h"

#define USUAL_TOLERANCE 2e-5

/* The runner poisons and inspects memory from the host, so its blocks stay there. For a launch, those that it
 * touches go to one block on the device, and then come back. */
typedef struct {
    size_t size;
    char bytes[];
} Mirror;

static Memory *allocate_mirror(Context *context, size_t bytes, Error *error)
{
    (void)context, (void)error;
    Mirror *mirror = allocate(1, sizeof *mirror + bytes);
    mirror->size = bytes;
    return (Memory *)mirror;
}

static void release_mirror(Context *context, Memory *memory)
{
    (void)context;
    free(memory);
}

static void *mirror_address(Region region)
{
    return ((Mirror *)region.memory)->bytes + region.offset;
}

typedef struct {
    Mirror *mirror;
    size_t offset; /* on the device */
} PlacedMirror;
typedef VEC(PlacedMirror) PlacedMirrors;

static size_t place_mirror(Arena *arena, PlacedMirrors *placed, Mirror *mirror, size_t *end)
{
    vec_each (const PlacedMirror, known, *placed)
        if (known->mirror == mirror)
            return known->offset;
    vec_push(arena, placed, (PlacedMirror){mirror, *end});
    *end += (size_t)round_up((int64_t)mirror->size, BUFFER_ALIGNMENT);
    return vec_last(*placed).offset;
}

static bool launch_mirrored(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    Arena arena = {0};
    IntVec touched = ints_copy(&arena, kernel->reads.items, kernel->reads.count);
    vec_each (const int, id, kernel->writes)
        vec_push(&arena, &touched, *id);
    ints_sort_unique(&touched);
    Region *own = arena_new(&arena, Region, vec_last(touched) + 1);
    PlacedMirrors placed = {0};
    size_t size = 0;
    vec_each (const int, id, touched)
        own[*id].offset =
            place_mirror(&arena, &placed, (Mirror *)regions[*id].memory, &size) + regions[*id].offset;
    Memory *block = gpu_backend.allocate(context, size, error);
    cr_assert_not_null(block, "%s", error->message);
    vec_each (const int, id, touched)
        own[*id].memory = block;
    bool ok = true;
    vec_each (const PlacedMirror, each, placed)
        ok = ok && gpu_backend.write(context, KERNEL_QUEUE, (Region){block, each->offset},
                                     each->mirror->bytes, each->mirror->size, error);
    ok = ok && gpu_backend.bind(context, kernel, own, error) &&
         gpu_backend.launch(context, kernel, own, error);
    vec_each (const PlacedMirror, each, placed)
        ok = ok && gpu_backend.read(context, KERNEL_QUEUE, each->mirror->bytes, (Region){block, each->offset},
                                    each->mirror->size, error);
    Fence *fence = gpu_backend.new_fence(context, false);
    ok = ok && gpu_backend.place_fence(context, KERNEL_QUEUE, fence, error) &&
         gpu_backend.await_fence(context, fence, error);
    gpu_backend.release(context, block);
    arena_free(&arena);
    return ok;
}

Device open_opencl(bool allows_bf16)
{
    static Backend mirrored;
    mirrored = gpu_backend;
    mirrored.allocate = allocate_mirror;
    mirrored.release = release_mirror;
    mirrored.host_address = mirror_address;
    mirrored.bind = NULL;
    mirrored.launch = launch_mirrored;
    Device device;
    Error error;
    cr_assert(device_find((Place){.kind = DEVICE_OPENCL}, (CoreShare){0}, &device, &error), "%s",
              error.message);
    device.backend = &mirrored;
    device.options.allows_bf16 = allows_bf16;
    cr_assert(device_open(&device, &error), "%s", error.message);
    return device;
}

Outcome check_on_opencl(const Device *device, const Case *source, Form form)
{
    Arena *arena = test_arena();
    Trial trial = make_trial(arena, source, form);
    if (device->options.allows_bf16)
        store_in_bf16(&trial);
    Outcome outcome = run_trial(arena, device, &trial);
    cr_assert_not_null(outcome.values[trial.result]);
    double **expected = run_reference(arena, &trial);
    if (trial.stores_bf16)
        expect_near(source, form, &trial, outcome.values, expected);
    else
        expect_close(&trial, outcome.values, expected, fmax(source->tolerance, USUAL_TOLERANCE),
                     arena_printf(arena, "%s (form %d)", source->net, form));
    return outcome;
}
