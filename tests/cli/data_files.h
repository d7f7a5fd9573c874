/* Small data that can be learned, in the scratch folder. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* With the columns of the Palmer penguins, and invented values. Without labels, it has an id for the species.
 */
void write_penguins(const char *name, int rows, bool has_labels);
/* The daily sales of three shops from 2024-01-01 on, with a trend, busy weekends, and promotions. The last
 * `planned_days` have no sales. */
void write_sales(const char *name, int days, int planned_days);
/* In the folders cat and dog: reddish PNG files and bluish JPEG files. */
void write_photos(const char *folder, int count);
/* N.jpg, of two sizes, with a box on a plain ground; and N_mask.png, where the box is green on black. */
void write_boxes(const char *photos, const char *masks, int count);
uint8_t box_colour(bool is_box, int channel);
