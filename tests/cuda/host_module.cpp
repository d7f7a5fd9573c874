/* The test double's NVRTC compiles this around each generated source, at run time. */
#include "tests/cuda/host_cuda.h"

#define __CUDACC_RTC__

#define OF_ONE(name)                                                                                         \
    static inline float name(float a)                                                                        \
    {                                                                                                        \
        return __builtin_##name##f(a);                                                                       \
    }
#define OF_TWO(name, type, suffix)                                                                           \
    static inline type name(type a, type b)                                                                  \
    {                                                                                                        \
        return __builtin_##name##suffix(a, b);                                                               \
    }

/* clang-format off */
OF_ONE(fabs) OF_ONE(floor) OF_ONE(exp) OF_ONE(expm1) OF_ONE(log) OF_ONE(log1p) OF_ONE(sqrt)
OF_ONE(sin) OF_ONE(cos) OF_ONE(tanh) OF_ONE(erf)
OF_TWO(pow, float, f) OF_TWO(fmod, float, f) OF_TWO(copysign, float, f) OF_TWO(fmax, double, )

static inline float rsqrt(float a)
{
    return 1 / sqrt(a);
}
/* clang-format on */

#include GENERATED_SOURCE

constexpr int OPERANDS = sizeof(Offsets) / sizeof(int64_t);

/* Unpacks `at` into arguments. */
template <class... Memories>
static void call(const void *job, const void *offsets, char *const *at, Memories... memories)
{
    if constexpr (sizeof...(memories) < OPERANDS)
        call(job, offsets, at + 1, memories..., *at);
    else
        kernel_formula(*(const FormulaJob *)job, *(const Offsets *)offsets, memories...);
}

extern "C" const HostKernel generated_kernel = {"kernel_formula", sizeof(FormulaJob), OPERANDS, call<>};
