/* `dfrun init table`: writes the net and the recipe for a table's analysis. docs/tables.md has the evidence
 * for their sizes. */
#include <math.h>
#include <string.h>

#include "cli/init/table/column_heuristics.h"
#include "cli/init/table/inputs.h"

typedef struct {
    double holdout;
    int width, bins, batch_size, epochs;
    double dropout, lr, weight_decay, ema;
} Sizes;

/* Where a few rows carry the target, large or noisy steps make the level of all predictions swing from epoch
 * to epoch, and early stopping would keep one such swing. So steps are small, a batch holds some rare events,
 * and the weights decay within a few epochs. Dropout would bias such predictions: the exponential of a noisy
 * logit has another mean without the noise. */
static Sizes choose_sizes(const TableAnalysis *analysis)
{
    enum { LARGEST_BATCH = 512, FEWEST_BATCHES = 50, MOST_FINELY_BINNED = 64 };
    int64_t rows = filled_cells(analysis->target);
    int64_t enough_to_judge = analysis->is_imbalanced ? 200000 : analysis->latest ? 2000 : 10000;
    Sizes sizes = {.holdout = rows < enough_to_judge ? 0.2 : 0.1};
    int64_t training_rows = rows - llround(sizes.holdout * (double)rows);
    double telling_rows = (double)rows * (analysis->is_imbalanced ? analysis->rare_share : 1);
    sizes.width = telling_rows < 500 && analysis->is_imbalanced ? 64 : telling_rows < 20000 ? 128 : 256;
    sizes.bins = telling_rows < 2000 ? 16 : telling_rows < 5000 ? 32 : 48;
    if (analysis->profile.columns.count > MOST_FINELY_BINNED) /* for the sake of speed */
        sizes.bins = 16;
    sizes.batch_size = batch_size_for(training_rows, rows < 500      ? 16
                                                     : rows < 2500   ? 32
                                                     : rows < 200000 ? 128
                                                                     : LARGEST_BATCH);
    while (sizes.batch_size * analysis->rare_share < 2 && sizes.batch_size < LARGEST_BATCH &&
           training_rows / sizes.batch_size / 2 >= FEWEST_BATCHES)
        sizes.batch_size *= 2;
    sizes.epochs =
        epochs_for(analysis->is_imbalanced ? 6000 : 20000, training_rows, sizes.batch_size, 10, 100);
    sizes.dropout = analysis->is_imbalanced ? 0 : 0.1;
    sizes.lr = analysis->is_imbalanced ? 1e-3 : 5e-3;
    sizes.weight_decay =
        analysis->is_imbalanced ? fmin(0.5, 200.0 * sizes.batch_size / (double)training_rows) : 0.2;
    sizes.ema = 1 - 1 / fmin(fmax(2.0 * (double)training_rows / sizes.batch_size, 10), 200);
    return sizes;
}

static void write_vars(const TableAnalysis *analysis, const TableInputs *inputs, Sizes sizes)
{
    Text *text = &analysis->scaffold->text;
    const ColumnProfile *target = analysis->target;
    text_printf(text,
                "\nvars: # to try others: dfrun train MODEL --set width=64\n"
                "  width: %d\n"
                "  depth: 2\n"
                "  dropout: %g # %s\n"
                "  lr: %g\n",
                sizes.width, sizes.dropout,
                analysis->is_imbalanced ? "any would bias the level of these predictions"
                                        : "raise it if the training loss falls far below the eval loss",
                sizes.lr);
    if (inputs->has_bins)
        text_printf(
            text,
            "  bins: %d # for each number; more find finer thresholds, given enough rows\n  curves: 2\n",
            sizes.bins);
    if (inputs->trends.count)
        text_printf(text,
                    "  extrapolate: %s # whether the trend goes on after the training rows, or stays level\n",
                    analysis->levels_off ? "false" : "true");
    if (analysis->has_log_link)
        text_printf(text, "  mean: %.4g # of the target, in units of its `std`\n  largest: %.4g\n",
                    target->mean / target->deviation, target->highest / target->deviation);
}

static void write_concat(Scaffold *scaffold, const char *name, StringVec parts)
{
    Text *text = &scaffold->text;
    size_t line_start = text->size;
    text_printf(text, "  - {op: %s, name: %s, in: ", parts.count > 1 ? "concat" : "identity", name);
    write_yaml_list(scaffold, text, parts, line_start, LIST_INDENT);
    text_printf(text, "}\n");
}

static void write_metrics(const TableAnalysis *analysis, const char *prediction, const char *judges)
{
    static const char *const of_classes[] = {"accuracy", "f1", NULL}, *const of_amounts[] = {"mae", "rmse",
                                                                                             "r2", NULL};
    Text *text = &analysis->scaffold->text;
    for (const char *const *metric = analysis->is_classifier ? of_classes : of_amounts; *metric; metric++)
        text_printf(text, "  - {op: %s, in: [%s, %s]}\n", *metric, prediction, judges);
    /* The table may gain a class, or spell one in two ways. */
    if (analysis->is_classifier)
        text_printf(text, "  - {op: auc, in: [%s, %s], if: $%.*s.classes == 2}\n", prediction, judges,
                    (int)strcspn(judges, ","), judges);
}

void write_scores(const TableAnalysis *analysis, const char *prediction, const char *judges)
{
    text_printf(&analysis->scaffold->text, "  - {op: %s, in: [%s, %s]}%s\n",
                analysis->is_classifier ? "cross_entropy" : "mse_loss", prediction, judges,
                analysis->is_classifier ? "" : " # in standardized units");
    write_metrics(analysis, prediction, judges);
}

/* Poisson regression. Unlike the squared error of logarithms it has the mean for its best answer, and unlike
 * that of amounts it is not ruled by the largest few. */
static void write_log_link(const TableAnalysis *analysis, const TableInputs *inputs)
{
    Text *text = &analysis->scaffold->text;
    const char *name = inputs->target;
    text_printf(
        text,
        "  # The amounts are skewed, so the net learns their logarithm, by a Poisson loss under which\n"
        "  # predictions add up to the true total. A `transform` on the target would make them too low.\n"
        "  - {op: linear, name: log_ratio, out_features: 1, init: zeros} # to the mean\n"
        "  # Past the largest amount, predictions grow in a straight line, so that an odd row cannot "
        "overflow.\n"
        "  - {op: formula, name: excess, value: log_ratio + log($mean / $largest)}\n"
        "  - {op: formula, name: log_amount, value: log($largest) + (excess if excess < 0 else "
        "log1p(excess))}\n"
        "  - {op: formula, name: prediction, value: exp(log_amount)}\n"
        "  - op: formula\n"
        "    name: deviance # half of Poisson's\n"
        "    value: prediction - %s + (%s * (log(%s) - log_amount) if %s > 0 else 0)\n"
        "  - {op: mean_loss, name: poisson_loss, in: [deviance%s%s], weight: 1 / $mean}\n",
        name, name, name, name, inputs->weight ? ", " : "", inputs->weight ? inputs->weight : "");
    write_metrics(analysis, "prediction", inputs->judges);
    text_printf(text, "\noutputs: [prediction]\n");
}

/* Hidden layers that saw the time could learn each day by heart, and would go anywhere after the last. */
static void write_trends(const TableAnalysis *analysis, const TableInputs *inputs)
{
    Arena *arena = &analysis->scaffold->arena;
    Text *text = &analysis->scaffold->text;
    StringVec parts = {0};
    text_printf(text, "  # Only the last layer sees the time, so that no day is learned by heart.\n");
    if (inputs->features.count) {
        text_printf(
            text,
            "  - {op: formula, name: drift, value: hidden * %s / 20} # each kind of row has its own slope\n",
            inputs->trends.items[0]);
        vec_push(arena, &parts, "hidden");
        vec_push(arena, &parts, "drift");
    }
    vec_each (const char *, trend, inputs->trends)
        vec_push(arena, &parts, *trend);
    write_concat(analysis->scaffold, "with_trend", parts);
}

static void write_net(const TableAnalysis *analysis, const TableInputs *inputs)
{
    Text *text = &analysis->scaffold->text;
    if (inputs->has_words)
        text_printf(text, "\ninclude: [pooling]\n");
    text_printf(text,
                "\nblocks:\n"
                "  layer:\n"
                "    net:\n"
                "      - {op: linear, out_features: $width}\n"
                "      - relu\n"
                "      - {op: dropout, p: $dropout}\n\n"
                "net:\n%s",
                inputs->encoders);
    if (inputs->features.count) {
        write_concat(analysis->scaffold, "features", inputs->features);
        text_printf(
            text, "  # Under its fast rate and decay, the factors of features that tell nothing fall to 0.\n"
                  "  - {op: layer_scale, name: gates}\n"
                  "  - {op: layer, name: hidden, repeat: $depth}\n");
    }
    if (inputs->trends.count)
        write_trends(analysis, inputs);
    if (analysis->has_log_link) {
        write_log_link(analysis, inputs);
        return;
    }
    const char *prediction = analysis->is_classifier ? "logits" : "prediction";
    text_printf(text, "  - {op: linear, name: %s, out_features: %s%s}\n", prediction,
                analysis->is_classifier ? label_printf("$%s.classes", inputs->target).text : "1",
                inputs->trends.count ? ", init: zeros" : "");
    write_scores(analysis, prediction, inputs->judges);
}

static void write_recipe(Text *text, Sizes sizes, bool has_gates)
{
    text_printf(text,
                "\ntrain:\n"
                "  batch_size: %d\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: %.2g}\n"
                "%s"
                "  ema: %.3g # evaluations and the saved weights are of this moving average\n"
                "  no_decay: [\"*.bias\"]\n"
                "  schedule: {type: cosine}\n"
                "  # Stops after this many epochs without a better eval loss, and keeps the best weights.\n"
                "  early_stopping: {metric: loss, patience: 25}\n",
                sizes.batch_size, sizes.epochs, sizes.weight_decay,
                has_gates ? "  lr_scale: {gates: 25}\n" : "", sizes.ema);
}

bool write_table_model(Scaffold *scaffold, Error *error)
{
    TableAnalysis analysis;
    if (!analyse_table(scaffold, &analysis, error))
        return false;
    const char *path = scaffold->data ? scaffold->data : "data.csv";
    Sizes sizes = choose_sizes(&analysis);
    write_heading(scaffold,
                  arena_printf(&scaffold->arena, "Predicts '%s' from the other columns of %s.",
                               analysis.target->name, path),
                  "predict", "--data new.csv --to predictions.csv");
    TableInputs inputs = write_inputs(&analysis);
    write_data(&analysis, path, sizes.holdout);
    write_vars(&analysis, &inputs, sizes);
    write_net(&analysis, &inputs);
    write_recipe(&scaffold->text, sizes, inputs.features.count > 0);
    if (analysis.latest)
        text_printf(&scaffold->text,
                    "\n# Training never sees the latest rows. For the final model, with the step N that "
                    "`eval` shows:\n"
                    "#   dfrun train MODEL --set data.eval=null --set train.early_stopping=null --steps N\n");
    return true;
}
