/* What the two halves of the test double's cuDNN share. */
#pragma once

#include <cudnn.h>

#include "tests/cuda/double.h"

struct cudnnContext {
    CUcontext context;
    CUstream stream;
};
