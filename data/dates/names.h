/* The words in dates, in any letter case. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *text;
    size_t size;
} DateWord;

bool date_word_is(DateWord word, const char *lower_case);

/* Names may be cut short, to three letters. Both give NONE for any other word. */
int month_named(DateWord word);   /* from 1 */
int weekday_named(DateWord word); /* from 0 for Monday */

/* Of the abbreviations that only one zone has: seconds ahead of UTC. */
bool zone_named(DateWord word, int *offset);
