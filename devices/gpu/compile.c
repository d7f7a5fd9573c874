#include "devices/gpu/compile.h"

#include "devices/gpu/compiler/compiler.h"
#include "devices/gpu/lower/tables.h"
#include "graph/elementwise.h"

static const GpuOp *const tables[] = {
    gpu_attention_ops, gpu_batch_norm_ops, gpu_cache_ops,   gpu_convolution_ops,
    gpu_dense_ops,     gpu_embedding_ops,  gpu_formula_ops, gpu_layer_norm_ops,
    gpu_loss_ops,      gpu_pooling_ops,    gpu_random_ops,  gpu_recurrent_ops,
    gpu_softmax_ops,   gpu_movement_ops,   gpu_update_ops,  gpu_upsample_ops,
};

/* The rows of one op, in turn. It starts zeroed. */
typedef struct {
    int table;
    const GpuOp *row;
} RowSearch;

static bool next_row(RowSearch *search, const Op *op)
{
    for (; search->table < COUNT_OF(tables); search->table++, search->row = NULL)
        for (search->row = search->row ? search->row + 1 : tables[search->table]; search->row->op;
             search->row++)
            if (search->row->op == op)
                return true;
    return false;
}

bool gpu_joins(const Op *anchor, const Op *op, bool is_after)
{
    for (RowSearch search = {0}; next_row(&search, anchor);) {
        const Op *const *joined = is_after ? search.row->joins_after : search.row->joins_before;
        if (joined[0] == op || joined[1] == op)
            return true;
    }
    return false;
}

static bool lower_as_pattern(GpuLowering *lowering)
{
    for (RowSearch search = {0}; next_row(&search, lowering->node->op);) {
        if (search.row->lower_pattern && search.row->lower_pattern(lowering))
            return true;
        for (; lowering->members.count > 1; lowering->members.count--)
            lowering->compiler->is_done[vec_last(lowering->members)] = false;
    }
    return false;
}

static bool lower_by_row(GpuLowering *lowering)
{
    const Node *node = lowering->node;
    if (node->op->keeps_bytes || node->op == &op_assign) {
        lower_as_alias(lowering);
        return true;
    }
    for (RowSearch search = {0}; next_row(&search, node_is_elementwise(node) ? &op_map : node->op);) {
        if (search.row->lower) {
            search.row->lower(lowering);
            return true;
        }
    }
    return false;
}

/* Each of the members' ops once, in program order: "batch_norm_apply+add+relu". */
static const char *kernel_name(const GpuLowering *lowering)
{
    const Node *nodes = lowering->block->nodes.items;
    IntVec members = lowering->members, named = {0};
    ints_sort_unique(&members);
    const char *name = NULL;
    vec_each (const int, id, members) {
        bool is_new = true;
        vec_each (const int, earlier, named)
            is_new &= nodes[*earlier].op != nodes[*id].op;
        if (!is_new)
            continue;
        vec_push(lowering->arena, &named, *id);
        name = name ? arena_printf(lowering->compiler->program->arena, "%s+%s", name, nodes[*id].op->name)
                    : nodes[*id].op->name;
    }
    return name;
}

static void lower_node(GpuCompiler *compiler, const Node *node)
{
    GpuLowering lowering = begin_kernel(compiler, node);
    vec_push(compiler->arena, &lowering.members, lowering.kernel.node);
    if (!lower_as_pattern(&lowering) && !lower_by_row(&lowering)) {
        error_set(compiler->error, STATUS_DEVICE, "GPUs have no kernel for %s", node->op->name);
        compiler->has_failed = true;
    }
    vec_each (const int, id, lowering.members)
        lowering.kernel.flops += node_flops(lowering.block, &lowering.block->nodes.items[*id]);
    end_kernel(&lowering, kernel_name(&lowering));
    finish_results(&lowering);
    if (compiler->has_failed)
        blame_node(compiler, node);
}

bool gpu_compile(Gpu *gpu, Program *program, Error *error)
{
    if (!program_finds_state_plain(program, error))
        return false;
    const Block *block = program->block;
    Arena arena = {0};
    GpuCompiler compiler = {gpu,
                            program,
                            &arena,
                            program_uses(&arena, program),
                            arena_new(&arena, GpuValue, block->values.count),
                            arena_new(&arena, bool, block->nodes.count),
                            error};
    vec_each (const int, id, program->nodes)
        compiler.is_training |= block->nodes.items[*id].phase == PHASE_BACKWARD;
    vec_each (const int, id, program->nodes) {
        const Node *node = &block->nodes.items[*id];
        if (compiler.is_done[*id] || compiler.has_failed)
            continue;
        compiler.is_done[*id] = true;
        if (node->op->role != ROLE_ENGINE)
            lower_node(&compiler, node);
        else
            vec_each (const int, value, node->out)
                compiler.values[value_root(block, *value)].version++;
    }
    bool ok = finish_launches(&compiler);
    arena_free(&arena);
    return ok;
}
