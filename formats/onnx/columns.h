/* A table's columns as the inputs of an ONNX file, and what the net's inputs get of them. */
#pragma once

#include "base/json.h"
#include "formats/onnx/dates.h"
#include "formats/onnx/steps.h"

typedef struct {
    const char *name, *port;
    bool is_text;
    /* Of a series: the port's steps. Without `has_steps` it has step 0, and no dimension for it. */
    bool has_steps;
    StepRange steps;
    /* [rows, steps]. Each is made when it is first read. */
    const char *cells, *numbers;
    OnnxMoment moment;
} OnnxColumn;

typedef struct {
    OnnxGraph *graph;
    const DataSpec *spec;
    VEC(OnnxColumn) all;
    Map by_name;
    const char *is_dropped; /* [rows, 1] booleans, for `missing: drop`; NULL if no row can be */
} OnnxColumns;

/* Whether a graph can make the input from cells. Words, tokens, labels and pictures stay tensors. */
bool onnx_reads_cells(const DataSpec *spec, const InputSpec *input);

/* Adds a port for each column that these inputs read. */
OnnxColumns onnx_add_columns(OnnxGraph *graph, const DataSpec *spec, const bool *is_read);
/* One of those inputs, as the net takes it. */
const char *onnx_read_columns(OnnxColumns *columns, const InputSpec *input);

/* {PORT: {"column", "steps"}}, for the caller to free. */
Json *onnx_describe_columns(const OnnxColumns *columns);
