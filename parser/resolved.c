#include "parser/resolved.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yaml.h>

#include "base/file.h"
#include "parser/definition.h"

/* The keys of a split of `data` under which every value is a path. */
static const char *const path_keys[] = {"arrays", "csv",   "images",   "text",
                                        "tokens", "jsonl", "pictures", "masks"};

typedef struct {
    Reader reader;
    const char *current_folder;
    yaml_emitter_t yaml;
    bool has_failed; /* later events are dropped, so that callers need not check each one */
} ModelWriter;

static int append_output(void *out, unsigned char *bytes, size_t size)
{
    text_append(out, bytes, size);
    return 1;
}

/* Takes the event, if `is_made`. */
static void emit(ModelWriter *writer, int is_made, yaml_event_t *event)
{
    if (writer->has_failed) {
        if (is_made)
            yaml_event_delete(event);
        return;
    }
    if (is_made && yaml_emitter_emit(&writer->yaml, event))
        return;
    writer->has_failed = true;
    error_set(writer->reader.error, STATUS_FILE, "%s",
              is_made ? writer->yaml.problem : "a path or a name in it is not UTF-8, which YAML needs");
}

/* The emitter adds the quotes that YAML's syntax needs; `is_quoted` is for those that change the meaning. */
static void write_scalar(ModelWriter *writer, const char *text, bool is_quoted)
{
    yaml_event_t event;
    emit(writer,
         yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, (int)strlen(text), true, true,
                                      is_quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE),
         &event);
}

static void write_word(ModelWriter *writer, const char *word)
{
    write_scalar(writer, word, false);
}

/* Text that was already evaluated, so its dollar signs are no variables. */
static void write_literal(ModelWriter *writer, const char *text)
{
    Text escaped = {0};
    for (const char *at = text; *at; at++)
        text_append(&escaped, *at == '$' ? "$$" : at, *at == '$' ? 2 : 1);
    write_scalar(writer, text_string(&escaped), true);
    text_free(&escaped);
}

static void open_collection(ModelWriter *writer, TreeKind kind, bool is_flow)
{
    yaml_event_t event;
    emit(writer,
         kind == TREE_LIST
             ? yaml_sequence_start_event_initialize(
                   &event, NULL, NULL, true, is_flow ? YAML_FLOW_SEQUENCE_STYLE : YAML_ANY_SEQUENCE_STYLE)
             : yaml_mapping_start_event_initialize(
                   &event, NULL, NULL, true, is_flow ? YAML_FLOW_MAPPING_STYLE : YAML_ANY_MAPPING_STYLE),
         &event);
}

static void close_collection(ModelWriter *writer, TreeKind kind)
{
    yaml_event_t event;
    emit(writer,
         kind == TREE_LIST ? yaml_sequence_end_event_initialize(&event)
                           : yaml_mapping_end_event_initialize(&event),
         &event);
}

typedef void TermWriter(ModelWriter *writer, Term term);

static bool is_collection(Term term)
{
    return term.tree->kind == TREE_LIST || term.tree->kind == TREE_MAPPING;
}

static void write_entries(ModelWriter *writer, Term collection, bool is_flow, TermWriter *write_value)
{
    open_collection(writer, collection.tree->kind, is_flow);
    for (int k = 0; k < collection.tree->entries.count; k++) {
        const Tree *key = collection.tree->entries.items[k].key;
        if (key)
            write_scalar(writer, key->text, key->is_quoted || !key->size);
        write_value(writer, term_entry(collection, k));
    }
    close_collection(writer, collection.tree->kind);
}

static void write_as_given(ModelWriter *writer, Term term)
{
    const Tree *tree = term.tree;
    if (is_collection(term))
        write_entries(writer, term, tree->is_flow, write_as_given);
    else if (tree->kind == TREE_NULL)
        write_word(writer, tree->size ? tree->text : "null");
    else
        write_scalar(writer, tree->text, tree->is_quoted);
}

/* The model was read before, so following a variable again succeeds. */
static Term followed(ModelWriter *writer, Term term)
{
    writer->has_failed = writer->has_failed || !term_follow(&writer->reader, &term);
    return term;
}

/* A path that is absolute keeps its variables, so that --set can still move it. */
static void write_paths(ModelWriter *writer, Term given)
{
    Term term = followed(writer, given);
    Interpolated interpolated;
    const char *path;
    if (is_collection(term))
        write_entries(writer, term, false, write_paths);
    else if (term_is_null(term) ||
             (term_interpolate(&writer->reader, term, &interpolated) && *interpolated.text == '/'))
        write_as_given(writer, given);
    else if (read_path(&writer->reader, term, &path))
        write_literal(writer, path_join(writer->reader.arena, writer->current_folder, path));
    else
        writer->has_failed = true;
}

static void write_source_key(ModelWriter *writer, Term term)
{
    bool holds_paths = false;
    for (int k = 0; k < COUNT_OF(path_keys); k++)
        holds_paths |= !strcmp(term.key, path_keys[k]);
    if (holds_paths)
        write_paths(writer, term);
    else
        write_as_given(writer, term);
}

static void write_mapping(ModelWriter *writer, Term given, TermWriter *write_value)
{
    Term term = followed(writer, given);
    if (is_collection(term))
        write_entries(writer, term, false, write_value);
    else
        write_as_given(writer, given);
}

static void write_split(ModelWriter *writer, Term split)
{
    write_mapping(writer, split, write_source_key);
}

static void write_member(ModelWriter *writer, const char *key, const Tree *tree)
{
    if (tree->kind == TREE_NULL)
        return;
    write_word(writer, key);
    write_as_given(writer, term_make(tree, NULL, key));
}

static void write_block_inputs(ModelWriter *writer, const char *key, const BlockDefinition *block, int begin,
                               int end)
{
    if (begin == end)
        return;
    write_word(writer, key);
    open_collection(writer, TREE_LIST, true);
    for (int k = begin; k < end; k++)
        write_word(writer, block->inputs.items[k]);
    close_collection(writer, TREE_LIST);
}

static void write_blocks(ModelWriter *writer, const Definition *definition)
{
    if (!definition->blocks.count)
        return;
    write_word(writer, "blocks");
    open_collection(writer, TREE_MAPPING, false);
    vec_each (const BlockDefinition, block, definition->blocks) {
        write_word(writer, block->name);
        open_collection(writer, TREE_MAPPING, false);
        write_member(writer, "args", block->arguments);
        write_block_inputs(writer, "inputs", block, 0, block->required_inputs);
        write_block_inputs(writer, "optional_inputs", block, block->required_inputs, block->inputs.count);
        write_member(writer, "requires", block->requirements);
        write_member(writer, "net", block->net);
        close_collection(writer, TREE_MAPPING);
    }
    close_collection(writer, TREE_MAPPING);
}

static void write_devices(ModelWriter *writer, const char *key, DeviceNameVec names, int ranks)
{
    write_word(writer, key);
    open_collection(writer, TREE_LIST, true);
    vec_each (const DeviceName, name, names)
        write_word(writer, format_device_name(*name, ranks).text);
    close_collection(writer, TREE_LIST);
}

static void write_unless_one(ModelWriter *writer, const char *key, int number)
{
    if (number <= 1)
        return;
    write_word(writer, key);
    write_word(writer, label_printf("%d", number).text);
}

static void write_choice(ModelWriter *writer, const Placement *placement, int ranks)
{
    write_word(writer, "stages");
    open_collection(writer, TREE_MAPPING, false);
    vec_each (const PipelineStage, stage, placement->stages)
        write_devices(writer, stage->first.text, stage->devices, ranks);
    close_collection(writer, TREE_MAPPING);
    write_devices(writer, "chosen_among", placement->chosen_among, ranks);
    write_unless_one(writer, "chosen_tensor_parallel", placement->chosen_tensor_parallel);
    write_unless_one(writer, "chosen_microbatches", placement->chosen_microbatches);
    if (placement->shards_state) {
        write_word(writer, "chosen_sharded");
        write_word(writer, "true");
    }
}

static void write_placement(ModelWriter *writer, Term given, const Placement *placement,
                            ResolvedPlacement choices)
{
    write_word(writer, "placement");
    open_collection(writer, TREE_MAPPING, false);
    if (placement->cluster) {
        write_devices(writer, "devices", placement->devices, choices.ranks);
    } else {
        write_word(writer, "devices");
        if (placement->devices.count)
            write_as_given(writer, term_member(given, "devices"));
        else
            write_word(writer, "cpu:0");
    }
    write_word(writer, "strategy");
    write_word(writer, strategy_names[placement->strategy]);
    write_member(writer, "tensor_parallel", term_member(given, "tensor_parallel").tree);
    write_member(writer, "recompute", term_member(given, "recompute").tree);
    write_member(writer, "pin", term_member(given, "pin").tree);
    write_unless_one(writer, "ranks", choices.ranks);
    write_member(writer, "memory_limit", term_member(given, "memory_limit").tree);
    if (choices.has_chosen_stages)
        write_choice(writer, placement, choices.ranks);
    else if (!placement->chosen_among.count)
        write_member(writer, "stages", term_member(given, "stages").tree);
    close_collection(writer, TREE_MAPPING);
}

static void mark_vars(const Definition *definition, const Tree *vars, const Tree *tree, bool *is_used)
{
    const char *text = tree->kind == TREE_SCALAR ? tree->text : "";
    for (const char *at = strchr(text, '$'); at; at = strchr(at + 1, '$')) {
        int var = map_get_bytes(&definition->var_index, at + 1, word_length(at + 1));
        if (var != NONE && !is_used[var]) {
            is_used[var] = true;
            mark_vars(definition, vars, vars->entries.items[var].value, is_used);
        }
    }
    vec_each (const Entry, entry, tree->entries)
        mark_vars(definition, vars, entry->value, is_used);
}

/* The others, which may hold private paths, keep only their names, so that --set still finds them. */
static void write_vars_of_net(ModelWriter *writer, const Definition *definition, Term root)
{
    static const char *const sections[] = {"inputs", "net", "outputs"};
    Term vars = term_member(root, "vars");
    bool *is_used = arena_new(writer->reader.arena, bool, vars.tree->entries.count);
    for (int k = 0; k < COUNT_OF(sections); k++)
        mark_vars(definition, vars.tree, term_member(root, sections[k]).tree, is_used);
    vec_each (const BlockDefinition, block, definition->blocks) {
        mark_vars(definition, vars.tree, block->arguments, is_used);
        mark_vars(definition, vars.tree, block->requirements, is_used);
        mark_vars(definition, vars.tree, block->net, is_used);
    }
    write_word(writer, "vars");
    open_collection(writer, TREE_MAPPING, false);
    for (int k = 0; k < vars.tree->entries.count; k++) {
        write_scalar(writer, vars.tree->entries.items[k].key->text,
                     vars.tree->entries.items[k].key->is_quoted);
        if (is_used[k])
            write_as_given(writer, term_entry(vars, k));
        else
            write_word(writer, "null");
    }
    close_collection(writer, TREE_MAPPING);
}

/* Keeps the fact that the data is a table, which decides some inputs' shapes. */
static void write_placeholder_table(ModelWriter *writer)
{
    write_word(writer, "data");
    open_collection(writer, TREE_MAPPING, true);
    write_word(writer, "train");
    open_collection(writer, TREE_MAPPING, true);
    write_word(writer, "csv");
    write_word(writer, "table");
    close_collection(writer, TREE_MAPPING);
    close_collection(writer, TREE_MAPPING);
}

static void write_patterns(ModelWriter *writer, const char *key, PatternVec patterns)
{
    if (!patterns.count)
        return;
    write_word(writer, key);
    open_collection(writer, TREE_LIST, true);
    vec_each (const Pattern, pattern, patterns)
        write_literal(writer, pattern->text);
    close_collection(writer, TREE_LIST);
}

static void write_pretrained(ModelWriter *writer, const Pretrained *pretrained)
{
    if (!pretrained->source)
        return;
    write_word(writer, "pretrained");
    open_collection(writer, TREE_MAPPING, true);
    write_word(writer, "from");
    const char *source = pretrained->source;
    if (pretrained->is_folder)
        source = path_join(writer->reader.arena, writer->current_folder,
                           strncmp(source, "./", 2) == 0 ? source + 1 + strspn(source + 1, "/") : source);
    write_literal(writer, source);
    if (pretrained->revision) {
        write_word(writer, "revision");
        write_literal(writer, pretrained->revision);
    }
    write_patterns(writer, "reinit", pretrained->reinit);
    write_patterns(writer, "changes", pretrained->changes);
    close_collection(writer, TREE_MAPPING);
}

/* Of the recipe, only this changes the net. */
static void write_lora(ModelWriter *writer, const Lora *lora)
{
    if (!lora->rank)
        return;
    write_word(writer, "train");
    open_collection(writer, TREE_MAPPING, true);
    write_word(writer, "lora");
    open_collection(writer, TREE_MAPPING, true);
    const char *const keys[] = {"rank", "alpha", "dropout"};
    const double numbers[] = {(double)lora->rank, lora->alpha, lora->dropout};
    for (int k = 0; k < COUNT_OF(keys); k++) {
        write_word(writer, keys[k]);
        write_word(writer, label_printf("%.17g", numbers[k]).text);
    }
    write_patterns(writer, "targets", lora->targets);
    close_collection(writer, TREE_MAPPING);
    close_collection(writer, TREE_MAPPING);
}

static void write_net(ModelWriter *writer, Model *model)
{
    Term root = root_term(model);
    open_collection(writer, TREE_MAPPING, false);
    write_word(writer, "dfrun");
    write_word(writer, label_printf("%d", LANGUAGE_VERSION).text);
    write_vars_of_net(writer, model->definition, root);
    write_member(writer, "inputs", term_member(root, "inputs").tree);
    if (reads_table(&model->data))
        write_placeholder_table(writer);
    write_blocks(writer, model->definition);
    write_member(writer, "net", term_member(root, "net").tree);
    write_member(writer, "outputs", term_member(root, "outputs").tree);
    write_lora(writer, &model->recipe.lora);
    close_collection(writer, TREE_MAPPING);
}

static void write_model(ModelWriter *writer, Model *model, ResolvedPlacement choices)
{
    Term root = root_term(model);
    open_collection(writer, TREE_MAPPING, false);
    write_word(writer, "dfrun");
    write_word(writer, label_printf("%d", LANGUAGE_VERSION).text);
    write_word(writer, "name");
    write_literal(writer, model->name);
    write_pretrained(writer, &model->pretrained);
    write_member(writer, "vars", term_member(root, "vars").tree);
    write_member(writer, "inputs", term_member(root, "inputs").tree);
    write_word(writer, "data");
    write_mapping(writer, term_member(root, "data"), write_split);
    write_blocks(writer, model->definition);
    write_member(writer, "net", term_member(root, "net").tree);
    write_member(writer, "outputs", term_member(root, "outputs").tree);
    write_member(writer, "train", term_member(root, "train").tree);
    write_placement(writer, followed(writer, term_member(root, "placement")), &model->placement, choices);
    close_collection(writer, TREE_MAPPING);
}

/* Without choices, only the net. */
static bool write_document(ModelWriter *writer, Model *model, const ResolvedPlacement *choices, Text *out)
{
    yaml_event_t event;
    if (!yaml_emitter_initialize(&writer->yaml))
        return fail(writer->reader.error, STATUS_DEVICE, "out of memory");
    yaml_emitter_set_output(&writer->yaml, append_output, out);
    yaml_emitter_set_unicode(&writer->yaml, true);
    yaml_emitter_set_width(&writer->yaml, -1);
    emit(writer, yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING), &event);
    emit(writer, yaml_document_start_event_initialize(&event, NULL, NULL, NULL, true), &event);
    if (choices)
        write_model(writer, model, *choices);
    else
        write_net(writer, model);
    emit(writer, yaml_document_end_event_initialize(&event, true), &event);
    emit(writer, yaml_stream_end_event_initialize(&event), &event);
    yaml_emitter_delete(&writer->yaml);
    return !writer->has_failed;
}

bool model_write_resolved(Model *model, ResolvedPlacement choices, Text *out, Error *error)
{
    char *current_folder = getcwd(NULL, 0);
    if (!current_folder)
        return fail(error, STATUS_FILE, "cannot tell the current folder: %s", strerror(errno));
    ModelWriter writer = {reader_make(model, NULL, error), .current_folder = current_folder};
    text_printf(out, RESOLVED_HEADING);
    bool ok = write_document(&writer, model, &choices, out);
    free(current_folder);
    return ok;
}

bool model_write_net(Model *model, Text *out, Error *error)
{
    return write_document(&(ModelWriter){.reader = reader_make(model, NULL, error)}, model, NULL, out);
}
