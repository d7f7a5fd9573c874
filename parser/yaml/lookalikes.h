/* Unicode confusables, which word processors, web pages and input methods put in place of ASCII. They are
 * legal in text, so they are only pointed out once something has failed. */
#pragma once

#include "base/error.h"

/* Names the first one in the line that the error shows, if there is one. */
void explain_lookalike(Error *error);
