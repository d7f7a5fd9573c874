#include "cli/init/forecast/layout.h"

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/unicode.h"

/* `names` has a space before and after each. */
static bool is_named(const ColumnProfile *column, const char *names)
{
    Arena arena = {0};
    bool is_listed = strstr(names, arena_printf(&arena, " %s ", fold_name(&arena, column->name)));
    arena_free(&arena);
    return is_listed;
}

static int64_t count_names(const ColumnProfile *column)
{
    return column->is_varied ? INT32_MAX : column->distinct.count;
}

/* 0 for a column that cannot be the time. */
static int rank_as_time(const ColumnProfile *column)
{
    if (column->dates.is_dates)
        return column->dates.lacks_dates ? 0 : 4;
    if (column->words || !column->is_whole || count_names(column) < 2)
        return 0;
    bool has_name =
        is_named(column, " t time ds date timestamp step period year month week day hour time_idx ");
    return has_name ? 2 + column->dates.may_be_dates : column->is_monotonic && column->step_variation < 0.5;
}

static bool find_time(const TableAnalysis *table, const ColumnProfile **time, Error *error)
{
    Scaffold *scaffold = table->scaffold;
    const TableProfile *profile = &table->profile;
    if (scaffold->flags->time)
        return (*time = find_flagged_column(table, "--time", scaffold->flags->time, error)) != NULL;
    int best_rank = 0;
    vec_each (const ColumnProfile, column, profile->columns) {
        int rank =
            column == &profile->columns.items[profile->target] || !*column->name ? 0 : rank_as_time(column);
        if (rank > best_rank || (rank && rank == best_rank && count_names(column) > count_names(*time))) {
            best_rank = rank;
            *time = column;
        }
    }
    if (best_rank)
        return true;
    error_set(error, STATUS_FILE,
              "%s has no column of dates or times; name the one that orders its rows with --time",
              scaffold->data);
    error_add_line(
        error, "it may hold times such as 2024-12-31, 2024-12-31 14:30, 2024-12 or 2024-Q4, or count steps");
    return false;
}

/* A column that may be a key, with a hash of each row's cell. */
typedef struct {
    int column;
    uint64_t *hashes;
    int64_t distinct;
    bool is_key;
} Candidate;

typedef struct {
    VEC(Candidate) candidates; /* the first is the time */
    int64_t rows;
    uint64_t *slots; /* of a set of hashes, with open addressing */
    int64_t slot_count;
} KeySearch;

/* Of the rows, in the chosen columns; `only` is one column to take in their place, or NULL. */
static int64_t count_distinct(const KeySearch *search, const Candidate *only)
{
    memset(search->slots, 0, (size_t)search->slot_count * sizeof *search->slots);
    int64_t distinct = 0;
    for (int64_t row = 0; row < search->rows; row++) {
        uint64_t hash = 0;
        vec_each (const Candidate, candidate, search->candidates)
            if (only ? candidate == only : candidate->is_key)
                hash = mix64(hash ^ candidate->hashes[row]);
        hash |= UINT64_C(1) << 63;
        uint64_t at = hash % (uint64_t)search->slot_count;
        while (search->slots[at] && search->slots[at] != hash)
            at = (at + 1) % (uint64_t)search->slot_count;
        distinct += !search->slots[at];
        search->slots[at] = hash;
    }
    return distinct;
}

/* A few repeats are slips, which reading the series will point at. No column is made a key to explain them.
 */
static bool tells_rows_apart(const KeySearch *search)
{
    enum { ROWS_FOR_A_SLIP = 100 };
    return search->rows - count_distinct(search, NULL) <= max_i64(search->rows / ROWS_FOR_A_SLIP, 1);
}

static bool hash_candidates(Arena *arena, KeySearch *search, const SourceSpec *source, const char *target,
                            int64_t most_rows, Error *error)
{
    vec_each (Candidate, candidate, search->candidates)
        candidate->hashes = arena_new(arena, uint64_t, most_rows);
    Csv *csv = csv_open(source, (StringVec){&target, 1, 0}, NULL, error);
    CsvStep step = CSV_FAILED;
    for (; csv && search->rows < most_rows && (step = csv_next(csv, error)) == CSV_ROW; search->rows++) {
        vec_each (Candidate, candidate, search->candidates) {
            Cell cell = csv->row.cells[candidate->column];
            candidate->hashes[search->rows] = hash_bytes(0, cell.text, cell.size);
        }
    }
    csv_close(csv);
    search->slot_count = 2 * search->rows + 1;
    search->slots = arena_new(arena, uint64_t, search->slot_count);
    return step != CSV_FAILED;
}

static int compare_candidates(const void *a, const void *b)
{
    const Candidate *left = a, *right = b;
    return left->distinct != right->distinct
               ? (left->distinct > right->distinct) - (left->distinct < right->distinct)
               : left->column - right->column;
}

/* Forward selection, from the column with the fewest names on, until no time repeats within a series. Then
 * backward elimination of those that turn out not to be needed. None if no columns will do. */
static void choose_keys(KeySearch *search)
{
    enum { SHORTEST_SERIES = 3 };
    Candidate *time = search->candidates.items, *end = time + search->candidates.count, *next = time + 1;
    for (Candidate *candidate = time + 1; candidate < end; candidate++)
        candidate->distinct = count_distinct(search, candidate);
    qsort(time + 1, (size_t)(end - time - 1), sizeof *time, compare_candidates);
    time->is_key = true;
    while (next < end && !tells_rows_apart(search))
        next++->is_key = true;
    bool are_keys = tells_rows_apart(search);
    while (are_keys && --next > time) {
        next->is_key = false;
        next->is_key = !tells_rows_apart(search);
    }
    time->is_key = false;
    are_keys &= count_distinct(search, NULL) * SHORTEST_SERIES <= search->rows;
    for (Candidate *candidate = time + 1; candidate < end; candidate++)
        candidate->is_key &= are_keys;
}

static bool find_keys(TableAnalysis *table, const ColumnProfile *time, Error *error)
{
    Scaffold *scaffold = table->scaffold;
    const TableProfile *profile = &table->profile;
    SourceSpec *source = &table->source;
    enum { MOST_CANDIDATES = 24 };
    Arena arena = {0};
    KeySearch search = {0};
    const ColumnProfile *columns = profile->columns.items;
    vec_push(&arena, &search.candidates, (Candidate){(int)(time - columns)});
    for (int of_words = 1; of_words >= 0; of_words--) {
        for (int k = 0; k < profile->columns.count && search.candidates.count <= MOST_CANDIDATES; k++) {
            const ColumnProfile *column = &columns[k];
            if (k != profile->target && column != time && *column->name && count_names(column) > 1 &&
                (of_words ? column->words : !column->words && column->is_whole))
                vec_push(&arena, &search.candidates, (Candidate){k});
        }
    }
    bool ok = hash_candidates(&arena, &search, source, columns[profile->target].name,
                              profile->rows + profile->rows_without_target, error);
    if (ok)
        choose_keys(&search);
    for (int k = 0; ok && k < profile->columns.count; k++) {
        vec_each (const Candidate, candidate, search.candidates) {
            if (candidate->column != k || !candidate->is_key)
                continue;
            vec_push(&scaffold->arena, &source->series, columns[k].name);
            if (columns[k].dates.lacks_dates ||
                is_named(&columns[k], " quarter month week day hour minute time "))
                ok = fail(error, STATUS_FILE,
                          "%s seems to have its times in two columns or more, such as '%s' and '%s'; join "
                          "them into "
                          "one, as in 2024-12 or 2024-12-31 14:30, or give --series if those are series",
                          scaffold->data, time->name, columns[k].name);
        }
    }
    arena_free(&arena);
    return ok;
}

bool find_series_layout(TableAnalysis *table, Error *error)
{
    Scaffold *scaffold = table->scaffold;
    SourceSpec *source = &table->source;
    const ColumnProfile *time = NULL;
    if (!find_time(table, &time, error))
        return false;
    source->time = time->name;
    vec_each (const char *, name, scaffold->flags->series) {
        const ColumnProfile *key = find_flagged_column(table, "--series", *name, error);
        if (!key)
            return false;
        if (key == time)
            return fail(error, STATUS_USAGE,
                        "--series cannot name '%s', which has the times; name another column", *name);
        vec_push(&scaffold->arena, &source->series, key->name);
    }
    return source->series.count || find_keys(table, time, error);
}
