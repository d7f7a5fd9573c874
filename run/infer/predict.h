/* The `predict` command: chosen values of the net, for each sample of the `eval` split. */
#pragma once

#include <stdio.h>

#include "run/session.h"

typedef struct {
    StringVec outputs; /* names of nodes or inputs; empty: the model's `outputs` */
    StringVec data;    /* see run/infer/data_flag.h; empty: the `eval` split */
    const char *masks; /* or NULL; the command line's parser makes it the last of `data` */
    StringVec kept_columns;
    const char *destination; /* a .npy file, a folder or a .png file, or else CSV; NULL: CSV to `stream` */
    FILE *stream;
} PredictOptions;

/* The request for the plan that computes these outputs. */
bool prediction_request(Setup *setup, StringVec outputs, PlanRequest *request, Error *error);

/* Blocks. Gives the shape of the first output, with a row for each sample. */
bool run_prediction(Setup *setup, const SessionConfig *config, const PredictOptions *options, Shape *written,
                    Error *error);

/* Once the weights are open: whether outputs can be given in their targets' units. */
bool check_output_units(const Setup *setup, IntVec outputs, Error *error);
