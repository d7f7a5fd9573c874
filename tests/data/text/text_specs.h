/* Specs whose inputs hold text, with the tokenizer of tests/support/letters.h. */
#pragma once

#include "tests/data/tables.h"
#include "tests/support/letters.h"
#include "tests/support/scratch.h"

/* Its inputs. */
enum { TOKENS, NEXT, SEGMENTS, POSITIONS };

/* A training split of this content. */
DataSpec *text_spec(SourceKind kind, const char *content, int64_t window);
