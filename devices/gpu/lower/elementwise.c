/* Lowers the ops that treat each element alone. */
#include "devices/gpu/lowering.h"

void add_zeroing(Lowering *lowering, BufferRef out, int64_t count)
{
    MapJob job = {count, .formula = MAP_ZERO};
    LAUNCH(lowering, map, groups_for(count), job, out);
}

void add_total(Lowering *lowering, BufferRef terms, int64_t count, int64_t width)
{
    TotalJob job = {count, width};
    LAUNCH(lowering, total, 1, job, output(lowering, 0), terms);
}

/* GELU's `approximate` attribute selects its tanh form. */
static int64_t formula_of(const Lowering *lowering)
{
    int formula = lowering->variant.formula;
    bool is_approximate = int_attribute(lowering, "approximate", 0) != 0;
    if (formula == MAP_gelu && is_approximate)
        return MAP_GELU_TANH;
    if (formula == MAP_gelu_grad && is_approximate)
        return MAP_GELU_TANH_GRAD;
    return formula;
}

MapJob map_job(const Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    int64_t count = dfrun_elements(&node->inputs[0]);
    const char *factor = dfrun_attribute(node, "negative_slope") ? "negative_slope" : "factor";
    return (MapJob){.count = count,
                    .formula = formula_of(lowering),
                    .has_integer_second = node->input_count > 1 && node->inputs[1].type == DFRUN_I32,
                    .factor = float_attribute(lowering, factor),
                    .offset = float_attribute(lowering, "offset"),
                    .first_row = node->first_row,
                    .row_size = count / node->inputs[0].dims[0]};
}

void lower_map(Lowering *lowering)
{
    MapJob job = map_job(lowering);
    LAUNCH(lowering, map, groups_for(job.count), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1));
    lowering->kernel->works_in_place = true;
}

void lower_dropout(Lowering *lowering)
{
    const DfrunTensor *x = &lowering->node->inputs[0];
    double p = float_attribute(lowering, "p");
    DropoutJob job = {.count = dfrun_elements(x),
                      .first_index = lowering->node->first_row * dims_product(x, 1, x->rank),
                      .key = (uint64_t)int_attribute(lowering, "key", 0),
                      .p = p,
                      .factor = p < 1 ? 1 / (1 - p) : 0};
    LAUNCH(lowering, dropout, groups_for(job.count), job, output(lowering, 0), input(lowering, 0),
           input(lowering, 1));
    lowering->kernel->works_in_place = true;
}
