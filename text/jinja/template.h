/* Jinja, as transformers runs it for chat templates. docs/chat-templates.md lists what is supported. Failures
 * are STATUS_FILE, with the line and the column. Any number of threads may render one template. */
#pragma once

#include "text/jinja/object.h"

enum { TEMPLATE_MOST_BYTES = 1 << 20 };

typedef struct JinjaTemplate JinjaTemplate;

/* The template lives in the arena, and borrows `name`. NULL on failure. */
const JinjaTemplate *template_parse(Arena *arena, const char *name, const char *text, Error *error);

/* The result lives in the runtime's arena. */
String template_render(Runtime *runtime, const JinjaTemplate *template, const Dict *variables);
