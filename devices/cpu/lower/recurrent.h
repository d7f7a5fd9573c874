/* The rows of table.c for the recurrent ops. */
#pragma once

#include "devices/cpu/lower/ops.h"

LowerOp lower_recurrent, lower_recurrent_grad;

#define RECURRENT_LOWERINGS                                                                                  \
    {&op_lstm_layer, lower_recurrent}, {&op_lstm_layer_grad, lower_recurrent_grad},                          \
        {&op_gru_layer, lower_recurrent}, {&op_gru_layer_grad, lower_recurrent_grad},
