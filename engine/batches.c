#include "engine/batches.h"

#include "graph/ops/ops.h"

static bool feeds_data(const Node *node)
{
    return node->op == &op_input && node_int(node, "from") == FEED_DATA;
}

RowRequest rows_fed_by(const Plan *plan, const Node *input)
{
    int64_t rows = node_output(&plan->block, input, 0)->shape.dims[0];
    return (RowRequest){(int)node_int(input, "index"), {input->first_row, input->first_row + rows}};
}

RowRequest rows_moved_on(RowRequest request, int64_t rows)
{
    return (RowRequest){request.input, {request.rows.begin + rows, request.rows.end + rows}};
}

RowRequestVec rows_fed(Arena *arena, const Plan *plan, int rank)
{
    RowRequestVec requests = {0};
    for (NodeId id = 0; id < plan->block.nodes.count; id++) {
        const Node *node = &plan->block.nodes.items[id];
        if (!feeds_data(node) || (rank != NONE && node_rank(plan, node) != rank))
            continue;
        const PlanLoop *loop = loop_around(plan, id);
        vec_push(arena, &requests, rows_fed_by(plan, node));
        for (int iteration = 1; loop && iteration < loop->count; iteration++)
            vec_push(arena, &requests, rows_moved_on(rows_fed_by(plan, node), iteration * loop->rows));
    }
    return requests;
}

bool mark_fed_inputs(const Plan *plan, int rank, bool *is_fed)
{
    Arena arena = {0};
    RowRequestVec requests = rows_fed(&arena, plan, rank);
    vec_each (const RowRequest, request, requests)
        is_fed[request->input] = true;
    arena_free(&arena);
    return requests.count > 0;
}
