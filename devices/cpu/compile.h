/* Compiling a Program into kernels. Its files call only those further down:
 *
 *     lower/table.c         finds the lowering for each fusion group's anchor
 *     lower/                the lowerings, which choose a kernel's algorithm, layouts and loops
 *     compiler/layouts.c    attaches their operands, and inserts reorders
 *     compiler/lowering.c   puts a kernel together
 *     compiler/fusion.c     gathers nodes into fusion groups
 *     compiler/analysis.c   finds each value's readers and writers */
#pragma once

#include "devices/backend.h"

bool cpu_compile(Context *context, Program *program, Error *error);
