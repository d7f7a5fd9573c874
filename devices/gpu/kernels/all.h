/* The kernels are written once, in these headers. Each driver compiles this file in its own language. */
#pragma once

#include "devices/gpu/kernels/batch_norm.h"
#include "devices/gpu/kernels/elementwise.h"
#include "devices/gpu/kernels/lines.h"
#include "devices/gpu/kernels/lookups.h"
#include "devices/gpu/kernels/windows.h"
