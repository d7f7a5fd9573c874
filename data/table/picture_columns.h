/* The columns of a table that name pictures, each for an input with `as: picture`. */
#pragma once

#include "data/pictures/named_pictures.h"
#include "data/source.h"

/* Finds and checks the files of the input's rows, and gives them to `source`, with memory from its `arena`.
 * Blocks. */
bool open_picture_column(Arena *arena, const SourceRequest *request, int input, PictureNameVec names,
                         RowSource *source, Error *error);
