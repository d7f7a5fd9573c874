/* Runs a parsed template, by walking its tree. */
#pragma once

#include "text/jinja/tree.h"

/* `variables` are only read. */
String jinja_render(Runtime *runtime, const Tree *body, const Dict *variables);
