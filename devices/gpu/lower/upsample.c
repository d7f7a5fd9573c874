/* Lowers upsampling. The host works out in doubles what each row and column reads, and uploads the tables. */
#include <math.h>
#include <stdlib.h>

#include "devices/gpu/lowering.h"

static Tap tap_of(int64_t result, double ratio, int64_t sources, bool is_bilinear)
{
    double place =
        is_bilinear ? fmax(((double)result + 0.5) / ratio - 0.5, 0) : (double)result / ratio + 1e-9;
    int32_t low = (int32_t)fmin(floor(place), (double)(sources - 1));
    bool blends = is_bilinear && low + 1 < sources;
    return (Tap){low, low + blends, blends ? (float)(place - low) : 0};
}

typedef struct {
    BufferRef taps, readers;
} AxisTables;

static AxisTables upload_axis(Lowering *lowering, const UpsampleJob *job, int axis)
{
    size_t results = (size_t)job->out[axis], sources = (size_t)job->in[axis];
    double ratio = dfrun_number(lowering->node, "ratio", axis);
    Tap *taps = calloc(results, sizeof *taps);
    Readers *readers = calloc(sources, sizeof *readers);
    for (int32_t result = 0; taps && readers && result < job->out[axis]; result++) {
        taps[result] = tap_of(result, ratio, job->in[axis], job->is_bilinear);
        for (int32_t source = taps[result].low; source <= taps[result].high; source++)
            readers[source] = (Readers){readers[source].end ? readers[source].begin : result, result + 1};
    }
    AxisTables tables;
    tables.taps = upload_constants(lowering, taps, results * sizeof *taps);
    tables.readers = upload_constants(lowering, readers, sources * sizeof *readers);
    return tables;
}

void lower_upsample(Lowering *lowering)
{
    const DfrunNode *node = lowering->node;
    bool is_forward = lowering->variant.direction == FORWARD;
    const DfrunTensor *x = is_forward ? node->inputs : node->outputs;
    const DfrunTensor *y = is_forward ? node->outputs : node->inputs;
    UpsampleJob job = {.planes = x->dims[0] * x->dims[1],
                       .in = {x->dims[2], x->dims[3]},
                       .out = {y->dims[2], y->dims[3]},
                       .is_bilinear = int_attribute(lowering, "mode", 0)};
    AxisTables rows = upload_axis(lowering, &job, 0), columns = upload_axis(lowering, &job, 1);
    int64_t groups = groups_for(dfrun_elements(node->outputs));
    if (is_forward)
        LAUNCH(lowering, upsample, groups, job, output(lowering, 0), input(lowering, 0), rows.taps,
               columns.taps);
    else
        LAUNCH(lowering, upsample_grad, groups, job, output(lowering, 0), input(lowering, 0), rows.taps,
               columns.taps, rows.readers, columns.readers);
}
