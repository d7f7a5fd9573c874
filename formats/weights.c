#include "formats/weights.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/initial_values.h"

enum { MOST_MISMATCHES_SHOWN = 12, MOST_EXTRAS_SHOWN = 4, MOST_NODES_SUGGESTED = 4 };

struct Weights {
    Arena arena;
    const Net *net;
    uint64_t seed;
    const char *path;
    const Safetensors *file;
    const StoredTensor **stored; /* for each tensor of the state; NULL: it is drawn */
};

static bool check_pattern(const Net *net, const Pattern *pattern, Error *error)
{
    vec_each (const StateTensor, tensor, net->state)
        if (pattern_matches(pattern->text, tensor->name))
            return true;
    vec_each (const Node, node, net->block.nodes)
        for (int k = 0; node->name && pattern_matches(pattern->text, node->name) && k < net->state.count; k++)
            if (ints_find(node->in, net->state.items[k].value) != NONE)
                return fail_at(
                    error, pattern->span,
                    "'%s' shares '%s', which goes by its first owner's name; give --reinit that name",
                    node->name, net->state.items[k].name);
    Suggestion suggestion = {.wrong = pattern->text};
    vec_each (const StateTensor, tensor, net->state)
        suggest_with_prefixes(&suggestion, tensor->name);
    return fail_at(error, pattern->span, "--reinit '%s' matches no parameter%s", pattern->text,
                   did_you_mean(&suggestion).text);
}

/* How many of the file's names the net knows once `length` characters are dropped; NONE unless those are
 * the same in all names. */
static int count_known(const Weights *weights, size_t length)
{
    int known = 0;
    for (int k = 0; k < safetensors_count(weights->file); k++) {
        const char *name = safetensors_tensor(weights->file, k)->name;
        if (strncmp(name, safetensors_tensor(weights->file, 0)->name, length) != 0)
            return NONE;
        known += net_find_state(weights->net, name + length) != NONE;
    }
    return known;
}

/* Wrappers such as DistributedDataParallel put their own name before all others. Of the prefixes that all
 * names carry, the one to drop is the shortest that leaves the most names known. Returns its length. */
static size_t choose_prefix(const Weights *weights, const Notes *notes)
{
    if (!safetensors_count(weights->file))
        return 0;
    const char *first = safetensors_tensor(weights->file, 0)->name;
    size_t best = 0;
    int most = count_known(weights, 0), known = 0;
    for (const char *dot = strchr(first, '.'); dot && known != NONE; dot = strchr(dot + 1, '.')) {
        known = count_known(weights, dot + 1 - first);
        if (known > most) {
            most = known;
            best = dot + 1 - first;
        }
    }
    if (best)
        add_note(notes, NOTE_INFO, "every name in %s starts with '%.*s', which is dropped", weights->path,
                 (int)best, first);
    return best;
}

/* PyTorch's batch norm keeps this counter, which nothing here needs. */
static bool is_batch_counter(const char *name)
{
    const char *dot = strrchr(name, '.');
    return !strcmp(dot ? dot + 1 : name, "num_batches_tracked");
}

static void note_extras(const Weights *weights, StringVec extras, const Notes *notes)
{
    Text list = {0};
    for (int k = 0; k < min_i64(extras.count, MOST_EXTRAS_SHOWN); k++)
        text_printf(&list, "%s%s", k ? ", " : "", extras.items[k]);
    if (extras.count > MOST_EXTRAS_SHOWN)
        text_printf(&list, " and %d more", extras.count - MOST_EXTRAS_SHOWN);
    if (extras.count)
        add_note(notes, NOTE_INFO, "%s has %d extra tensor%s that the net does not use: %s", weights->path,
                 extras.count, plural(extras.count), list.bytes);
    text_free(&list);
}

/* A shared tensor may be stored under any of its names, or several; its owner's name wins. */
static void match_names(Weights *weights, const Notes *notes)
{
    size_t prefix = choose_prefix(weights, notes);
    StringVec extras = {0};
    for (int k = 0; k < safetensors_count(weights->file); k++) {
        const StoredTensor *stored = safetensors_tensor(weights->file, k);
        const char *name = stored->name + prefix;
        int state = net_find_state(weights->net, name);
        if (state != NONE &&
            (!weights->stored[state] || !strcmp(name, weights->net->state.items[state].name)))
            weights->stored[state] = stored;
        else if (state == NONE && !is_batch_counter(name))
            vec_push(&weights->arena, &extras, stored->name);
    }
    note_extras(weights, extras, notes);
}

static void describe_mismatch(const StateTensor *tensor, const StoredTensor *stored, Error *error)
{
    Label wanted = format_shape(tensor->shape);
    if (!stored)
        error_add_line(error, "%s: the net has %s, the file has none", tensor->name, wanted.text);
    else if (!stored_is_float(stored))
        error_add_line(error, "%s: the net has floats %s, the file has %s %s", tensor->name, wanted.text,
                       stored->dtype, format_shape(stored->shape).text);
    else
        error_add_line(error, "%s: the net has %s, the file has %s", tensor->name, wanted.text,
                       format_shape(stored->shape).text);
}

/* The part of a tensor's name that is its node's. */
static int node_length(const char *name)
{
    const char *dot = strrchr(name, '.');
    return (int)(dot ? (size_t)(dot - name) : strlen(name));
}

/* "fc,head": the nodes of the misfits, or only the first if there are many. */
static const char *list_nodes(Arena *arena, const StateTensor *state, IntVec mismatches)
{
    StringVec nodes = {0};
    for (int k = 0; k < mismatches.count; k++) {
        const char *name = state[mismatches.items[k]].name,
                   *node = arena_copy(arena, name, node_length(name));
        if (!k || strcmp(node, vec_last(nodes)) != 0)
            vec_push(arena, &nodes, node);
    }
    const char *list = "";
    for (int k = 0; k < (nodes.count <= MOST_NODES_SUGGESTED ? nodes.count : 1); k++)
        list = arena_printf(arena, "%s%s%s", list, k ? "," : "", nodes.items[k]);
    return list;
}

static bool report_mismatches(Weights *weights, IntVec mismatches, bool is_init, Error *error)
{
    const StateTensor *state = weights->net->state.items;
    error_set(
        error, STATUS_FILE, "%s does not fit the net: %d tensor%s missing or different; %s --reinit %s",
        weights->path, mismatches.count, mismatches.count == 1 ? " is" : "s are",
        is_init
            ? "to draw new values for a layer, name it:"
            : "use the model file that these weights were trained with, or train from them with --init and",
        list_nodes(&weights->arena, state, mismatches));
    for (int k = 0; k < min_i64(mismatches.count, MOST_MISMATCHES_SHOWN); k++)
        describe_mismatch(&state[mismatches.items[k]], weights->stored[mismatches.items[k]], error);
    if (mismatches.count > MOST_MISMATCHES_SHOWN)
        error_add_line(error, "and %d more", mismatches.count - MOST_MISMATCHES_SHOWN);
    return false;
}

/* Leading sizes of 1 move no element, and PyTorch's modules add them to broadcast over the batch. */
static bool shapes_fit(Shape a, Shape b)
{
    return shape_equal(shape_padded(a, MAX_RANK), shape_padded(b, MAX_RANK));
}

static const StoredTensor *with_shape(Arena *arena, const StoredTensor *stored, Shape shape)
{
    StoredTensor *view = arena_copy(arena, stored, sizeof *stored);
    view->shape = shape;
    return view;
}

/* Leaves in `stored` only what is to be read. */
static bool check_fit(Weights *weights, const WeightsOptions *options, Error *error)
{
    IntVec mismatches = {0};
    for (int k = 0; k < weights->net->state.count; k++) {
        const StateTensor *tensor = &weights->net->state.items[k];
        const StoredTensor *stored = weights->stored[k];
        if ((options->needed && !options->needed[k]) || any_pattern_matches(options->reinit, tensor->name))
            weights->stored[k] = NULL;
        else if (!stored || !stored_is_float(stored) || !shapes_fit(stored->shape, tensor->shape))
            vec_push(&weights->arena, &mismatches, k);
        else
            weights->stored[k] = with_shape(&weights->arena, stored, tensor->shape);
    }
    return !mismatches.count || report_mismatches(weights, mismatches, options->is_init, error);
}

static bool check_finite(const Weights *weights, bool is_init, Error *error)
{
    for (int k = 0; k < weights->net->state.count; k++) {
        int64_t wrong = weights->stored[k] ? stored_find_not_finite(weights->stored[k]) : NONE;
        if (wrong != NONE)
            return fail(error, STATUS_FILE, "%s: element %s of '%s' is not finite; use other weights%s",
                        weights->path, format_count(wrong).text, weights->stored[k]->name,
                        is_init ? ", or draw new values for it with --reinit" : "");
    }
    return true;
}

Safetensors *weights_file_open(Arena *arena, const char *given, const char **path, Error *error)
{
    bool is_folder = path_is_folder(given);
    *path = is_folder ? path_join(arena, given, WEIGHTS_FILE_NAME) : arena_string(arena, given);
    if (!is_folder || path_exists(*path))
        return safetensors_open(*path, error);
    error_set(error, STATUS_FILE, "the folder %s has no %s; give a run's folder, or a safetensors file",
              given, WEIGHTS_FILE_NAME);
    return NULL;
}

static bool match_file(Weights *weights, const WeightsOptions *options, Error *error)
{
    weights->file = options->file;
    weights->path = options->path;
    match_names(weights, options->notes);
    return check_fit(weights, options, error) && check_finite(weights, options->is_init, error);
}

Weights *weights_open(const WeightsOptions *options, Error *error)
{
    vec_each (const Pattern, pattern, options->reinit)
        if (!check_pattern(options->net, pattern, error))
            return NULL;
    Weights *weights = allocate(1, sizeof *weights);
    weights->net = options->net;
    weights->seed = options->seed;
    weights->stored = arena_new(&weights->arena, const StoredTensor *, options->net->state.count);
    if (!options->file || match_file(weights, options, error))
        return weights;
    weights_close(weights);
    return NULL;
}

void weights_close(Weights *weights)
{
    if (!weights)
        return;
    arena_free(&weights->arena);
    free(weights);
}

void weights_fill(const Weights *weights, int state, float *destination)
{
    const StateTensor *tensor = &weights->net->state.items[state];
    if (weights->stored[state])
        stored_to_floats(weights->stored[state], destination);
    else
        draw_initial_values(tensor->init, random_key(weights->seed, tensor->name),
                            shape_elements(tensor->shape), destination);
}

const StoredTensor *weights_stored(const Weights *weights, int state)
{
    return weights->stored[state];
}

bool weights_check_unchanged(const Weights *weights, Error *error)
{
    return !weights || safetensors_check_unchanged(weights->file, error);
}

const char *weights_path(const Weights *weights)
{
    return weights->path;
}

const char *weights_metadata(const Weights *weights, const char *key)
{
    return weights->file ? safetensors_metadata(weights->file, key) : NULL;
}
