/* Quantities with units, in keys and flags. Each is a double above 0. */
#pragma once

#include "parser/section.h"

ReadField field_bytes;   /* 512M and 16GiB count in 1024s, 16GB in 1000s */
ReadField field_rate;    /* for each second, in 1000s: 50T, 25GB/s, 100Gbit/s */
ReadField field_seconds; /* 2ms, 5us */

/* As field_bytes reads them. */
bool parse_bytes(const char *text, double *bytes);
/* "90", "250ms", "1.5h", "1h30m" */
bool parse_duration(const char *text, double *seconds);
