/* Operands with rows: a reader gets exactly its rows and its share of their features, from wherever they are.
 * Features that are split otherwise than it wants, or partial, are first made whole. */
#include <assert.h>
#include <stdlib.h>

#include "graph/decompose.h"
#include "rewrite/distribute/expansion.h"

static ValueId view_of_rows(Physical *physical, const char *name, const RowShard *shard, RowRange rows)
{
    if (rows.begin == shard->rows.begin && rows.end == shard->rows.end)
        return shard->value;
    Shape sample = shape_of_sample(physical_value(physical, shard->value).shape);
    return view_of(physical, shard->value, (rows.begin - shard->rows.begin) * shape_elements(sample),
                   shape_with_rows(rows.end - rows.begin, sample), name_of_rows(physical, name, rows));
}

static int compare_row_to_shard(const void *key, const void *shard)
{
    int64_t row = *(const int64_t *)key;
    RowRange rows = ((const RowShard *)shard)->rows;
    if (row < rows.begin)
        return -1;
    return row < rows.end ? 0 : 1;
}

/* The shard to take `wanted`'s first rows from: the longest that the place has, else the producer's, up
 * to where the place's own rows begin. Shortens `wanted` to what that shard gives. */
static const RowShard *next_source(const MemberRows *shards, PlaceId place, RowRange *wanted)
{
    const RowShard *source = bsearch(&wanted->begin, shards->produced.items, (size_t)shards->produced.count,
                                     sizeof(RowShard), compare_row_to_shard);
    if (source->place == place && source->rows.end >= wanted->end)
        return source;
    int64_t local_begin = wanted->end;
    vec_each (const RowShard, shard, shards->fetched) {
        if (shard->place != place || shard->rows.end <= wanted->begin)
            continue;
        if (shard->rows.begin > wanted->begin)
            local_begin = min_i64(local_begin, shard->rows.begin);
        else if (source->place != place || shard->rows.end > source->rows.end)
            source = shard;
    }
    wanted->end = min_i64(source->rows.end, source->place == place ? wanted->end : local_begin);
    return source;
}

/* Data is never copied between devices: each is fed the rows that it reads. */
static ValueId feed_rows(Expansion *expansion, const Reader *reader, ValueId logical)
{
    RowShardVec *shards = &expansion->infos[logical].as_written[reader->node.microbatch].fetched;
    RowRange rows = reader->rows;
    vec_each (const RowShard, shard, *shards)
        if (shard->place == reader->node.place && shard->rows.begin <= rows.begin &&
            rows.end <= shard->rows.end)
            return view_of_rows(&expansion->physical, logical_value(expansion, logical)->name, shard, rows);
    ValueId value = feed_value(expansion, reader, logical);
    vec_push(expansion->physical.scratch, shards, (RowShard){value, rows, reader->node.place});
    return value;
}

/* From rows that are split in one way to rows that are split in another, which takes only copies. */
static ValueId take_rows(Expansion *expansion, const Reader *reader, ValueId logical, Sharding sharding,
                         MemberRows *shards)
{
    Physical *physical = &expansion->physical;
    PlaceId place = reader->node.place;
    RowRange rows = reader->rows;
    IntVec parts = {0};
    bool is_new_here = false;
    for (RowRange part = rows; part.begin < rows.end; part = (RowRange){part.end, rows.end}) {
        const RowShard *source = next_source(shards, place, &part);
        is_new_here |= source->place != place;
        ValueId some = view_of_rows(physical, logical_value(expansion, logical)->name, source, part);
        if (!is_new_here && part.begin == rows.begin && part.end == rows.end)
            return some;
        vec_push(physical->scratch, &parts, some);
    }
    assert(parts.count > 0);
    ValueId value = parts.items[0];
    if (parts.count > 1) {
        value = new_physical_value(expansion, reader, logical, sharding);
        Value *joined = &physical->block->values.items[value];
        joined->name = name_on(physical, joined->name, place);
        emit_like(physical, &reader->node, &op_join_rows, place, parts, VALUES(value))->first_row =
            rows.begin;
    }
    vec_push(physical->scratch, &shards->fetched, (RowShard){value, rows, place});
    return value;
}

/* Which of the writer's members gives the reader a whole value: itself, if it is one. */
static int nearest_member(const ValueInfo *info, const Reader *reader)
{
    if (info->members != reader->members)
        vec_each (const Share, share, info->writer->shares)
            if (ints_find(share->members, reader->node.place) != NONE)
                return ints_find(share->members, reader->node.place);
    return reader->member % info->members;
}

static ValueId cut_own_features(Expansion *expansion, const Reader *reader, ValueId whole, Sharding wanted)
{
    Emission emission = begin_emission(&expansion->physical, &reader->node);
    IndexRanges ranges = member_ranges(wanted, shape_of(&emission.builder, whole), reader->member);
    ValueId sections[COUNT_OF(ranges.items)];
    for (int k = 0; k < ranges.count; k++)
        sections[k] = emit_slice(&emission.builder, whole, wanted.dim, ranges.items[k].begin,
                                 ranges.items[k].begin + ranges.items[k].count);
    ValueId own = emit_concat(&emission.builder, (IntVec){sections, ranges.count, 0}, wanted.dim);
    end_emission(&emission);
    return own;
}

ValueId fetch_rows(Expansion *expansion, const Reader *reader, ValueId logical, Sharding wanted)
{
    const ValueInfo *info = &expansion->infos[logical];
    int first = reader->node.microbatch * info->members;
    if (wanted.spread != SPREAD_WHOLE && shardings_equal(wanted, info->sharding))
        return take_rows(expansion, reader, logical, wanted, &info->as_written[first + reader->member]);
    ValueId whole = is_fed(info) ? feed_rows(expansion, reader, logical)
                                 : take_rows(expansion, reader, logical, (Sharding){0},
                                             &info->as_whole[first + nearest_member(info, reader)]);
    return wanted.spread == SPREAD_SPLIT ? cut_own_features(expansion, reader, whole, wanted) : whole;
}

/* One share's members, and what each has written. */
typedef struct {
    Reader like;
    const Share *share;
    const Group *group;
    IntVec *given;   /* by the group's member: its value, if it has one */
    int64_t *bounds; /* of those, laid end to end */
} SetValues;

/* `flat` has each member's features in turn. They are put in order, section by section. */
static ValueId put_in_order(Expansion *expansion, const SetValues *set, ValueId flat, Sharding sharding,
                            Value whole)
{
    Physical *physical = &expansion->physical;
    Emission emission = begin_emission(physical, &set->like.node);
    IntVec parts = {0};
    for (int section = 0; section < member_ranges(sharding, whole.shape, 0).count; section++) {
        for (int member = 0; member < sharding.members; member++) {
            IndexRanges ranges = member_ranges(sharding, whole.shape, member);
            if (!ranges.count)
                break;
            int64_t start = 0,
                    offset = set->bounds[ints_find(set->group->members, share_member(set->share, member))];
            for (int k = 0; k < section; k++)
                start += ranges.items[k].count;
            ValueId piece = view_of(physical, flat, offset, member_shape(sharding, whole.shape, member),
                                    name_of_member(physical, whole.name, member));
            vec_push(physical->scratch, &parts,
                     emit_slice(&emission.builder, piece, sharding.dim, start,
                                start + ranges.items[section].count));
        }
    }
    ValueId ordered = emit_concat(&emission.builder, parts, sharding.dim);
    physical->block->values.items[ordered].name = whole.name;
    end_emission(&emission);
    return ordered;
}

static void make_whole_in_set(Expansion *expansion, SetValues *set, ValueId logical, MemberRows *rows)
{
    Physical *physical = &expansion->physical;
    Sharding sharding = expansion->infos[logical].sharding;
    IntVec places = set->group->members;
    Value whole = *logical_value(expansion, logical);
    whole.shape.dims[0] = set->like.rows.end - set->like.rows.begin;
    whole.name = name_of_rows(physical, whole.name, set->like.rows);
    Value result = whole;
    Bundle bundle = {set->group, &result, 1, .operation = sharding.operation};
    if (sharding.spread == SPREAD_SPLIT) {
        bundle.bounds = set->bounds;
        result.shape = SHAPE(shape_elements(whole.shape));
        result.name = arena_printf(physical->block->arena, "%s.gathered", whole.name);
    }
    const IntVec *results =
        redistribute(physical, &set->like.node, bundle, sharding.spread, SPREAD_WHOLE, set->given, NULL);
    for (int member = 0; member < places.count; member++) {
        set->like.node.place = share_member(set->share, member);
        ValueId value = results[ints_find(places, set->like.node.place)].items[0];
        if (sharding.spread == SPREAD_SPLIT)
            value = put_in_order(expansion, set, value, sharding, whole);
        vec_push(physical->scratch, &rows[member].produced,
                 (RowShard){value, set->like.rows, set->like.node.place});
    }
}

/* Among the writer's devices, and as part of its layer, since the reader may be in a later stage. */
static void make_whole(Expansion *expansion, const Node *reader, ValueId logical)
{
    Physical *physical = &expansion->physical;
    const ValueInfo *info = &expansion->infos[logical];
    int first = reader->microbatch * info->members, index = 0;
    const MemberRows *written = &info->as_written[first];
    if (info->as_whole[first].produced.count)
        return;
    vec_each (const Share, share, info->writer->shares) {
        if (index == written->produced.count || written->produced.items[index].place != share->place)
            continue;
        SetValues set = {{*info->writer, .rows = written->produced.items[index].rows},
                         share,
                         group_among(physical, share->members),
                         arena_new(physical->scratch, IntVec, info->members),
                         arena_new(physical->scratch, int64_t, info->members + 1)};
        set.like.node.microbatch = reader->microbatch;
        set.like.node.phase = reader->phase;
        set.like.node.first_row = set.like.rows.begin;
        for (int k = 0; k < info->members; k++) {
            const RowShardVec *own =
                &written[ints_find(share->members, set.group->members.items[k])].produced;
            set.bounds[k + 1] = set.bounds[k];
            if (!own->count)
                continue;
            set.given[k] = (IntVec){&own->items[index].value, 1, 0};
            set.bounds[k + 1] += shape_elements(physical_value(physical, own->items[index].value).shape);
        }
        make_whole_in_set(expansion, &set, logical, &info->as_whole[first]);
        index++;
    }
}

void make_inputs_whole(Expansion *expansion, const Node *node)
{
    for (int k = 0; node->division && k < node->in.count; k++) {
        const ValueInfo *info = &expansion->infos[node->in.items[k]];
        if (info->as_whole != info->as_written && !shardings_equal(info->sharding, node->division->in[k]))
            make_whole(expansion, node, node->in.items[k]);
    }
}
