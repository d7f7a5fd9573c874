/* The jobs and kernels of recurrent layers; see jobs.h. */
#pragma once

#include "devices/gpu/job_types.h"

#define EVERY_RECURRENT_KERNEL(X)
