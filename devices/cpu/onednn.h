/* All that the back end asks of oneDNN: convolutions, their layouts, and reorders between layouts. Nothing of
 * its API shows outside onednn.c. Layouts and primitives last until onednn_close. */
#pragma once

#include "devices/cpu/jobs.h"

typedef struct Onednn Onednn;

/* How a tensor of one shape lies in memory; equal numbers are equal layouts. PLAIN fits every shape. */
typedef int Layout;
enum { PLAIN = 0 };

typedef enum { CONV_FORWARD, CONV_GRAD_INPUT, CONV_GRAD_WEIGHT } ConvPass;

/* Only integers of one size, so that it has no padding and can be a key of the primitive cache. */
typedef struct {
    int64_t pass, has_bias;
    int64_t is_bf16; /* if there is fast code for that; the weight's gradient is still fp32 */
    int64_t rows, groups, in_channels, out_channels;
    Window window;
} Convolution;

/* In a gradient pass, each stands for the tensor or for its gradient. A reorder goes from X to Y. */
typedef enum {
    ARGUMENT_X,
    ARGUMENT_Y,
    ARGUMENT_WEIGHT,
    ARGUMENT_BIAS,
    ARGUMENT_SCRATCH,
    ARGUMENT_COUNT
} PrimitiveArgument;

/* Prepared for the number of threads that the calling thread's team has. */
typedef struct {
    const char *method;
    Layout layouts[ARGUMENT_COUNT];
    size_t scratch_bytes;
    struct PrimitiveHandles *handles;
} Primitive;

/* "oneDNN 2.6.3" */
Label onednn_version(void);

/* oneDNN crashes where it cannot get memory for the code that it generates, so call this before opening it
 * or asking for a primitive. */
bool check_headroom(Error *error);

/* `lanes` is the size of a block of channels. It also caps the instruction set: for the whole process, and
 * only before its first primitive. */
Onednn *onednn_open(Arena *arena, int lanes, Error *error);
void onednn_close(Onednn *onednn);

/* nChw16c, nChw8c or nChw4c, for [rows, channels, …]: the blocked image of jobs.h. */
Layout blocked_image_layout(Onednn *onednn, Shape shape, bool is_bf16);
/* OIhw16i16o and its like, for a convolution's weight: [out blocks, in blocks, height, width, in lanes, out
 * lanes]. */
Layout blocked_weight_layout(Onednn *onednn, Shape shape);
/* With its padding. Not for PLAIN. */
size_t layout_bytes(const Onednn *onednn, Layout layout);
/* Whether it holds bf16. Not for PLAIN, which never does. */
bool layout_is_bf16(const Onednn *onednn, Layout layout);
/* False if the two split the tensor into different groups; a reorder must then go by way of PLAIN. */
bool can_reorder_directly(const Onednn *onednn, Layout a, Layout b);

/* Both cache their primitives, and return NULL on failure. */
const Primitive *onednn_convolution(Onednn *onednn, const Convolution *convolution, Error *error);
const Primitive *onednn_reorder(Onednn *onednn, Layout from, Layout to, Error *error);

bool onednn_run(Onednn *onednn, const Primitive *primitive, void *const addresses[ARGUMENT_COUNT],
                Error *error);
