/* What `dfrun init images` is to predict of a table: a class, a number, several labels in one cell, or
 * several columns of yes and no or of numbers. */
#pragma once

#include "cli/init/images/picture_dataset.h"
#include "data/csv/csv.h"

/* The columns that --target names; without it, the last that is not `pictures`. */
bool find_target_columns(Scaffold *scaffold, Csv *csv, int pictures, IntVec *columns, Error *error);

/* Reads the whole table. */
bool choose_picture_target(Scaffold *scaffold, Csv *csv, IntVec columns, PictureTarget *target, Error *error);
/* For one column with one value in each cell, or for a model without data. */
bool choose_plain_target(Scaffold *scaffold, const char *column, PictureTarget *target, Error *error);
