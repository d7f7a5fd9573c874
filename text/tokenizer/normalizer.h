/* The member `normalizer`. */
#pragma once

#include "text/tokenizer/rewrite.h"

RewriteVec load_normalizer(Loader *loader, const Json *json);

/* The result lies in one of `rooms`, or is the piece. */
Piece normalize(RewriteVec normalizer, Matcher *matcher, Piece piece, Marks marks, Text rooms[2]);
