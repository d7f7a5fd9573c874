#include "cli/init/table/column_heuristics.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/unicode.h"

enum { FEWEST_ROWS = 20, ROWS_PER_CATEGORY = 4 };

int64_t filled_cells(const ColumnProfile *column)
{
    return column->numbers + column->words;
}

bool has_stray_words(const ColumnProfile *column)
{
    return column->words && column->numbers >= 9 * column->words &&
           column->distinct.count > MOST_NUMBERED_CLASSES;
}

bool repeats_values(const ColumnProfile *column)
{
    return !column->is_varied &&
           column->distinct.count <= max_i64(filled_cells(column) / ROWS_PER_CATEGORY, 2);
}

bool is_named_as_id(Arena *arena, const char *name)
{
    const char *folded = fold_name(arena, name);
    size_t length = strlen(folded), given = strlen(name);
    if (length < 2 || strcmp(folded + length - 2, "id") != 0)
        return false;
    if (length == 2 || strchr(" _-.", folded[length - 3]))
        return true;
    return name[given - 2] == 'I' && islower((uint8_t)name[given - 3]); /* as in "userId" */
}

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

/* Classes are told apart in this many dimensions, which several may share. */
enum { TARGET_DIMENSIONS = 8 };

/* One-way analysis of variance of the target, over a column's values in their order. */
typedef struct {
    double rows, values;
    double noise;   /* what either sum of squares below comes to if the column tells nothing */
    double between; /* of the values' means about the mean of all */
    double steps;   /* of the differences between neighbouring values' means */
    double largest_step;
    /* Von Neumann's ratio, less the noise: near 0 for a smooth curve, and near 1 if order means nothing. */
    double roughness;
} Variation;

/* [rows, TARGET_DIMENSIONS], for the caller to free: a class as a one-hot vector, and an amount as its rank.
 */
static double *target_vectors(const TableProfile *profile, bool is_classifier)
{
    int rows = profile->sampled_rows;
    double *vectors = allocate((size_t)rows * TARGET_DIMENSIONS, sizeof *vectors);
    ValueAndTarget *pairs = sorted_pairs(profile->columns.items[profile->target].sample, NULL, rows);
    for (int first = 0, end = 0, number = 0; first < rows; first = end, number++) {
        while (end < rows && pairs[end].key == pairs[first].key)
            end++;
        for (int k = first; k < end; k++)
            vectors[pairs[k].row * TARGET_DIMENSIONS + (is_classifier ? number % TARGET_DIMENSIONS : 0)] =
                is_classifier ? 1 : (first + end) / 2.0 / rows;
    }
    free(pairs);
    return vectors;
}

static double squared_distance(const double *a, const double *b)
{
    double sum = 0;
    for (int d = 0; d < TARGET_DIMENSIONS; d++)
        sum += (a[d] - b[d]) * (a[d] - b[d]);
    return sum;
}

static Variation analyse_variation(const TableProfile *profile, const ColumnProfile *column,
                                   bool is_classifier)
{
    static const double zero[TARGET_DIMENSIONS];
    int rows = profile->sampled_rows;
    double *targets = target_vectors(profile, is_classifier);
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, rows);
    Variation variation = {0};
    double total[TARGET_DIMENSIONS] = {0}, last[TARGET_DIMENSIONS] = {0};
    double last_count = 0, within = 0, squared_counts = 0, step_weights = 0;
    for (int first = 0, end = 0; first < rows; first = end) {
        while (end < rows && pairs[end].key == pairs[first].key)
            end++;
        if (!isfinite(pairs[first].key))
            continue;
        double count = end - first, mean[TARGET_DIMENSIONS] = {0},
               weight = count * last_count / (count + last_count);
        for (int k = first; k < end; k++)
            for (int d = 0; d < TARGET_DIMENSIONS; d++)
                mean[d] += targets[pairs[k].row * TARGET_DIMENSIONS + d] / count;
        for (int k = first; k < end; k++)
            within += squared_distance(&targets[(size_t)pairs[k].row * TARGET_DIMENSIONS], mean);
        for (int d = 0; d < TARGET_DIMENSIONS; d++)
            total[d] += count * mean[d];
        double step = weight * squared_distance(mean, last);
        variation.steps += step;
        variation.largest_step = fmax(variation.largest_step, step);
        variation.between += count * squared_distance(mean, zero);
        variation.rows += count;
        variation.values++;
        step_weights += weight;
        squared_counts += count * count;
        last_count = count;
        memcpy(last, mean, sizeof last);
    }
    free(pairs);
    free(targets);
    if (variation.values < 2 || variation.rows == variation.values)
        return (Variation){0};
    variation.between -= squared_distance(total, zero) / variation.rows;
    variation.noise = (variation.values - 1) * within / (variation.rows - variation.values);
    double variance =
        (variation.between - variation.noise) / (variation.rows - squared_counts / variation.rows);
    variation.roughness =
        variance > 0 ? (variation.steps - variation.noise) / (2 * step_weights) / variance : 0;
    return variation;
}

/* As postcodes are: of one length, thinly spread, and ending in any digit, which prices and sizes do not. */
static bool is_scattered(const TableProfile *profile, const ColumnProfile *column)
{
    if (column->lowest < 100 || floor(log10(column->lowest)) != floor(log10(column->highest)) ||
        column->distinct.count < 8 || column->highest - column->lowest < 10.0 * column->distinct.count)
        return false;
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, profile->sampled_rows);
    int endings[10] = {0}, values = 0, commonest = 0;
    for (int k = 0; k < profile->sampled_rows; k++) {
        if (!isfinite(pairs[k].key) || (k && pairs[k].key == pairs[k - 1].key))
            continue;
        values++;
        commonest = (int)max_i64(commonest, ++endings[(int)fmod(pairs[k].key, 10)]);
    }
    free(pairs);
    return 5 * commonest < 2 * values;
}

/* Von Neumann's ratio again, of the roots of how often each value occurs, whose noise has a variance of 1/4.
 * Counts and ratings thin out smoothly from a mode; codes are equally common, or in no order. */
static bool has_smooth_histogram(const TableProfile *profile, const ColumnProfile *column)
{
    int rows = profile->sampled_rows;
    ValueAndTarget *pairs = sorted_pairs(column->sample, NULL, rows);
    double values = 0, sum = 0, squares = 0, steps = 0, last = 0;
    for (int first = 0, end = 0; first < rows; first = end) {
        while (end < rows && pairs[end].key == pairs[first].key)
            end++;
        if (!isfinite(pairs[first].key))
            continue;
        double root = sqrt(end - first);
        steps += values ? (root - last) * (root - last) : 0;
        values++;
        sum += root;
        squares += root * root;
        last = root;
    }
    free(pairs);
    double spread = squares - sum * sum / values;
    return spread > values && steps < 1.3 * spread;
}

bool holds_years(const ColumnProfile *column)
{
    return !column->words && column->is_whole && column->lowest >= 1800 && column->highest <= 2100;
}

const char *evidence_of_codes(const TableProfile *profile, const ColumnProfile *column, bool is_classifier)
{
    if (column->words || !column->is_whole || column->lowest < -1 || column->number_error ||
        column->distinct.count < 4 || 2 * (int64_t)column->distinct.count > column->numbers ||
        holds_years(column))
        return NULL;
    Variation variation = analyse_variation(profile, column, is_classifier);
    if (variation.values < 4)
        return NULL;
    double beyond_chance = variation.noise * (1 + 5 * sqrt(3 / (variation.values - 1)));
    bool scatters = variation.rows >= 8 * variation.values && is_scattered(profile, column);
    if (scatters && (variation.between <= beyond_chance || variation.roughness > 0.25))
        return "a few scattered numbers of one length recur";
    /* A curve with one threshold or one peak is still a curve, and over a few values it looks rough. */
    bool is_rough = variation.values < 8
                        ? variation.roughness > 1 && variation.largest_step < 0.9 * variation.steps
                        : variation.roughness > 0.6 && variation.largest_step < 0.45 * variation.steps;
    /* Ids may be numbered by popularity, and with many of them there is much to lose. */
    enum { MOST_COUNTS = 48 };
    bool may_be_counts = variation.values <= MOST_COUNTS && has_smooth_histogram(profile, column);
    return is_rough && variation.steps > beyond_chance && !may_be_counts
               ? "the target differs as much between neighbouring numbers as between distant ones"
               : NULL;
}

typedef struct {
    double rows, time, mean[TARGET_DIMENSIONS];
    double squared_error; /* of that mean */
} Level;

/* Of the rows with a target whose time is above `start`, by at most `window`. */
static Level level_in_window(const TableProfile *profile, const ColumnProfile *times, const double *targets,
                             double start, double window)
{
    Level level = {0};
    for (int row = 0; row < profile->sampled_rows; row++) {
        if (times->sample[row] <= start || times->sample[row] > start + window ||
            isinf(profile->columns.items[profile->target].sample[row]))
            continue;
        const double *target = &targets[(size_t)row * TARGET_DIMENSIONS];
        /* Welford's updates. */
        level.rows++;
        level.squared_error += squared_distance(target, level.mean) * (level.rows - 1) / level.rows;
        level.time += (times->sample[row] - level.time) / level.rows;
        for (int d = 0; d < TARGET_DIMENSIONS; d++)
            level.mean[d] += (target[d] - level.mean[d]) / level.rows;
    }
    level.squared_error /= fmax(level.rows * (level.rows - 1), 1);
    return level;
}

/* As target_vectors, but an amount is itself: ranks would bend a straight line. */
static double *target_levels(const TableProfile *profile, bool is_classifier)
{
    double *targets = target_vectors(profile, is_classifier);
    for (int row = 0; !is_classifier && row < profile->sampled_rows; row++)
        targets[(size_t)row * TARGET_DIMENSIONS] = profile->columns.items[profile->target].sample[row];
    return targets;
}

/* Whether the change from one level to the other misses `expected`, by this many standard errors. */
static bool differs(const Level *from, const Level *to, const double *expected, double errors)
{
    return from->rows >= 2 && to->rows >= 2 &&
           squared_distance(to->mean, expected) > errors * errors * (from->squared_error + to->squared_error);
}

/* A backtest: the step is nearer to none than to that of the line from `first` to `last`, beyond chance. */
static bool falls_short(const Level *first, const Level *last, const Level *from, const Level *to)
{
    if (first->rows < 2 || last->rows < 2)
        return false;
    double expected[TARGET_DIMENSIONS], share = (to->time - from->time) / (last->time - first->time);
    for (int d = 0; d < TARGET_DIMENSIONS; d++)
        expected[d] = from->mean[d] + share * (last->mean[d] - first->mean[d]);
    return differs(from, to, expected, 2) &&
           squared_distance(to->mean, expected) > squared_distance(to->mean, from->mean);
}

/* The step goes against the way from `first` to `last`, beyond chance. */
static bool goes_back(const Level *first, const Level *last, const Level *from, const Level *to)
{
    double agreement = 0;
    for (int d = 0; d < TARGET_DIMENSIONS; d++)
        agreement += (to->mean[d] - from->mean[d]) * (last->mean[d] - first->mean[d]);
    return agreement < 0 && differs(from, to, from->mean, 3);
}

Course follow_target(const TableProfile *profile, const ColumnProfile *times, bool is_classifier,
                     bool by_years)
{
    enum { PARTS = 6 };
    double span = times->highest - times->lowest, window = by_years ? DAYS_PER_YEAR : span / PARTS;
    if (span < 2.5 * window)
        return COURSE_UNCLEAR;
    double *targets = target_levels(profile, is_classifier);
    Level first = level_in_window(profile, times, targets, nextafter(times->lowest, -INFINITY), window),
          last = level_in_window(profile, times, targets, times->highest - window, window), later = last;
    bool is_broken = false;
    for (int k = 2; k <= (by_years ? 2 : PARTS) && !is_broken; k++) {
        Level level = level_in_window(profile, times, targets, times->highest - k * window, window);
        is_broken = (k == 2 ? falls_short : goes_back)(&first, &last, &level, &later);
        later = level;
    }
    free(targets);
    return is_broken ? COURSE_BROKEN : differs(&first, &last, first.mean, 3) ? COURSE_STEADY : COURSE_UNCLEAR;
}

bool returns_within_year(const TableProfile *profile, const ColumnProfile *dates, bool is_classifier)
{
    enum { MONTHS = 12 };
    double month = DAYS_PER_YEAR / MONTHS, swing = 0;
    if (dates->highest - dates->lowest < 0.9 * DAYS_PER_YEAR)
        return false;
    double *targets = target_levels(profile, is_classifier);
    Level levels[MONTHS + 1]; /* back from the last month to the same a year before, or to the first */
    for (int k = 0; k <= MONTHS; k++) {
        double start = fmax(dates->highest - (k + 1) * month, nextafter(dates->lowest, -INFINITY));
        levels[k] = level_in_window(profile, dates, targets, start, month);
        for (int j = 0; j < k; j++)
            if (differs(&levels[j], &levels[k], levels[j].mean, 6))
                swing = fmax(swing, squared_distance(levels[j].mean, levels[k].mean));
    }
    free(targets);
    return levels[MONTHS].rows && 6 * squared_distance(levels[0].mean, levels[MONTHS].mean) < swing;
}

int find_group_traits(const TableProfile *profile, const ColumnProfile *groups, bool *is_trait)
{
    int rows = profile->sampled_rows, count = 0, ties = 0;
    ValueAndTarget *pairs = sorted_pairs(groups->sample, NULL, rows);
    for (int k = 1; k < rows; k++)
        ties += isfinite(pairs[k].key) && pairs[k].key == pairs[k - 1].key;
    for (int index = 0; index < profile->columns.count; index++) {
        const double *sample = profile->columns.items[index].sample;
        int within = 0, between = 0; /* changes from row to row */
        for (int k = 1; k < rows && 100 * within <= ties; k++)
            if (isfinite(pairs[k].key) && sample[pairs[k].row] != sample[pairs[k - 1].row])
                ++*(pairs[k].key == pairs[k - 1].key ? &within : &between);
        /* A column that seldom changes at all agrees within groups by chance. */
        is_trait[index] = sample != groups->sample && 100 * within <= ties &&
                          (double)between * ties >= 10.0 * (rows - ties) * (within + 1) / 2;
        count += is_trait[index];
    }
    free(pairs);
    return count;
}

bool may_be_dates_of_birth(const ColumnProfile *column)
{
    return column->highest - column->lowest > 25 * DAYS_PER_YEAR && orderliness(column) < 0.9;
}

double orderliness(const ColumnProfile *column)
{
    return (double)max_i64(column->rises, column->falls) / fmax((double)(column->rises + column->falls), 1);
}
