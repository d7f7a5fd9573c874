#include "data/csv/running_sums.h"

#include <math.h>
#include <string.h>

static const double relative_tolerance = 0.005;

void sums_add(RunningSums *sums, const ParsedRow *row)
{
    sums->rows++;
    for (int k = 0; k < sums->width; k++) {
        ColumnSums *column = &sums->columns[k];
        double number = row->numbers[k];
        column->filled += row->cells[k].size > 0;
        if (isnan(number))
            continue;
        column->lowest = column->count && column->lowest < number ? column->lowest : number;
        column->highest = column->count && column->highest > number ? column->highest : number;
        column->count++;
        column->sum += number;
        column->squares += number * number;
        column->has_fractions = column->has_fractions || number != floor(number);
    }
}

void sums_clear(RunningSums *sums)
{
    sums->rows = 0;
    memset(sums->columns, 0, sums->width * sizeof *sums->columns);
}

/* The place of a number's last digit: 0.01 for 3.25. */
static double last_place(double number)
{
    double place = 1;
    while (place > 1e-9 && fabs(remainder(number, place)) > 1e-6 * place)
        place /= 10;
    return place;
}

/* The same without final zeros: 100 for 4,200. */
static double last_significant_place(double number)
{
    double place = last_place(number);
    while (place >= 1 && number != 0 && fmod(number, 10 * place) == 0)
        place *= 10;
    return place;
}

/* A sheet adds up numbers that it shows rounded, and rounds the result. */
static bool is_sum(const ColumnSums *column, double number)
{
    double distance = fabs(number - column->sum) - 1e-9, size = fabs(column->sum);
    return distance <= relative_tolerance * size &&
           distance <= fmax(last_place(number) * sqrt((double)column->count), 1e-5 * size);
}

static bool is_far_out(const ColumnSums *column, double number)
{
    return fabs(number) > 2 * column->highest && fabs(number) > -2 * column->lowest;
}

static bool is_uninformative(const ColumnSums *column, double number)
{
    return isnan(number) || !column->count || (number == 0 && column->lowest == 0 && column->highest == 0);
}

bool sums_match_any(const RunningSums *sums, const ParsedRow *row)
{
    for (int k = 0; k < sums->width; k++)
        if (row->numbers[k] != 0 && is_sum(&sums->columns[k], row->numbers[k]))
            return true;
    return false;
}

SumMatches sums_count_matches(const RunningSums *sums, const ParsedRow *row)
{
    SumMatches matches = {.chance = 1};
    for (int k = 0; k < sums->width; k++) {
        const ColumnSums *column = &sums->columns[k];
        double number = row->numbers[k];
        matches.gaps += !row->cells[k].size && column->filled == sums->rows;
        if (is_uninformative(column, number))
            continue;
        bool is_far = is_far_out(column, number), is_whole = number == floor(number);
        bool is_out_of_range = number < column->lowest || number > column->highest;
        matches.out_of_range += is_out_of_range;
        matches.large += is_far && 2 * fabs(number) >= fabs(column->sum);
        /* A setting that stays the same for some rows is its own mean, and the next is often a multiple. */
        bool is_constant = column->count > 1 && column->lowest == column->highest;
        if (is_sum(column, number)) {
            matches.sums++;
            if (is_constant)
                continue;
            double width = last_significant_place(number) + 2 * fabs(number - column->sum);
            matches.chance *= fmin(width / fabs(number), 1) / (is_far ? (double)column->count : 1);
            matches.strong_sums += is_far || (column->lowest < 0 && column->has_fractions && !is_whole);
        } else if (!is_out_of_range &&
                   fabs(number - column->sum / (double)column->count) <= 0.51 * last_place(number)) {
            if (is_whole || is_constant)
                matches.weak_means++;
            else
                matches.means++;
        } else {
            matches.others++;
        }
    }
    return matches;
}

bool sums_row_is_outlier(const RunningSums *sums, const ParsedRow *row)
{
    int numbers = 0, far = 0;
    for (int k = 0; k < sums->width; k++) {
        numbers += !is_uninformative(&sums->columns[k], row->numbers[k]);
        far += sums->columns[k].count && is_far_out(&sums->columns[k], row->numbers[k]);
    }
    return far && 2 * far >= numbers;
}

bool sums_exceed_row(const RunningSums *sums, const ParsedRow *row)
{
    int numbers = 0, passed = 0;
    for (int k = 0; k < sums->width; k++) {
        const ColumnSums *column = &sums->columns[k];
        double number = row->numbers[k];
        /* Where signs are mixed, a sum may come back. */
        bool is_monotonic = (number > 0 && column->lowest >= 0) || (number < 0 && column->highest <= 0);
        if (!is_monotonic)
            continue;
        numbers++;
        passed += column->sum / number > 1 + relative_tolerance;
    }
    return !numbers || 3 * passed > 2 * numbers;
}

/* The sums may include the row itself and subtotals, which makes them three times too large. Where signs
 * are mixed, a sum is about the root of the sum of squares. */
bool sums_row_may_be_total(const RunningSums *sums, const ParsedRow *row)
{
    int numbers = 0, large = 0;
    for (int k = 0; k < sums->width; k++) {
        const ColumnSums *column = &sums->columns[k];
        double number = row->numbers[k];
        if (is_uninformative(column, number) ||
            (column->lowest == column->highest && number == column->lowest))
            continue;
        numbers++;
        large += column->lowest < 0 ? is_far_out(column, number) || 20 * number * number >= column->squares
                                    : number >= column->highest && number >= 0.3 * column->sum;
    }
    return large && 3 * large >= numbers;
}

/* Where signs are mixed, a sum may well be small. */
bool sums_row_is_larger(const RunningSums *sums, const ParsedRow *a, const ParsedRow *b)
{
    double lead = 0;
    for (int k = 0; k < sums->width; k++) {
        const ColumnSums *column = &sums->columns[k];
        double left = fabs(a->numbers[k]), right = fabs(b->numbers[k]);
        bool is_mixed = fmin(column->lowest, a->numbers[k]) < 0 && fmax(column->highest, a->numbers[k]) > 0;
        if (left + right > 0)
            lead += (is_mixed ? 0.1 : 1) * (left - right) / (left + right);
    }
    return lead > 0;
}
