#include "data/csv/running_sums.h"

#include <math.h>
#include <string.h>

static const double widest_slack = 0.005;

void tally_add(Tally *tally, const TalliedRow *row)
{
    tally->rows++;
    for (int k = 0; k < tally->width; k++) {
        ColumnTally *column = &tally->columns[k];
        double number = row->numbers[k];
        column->filled += row->cells[k].size > 0;
        if (isnan(number))
            continue;
        column->lowest = column->count && column->lowest < number ? column->lowest : number;
        column->highest = column->count++ && column->highest > number ? column->highest : number;
        column->sum += number;
        column->squares += number * number;
        column->has_fractions = column->has_fractions || number != floor(number);
    }
}

void tally_clear(Tally *tally)
{
    tally->rows = 0;
    memset(tally->columns, 0, tally->width * sizeof *tally->columns);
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
static bool is_sum(const ColumnTally *column, double number)
{
    double distance = fabs(number - column->sum) - 1e-9, size = fabs(column->sum);
    return distance <= widest_slack * size &&
           distance <= fmax(last_place(number) * sqrt((double)column->count), 1e-5 * size);
}

static bool is_far_out(const ColumnTally *column, double number)
{
    return fabs(number) > 2 * column->highest && fabs(number) > -2 * column->lowest;
}

static bool says_nothing(const ColumnTally *column, double number)
{
    return isnan(number) || !column->count || (number == 0 && column->lowest == 0 && column->highest == 0);
}

bool tally_matches_a_sum(const Tally *tally, const TalliedRow *row)
{
    for (int k = 0; k < tally->width; k++)
        if (row->numbers[k] != 0 && is_sum(&tally->columns[k], row->numbers[k]))
            return true;
    return false;
}

Evidence tally_weigh(const Tally *tally, const TalliedRow *row)
{
    Evidence evidence = {.chance = 1};
    for (int k = 0; k < tally->width; k++) {
        const ColumnTally *column = &tally->columns[k];
        double number = row->numbers[k];
        evidence.holes += !row->cells[k].size && column->filled == tally->rows;
        if (says_nothing(column, number))
            continue;
        bool is_far = is_far_out(column, number), is_whole = number == floor(number);
        bool is_beyond = number < column->lowest || number > column->highest;
        evidence.beyond += is_beyond;
        evidence.large += is_far && 2 * fabs(number) >= fabs(column->sum);
        /* A setting that stays the same for some rows is its own mean, and the next is often a multiple. */
        bool is_constant = column->count > 1 && column->lowest == column->highest;
        if (is_sum(column, number)) {
            evidence.sums++;
            if (is_constant)
                continue;
            double width = last_significant_place(number) + 2 * fabs(number - column->sum);
            evidence.chance *= fmin(width / fabs(number), 1) / (is_far ? (double)column->count : 1);
            evidence.telling += is_far || (column->lowest < 0 && column->has_fractions && !is_whole);
        } else if (!is_beyond &&
                   fabs(number - column->sum / (double)column->count) <= 0.51 * last_place(number)) {
            ++*(is_whole || is_constant ? &evidence.weak_means : &evidence.means);
        } else {
            evidence.others++;
        }
    }
    return evidence;
}

bool tally_is_dwarfed(const Tally *tally, const TalliedRow *row)
{
    int numbers = 0, far = 0;
    for (int k = 0; k < tally->width; k++) {
        numbers += !says_nothing(&tally->columns[k], row->numbers[k]);
        far += tally->columns[k].count && is_far_out(&tally->columns[k], row->numbers[k]);
    }
    return far && 2 * far >= numbers;
}

bool tally_has_passed(const Tally *tally, const TalliedRow *row)
{
    int numbers = 0, passed = 0;
    for (int k = 0; k < tally->width; k++) {
        const ColumnTally *column = &tally->columns[k];
        double number = row->numbers[k];
        /* Where signs are mixed, a sum may come back. */
        if (!(number > 0 ? column->lowest >= 0 : number < 0 && column->highest <= 0))
            continue;
        numbers++;
        passed += column->sum / number > 1 + widest_slack;
    }
    return !numbers || 3 * passed > 2 * numbers;
}

/* The tally may hold the row itself and subtotals, which makes its sums three times too large. Where signs
 * are mixed, a sum is about the root of the sum of squares. */
bool tally_may_be_summed_by(const Tally *tally, const TalliedRow *row)
{
    int numbers = 0, large = 0;
    for (int k = 0; k < tally->width; k++) {
        const ColumnTally *column = &tally->columns[k];
        double number = row->numbers[k];
        if (says_nothing(column, number) || (column->lowest == column->highest && number == column->lowest))
            continue;
        numbers++;
        large += column->lowest < 0 ? is_far_out(column, number) || 20 * number * number >= column->squares
                                    : number >= column->highest && number >= 0.3 * column->sum;
    }
    return large && 3 * large >= numbers;
}

/* Where signs are mixed, a sum may well be small. */
bool tally_ranks_higher(const Tally *tally, const TalliedRow *a, const TalliedRow *b)
{
    double lead = 0;
    for (int k = 0; k < tally->width; k++) {
        const ColumnTally *column = &tally->columns[k];
        double left = fabs(a->numbers[k]), right = fabs(b->numbers[k]);
        bool is_mixed = fmin(column->lowest, a->numbers[k]) < 0 && fmax(column->highest, a->numbers[k]) > 0;
        if (left + right > 0)
            lead += (is_mixed ? 0.1 : 1) * (left - right) / (left + right);
    }
    return lead > 0;
}
