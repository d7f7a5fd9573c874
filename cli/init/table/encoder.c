/* `dfrun init table --from`: a pretrained encoder on a table's text. With a target it gets a new head.
 * Without one it only predicts: what its own head does, if it has one, or else embeddings. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/init/table/column_heuristics.h"
#include "cli/init/table/text_columns.h"
#include "data/classes.h"
#include "formats/huggingface/family_pooling.h"
#include "formats/weights_files.h"

typedef struct {
    Scaffold *scaffold;
    TableAnalysis analysis;
    TextColumns columns;
    Pooling pooling; /* its block is NULL if it is not supported */
    int64_t context;
} Encoder;

/* With room for longer texts in new rows, and more of it where no training has to pay for the padding. */
static void choose_context(Encoder *encoder, int64_t limit)
{
    int64_t shortest = encoder->scaffold->only_predicts ? 128 : 32;
    encoder->context =
        min_i64(max_i64(divide_up(encoder->columns.longest * 5 / 4, 32) * 32, shortest), limit);
}

static Label rate_var(const Family *family)
{
    double width = family_number(family, "width");
    return label_printf("  lr: %s\n", width < 768 ? "1e-4" : width < 1024 ? "4e-5" : "2e-5");
}

static void write_start(Encoder *encoder, const char *reinit)
{
    Scaffold *scaffold = encoder->scaffold;
    StringVec names = encoder->columns.names;
    write_pretrained(scaffold, reinit,
                     label_printf("  context: %" PRId64 " # tokens of a text, up to %" PRId64
                                  "; the rest is cut off\n%s",
                                  encoder->context, scaffold->family.max_positions,
                                  scaffold->only_predicts ? "" : rate_var(&scaffold->family).text)
                         .text);
    const char *first = yaml_text(scaffold, names.items[0]);
    const char *columns = names.count == 1 ? arena_printf(&scaffold->arena, "column: %s", first)
                                           : arena_printf(&scaffold->arena, "columns: [%s, %s]", first,
                                                          yaml_text(scaffold, names.items[1]));
    text_printf(&scaffold->text, "inputs:\n");
    family_write_text_inputs(&scaffold->family,
                             arena_printf(&scaffold->arena, ",\n           %s, missing: unknown", columns),
                             &scaffold->text);
}

static void write_trunk(Encoder *encoder)
{
    Scaffold *scaffold = encoder->scaffold;
    text_printf(&scaffold->text, "\nnet:\n");
    family_write_trunk(&scaffold->family, &scaffold->text);
    if (!encoder->pooling.block)
        return;
    text_printf(&scaffold->text, "  # For `dfrun predict --output embedding`:\n");
    family_write_pooling(&scaffold->family, &encoder->pooling, &scaffold->text);
}

/* A checkpoint that was saved without a classifier may lack the layer before it too. */
static bool list_new_layers(Scaffold *scaffold, const char **reinit, Error *error)
{
    const Family *family = &scaffold->family;
    const char *path, *dot = strchr(family->pooler, '.'), *unprefixed = dot ? dot + 1 : family->pooler;
    Safetensors *file = published_weights_open(scaffold->pretrained, &path, error);
    if (!file)
        return false;
    bool has_pooler = false;
    for (int k = 0; k < safetensors_count(file); k++)
        has_pooler |= strstr(safetensors_tensor(file, k)->name, unprefixed) != NULL;
    safetensors_close(file);
    *reinit = has_pooler ? family->logits
                         : arena_printf(&scaffold->arena, "%s, %s", family->pooler, family->logits);
    return true;
}

static void write_recipe(const Encoder *encoder, int64_t rows)
{
    const Family *family = &encoder->scaffold->family;
    int batch_size = batch_size_for(rows, rows < 5000 ? 16 : 32);
    int epochs = epochs_for(100, rows, batch_size, rows < 50000 ? 3 : 2, 20);
    text_printf(&encoder->scaffold->text,
                "\ntrain:\n"
                "  batch_size: %d\n"
                "  microbatches: %" PRId64 " # more of them need less memory\n"
                "  epochs: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.01}\n"
                "  schedule: {type: linear, warmup_steps: %" PRId64 "}\n"
                "  no_decay: [\"*.bias\", \"*LayerNorm\"%s]\n"
                "  clip_grad_norm: 1\n",
                batch_size, microbatches_for(family, batch_size, encoder->context), epochs,
                min_i64(epochs * (rows / batch_size) / 10, 500),
                family_var(family, "token_types") ? "" : ", \"*layer_norm\"");
}

static bool write_trainable(Encoder *encoder, const char *path, Error *error)
{
    static const char *const reserved[] = {"tokens",         "segments",   "types",     "bert",
                                           "distilbert",     "pooled",     "embedding", "cls",
                                           "pre_classifier", "classifier", NULL};
    Scaffold *scaffold = encoder->scaffold;
    const TableAnalysis *analysis = &encoder->analysis;
    Text *text = &scaffold->text;
    const char *reinit;
    if (!choose_holdout(&encoder->analysis, error) || !list_new_layers(scaffold, &reinit, error))
        return false;
    int64_t rows = filled_cells(analysis->target);
    double holdout = rows < 10000 ? 0.2 : fmin(0.1, 5000.0 / (double)rows);
    write_heading(scaffold,
                  arena_printf(&scaffold->arena, "Predicts '%s' from the text in %s, starting from %s.",
                               analysis->target->name, path, scaffold->pretrained->source),
                  "predict", "--data new.csv --to predictions.csv");
    choose_context(encoder, scaffold->family.max_positions);
    write_start(encoder, reinit);
    const char *judges = write_target_input(analysis, reserved);
    write_data(analysis, path, holdout);
    write_trunk(encoder);
    text_printf(text, "  # The head:\n");
    family_write_head(
        &scaffold->family,
        analysis->is_classifier ? label_printf("$%.*s.classes", (int)strcspn(judges, ","), judges).text : "1",
        text);
    write_scores(analysis, "classifier", judges);
    write_recipe(encoder, rows - llround(holdout * (double)rows));
    return true;
}

/* The outputs of the checkpoint's own classifier; none if it has no such head. */
typedef struct {
    StringVec labels;
    bool is_one_class; /* as opposed to amounts, or a yes or no for each label */
} OwnHead;

static bool read_own_head(Scaffold *scaffold, OwnHead *head, Error *error)
{
    Json *config;
    if (!repository_read_json(scaffold->pretrained, "config.json", &config, error))
        return false;
    const char *class = json_as_text(json_item(json_member(config, "architectures"), 0));
    const char *problem = json_as_text(json_member(config, "problem_type"));
    const Json *names = json_member(config, "id2label");
    *head = (OwnHead){0};
    for (int k = 0; class && !strcmp(class, scaffold->family.architecture); k++) {
        const char *name = json_as_text(json_member(names, label_printf("%d", k).text));
        if (!name && (json_holds_object(names) || k == 2))
            break;
        vec_push(&scaffold->arena, &head->labels,
                 name ? arena_string(&scaffold->arena, name) : arena_printf(&scaffold->arena, "LABEL_%d", k));
    }
    head->is_one_class =
        head->labels.count > 1 && (!problem || !strcmp(problem, "single_label_classification"));
    json_free(config);
    return true;
}

static void write_predictor(Encoder *encoder, const OwnHead *head, const char *path)
{
    Scaffold *scaffold = encoder->scaffold;
    Text *text = &scaffold->text;
    int count = head->labels.count;
    scaffold->only_predicts = true;
    text_printf(text,
                "# Gives %s of %s for each text.\n# To train on a column, start again with --target.\n#\n"
                "#   dfrun predict %s --data %s --to %s\n\n",
                count ? "the answer" : "the embedding", yaml_comment(scaffold, scaffold->pretrained->source),
                yaml_comment(scaffold, scaffold->destination), yaml_comment(scaffold, path),
                count ? "predictions.csv" : "embeddings.npy");
    choose_context(encoder, count ? scaffold->family.max_positions : encoder->pooling.max_length);
    write_start(encoder, NULL);
    if (head->is_one_class) {
        text_printf(text, "  label: {classes: [");
        for (int k = 0; k < count; k++)
            text_printf(text, "%s%s", k ? ", " : "", yaml_text(scaffold, head->labels.items[k]));
        text_printf(text, "]}\n");
    }
    /* The table has no such label, so it is named only to say how tables are written. */
    if (!head->is_one_class || *encoder->analysis.source_keys)
        text_printf(text, "\ndata:\n  eval: {csv: %s%s}\n", yaml_path(scaffold, path),
                    encoder->analysis.source_keys);
    write_trunk(encoder);
    if (count) {
        text_printf(text, "  # The model's own head:\n");
        family_write_head(&scaffold->family, label_printf("%d", count).text, text);
    }
    if (head->is_one_class)
        text_printf(text, "  - {op: cross_entropy, in: [classifier, label]}\n  - {op: accuracy, in: "
                          "[classifier, label]}\n");
    else if (count)
        text_printf(text, "\noutputs: [classifier] # logits or amounts: %s\n",
                    yaml_comment(scaffold, list_names(head->labels).text));
    else
        text_printf(text, "\noutputs: [%s]\n", EMBEDDING_NODE);
    add_note(scaffold->notes, NOTE_INFO, "the model gives %s; to train a new head, give --target COLUMN",
             count ? "what its own head has learned" : "embeddings");
}

bool write_table_tuning(Scaffold *scaffold, Error *error)
{
    Encoder encoder = {scaffold};
    OwnHead head;
    const InitOptions *flags = scaffold->flags;
    if (flags->task && !scaffold->target)
        return fail(error, STATUS_USAGE, "--task says what a target holds; name that with --target COLUMN");
    if ((flags->weight || flags->latest || flags->groups || flags->at_random) && !scaffold->target)
        return fail(error, STATUS_USAGE, "weights and holdouts are for training; add --target COLUMN");
    if (!analyse_target(scaffold, &encoder.analysis, error) || !read_own_head(scaffold, &head, error) ||
        !find_text_columns(&encoder.analysis, &encoder.columns, error))
        return false;
    if (!family_read_pooling(scaffold->pretrained, &scaffold->family, &encoder.pooling, error)) {
        if (!scaffold->target && !head.labels.count)
            return false;
        add_note(scaffold->notes, NOTE_INFO, "%s, so the model has no such node", error->message);
        encoder.pooling.block = NULL;
    }
    if (encoder.columns.left_out.count)
        add_note(scaffold->notes, NOTE_INFO,
                 "the encoder reads %s, and leaves out %s; for another, give --text COLUMN",
                 list_names(encoder.columns.names).text, list_names(encoder.columns.left_out).text);
    const char *path = scaffold->data ? scaffold->data : "data.csv";
    if (scaffold->target)
        return write_trainable(&encoder, path, error);
    write_predictor(&encoder, &head, path);
    return true;
}
