#include "data/dates/zones.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_MINUTES = 24 * 60 };

void time_zones_add(TimeZones *zones, int offset)
{
    if (!zones->is_known || offset < zones->lowest)
        zones->lowest = offset;
    if (!zones->is_known || offset > zones->highest)
        zones->highest = offset;
    zones->is_known = true;
}

Label format_time_zones(TimeZones zones)
{
    return label_printf(" utc %d %d", zones.lowest / 60, zones.highest / 60);
}

TimeZones time_zones_of_format(const char *format)
{
    TimeZones zones = {.is_known = strstr(format, "seconds")};
    char *at = strstr(format, " utc");
    at = at ? at + strlen(" utc") : NULL;
    for (int k = 0; at && k < 2; k++)
        time_zones_add(&zones, 60 * (int)min_i64(max_i64(strtol(at, &at, 10), -MOST_MINUTES), MOST_MINUTES));
    return zones;
}

int clock_shift(TimeZones zones, Moment moment)
{
    if (!zones.is_known || !moment.has_offset)
        return 0;
    int shift = (int)min_i64(max_i64(moment.offset, zones.lowest), zones.highest) - moment.offset;
    return may_lack_a_season(zones) && moment.offset && abs(shift) == SUMMER_TIME ? 0 : shift;
}
