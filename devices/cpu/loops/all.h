/* The loops are written once, in these headers, and each isa_ file compiles them for its own vectors. */
#pragma once

#include "devices/cpu/loops/attention.h"
#include "devices/cpu/loops/batch_norm.h"
#include "devices/cpu/loops/cached_attention.h"
#include "devices/cpu/loops/direct_convolution.h"
#include "devices/cpu/loops/elementwise.h"
#include "devices/cpu/loops/embedding.h"
#include "devices/cpu/loops/gemm.h"
#include "devices/cpu/loops/gemv.h"
#include "devices/cpu/loops/layer_norm.h"
#include "devices/cpu/loops/linear_loss.h"
#include "devices/cpu/loops/losses.h"
#include "devices/cpu/loops/map_tile.h"
#include "devices/cpu/loops/pooling.h"
#include "devices/cpu/loops/recurrent.h"
#include "devices/cpu/loops/reduce.h"
#include "devices/cpu/loops/rope.h"
#include "devices/cpu/loops/softmax.h"
#include "devices/cpu/loops/strided.h"
#include "devices/cpu/loops/updates.h"
#include "devices/cpu/loops/upsample.h"
#include "devices/cpu/loops/winograd.h"
#include "devices/cpu/loops/winograd_grad_zeros.h"
#include "devices/cpu/loops/winograd_zeros.h"

#define LIST_LOOP(name) .name = loop_##name,
#define LOOPS_NAMED(text)                                                                                    \
    {                                                                                                        \
        .name = (text), .lanes = LANES, .panel_columns = PANEL_COLUMNS, .block_columns = BLOCK_COLUMNS,      \
        .piece = PIECE, .map_tile = map_tile, EVERY_LOOP(LIST_LOOP)                                          \
    }
