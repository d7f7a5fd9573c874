/* An output of `predict` as a PNG file for each sample: a mask, or a picture in its own units. */
#pragma once

#include "run/infer/collector.h"

typedef struct PictureOutput PictureOutput;

/* Whether a loss or a metric takes the output, or the logits behind it, for the classes of each pixel. */
bool output_is_mask(const Setup *setup, ValueId output);

/* In the setup's arena; STATUS_USAGE if the output is neither. Call it before the data is opened: for masks,
 * it has the net see the whole of each picture. */
PictureOutput *picture_output_make(Setup *setup, ValueId id, Error *error);
/* Once the data is open: names all files, and refuses before any is written. Blocks. */
bool picture_output_begin(PictureOutput *output, const char *destination, Error *error);
/* For the collector's first output. Blocks. */
bool picture_output_write(PictureOutput *output, const Collector *collector, const StepOrder *order,
                          Error *error);
/* Tells of values that no picture can hold. */
void picture_output_finish(const PictureOutput *output);
