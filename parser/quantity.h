/* Keys whose values have units. Each reads a double above 0. */
#pragma once

#include "parser/section.h"

ReadField field_bytes;   /* 512M and 16GiB count in 1024s, 16GB in 1000s */
ReadField field_rate;    /* for each second, in 1000s: 50T, 25GB/s, 100Gbit/s */
ReadField field_seconds; /* 2ms, 5us */
