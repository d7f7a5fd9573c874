/* The instructions of dfrun/formula.h that are not one operator or function of both dialects. Generated
 * sources follow this file, and the headers that it includes. */
#pragma once

#include "devices/gpu/formula_job.h"
#include "devices/gpu/kernels/dialect.h"

#ifdef DFRUN_OPENCL_C
#pragma OPENCL FP_CONTRACT OFF /* CUDA has a compiler option for this */
#endif

HELPER float sign_of(float a)
{
    return a > 0 ? 1.0F : a < 0 ? -1.0F : a;
}

HELPER float sigmoid(float a)
{
    return 1 / (1 + exp(-a));
}

HELPER float relu(float a)
{
    return a < 0 ? 0 : a;
}

HELPER float softplus(float a)
{
    return relu(a) + log1p(exp(-fabs(a)));
}

HELPER float modulo(float a, float b)
{
    float rest = fmod(a, b);
    return copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}
