#include "graph/dump/device_list.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANGES = 5, MOST_GROUPS = 3 };

typedef struct {
    Place place; /* first, for compare_places */
    double weight;
} Listed;
typedef VEC(Listed) ListedVec;

/* The same devices of one kind and weight on each of some ranks. */
typedef struct {
    IntVec ranks, indices;
    DeviceKind kind;
    double weight;
} DeviceGroup;
typedef VEC(DeviceGroup) DeviceGroupVec;

Label format_ranges(IntVec numbers)
{
    Label ranges[MOST_RANGES] = {0};
    int count = 0;
    for (int first = 0, last; first < numbers.count; first = last + 1) {
        last = first;
        while (last + 1 < numbers.count && numbers.items[last + 1] == numbers.items[last] + 1)
            last++;
        ranges[min_i64(count++, MOST_RANGES - 1)] =
            last > first ? label_printf("%d-%d", numbers.items[first], numbers.items[last])
                         : label_printf("%d", numbers.items[first]);
    }
    if (count > MOST_RANGES)
        return label_printf("{%s,%s,...,%s}", ranges[0].text, ranges[1].text, ranges[MOST_RANGES - 1].text);
    Label list = ranges[0];
    for (int k = 1; k < count; k++)
        list = label_printf("%s,%s", list.text, ranges[k].text);
    return count > 1 ? label_printf("{%s}", list.text) : list;
}

static DeviceGroupVec group_devices(Arena *arena, ListedVec devices)
{
    DeviceGroupVec groups = {0};
    for (int k = 0; k < devices.count;) {
        Listed first = devices.items[k];
        DeviceGroup group = {.kind = first.place.kind, .weight = first.weight};
        for (; k < devices.count && devices.items[k].place.rank == first.place.rank &&
               devices.items[k].place.kind == group.kind && devices.items[k].weight == group.weight;
             k++)
            vec_push(arena, &group.indices, devices.items[k].place.index);
        if (!groups.count || vec_last(groups).kind != group.kind || vec_last(groups).weight != group.weight ||
            !ints_equal(vec_last(groups).indices, group.indices))
            vec_push(arena, &groups, group);
        vec_push(arena, &vec_last(groups).ranks, first.place.rank);
    }
    return groups;
}

static void append_weight(Text *text, double weight)
{
    if (weight != 1)
        text_printf(text, "*%g", weight);
}

static void append_folded(Text *text, DeviceLister lister, ShareVec shares)
{
    Arena scratch = {0};
    ListedVec devices = {0};
    vec_each (const Share, share, shares)
        for (int member = 0; member < share_size(share); member++)
            vec_push(&scratch, &devices,
                     (Listed){lister.places.items[share_member(share, member)], share->weight});
    if (devices.count && share_size(shares.items) == 1)
        qsort(devices.items, (size_t)devices.count, sizeof *devices.items, compare_places);
    DeviceGroupVec groups = group_devices(&scratch, devices);
    bool is_cut = groups.count > MOST_GROUPS;
    for (int k = 0; k < groups.count; k += is_cut && !k ? groups.count - 1 : 1) {
        const DeviceGroup *group = &groups.items[k];
        text_printf(text, "%s", !k ? "" : is_cut ? ",...," : ",");
        if (lister.ranks > 1)
            text_printf(text, "%s/", format_ranges(group->ranks).text);
        text_printf(text, "%s:%s", device_kind_name(group->kind), format_ranges(group->indices).text);
        append_weight(text, group->weight);
    }
    if (strstr(text_string(text), "..."))
        text_printf(text, " (%d)", devices.count);
    if (share_size(shares.items) > 1)
        text_printf(text, shares.count > 1 ? " in sets of %d" : " as a set of %d", share_size(shares.items));
    arena_free(&scratch);
}

static void append_in_full(Text *text, DeviceLister lister, ShareVec shares)
{
    vec_each (const Share, share, shares) {
        for (int member = 0; member < share_size(share); member++)
            text_printf(text, "%s%s", member ? "+" : (text->size ? "," : ""),
                        format_place(lister.places.items[share_member(share, member)], lister.ranks).text);
        append_weight(text, share->weight);
    }
}

const char *list_shares(DeviceLister lister, ShareVec shares)
{
    Text text = {0};
    int count = shares.count ? shares.count * share_size(shares.items) : 0;
    if (lister.folds && count > (lister.folds_short_lists ? 1 : SHORT_DEVICE_LIST))
        append_folded(&text, lister, shares);
    else
        append_in_full(&text, lister, shares);
    const char *list = arena_string(lister.arena, text_string(&text));
    text_free(&text);
    return list;
}

const char *list_places(DeviceLister lister, IntVec places)
{
    Arena scratch = {0};
    ShareVec shares = {0};
    vec_each (const int, place, places)
        vec_push(&scratch, &shares, (Share){.place = *place, .weight = 1});
    const char *list = list_shares(lister, shares);
    arena_free(&scratch);
    return list;
}
