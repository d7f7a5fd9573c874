/* Objects as text, exactly as Python writes them. Escapes keep the origin of what they stand for. */
#pragma once

#include "text/jinja/object.h"

/* str() */
String object_to_string(Runtime *runtime, Object object);

/* The arguments of json.dumps. */
typedef struct {
    bool is_ascii, sorts_keys, has_lines;
    String indent, comma, colon;
} JsonStyle;

String object_to_json(Runtime *runtime, Object object, const JsonStyle *style);

/* For HTML, unless it is markup already. */
Object object_escape(Runtime *runtime, Object object);
