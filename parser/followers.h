/* Which inputs lie over an augmented picture, and so have to be cropped, turned and flipped with it. */
#pragma once

#include "graph/net.h"

/* Sets `follows` and `is_mask` of each input, once they have their roles. Warns of a target that may lie over
 * a picture in a way that its shape does not tell. */
bool find_followers(const Net *net, InputSpecVec inputs, const Notes *notes, Error *error);
