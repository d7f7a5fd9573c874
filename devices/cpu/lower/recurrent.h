/* The rows of table.c for the recurrent ops. */
#pragma once

#include "devices/cpu/lower/ops.h"

#define RECURRENT_LOWERINGS
