/* The rows of dispatch.c for the recurrent ops. */
#pragma once

#include "devices/gpu/lowering.h"

#define RECURRENT_ROWS
