/* The loops again, under the instruction set that flags.mk gives this file. */
#include "devices/cpu/jobs.h"

#if defined(__x86_64__)
#include "devices/cpu/loops/all.h"

const Loops avx2_loops = LOOPS_NAMED("avx2");
#endif
