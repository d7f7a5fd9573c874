/* The values that a net's state starts from. They come in layers: a weights file's, over a base's, which is a
 * pretrained model. What the options say is drawn from the seed instead. */
#pragma once

#include "base/names.h"
#include "formats/weights_files.h"
#include "graph/net.h"

typedef struct Weights Weights;

/* All that it points to outlives the Weights. */
typedef struct {
    const Net *net;
    uint64_t seed;
    const Safetensors *file; /* may be NULL */
    const char *path;        /* of that file */
    bool is_init;            /* for training: new layers and adapters that the file lacks are drawn */
    PatternVec reinit;       /* drawn, whatever the files hold */
    const bool *needed;      /* for each tensor of net->state, whether it must be found; NULL: all */
    const Notes *notes;

    const Safetensors *base; /* may be NULL */
    const char *base_name;
    PatternVec new_layers; /* never taken from the base */
    bool wants_digest;     /* for weights_base_digest */
    bool draws_misfits;    /* only speed matters, so a tensor that is missing or different is no error */
} WeightsOptions;

typedef enum { ORIGIN_NONE, ORIGIN_DRAWN, ORIGIN_FILE, ORIGIN_BASE } WeightOrigin;

typedef struct {
    WeightOrigin origin;
    const StoredTensor *stored; /* from either file; it may not fit */
} WeightSource;

/* For each tensor of net->state, by the files' headers alone. Checks nothing. */
WeightSource *weights_locate(Arena *arena, const WeightsOptions *options);

/* Blocks while it checks that every needed tensor is there, fits and is finite (else STATUS_FILE). A
 * pattern that matches nothing is STATUS_USAGE. Without either file, everything is drawn. */
Weights *weights_open(const WeightsOptions *options, Error *error);
/* Takes NULL. */
void weights_close(Weights *weights);

/* Writes the whole of net->state.items[state]. What is not taken from a file is a pure function of the
 * seed, the tensor's name and the element's index. Several threads may fill at once. */
void weights_fill(const Weights *weights, int state, float *destination);
void weights_fill_piece(const Weights *weights, Piece piece, float *destination);

/* Borrowed, and in the shape that the net has. NULL for a tensor that is drawn, or not needed. */
const StoredTensor *weights_stored(const Weights *weights, int state);

bool weights_are_from_base(const Weights *weights, int state);

/* Of all the base's tensors, however they are sharded. */
uint64_t weights_base_digest(const Weights *weights);

/* Call it after filling. Fails if a file has been written to since it was opened. Takes NULL. */
bool weights_check_unchanged(const Weights *weights, Error *error);

/* Of the upper file. Both are borrowed, and NULL without it; the second also without the key. */
const char *weights_path(const Weights *weights);
const char *weights_metadata(const Weights *weights, const char *key);
