/* The values that a net's state starts from: a weights file's, or drawn from the seed. */
#pragma once

#include "base/names.h"
#include "formats/safetensors.h"
#include "graph/net.h"

/* In a run's folder. */
#define WEIGHTS_FILE_NAME "weights.safetensors"

/* `given` is a safetensors file or a run's folder, and `path` becomes the file. */
Safetensors *weights_file_open(Arena *arena, const char *given, const char **path, Error *error);

typedef struct Weights Weights;

typedef struct {
    const Net *net; /* outlives the Weights */
    uint64_t seed;
    const Safetensors *file; /* outlives the Weights; NULL: everything is drawn */
    const char *path;        /* of that file; likewise */
    bool is_init;            /* the path came from --init, so errors may suggest --reinit */
    PatternVec reinit;       /* drawn, whatever the file holds */
    const bool *needed;      /* for each tensor of net->state, whether the file must have it; NULL: all */
    const Notes *notes;
} WeightsOptions;

/* Blocks while it checks that every needed tensor is there, fits and is finite (else STATUS_FILE). A
 * pattern that matches nothing is STATUS_USAGE. */
Weights *weights_open(const WeightsOptions *options, Error *error);
/* Takes NULL. */
void weights_close(Weights *weights);

/* Writes the whole of net->state.items[state]. What is not taken from the file is a pure function of the
 * seed, the tensor's name and the element's index. Several threads may fill at once. */
void weights_fill(const Weights *weights, int state, float *destination);

/* Borrowed, and in the shape that the net has. NULL for a tensor that is drawn. */
const StoredTensor *weights_stored(const Weights *weights, int state);

/* Call it after filling. Fails if the file has been written to since it was opened. Takes NULL. */
bool weights_check_unchanged(const Weights *weights, Error *error);

/* Both are borrowed, and NULL without a file; the second also without the key. */
const char *weights_path(const Weights *weights);
const char *weights_metadata(const Weights *weights, const char *key);
