#include "tests/devices/runner.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "devices/cpu/context.h"
#include "devices/program.h"
#include "graph/decompose.h"
#include "graph/operands.h"
#include "rewrite/passes.h"
#include "tests/support/scratch.h"

enum { POISON = 0xFF, GUARD = BUFFER_ALIGNMENT };

typedef struct {
    Arena *arena;
    const Device *device;
    const Trial *trial;
    StateLayout *slots;
    Memory **state; /* by slot */
    double **results;
} Runner;

/* A program with its memory. Kernel k runs at time 2k + 1, and the engine's nodes before it at 2k. */
typedef struct {
    Program program;
    Region *regions;
    int *last_use; /* by root; NONE if there is none */
    bool *is_overwritten;
    VEC(Memory *) blocks;
} BoundProgram;

Device open_cpu(int threads, bool allows_bf16)
{
    Device device;
    Error error;
    CoreShare cores = {.cpus = {arena_new(test_arena(), int, threads), threads, 0}};
    cr_assert(device_find((Place){.kind = DEVICE_CPU}, cores, &device, &error), "%s", error.message);
    device.options.allows_bf16 = allows_bf16;
    cr_assert(device_open(&device, &error), "%s", error.message);
    return device;
}

void require_cpu_loops(Isa isa)
{
    use_isa_or_skip(isa);
    Device device = open_cpu(1, isa == ISA_AVX512_BF16);
    const Context *context = device.context;
    const Loops *loops = context->bf16_loops ? context->bf16_loops : context->loops;
    cr_assert_str_eq(loops->name, isa_name(isa));
    device_close(&device);
}

static unsigned char *address_of(const Runner *runner, Region region)
{
    return runner->device->backend->host_address(region);
}

static Memory *allocate_poisoned(const Runner *runner, size_t bytes)
{
    Error error;
    Memory *memory = runner->device->backend->allocate(runner->device->context, bytes + 2L * GUARD, &error);
    cr_assert_not_null(memory, "%s", error.message);
    memset(address_of(runner, (Region){memory, 0}), POISON, bytes + 2L * GUARD);
    return memory;
}

static void check_guards(const Runner *runner, Region region, size_t bytes)
{
    const unsigned char *start = address_of(runner, region);
    for (size_t k = 0; k < GUARD; k++)
        if ((start - GUARD)[k] != POISON || start[bytes + k] != POISON)
            cr_assert_fail("a kernel wrote outside a buffer of %zu bytes", bytes);
}

static BufferId root_of(const Program *program, BufferId buffer)
{
    size_t offset = 0;
    return program_root(program, buffer, &offset);
}

static void note_uses(BoundProgram *bound, IntVec buffers, int time)
{
    vec_each (const int, buffer, buffers) {
        int *last = &bound->last_use[root_of(&bound->program, *buffer)];
        *last = (int)max_i64(*last, time);
    }
}

static void trace_uses(const Runner *runner, BoundProgram *bound)
{
    const Program *program = &bound->program;
    bound->last_use = arena_indices(runner->arena, program->buffers.count);
    int next = 0;
    for (NodeId id = 0; id < program->block->nodes.count; id++) {
        for (; next < program->kernels.count && program->kernels.items[next].node <= id; next++) {
            note_uses(bound, program->kernels.items[next].reads, 2 * next + 1);
            note_uses(bound, program->kernels.items[next].writes, 2 * next + 1);
        }
        const Node *node = &program->block->nodes.items[id];
        if (node->op->role == ROLE_ENGINE) {
            note_uses(bound, node->in, 2 * next);
            note_uses(bound, node->out, 2 * next);
        }
    }
}

/* Gives memory to those of the buffers that have none yet. */
static void assign_memory(const Runner *runner, BoundProgram *bound, IntVec buffers)
{
    vec_each (const int, buffer, buffers) {
        size_t offset = 0;
        BufferId root = program_root(&bound->program, *buffer, &offset);
        const Buffer *own = &bound->program.buffers.items[root];
        if (own->state) {
            bound->regions[root] = (Region){runner->state[own->state - runner->slots], GUARD};
        } else if (!bound->regions[root].memory) {
            vec_push(runner->arena, &bound->blocks, allocate_poisoned(runner, own->bytes));
            bound->regions[root] = (Region){vec_last(bound->blocks), GUARD};
        }
        bound->regions[*buffer] = (Region){bound->regions[root].memory, GUARD + offset};
    }
}

/* Checks the buffers' guards, and poisons those whose last use was at `time`. */
static void check_and_poison(const Runner *runner, const BoundProgram *bound, IntVec buffers, int time)
{
    vec_each (const int, buffer, buffers) {
        BufferId root = root_of(&bound->program, *buffer);
        const Buffer *own = &bound->program.buffers.items[root];
        check_guards(runner, bound->regions[root], buffer_bytes(own));
        if (bound->last_use[root] == time && !own->state && !bound->is_overwritten[root])
            memset(address_of(runner, bound->regions[root]), POISON, own->bytes);
    }
}

static void run_kernel(const Runner *runner, BoundProgram *bound, int index)
{
    const Kernel *kernel = &bound->program.kernels.items[index];
    int time = 2 * index + 1;
    assign_memory(runner, bound, kernel->reads);
    if (kernel->may_overwrite != NONE) {
        BufferId reused = root_of(&bound->program, kernel->may_overwrite);
        Region *result = &bound->regions[root_of(&bound->program, kernel->writes.items[0])];
        if (bound->last_use[reused] == time && !result->memory) {
            *result = bound->regions[reused];
            bound->is_overwritten[reused] = true;
        }
    }
    assign_memory(runner, bound, kernel->writes);
    Error error;
    const Device *device = runner->device;
    if ((device->backend->bind && !device->backend->bind(device->context, kernel, bound->regions, &error)) ||
        !device->backend->launch(device->context, kernel, bound->regions, &error))
        cr_assert_fail("%s", error.message);
    check_and_poison(runner, bound, kernel->reads, time);
    check_and_poison(runner, bound, kernel->writes, time);
}

/* By truncation, which is as good for making inputs. */
static uint16_t to_bf16(double number)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    return (uint16_t)(bits >> 16);
}

static float from_bf16(uint16_t stored)
{
    float number;
    memcpy(&number, &(uint32_t){(uint32_t)stored << 16}, sizeof number);
    return number;
}

/* In the plans that load and save, a tensor's plain copy has the number of the tensor itself. */
static void run_engine_node(const Runner *runner, BoundProgram *bound, const Node *node)
{
    bool is_input = node->op == &op_input;
    ValueId id = (is_input ? node->out : node->in).items[0];
    const Value *value = &bound->program.block->values.items[id];
    assign_memory(runner, bound, VALUES(id));
    void *at = address_of(runner, bound->regions[id]);
    int64_t count = shape_elements(value->shape);
    double *numbers = is_input ? runner->trial->start[id] : arena_new(runner->arena, double, count);
    for (int64_t k = 0; k < count; k++) {
        if (is_input && value->type == TYPE_I32)
            ((int32_t *)at)[k] = (int32_t)numbers[k];
        else if (is_input && value->type == TYPE_BF16)
            ((uint16_t *)at)[k] = to_bf16(numbers[k]);
        else if (is_input)
            ((float *)at)[k] = (float)numbers[k];
        else if (value->type == TYPE_I32)
            numbers[k] = ((int32_t *)at)[k];
        else if (value->type == TYPE_BF16)
            numbers[k] = from_bf16(((uint16_t *)at)[k]);
        else if (value->type == TYPE_F32)
            numbers[k] = ((float *)at)[k];
        else
            numbers[k] = ((double *)at)[k];
    }
    if (!is_input)
        runner->results[id] = numbers;
}

static void run_program(const Runner *runner, const Program *program)
{
    BoundProgram bound = {.program = *program,
                          .regions = arena_new(runner->arena, Region, program->buffers.count),
                          .is_overwritten = arena_new(runner->arena, bool, program->buffers.count)};
    trace_uses(runner, &bound);
    int next = 0;
    for (NodeId id = 0; id < program->block->nodes.count; id++) {
        for (; next < program->kernels.count && program->kernels.items[next].node <= id; next++)
            run_kernel(runner, &bound, next);
        if (program->block->nodes.items[id].op->role == ROLE_ENGINE)
            run_engine_node(runner, &bound, &program->block->nodes.items[id]);
    }
    for (int k = 0; k < bound.blocks.count; k++)
        runner->device->backend->release(runner->device->context, bound.blocks.items[k]);
}

/* A block that loads all state from plain inputs, or saves it to plain outputs. */
static const Block *state_copy_block(const Runner *runner, bool saves)
{
    const Block *source = &runner->trial->block;
    Block *block = arena_new(runner->arena, Block, 1);
    block->arena = runner->arena;
    vec_each (const Value, value, source->values)
        block_add_value(block, *value);
    vec_each (Value, value, block->values)
        value->slot = NONE;
    Builder builder = builder_make(block, NULL);
    for (ValueId plain = 0; plain < source->values.count; plain++) {
        if (source->values.items[plain].state == NONE)
            continue;
        ValueId kept = block_add_value(block, source->values.items[plain]);
        if (!saves)
            emit(&builder, &op_input, NULL, NO_VALUES, VALUES(plain));
        emit(&builder, &op_assign, NULL, VALUES(saves ? kept : plain), VALUES(saves ? plain : kept));
        if (saves)
            emit(&builder, &op_output, NULL, VALUES(plain), NO_VALUES);
    }
    return block;
}

void store_in_bf16(Trial *trial)
{
    trial->stores_bf16 = true;
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        if (trial->start[id] && value->kind == VALUE_ROWS && value->type == TYPE_F32)
            for (int64_t k = 0; k < shape_elements(value->shape); k++)
                trial->start[id][k] = from_bf16(to_bf16(trial->start[id][k]));
    }
}

/* More than any plan does, so that every operand is tried; but attention's logsumexp is never rounded. */
static void retag_as_bf16(Block *block)
{
    vec_each (Value, value, block->values)
        if (value->kind == VALUE_ROWS && value->type == TYPE_F32 && !strstr(value->name, "logsumexp"))
            value->type = TYPE_BF16;
}

static Program compile(const Runner *runner, const Block *block)
{
    Program program = program_make(runner->arena, block, 0, runner->slots);
    Error error;
    cr_assert(runner->device->backend->compile(runner->device->context, &program, &error), "%s",
              error.message);
    return program;
}

/* A mirrored GPU has host addresses, and so passes for a CPU in the plan. */
static bool gpu_lacks(const Block *block, const Node *node, const void *device)
{
    (void)block;
    return ((const Device *)device)->backend != &cpu_backend &&
           (!node->op->signature || node->op->has_cpu_kernel_only);
}

/* The trial's block after the pass `fused`, with the same ValueIds and maybe more. */
static const Block *fused_block(const Runner *runner)
{
    Arena *arena = runner->arena;
    Plan *plan = arena_new(arena, Plan, 1);
    *plan = (Plan){
        runner->trial->is_training ? PLAN_TRAIN : PLAN_EVAL, STAGE_PLACED, {.arena = arena}, .ranks = 1};
    vec_push(arena, &plan->places,
             (Place){.kind = is_accelerator(runner->device) ? DEVICE_OPENCL : DEVICE_CPU});
    ShareVec shares = {0};
    vec_push(arena, &shares, (Share){0, .weight = 1});
    vec_each (const Value, value, runner->trial->block.values)
        block_add_value(&plan->block, *value);
    Builder builder = builder_make(&plan->block, NULL);
    builder.is_training = runner->trial->is_training;
    vec_each (const Node, node, runner->trial->block.nodes)
        emit_or_decompose(&builder, *node, gpu_lacks, runner->device);
    vec_each (Node, node, plan->block.nodes)
        node->shares = shares;
    Error error;
    cr_assert(fuse_nodes(&(Rewrite){&(Blueprint){.arena = arena}, {.kind = plan->kind}, plan, arena, &error}),
              "%s", error.message);
    vec_each (Value, value, plan->block.values)
        value->place = 0;
    vec_each (const Node, node, plan->block.nodes) {
        Label fault;
        if (node->op->role != ROLE_ENGINE && !node_is_sound(&plan->block, node, &fault))
            cr_assert_fail("%s of '%s' %s", node->op->name, node->name, fault.text);
    }
    if (runner->trial->stores_bf16)
        retag_as_bf16(&plan->block);
    return &plan->block;
}

Outcome run_trial(Arena *arena, const Device *device, const Trial *trial)
{
    Runner runner = {arena,
                     device,
                     trial,
                     arena_new(arena, StateLayout, trial->slot_count),
                     arena_new(arena, Memory *, trial->slot_count),
                     arena_new(arena, double *, trial->block.values.count)};
    vec_each (const Value, value, trial->block.values)
        if (value->slot != NONE)
            runner.slots[value->slot].bytes = value_bytes(value);
    Program step = compile(&runner, fused_block(&runner));
    Program load = compile(&runner, state_copy_block(&runner, false));
    Program save = compile(&runner, state_copy_block(&runner, true));
    for (int slot = 0; slot < trial->slot_count; slot++)
        runner.state[slot] = allocate_poisoned(&runner, runner.slots[slot].bytes);
    run_program(&runner, &load);
    run_program(&runner, &step);
    run_program(&runner, &save);
    for (int slot = 0; slot < trial->slot_count; slot++)
        device->backend->release(device->context, runner.state[slot]);

    Outcome outcome = {runner.results, " ", " "};
    vec_each (const Kernel, kernel, step.kernels) {
        outcome.kernels = arena_printf(arena, "%s%s ", outcome.kernels, kernel->name);
        outcome.methods = arena_printf(arena, "%s%s ", outcome.methods, kernel->method ? kernel->method : "");
    }
    return outcome;
}

static bool is_close(double got, double expected, double margin)
{
    return got == expected || (isnan(got) && isnan(expected)) || fabs(got - expected) <= margin;
}

void expect_close(const Trial *trial, double **got, double **expected, double tolerance, const char *title)
{
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        int64_t count = got[id] ? shape_elements(value->shape) : 0, at = 0;
        double largest = 1;
        for (int64_t k = 0; k < count; k++)
            largest = isfinite(expected[id][k]) ? fmax(largest, fabs(expected[id][k])) : largest;
        while (at < count && is_close(got[id][at], expected[id][at], tolerance * largest))
            at++;
        if (at < count)
            cr_expect_fail("%s: element %" PRId64 " of %s is %.9g, not %.9g", title, at, value->name,
                           got[id][at], expected[id][at]);
    }
}

/* Over the whole tensor: rounding flips a few ReLUs and maxima, and their gradients with them. */
double relative_error(const Value *value, const double *got, const double *expected)
{
    double error = 0, size = 0;
    int64_t count = shape_elements(value->shape);
    for (int64_t k = 0; k < count; k++) {
        error += (got[k] - expected[k]) * (got[k] - expected[k]);
        size += expected[k] * expected[k];
    }
    return sqrt(error / fmax(size, (double)count));
}

bool suits_bf16(const Case *source)
{
    return !source->tolerance && !strstr(source->net, "mean=");
}

void expect_near(const Case *source, Form form, const Trial *trial, double **got, double **expected)
{
    bool has_kinks = strstr(source->net, "relu") || strstr(source->net, "max_pool");
    for (ValueId id = 0; id < trial->block.values.count; id++) {
        const Value *value = &trial->block.values.items[id];
        double error = got[id] ? relative_error(value, got[id], expected[id]) : 0;
        cr_expect(error <= (id != trial->result && has_kinks ? 0.2 : 0.02), "%s (form %d): %s is off by %g",
                  source->net, form, value->name, error);
    }
}
