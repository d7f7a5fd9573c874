/* Picture files for tests. Both return the path, in the scratch folder. */
#pragma once

#include "base/common.h"

typedef uint8_t Painter(int x, int y, int channel);

const char *scratch_png(const char *name, int width, int height, Painter *paint);
/* `orientation` is EXIF's; 0 for no EXIF. */
const char *scratch_jpeg(const char *name, int width, int height, Painter *paint, int orientation);
