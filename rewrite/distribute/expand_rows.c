/* Operands with rows: a reader gets exactly its range, from wherever those rows are. */
#include <inttypes.h>
#include <stdlib.h>

#include "graph/builder.h"
#include "rewrite/distribute/expansion.h"

static const char *name_of_rows(const Expansion *expansion, const char *name, RowRange rows)
{
    if (rows.end - rows.begin == expansion->blueprint->recipe->batch_size)
        return name;
    return arena_printf(expansion->physical.block->arena, "%s[%" PRId64 ":%" PRId64 "]", name, rows.begin,
                        rows.end);
}

ValueId new_physical_value(Expansion *expansion, ValueId logical, RowRange rows, PlaceId place)
{
    Value value = expansion->logical.values.items[logical];
    if (value.kind == VALUE_ROWS)
        value.shape.dims[0] = rows.end - rows.begin;
    return new_transient(&expansion->physical, value, name_of_rows(expansion, value.name, rows), place);
}

void feed_value(Expansion *expansion, const Node *reader, ValueId logical, ValueId value, int64_t first_row)
{
    const Node *feed = expansion->infos[logical].feed;
    Node *input = emit_like(&expansion->physical, reader, &op_input, reader->place, NO_VALUES, VALUES(value));
    input->settings = feed->settings;
    input->name = feed->name;
    input->first_row = first_row;
    input->bucket = NONE;
}

static ValueId view_of_rows(Expansion *expansion, ValueId logical, const RowShard *shard, RowRange rows)
{
    if (rows.begin == shard->rows.begin && rows.end == shard->rows.end)
        return shard->value;
    const Value *whole = &expansion->logical.values.items[logical];
    Shape sample = shape_of_sample(whole->shape);
    return view_of(
        &expansion->physical, shard->value, (rows.begin - shard->rows.begin) * shape_elements(sample),
        shape_with_rows(rows.end - rows.begin, sample), name_of_rows(expansion, whole->name, rows));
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
static const RowShard *next_source(const MicrobatchShards *shards, PlaceId place, RowRange *wanted)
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
static ValueId feed_rows(Expansion *expansion, const Node *reader, ValueId logical, RowRange rows)
{
    RowShardVec *shards = &expansion->infos[logical].shards[reader->microbatch].fetched;
    vec_each (const RowShard, shard, *shards)
        if (shard->place == reader->place && shard->rows.begin <= rows.begin && rows.end <= shard->rows.end)
            return view_of_rows(expansion, logical, shard, rows);
    ValueId value = new_physical_value(expansion, logical, rows, reader->place);
    feed_value(expansion, reader, logical, value, rows.begin);
    vec_push(expansion->physical.scratch, shards, (RowShard){value, rows, reader->place});
    return value;
}

ValueId fetch_rows(Expansion *expansion, const Node *reader, ValueId logical, RowRange rows)
{
    if (expansion->infos[logical].feed)
        return feed_rows(expansion, reader, logical, rows);
    Physical *physical = &expansion->physical;
    MicrobatchShards *shards = &expansion->infos[logical].shards[reader->microbatch];
    IntVec parts = {0};
    bool is_new_here = false;
    for (RowRange part = rows; part.begin < rows.end; part = (RowRange){part.end, rows.end}) {
        const RowShard *source = next_source(shards, reader->place, &part);
        is_new_here |= source->place != reader->place;
        vec_push(physical->scratch, &parts, view_of_rows(expansion, logical, source, part));
    }
    ValueId value =
        parts.count == 1 ? parts.items[0] : new_physical_value(expansion, logical, rows, reader->place);
    if (parts.count > 1) {
        Value *joined = &physical->block->values.items[value];
        joined->name = name_on(physical, joined->name, reader->place);
        Node *join = emit_like(physical, reader, &op_join_rows, reader->place, parts, VALUES(value));
        join->first_row = rows.begin;
    }
    if (is_new_here || parts.count > 1)
        vec_push(physical->scratch, &shards->fetched, (RowShard){value, rows, reader->place});
    return value;
}
