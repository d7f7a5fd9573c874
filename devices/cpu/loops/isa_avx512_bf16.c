/* The loops over images again, on pixels of bf16; and GEMM in bf16. */
#define BF16_PIXELS
#include "devices/cpu/jobs.h"

#if defined(__x86_64__)
#include "devices/cpu/loops/bf16.h"

/* The headers also hold loops that touch no pixel. */
#pragma GCC diagnostic ignored "-Wunused-function"
#include "devices/cpu/loops/batch_norm.h"
#include "devices/cpu/loops/elementwise.h"
#include "devices/cpu/loops/gemm_bf16.h"
#include "devices/cpu/loops/upsample.h"
#include "devices/cpu/loops/winograd.h"
#include "devices/cpu/loops/winograd_grad_zeros.h"
#include "devices/cpu/loops/winograd_zeros.h"

#define LIST_LOOP(name) .name = loop_##name,
const Loops avx512_bf16_loops = {"avx512_bf16",
                                 LANES,
                                 PANEL_COLUMNS,
                                 .gemm = loop_gemm_bf16,
                                 .pack_bf16 = loop_pack_bf16,
                                 EVERY_PIXEL_LOOP(LIST_LOOP)};
#endif
