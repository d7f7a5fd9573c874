/* Small data that can be learned, in the scratch folder. */
#pragma once

#include <stdbool.h>

/* With the columns of the Palmer penguins, and invented values. Without labels, it has an id for the species.
 */
void write_penguins(const char *name, int rows, bool has_labels);
/* In the folders cat and dog: reddish PNG files and bluish JPEG files. */
void write_photos(const char *folder, int count);
