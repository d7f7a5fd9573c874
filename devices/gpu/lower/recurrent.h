/* The rows of dispatch.c for the recurrent ops, and what a driver whose library runs them needs. */
#pragma once

#include "devices/gpu/lowering.h"

LowerOp lower_recurrent;

#define RECURRENT_ROWS                                                                                       \
    {"lstm_layer", lower_recurrent, {.direction = FORWARD}},                                                 \
        {"lstm_layer_grad", lower_recurrent, {.direction = GRAD_INPUT}},                                     \
        {"gru_layer", lower_recurrent, {.direction = FORWARD}},                                              \
        {"gru_layer_grad", lower_recurrent, {.direction = GRAD_INPUT}},

enum { GRU_GATES = 3, LSTM_GATES = 4 };
enum { WEIGHT_IH, WEIGHT_HH, BIAS_IH, BIAS_HH, RECURRENT_WEIGHTS };

/* A node's sizes and operands. Those that it lacks are absent. */
typedef struct {
    int64_t rows, length, features, hidden, gates;
    bool is_reverse, is_gradient;
    BufferRef x, y, weights[RECURRENT_WEIGHTS];
    BufferRef dx, dy, dweights[RECURRENT_WEIGHTS];
} RecurrentLayer;

RecurrentLayer recurrent_layer(const DfrunNode *node, Direction direction);

/* Between a sequence and its steps, which are scratch space; see StepsJob. */
BufferRef add_to_steps(Lowering *lowering, const RecurrentLayer *layer, BufferRef sequence, int64_t delay);
/* Nothing if the sequence is absent. */
void add_from_steps(Lowering *lowering, const RecurrentLayer *layer, BufferRef sequence, BufferRef steps);
