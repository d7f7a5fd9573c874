/* The kernels are written once, in these headers. Each driver compiles this file in its own language. */
#pragma once

#include "devices/gpu/kernels/attention.h"
#include "devices/gpu/kernels/batch_norm.h"
#include "devices/gpu/kernels/convolution.h"
#include "devices/gpu/kernels/embedding.h"
#include "devices/gpu/kernels/layer_norm.h"
#include "devices/gpu/kernels/losses.h"
#include "devices/gpu/kernels/pooling.h"
#include "devices/gpu/kernels/random.h"
#include "devices/gpu/kernels/recurrent.h"
#include "devices/gpu/kernels/softmax.h"
#include "devices/gpu/kernels/strided.h"
#include "devices/gpu/kernels/updates.h"
#include "devices/gpu/kernels/upsample.h"
