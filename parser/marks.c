#include "parser/marks.h"

#include <string.h>

const char *const delimiter_marks[] = {"comma", ",", "semicolon", ";", "tab",   "\t", "\\t", "\t",
                                       "bar",   "|", "space",     " ", "colon", ":",  NULL};
const char *const decimal_marks[] = {"point", ".", "comma", ",", NULL};

const char *mark_find(const char *const *marks, const char *text, char *mark)
{
    for (; *marks; marks += 2) {
        if (!strcmp(text, marks[0]) || !strcmp(text, marks[1])) {
            *mark = *marks[1];
            return marks[0];
        }
    }
    return NULL;
}
