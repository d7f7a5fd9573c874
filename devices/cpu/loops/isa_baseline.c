/* The loops for what every processor of the architecture has: SSE2 on x86-64, NEON on aarch64. */
#include "devices/cpu/loops/all.h"

const Loops baseline_loops = LOOPS_NAMED("baseline");
