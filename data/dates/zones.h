/* The clock on which a column's hours and days are read (docs/dates.md). People live by their local clock, so
 * it is the one that is written; but new rows may write the same instants in another zone than training did.
 */
#pragma once

#include "data/dates/calendar.h"

enum { SUMMER_TIME = 3600 };

/* The offsets that training had, in seconds ahead of UTC. */
typedef struct {
    bool is_known;
    int lowest, highest;
} TimeZones;

void time_zones_add(TimeZones *zones, int offset);

/* As the end of an input's `date_formats`: " utc 60 120", in minutes. */
Label format_time_zones(TimeZones zones);
/* Of such a format. Counts since 1970 are in UTC. */
TimeZones time_zones_of_format(const char *format);

/* Training may have seen only a winter, or only a summer. */
static inline bool may_lack_a_season(TimeZones zones)
{
    return zones.lowest == zones.highest && zones.lowest;
}

/* How far a time's clock is put forward: to the nearest of these zones, unless it is in one of them. */
int clock_shift(TimeZones zones, Moment moment);
