/* Where `predict` writes each sample's picture. */
#pragma once

#include "run/setup.h"

/* Whether --to asks for pictures: it ends in a slash or .png, or is a folder. It may be NULL. */
bool destination_takes_pictures(const char *destination);

/* A path for each row of the eval split, in the setup's arena: the name of the picture that `input` is read
 * from, or else the row's number. NULL for a row that `missing: drop` leaves without a result. They are
 * distinct, also where letter case does not count, and replace only earlier predictions that are not read as
 * data; otherwise it fails with STATUS_USAGE. Nothing is made yet. Blocks. */
const char **name_picture_files(Setup *setup, int input, const char *destination, Error *error);
