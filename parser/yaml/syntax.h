/* libyaml's positions and complaints, in the user's terms. `start` is where its input began. */
#pragma once

#include <yaml.h>

#include "base/error.h"

Span span_of_marks(Span start, yaml_mark_t begin, yaml_mark_t end);

/* Says what the parser stopped at, and the likely cause. Returns false. */
bool fail_with_syntax_error(const yaml_parser_t *yaml, Span start, Error *error);

/* libyaml takes quadratic time over %TAG directives before it gives any event to count. */
bool check_no_tag_directive(const Source *source, Error *error);
