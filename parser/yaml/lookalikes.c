#include "parser/yaml/lookalikes.h"

#include <string.h>

/* Ranges of code points, both ends included. */
static const struct {
    unsigned first, last;
    const char *name, *advice;
} lookalikes[] = {
    {0x00A0, 0x00A0, "a no-break space", "type a plain space"},
    {0x00D7, 0x00D7, "a multiplication sign", "type *"},
    {0x2000, 0x200A, "a typographic space", "type a plain space"},
    {0x200B, 0x200F, "an invisible character", "type the line again"},
    {0x2010, 0x2015, "a typographic dash", "type -"},
    {0x2018, 0x201F, "a curly quote", "type a straight one"},
    {0x202F, 0x202F, "a no-break space", "type a plain space"},
    {0x2212, 0x2212, "a typographic minus", "type -"},
    {0x3000, 0x3000, "a full-width space", "type a plain space"},
    {0xFEFF, 0xFEFF, "an invisible character", "type the line again"},
    {0xFF01, 0xFF5E, "a full-width character", "type its ASCII form"},
};

/* 0 unless a UTF-8 sequence of two or three bytes starts here. */
static unsigned code_point_at(const unsigned char *at)
{
    if ((at[0] & 0xE0) == 0xC0 && at[1])
        return (at[0] & 0x1FU) << 6 | (at[1] & 0x3FU);
    if ((at[0] & 0xF0) == 0xE0 && at[1] && at[2])
        return (at[0] & 0x0FU) << 12 | (at[1] & 0x3FU) << 6 | (at[2] & 0x3FU);
    return 0;
}

void explain_lookalike(Error *error)
{
    const char *comment = strstr(error->detail, " #");
    for (const char *at = error->detail; *at && *at != '\n' && at != comment; at++) {
        unsigned code = code_point_at((const unsigned char *)at);
        for (int k = 0; k < COUNT_OF(lookalikes); k++) {
            if (code >= lookalikes[k].first && code <= lookalikes[k].last) {
                error_add_line(error, "this line holds %s (U+%04X); %s", lookalikes[k].name, code,
                               lookalikes[k].advice);
                return;
            }
        }
    }
}
