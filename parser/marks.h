/* A table's delimiter and decimal mark, as models and flags give them. */
#pragma once

/* Each name is followed by the character that it stands for. Both end with NULL. */
extern const char *const delimiter_marks[], *const decimal_marks[];

/* `text` is a name or the character itself. Returns the name, or NULL if there is no such mark. */
const char *mark_find(const char *const *marks, const char *text, char *mark);
