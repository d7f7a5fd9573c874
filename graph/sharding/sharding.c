#include "graph/sharding/sharding.h"

#include <string.h>

bool cuts_equal(Cut a, Cut b)
{
    return a.units == b.units && a.tail == b.tail && !memcmp(a.sections, b.sections, sizeof a.sections);
}

bool shardings_equal(Sharding a, Sharding b)
{
    return a.spread == b.spread && a.members == b.members && a.dim == b.dim && cuts_equal(a.cut, b.cut) &&
           a.operation == b.operation;
}

IndexRange member_units(int64_t units, int members, int member)
{
    int64_t each = units / members, odd = units % members;
    return (IndexRange){each * member + min_i64(member, odd), each + (member < odd)};
}

IndexRanges member_ranges(Sharding sharding, Shape whole, int member)
{
    Cut cut = sharding.cut;
    IndexRange units = member_units(cut.units, sharding.members, member);
    IndexRanges ranges = {0};
    if (!units.count)
        return ranges;
    if (!cut.sections[0])
        cut.sections[0] = whole.dims[sharding.dim] - cut.tail;
    int64_t start = 0;
    for (int k = 0; k < MAX_SECTIONS && cut.sections[k]; start += cut.sections[k++]) {
        int64_t unit = cut.sections[k] / cut.units;
        ranges.items[ranges.count++] = (IndexRange){start + units.begin * unit, units.count * unit};
    }
    if (cut.tail)
        ranges.items[ranges.count++] = (IndexRange){start, cut.tail};
    return ranges;
}

Shape member_shape(Sharding sharding, Shape whole, int member)
{
    if (sharding.spread != SPREAD_SPLIT)
        return whole;
    IndexRanges ranges = member_ranges(sharding, whole, member);
    whole.dims[sharding.dim] = 0;
    for (int k = 0; k < ranges.count; k++)
        whole.dims[sharding.dim] += ranges.items[k].count;
    return whole;
}

Label format_sharding(Sharding sharding)
{
    if (sharding.spread == SPREAD_SPLIT)
        return label_printf("split on %d", sharding.dim);
    return label_printf("%s", sharding.spread == SPREAD_PARTIAL ? "partial" : "");
}
