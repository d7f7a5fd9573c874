#include "graph/schedule/ancestry.h"

#include <string.h>

/* A task's row has a bit for each earlier task. Word 0 holds the task's own group of 64, word 1 the
 * group before, and so on. Rows are reused in a ring. */
enum { WORDS = 64, WINDOW = 64 * WORDS };

/* A row always reaches this far, wherever its task lies in its group. So what is known depends on distances
 * alone, and these only shrink when a plan is cut into the ranks' parts. */
enum { REACH = WINDOW - 64 };

Ancestry ancestry_make(Arena *arena, int task_count)
{
    return (Ancestry){arena_new(arena, uint64_t, WORDS * min_i64(task_count, WINDOW)), NONE};
}

static uint64_t *row_of(const Ancestry *ancestry, int task)
{
    return &ancestry->rows[(size_t)(task % WINDOW) * WORDS];
}

static int words_back(const Ancestry *ancestry, int earlier)
{
    return ancestry->task / 64 - earlier / 64;
}

bool ancestry_includes(const Ancestry *ancestry, int earlier)
{
    if (ancestry->task - earlier > REACH)
        return false;
    uint64_t word = row_of(ancestry, ancestry->task)[words_back(ancestry, earlier)];
    return (word >> (earlier % 64)) & 1;
}

void ancestry_add(Ancestry *ancestry, IntVec *after)
{
    ancestry->task++;
    uint64_t *row = row_of(ancestry, ancestry->task);
    memset(row, 0, WORDS * sizeof *row);
    int first_kept = after->count;
    for (int k = after->count - 1; k >= 0; k--) {
        int earlier = after->items[k], shift = words_back(ancestry, earlier);
        if (ancestry_includes(ancestry, earlier))
            continue;
        after->items[--first_kept] = earlier;
        if (shift >= WORDS)
            continue;
        const uint64_t *inherited = row_of(ancestry, earlier);
        for (int word = shift; word < WORDS; word++)
            row[word] |= inherited[word - shift];
        row[shift] |= (uint64_t)1 << (earlier % 64);
    }
    after->count -= first_kept;
    for (int k = 0; k < after->count; k++)
        after->items[k] = after->items[first_kept + k];
}
