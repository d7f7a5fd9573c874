/* Skips for the tests of an instruction set. They ask the processor itself and not the back end, so that a
 * back end that overlooks an instruction set fails its tests, and does not skip them. */
#pragma once

#include <criterion/criterion.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Each includes those before it. */
typedef enum { ISA_BASELINE, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16 } Isa;

/* As the back end names its loops. */
static inline const char *isa_name(Isa isa)
{
    static const char *const names[] = {"baseline", "avx2", "avx512", "avx512_bf16"};
    return names[isa];
}

static inline Isa processor_isa(void)
{
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return ISA_BASELINE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq"))
        return ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? ISA_AVX512_BF16 : ISA_AVX512;
#else
    return ISA_BASELINE;
#endif
}

/* Caps the back end at `isa`. Skips the test if the processor lacks that, or if the tests were started with a
 * lower DFRUN_MAX_ISA. */
static inline void use_isa_or_skip(Isa isa)
{
    if (processor_isa() < isa)
        cr_skip_test("this processor lacks %s", isa_name(isa));
    const char *cap = getenv("DFRUN_MAX_ISA");
    /* bf16 has no cap of its own. */
    Isa needed_cap = isa == ISA_AVX512_BF16 ? ISA_AVX512 : isa;
    for (Isa lower = ISA_BASELINE; lower < needed_cap; lower++)
        if (cap && strcmp(cap, isa_name(lower)) == 0)
            cr_skip_test("DFRUN_MAX_ISA=%s rules out %s", cap, isa_name(isa));
    setenv("DFRUN_MAX_ISA", isa_name(needed_cap), true);
}

/* Caps the back end below bf16, if the processor has that. */
static inline void rule_out_bf16(void)
{
    const char *cap = getenv("DFRUN_MAX_ISA");
    bool is_baseline = cap && strcmp(cap, isa_name(ISA_BASELINE)) == 0;
    if (processor_isa() == ISA_AVX512_BF16 && !is_baseline)
        setenv("DFRUN_MAX_ISA", isa_name(ISA_AVX2), true);
}
