#include "cli/commands/check/device_table.h"

#include <math.h>
#include <string.h>

#include "cli/terminal/table.h"
#include "graph/dump/device_list.h"

/* The columns before MEMORY are its parts. */
enum { COLUMNS = 9, MEMORY = 5, MOST_ROWS = 8 };

static const char titles[] =
    "device|weights|gradients|optimizer|activations|other|memory|sends|receives|GFLOP";

/* Bytes, but for the last. */
typedef struct {
    double in[COLUMNS];
} Figures;

static Figures figures_of(const Budget *budget)
{
    return (Figures){{budget->state_bytes, budget->gradient_bytes, budget->optimizer_bytes,
                      budget->activation_bytes, budget_other_bytes(budget), budget_bytes(budget),
                      budget->sent_bytes, budget->received_bytes, budget->flops}};
}

typedef struct {
    IntVec places;
    Figures least, most;
} DeviceRow;
typedef VEC(DeviceRow) DeviceRowVec;

static DeviceRow row_of(const Budget *budget)
{
    return (DeviceRow){.least = figures_of(budget), .most = figures_of(budget)};
}

static DeviceRow widened(DeviceRow row, const Budget *budget)
{
    Figures figures = figures_of(budget);
    for (int k = 0; k < COLUMNS; k++) {
        row.least.in[k] = fmin(row.least.in[k], figures.in[k]);
        row.most.in[k] = fmax(row.most.in[k], figures.in[k]);
    }
    return row;
}

/* The widest gap between a row's devices, as a part of its column's largest figure, or of the most memory. */
static double spread_of(DeviceRow row, Figures largest)
{
    double spread = 0;
    for (int k = 0; k < COLUMNS; k++) {
        double scale = largest.in[max_i64(k, MEMORY)];
        spread = fmax(spread, scale > 0 ? (row.most.in[k] - row.least.in[k]) / scale : 0);
    }
    return spread;
}

/* Each device joins the first row of its kind whose spread stays within the tolerance. */
static DeviceRowVec join_devices(Arena *arena, PlaceVec places, const Budget *budgets, double tolerance,
                                 Figures largest)
{
    DeviceRowVec rows = {0};
    for (PlaceId place = 0; place < places.count; place++) {
        int row = 0;
        while (row < rows.count &&
               (places.items[rows.items[row].places.items[0]].kind != places.items[place].kind ||
                spread_of(widened(rows.items[row], &budgets[place]), largest) > tolerance))
            row++;
        if (row == rows.count)
            vec_push(arena, &rows, row_of(&budgets[place]));
        rows.items[row] = widened(rows.items[row], &budgets[place]);
        vec_push(arena, &rows.items[row].places, place);
    }
    return rows;
}

void describe_budgets(Text *out, const Plan *plan, const Budget *budgets, bool folds)
{
    static const double tolerances[] = {0.02, 0.05, 0.1, 0.2}, joins_none = -1;
    char alignments[COLUMNS + 2] = "l";
    memset(alignments + 1, 'r', COLUMNS);
    Table table = {.alignments = alignments};
    DeviceRow all = row_of(budgets);
    for (PlaceId place = 0; place < plan->places.count; place++)
        all = widened(all, &budgets[place]);
    folds = folds && plan->places.count > SHORT_DEVICE_LIST;
    DeviceRowVec rows =
        join_devices(&table.arena, plan->places, budgets, folds ? *tolerances : joins_none, all.most);
    for (int k = 1; folds && rows.count > MOST_ROWS && k < COUNT_OF(tolerances); k++)
        rows = join_devices(&table.arena, plan->places, budgets, tolerances[k], all.most);
    double spread = 0;
    table_add_titles(&table, titles);
    vec_each (const DeviceRow, row, rows) {
        table_add(&table, "%s",
                  list_places((DeviceLister){&table.arena, plan->places, plan->ranks, true,
                                             .folds_short_lists = true},
                              row->places));
        for (int k = 0; k < COLUMNS - 1; k++)
            table_add(&table, "%s", format_bytes(row->most.in[k]).text);
        table_add(&table, "%.3f", row->most.in[COLUMNS - 1] / 1e9);
        spread = fmax(spread, spread_of(*row, all.most));
    }
    bool has_joined = rows.count < plan->places.count;
    table_finish(&table, out);
    if (spread > 0)
        text_printf(out, "A row has its devices' largest figures; they differ by at most %.0f%%.\n",
                    ceil(100 * spread));
    else if (has_joined)
        text_printf(out, "A row's figures are those of each of its devices.\n");
}
