/* Provenance: the metadata in a weights file or checkpoint about the run that made it (docs/formats.md). It
 * has the net, what was learned from the data, and which rows were held out. */
#pragma once

#include "base/json.h"
#include "data/dataset.h"
#include "formats/weights.h"
#include "parser/model.h"

/* In a weights file's metadata. */
#define STEP_KEY "dfrun.step"

typedef struct {
    bool is_known; /* false for weights from elsewhere, and for those of format 1 without their checkpoint */
    bool is_format1;             /* the rows were chosen and fingerprinted as checkpoint format 1 did */
    double holdout;              /* 0: none. Under format 1 it is only the share that the eval split had */
    const char *latest, *groups; /* the holdout's column, or NULL */
    double trained_until;        /* under `latest`: the highest value that was trained on */
    int64_t trained_tokens;
    const char *trained, *held_out; /* fingerprints; NULL for synthetic rows, or without that split */
} TrainedRows;

/* Zeroed without a file. Whatever the file does not record is NULL. */
typedef struct {
    Safetensors *file;
    const char *path;
    const Json *learned, *layers, *pretrained, *lora;
    const char *model; /* its text */
    TrainedRows rows;
    RowSample sample; /* row hashes; empty unless the run's checkpoint is there */
    Json *parsed;     /* owns what the others point into */
} Provenance;

/* From a weights file, a checkpoint or a run's folder. Blocks. Close it whatever the outcome. */
bool provenance_open(Arena *arena, const char *given, Provenance *provenance, Error *error);
void provenance_close(Provenance *provenance);

/* Makes a model read its data as the training run did: with the same column and class names, and the same
 * split. */
bool provenance_apply(const Provenance *provenance, Model *model, Error *error);
/* Only the rows and their split. Format 1 also ignored the alpha of pictures. */
void provenance_apply_rows(TrainedRows rows, DataSpec *spec);

/* The metadata of a weights file, from what provenance_of gave. The caller frees it. */
Json *provenance_metadata(const Json *recorded, const Json *learned, int64_t step);

typedef struct Setup Setup;
/* What a run with open data records in its checkpoints. The caller frees it; NULL on failure. */
Json *provenance_of(const Setup *setup, const Json *identity, Error *error);
/* The `held_out` of an open holdout. */
Label fingerprint_held_rows(const Dataset *held, bool is_format1);
