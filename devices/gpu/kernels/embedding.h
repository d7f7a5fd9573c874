/* Embedding lookup, and its gradient: a scatter-add without atomics, in time linear in the tokens. A stable
 * radix sort brings the tokens of each id together in a run, and each run is added up in a fixed order. So
 * that no thread has to add a long one, aligned blocks of the sorted tokens are added first, then blocks of
 * those blocks, and so on, as in a segment tree. */
#pragma once

#include "devices/gpu/kernels/dialect.h"

/* A thread for each value of a digit. */
#define RADIX_BITS 8
#define RADIX GROUP_SIZE

/* The terms of one block. */
#define BLOCK_BITS 5
#define BLOCK_TERMS (1 << BLOCK_BITS)

/* Level 0 is the tokens, and level k has tokens >> k · BLOCK_BITS blocks. */
typedef struct {
    int64_t tokens, entries, width;
    int64_t rows;  /* of the table's gradient, with padding */
    int64_t level; /* to be made; for the gradient itself, the highest */
} EmbeddingJob;

/* Each group takes `span` tokens. The digit starts at the bit `shift`. */
typedef struct {
    int64_t tokens, entries, span, shift;
} SortJob;

typedef struct {
    int64_t tokens, by;
} ShiftJob;

#ifdef ON_DEVICE

#ifdef KERNEL_shift_ids
KERNEL(shift_ids, ShiftJob)
{
    enum { SHIFTED, IDS };
    FOR_EACH (k, job.tokens)
        INTS(SHIFTED)[k] = (int32_t)((uint32_t)INTS(IDS)[k] - (uint32_t)job.by);
}
#endif

#ifdef KERNEL_embedding
KERNEL(embedding, EmbeddingJob)
{
    enum { Y, IDS, TABLE };
    Index width = (Index)job.width;
    FOR_EACH (k, job.tokens * job.width / VECTOR) {
        Index token = k * VECTOR;
        Index feature = divmod(&token, width), id = INTS(IDS)[token];
        bool is_known = id >= 0 && id < (Index)job.entries;
        store_vector(STORED(Y), k * VECTOR,
                     is_known ? load_vector(STORED(TABLE), id * width + feature) : splat(0));
    }
}
#endif

/* Puts the next ids of a group's span into shared memory, and returns how many. One that is not in the table
 * becomes `entries`. */
HELPER int share_ids(LOCAL int32_t *shared, const SortJob *job, GLOBAL const int32_t *ids, Index first)
{
    int count = (int)min_index(GROUP_SIZE, (Index)job->tokens - first);
    int32_t id = THREAD < count ? ids[first + THREAD] : 0;
    BARRIER();
    shared[THREAD] = id >= 0 && id < job->entries ? id : (int32_t)job->entries;
    BARRIER();
    return count;
}

#define FOR_SPAN(first)                                                                                      \
    for (Index first = GROUP * (Index)job.span; first < min_index((GROUP + 1) * job.span, job.tokens);       \
         first += GROUP_SIZE)
#define DIGIT(id) ((id) >> (int)job.shift & (RADIX - 1))

/* counts[groups, RADIX] */
#ifdef KERNEL_count_digits
KERNEL(count_digits, SortJob)
{
    enum { COUNTS, IDS };
    SHARED int32_t ids[GROUP_SIZE];
    int32_t found = 0;
    FOR_SPAN (first) {
        int count = share_ids(ids, &job, INTS(IDS), first);
        for (int k = 0; k < count; k++)
            found += DIGIT(ids[k]) == THREAD;
    }
    INTS(COUNTS)[GROUP * RADIX + THREAD] = found;
}
#endif

/* Moves the ids, and the tokens that they came from. The first pass has no list of tokens yet. */
#ifdef KERNEL_sort_by_digit
KERNEL(sort_by_digit, SortJob)
{
    enum { SORTED_IDS, SORTED_TOKENS, COUNTS, IDS, TOKENS };
    SHARED int32_t ids[GROUP_SIZE], totals[RADIX], places[GROUP_SIZE];
    int32_t place = 0, total = 0;
    for (Index group = 0; group < GROUPS; group++) {
        int32_t count = INTS(COUNTS)[group * RADIX + THREAD];
        place += group < GROUP ? count : 0;
        total += count;
    }
    totals[THREAD] = total;
    BARRIER();
    for (int digit = 0; digit < THREAD; digit++)
        place += totals[digit];
    FOR_SPAN (first) {
        int count = share_ids(ids, &job, INTS(IDS), first);
        for (int k = 0; k < count; k++)
            if (DIGIT(ids[k]) == THREAD)
                places[k] = place++;
        BARRIER();
        if (THREAD < count) {
            INTS(SORTED_IDS)[places[THREAD]] = ids[THREAD];
            INTS(SORTED_TOKENS)[places[THREAD]] = HAS(TOKENS) ? INTS(TOKENS)[first + THREAD] : first + THREAD;
        }
    }
}
#endif

/* starts[rows + 1], by binary search. The rows of padding get empty runs. */
#ifdef KERNEL_find_runs
KERNEL(find_runs, EmbeddingJob)
{
    enum { STARTS, SORTED_IDS };
    FOR_EACH (row, job.rows + 1) {
        Index id = min_index(row, (Index)job.entries), low = 0, high = (Index)job.tokens;
        while (low < high) {
            Index middle = low + (high - low) / 2;
            if (INTS(SORTED_IDS)[middle] < id)
                low = middle + 1;
            else
                high = middle;
        }
        INTS(STARTS)[row] = low;
    }
}
#endif

/* One vector of features, in the terms of every level. The blocks' sums are [blocks, width], with level 1
 * first. */
typedef struct {
    Stored dy, blocks;
    GLOBAL const int32_t *sorted_tokens;
    Index tokens, width;
} Terms;

#define TERMS_AT(feature)                                                                                    \
    {                                                                                                        \
        advanced(STORED(DY), feature), advanced(STORED(BLOCKS), feature), INTS(SORTED_TOKENS),               \
            (Index)job.tokens, (Index)job.width                                                              \
    }

HELPER Index first_block_of(Terms terms, int level)
{
    Index first = 0;
    for (int below = 1; below < level; below++)
        first += terms.tokens >> below * BLOCK_BITS;
    return first;
}

/* The terms of a level from `start` to `end`, but for the `skipped` ones from `gap` on. */
typedef struct {
    Index start, end, gap, skipped;
} Range;

HELPER Vector add_terms(Vector sum, Terms terms, bool are_tokens, int level, Range range)
{
    Index first_block = first_block_of(terms, level);
    _Pragma("unroll 4") for (Index k = range.start; k < range.end - range.skipped; k++)
    {
        Index at = k < range.gap ? k : k + range.skipped;
        Vector term = are_tokens ? load_vector(terms.dy, terms.sorted_tokens[at] * terms.width)
                                 : load_vector(terms.blocks, (first_block + at) * terms.width);
        FOR_LANES (lane)
            sum.at[lane] += term.at[lane];
    }
    return sum;
}

/* Only a block that lies within one run is ever read, so the others are left out. */
#ifdef KERNEL_add_blocks
KERNEL(add_blocks, EmbeddingJob)
{
    enum { BLOCKS, DY, SORTED_TOKENS, SORTED_IDS };
    int level = (int)job.level, bits = level * BLOCK_BITS;
    FOR_EACH (k, (job.tokens >> bits) * job.width / VECTOR) {
        Index block = k * VECTOR;
        Index feature = divmod(&block, (Index)job.width);
        Terms terms = TERMS_AT(feature);
        if (INTS(SORTED_IDS)[block << bits] != INTS(SORTED_IDS)[((block + 1) << bits) - 1])
            continue;
        Range range = {block * BLOCK_TERMS, (block + 1) * BLOCK_TERMS, 0, 0};
        Vector sum = level == 1 ? add_terms(splat(0), terms, true, 0, range)
                                : add_terms(splat(0), terms, false, level - 1, range);
        store_vector(terms.blocks, (first_block_of(terms, level) + block) * terms.width, sum);
    }
}
#endif

/* What is left of a run at one level, if its whole blocks go to the next. The run becomes those blocks. */
HELPER Range split_run(Index *start, Index *end, bool has_next_level)
{
    Range range = {*start, *end, 0, 0};
    *start = (range.start + BLOCK_TERMS - 1) >> BLOCK_BITS;
    *end = has_next_level ? range.end >> BLOCK_BITS : 0;
    range.gap = *start * BLOCK_TERMS;
    range.skipped = *start < *end ? (*end - *start) * BLOCK_TERMS : 0;
    return range;
}

/* The sums of the runs, plus `base`. Where the result has taken that one's memory, the rows of ids that do
 * not occur are not touched. */
#ifdef KERNEL_embedding_grad
KERNEL(embedding_grad, EmbeddingJob)
{
    enum { DTABLE, BLOCKS, DY, SORTED_TOKENS, STARTS, BASE };
    bool is_in_place = HAS(BASE) && OPERAND(char, BASE) == OPERAND(char, DTABLE);
    FOR_EACH (k, job.rows * job.width / VECTOR) {
        Index row = k * VECTOR;
        Index feature = divmod(&row, (Index)job.width), start = INTS(STARTS)[row],
              end = INTS(STARTS)[row + 1];
        if (is_in_place && start == end)
            continue;
        Terms terms = TERMS_AT(feature);
        Vector sum = add_terms(splat(0), terms, true, 0, split_run(&start, &end, job.level > 0));
        for (int level = 1; start < end; level++)
            sum = add_terms(sum, terms, false, level, split_run(&start, &end, job.level > level));
        Vector base = HAS(BASE) ? load_vector(STORED(BASE), k * VECTOR) : splat(0);
        FOR_LANES (lane)
            sum.at[lane] += base.at[lane];
        store_vector(STORED(DTABLE), k * VECTOR, sum);
    }
}
#endif

#endif
