#include "cli/init/table/column_heuristics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

enum { FEWEST_ROWS = 20 };

typedef struct {
    double key, target;
    uint32_t tie_breaker; /* random, since the file may be sorted by the target */
    int row;
} ValueAndTarget;

static int compare_pairs(const void *a, const void *b)
{
    const ValueAndTarget *left = a, *right = b;
    int order = compare_doubles(&left->key, &right->key);
    return order ? order
                 : (left->tie_breaker > right->tie_breaker) - (left->tie_breaker < right->tie_breaker);
}

/* The caller frees them. `targets` may be NULL. */
static ValueAndTarget *sorted_pairs(const double *keys, const double *targets, int count)
{
    ValueAndTarget *pairs = allocate(count, sizeof *pairs);
    for (int row = 0; row < count; row++)
        pairs[row] = (ValueAndTarget){keys[row], targets ? targets[row] : 0, random_bits(0, row), row};
    qsort(pairs, count, sizeof *pairs, compare_pairs);
    return pairs;
}

/* Returns how many sampled numbers repeat an earlier row's. `*count` is that of all finite ones. */
static int count_repeats(const TableProfile *profile, const ColumnProfile *column, int *count)
{
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, profile->sampled_rows);
    int repeats = 0;
    *count = 0;
    for (int k = 0; k < profile->sampled_rows; k++) {
        if (!isfinite(pairs[k].key))
            continue;
        ++*count;
        if (k && pairs[k].key == pairs[k - 1].key)
            repeats++;
    }
    free(pairs);
    return repeats;
}

const char *evidence_of_ids(const TableProfile *profile, const ColumnProfile *column)
{
    if (column->words || !column->is_whole)
        return NULL;
    /* A table may also be sorted by a measurement, whose steps are uneven. */
    if (column->is_monotonic && column->step_variation < 0.5 && column->numbers > FEWEST_ROWS)
        return "it counts up or down with the rows, as ids and times do";
    int count, repeats = count_repeats(profile, column, &count);
    double range = column->highest - column->lowest + 1;
    /* The birthday problem: measurements in a narrow range must coincide, and least often if they are spread
     * evenly. Numbers that do so far less often than that were handed out one by one. */
    double expected = count + range * expm1(-count / range);
    bool is_permutation = !repeats && range == (double)column->numbers;
    bool repeats_too_seldom = expected >= 10 && 10 * repeats < expected && 20 * repeats < count;
    return is_permutation || repeats_too_seldom ? "each row has a number of its own, as with ids" : NULL;
}

bool has_distinct_integers(const TableProfile *profile, const ColumnProfile *column)
{
    int count;
    return !column->words && column->is_whole && !count_repeats(profile, column, &count) &&
           count > FEWEST_ROWS;
}

/* A decaying tail, as Poisson counts have: past the mode, each value has fewer rows than the one before, but
 * for noise, down to a few. */
bool tails_off_like_counts(const TableProfile *profile, const ColumnProfile *column)
{
    enum { FEW_ROWS = 8 };
    int rows = profile->sampled_rows, most = 0, last = 0, before = 0;
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, rows);
    bool falls = true;
    for (int first = 0, end = 0; first < rows; first = end) {
        while (end < rows && pairs[end].key == pairs[first].key)
            end++;
        int count = end - first;
        before = first && pairs[first].key == pairs[first - 1].key + 1 ? last : 0;
        bool is_new_mode = count > most, rises_beyond_noise = count - before > 3 * sqrt(count + before);
        falls = is_new_mode || (falls && !rises_beyond_noise);
        last = count;
        most = (int)max_i64(most, count);
    }
    free(pairs);
    bool ends_low = 2 * before < most && 5 * last <= most && last <= max_i64(rows / 50, FEW_ROWS);
    return column->lowest >= 0 && column->distinct.count > 2 && falls && ends_low;
}

/* Gives each target its fractional rank, which ties share. Returns the error of a blind guess: for classes
 * the Gini impurity, and for amounts the mean squared distance between two random rows' ranks. */
static double rank_targets(const TableProfile *profile, bool is_classifier, double *ranks, int *distinct)
{
    int count = profile->sampled_rows;
    ValueAndTarget *pairs = sorted_pairs(profile->columns.items[profile->target].sample, NULL, count);
    double chance = 0;
    for (int first = 0, end = 0; first < count; first = end) {
        ++*distinct;
        while (end < count && pairs[end].key == pairs[first].key)
            end++;
        double share = (double)(end - first) / count, rank = (first + end) / 2.0 / count;
        chance += is_classifier ? share * (1 - share) : 2 * share * (rank - 0.5) * (rank - 0.5);
        for (int k = first; k < end; k++)
            ranks[pairs[k].row] = rank;
    }
    free(pairs);
    return chance;
}

double commonest_share(const TableProfile *profile, const ColumnProfile *column)
{
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, profile->sampled_rows);
    int most = 0;
    for (int k = 0, run = 0; k < profile->sampled_rows; k++) {
        run = k && pairs[k].key == pairs[k - 1].key ? run + 1 : 1;
        most = (int)max_i64(most, run);
    }
    free(pairs);
    return most / fmax(profile->sampled_rows, 1);
}

/* Nearest neighbours: in the column's order, each row's target is guessed to be that of the row before. */
bool column_leaks_target(const TableProfile *profile, const ColumnProfile *column, bool is_classifier)
{
    double most_error = is_classifier ? 0.01 : 0.05; /* as a share of a blind guess's */
    int count = profile->sampled_rows, distinct = 0, ties = 0;
    if (count < FEWEST_ROWS)
        return false;
    double *ranks = allocate(count, sizeof *ranks);
    double chance = rank_targets(profile, is_classifier, ranks, &distinct), error = 0, error_in_ties = 0;
    ValueAndTarget *pairs = sorted_pairs(column->sample, ranks, count);
    for (int k = 1; k < count; k++) {
        double distance = pairs[k].target - pairs[k - 1].target;
        double miss = is_classifier ? distance != 0 : distance * distance;
        error += miss;
        if (pairs[k].key == pairs[k - 1].key) {
            error_in_ties += miss;
            ties++;
        }
    }
    free(pairs);
    free(ranks);
    if (is_classifier && chance * count < FEWEST_ROWS / 2.0)
        return false;
    /* Even a perfect predictor misses once at each boundary between classes. */
    error -= is_classifier ? distinct - 1 : 0;
    return error < most_error * chance * count ||
           (4 * ties >= 3 * count && error_in_ties < most_error * chance * ties);
}
