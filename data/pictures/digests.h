/* A hash of each picture's file, by which copies are known and changes are noticed. */
#pragma once

#include "data/pictures/folder.h"

/* Blocks while all cores read the files. One that cannot be read, or lies outside `root`, gets 0. */
const uint64_t *digest_pictures(Arena *arena, PictureFileVec files, const char *root);
