/* The `predict` command: chosen values of the net, for each sample of the `eval` split. */
#pragma once

#include "run/crew.h"

typedef struct {
    StringVec outputs; /* names of nodes or inputs; empty: the model's `outputs` */
    StringVec data;    /* "INPUT=PATH", or a bare PATH where one input is read; empty: the `eval` split */
    const char *weights;
    const char *destination; /* a .npy file */
} PredictOptions;

/* The request for the plan that computes these outputs. */
bool prediction_request(Setup *setup, StringVec outputs, PlanRequest *request, Error *error);

/* Blocks. Gives the shape of what it wrote. */
bool run_prediction(Setup *setup, const Launch *launch, const PredictOptions *options, Shape *written,
                    Error *error);
