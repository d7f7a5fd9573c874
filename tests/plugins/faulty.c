/* The example plugin, with the fault that the macro FAULT names. Each is built as a kind of device. */
#include <dfrun/backend.h>
#include <math.h>

#define dfrun_backend example_backend
#include "examples/plugin/fpga.c" /* NOLINT(bugprone-suspicious-include) */
#undef dfrun_backend

enum {
    FAULT_wrong,      /* the last element of a relu's gradient is too large by a tenth */
    FAULT_poisoned,   /* it is a NaN */
    FAULT_failing,    /* a relu's gradient fails after some steps */
    FAULT_idle,       /* it claims every layer, and declines every op */
    FAULT_future,     /* its version is the next */
    FAULT_incomplete, /* it cannot be read from */
    GOOD_LAUNCHES = 5,
};

#ifndef FAULT
#define FAULT FAULT_wrong
#endif

static const int fault = FAULT;

static bool prepare_badly(DfrunDevice *card, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    return fault == FAULT_idle || prepare(card, node, kernel, error);
}

static bool launch_badly(DfrunDevice *card, void *code, const DfrunOperands *operands, DfrunError *error)
{
    static _Atomic int launches;
    const Job *job = code;
    launch(card, code, operands, error);
    if (job->circuit->run != relu_grad)
        return true;
    if (fault == FAULT_failing)
        return ++launches <= GOOD_LAUNCHES || refuse(error, "the card is too hot");
    float *dx = floats_at(operands->outputs[0]);
    int64_t last = dfrun_elements(job->node->outputs) - 1;
    while (last && dx[last] == 0)
        last--;
    dx[last] *= fault == FAULT_poisoned ? NAN : 1.1F;
    return true;
}

const DfrunBackend dfrun_backend = {
    .version = DFRUN_BACKEND_VERSION + (FAULT == FAULT_future),
    .layers = FAULT == FAULT_idle ? NULL : (const char *const[]){"linear", "relu", NULL},
    .list = list_cards,
    .open = open_card,
    .close = close_card,
    .allocate = allocate,
    .release = release,
    .prepare = prepare_badly,
    .launch = launch_badly,
    .discard = discard,
    .write = write_card,
    .read = FAULT == FAULT_incomplete ? NULL : read_card,
};
