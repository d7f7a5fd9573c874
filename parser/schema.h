/* The model language as a JSON Schema (draft 7), for editors. It is made from the tables of ops and keys. */
#pragma once

#include "base/json.h"

/* It accepts what the parser does, and more: it evaluates nothing, and knows no rule that involves two keys.
 * The caller frees it. */
Json *language_schema(void);
