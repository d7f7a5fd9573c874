#include "formats/weights.h"

#include <stdlib.h>
#include <string.h>

#include "formats/adapter.h"
#include "formats/initial_values.h"

enum { MOST_MISMATCHES_SHOWN = 12, MOST_EXTRAS_SHOWN = 4, MOST_NODES_SUGGESTED = 4 };

struct Weights {
    Arena arena;
    WeightsOptions options;
    WeightSource *sources; /* for each tensor of the state */
    uint64_t base_digest;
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

static WeightSource *choose_sources(Arena *arena, const WeightsOptions *options, NameMatch file,
                                    NameMatch base)
{
    WeightSource *sources = arena_new(arena, WeightSource, options->net->state.count);
    for (int k = 0; k < options->net->state.count; k++) {
        const StateTensor *tensor = &options->net->state.items[k];
        if (any_pattern_matches(options->reinit, tensor->name))
            sources[k].origin = ORIGIN_DRAWN;
        else if (file.stored[k])
            sources[k] = (WeightSource){ORIGIN_FILE, file.stored[k]};
        else if (tensor->is_adapter || any_pattern_matches(options->new_layers, tensor->name))
            sources[k].origin = options->is_init ? ORIGIN_DRAWN : ORIGIN_NONE;
        else if (base.stored[k])
            sources[k] = (WeightSource){ORIGIN_BASE, base.stored[k]};
    }
    return sources;
}

WeightSource *weights_locate(Arena *arena, const WeightsOptions *options)
{
    return choose_sources(arena, options, match_names(arena, options->net, options->file, false),
                          match_names(arena, options->net, options->base, true));
}

static void note_extras(const char *path, StringVec extras, const Notes *notes)
{
    Text list = {0};
    for (int k = 0; k < min_i64(extras.count, MOST_EXTRAS_SHOWN); k++)
        text_printf(&list, "%s%s", k ? ", " : "", extras.items[k]);
    if (extras.count > MOST_EXTRAS_SHOWN)
        text_printf(&list, " and %d more", extras.count - MOST_EXTRAS_SHOWN);
    if (extras.count)
        add_note(notes, NOTE_INFO, "%s has %d extra tensor%s that the net does not use: %s", path,
                 extras.count, plural(extras.count), list.bytes);
    text_free(&list);
}

static void note_names(const WeightsOptions *options, NameMatch file, NameMatch base)
{
    if (*file.dropped && strcmp(file.dropped, ADAPTER_PREFIX) != 0)
        add_note(options->notes, NOTE_INFO, "every name taken from %s starts with '%s', which is dropped",
                 options->path, file.dropped);
    if (*file.added)
        add_note(options->notes, NOTE_INFO, "the names in %s lack the net's prefix '%s', which is added",
                 options->path, file.added);
    note_extras(options->path, file.extras, options->notes);
    note_extras(options->base_name, base.extras, options->notes);
}

/* The file that has the tensor, or else the lowest one. */
static const char *name_of_source(const Weights *weights, int state)
{
    const WeightsOptions *options = &weights->options;
    return weights->sources[state].origin == ORIGIN_FILE || !options->base ? options->path
                                                                           : options->base_name;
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

static const char *advise_on_mismatches(Weights *weights, IntVec mismatches)
{
    const WeightsOptions *options = &weights->options;
    const char *nodes = list_nodes(&weights->arena, options->net->state.items, mismatches);
    if (name_of_source(weights, mismatches.items[0]) != options->path)
        return arena_printf(&weights->arena,
                            "make the net as the original is, or name a new layer under 'pretrained': {from: "
                            "SOURCE, reinit: [%s]}",
                            nodes);
    return arena_printf(&weights->arena, "%s --reinit %s",
                        options->is_init
                            ? "to draw new values for a layer, name it:"
                            : "use the model file that these weights were trained with, or train "
                              "from them with --init and",
                        nodes);
}

/* They are all of one file. */
static bool report_mismatches(Weights *weights, IntVec mismatches, Error *error)
{
    const StateTensor *state = weights->options.net->state.items;
    error_set(error, STATUS_FILE, "%s does not fit the net: %d tensor%s missing or different; %s",
              name_of_source(weights, mismatches.items[0]), mismatches.count,
              mismatches.count == 1 ? " is" : "s are", advise_on_mismatches(weights, mismatches));
    for (int k = 0; k < min_i64(mismatches.count, MOST_MISMATCHES_SHOWN); k++)
        describe_mismatch(&state[mismatches.items[k]], weights->sources[mismatches.items[k]].stored, error);
    if (mismatches.count > MOST_MISMATCHES_SHOWN)
        error_add_line(error, "and %d more", mismatches.count - MOST_MISMATCHES_SHOWN);
    return false;
}

static const StoredTensor *with_shape(Arena *arena, const StoredTensor *stored, Shape shape)
{
    StoredTensor *view = arena_copy(arena, stored, sizeof *stored);
    view->shape = shape;
    return view;
}

/* Leaves in `sources` only what is to be read. */
static bool check_fit(Weights *weights, Error *error)
{
    const WeightsOptions *options = &weights->options;
    IntVec mismatches = {0};
    for (int k = 0; k < options->net->state.count; k++) {
        const StateTensor *tensor = &options->net->state.items[k];
        WeightSource *source = &weights->sources[k];
        const StoredTensor *stored = source->stored;
        bool fits = stored && stored_fits(stored, tensor->shape);
        if ((options->needed && !options->needed[k]) || source->origin == ORIGIN_DRAWN ||
            (!fits && options->draws_misfits))
            *source = (WeightSource){ORIGIN_DRAWN, NULL};
        else if (fits)
            source->stored = with_shape(&weights->arena, stored, tensor->shape);
        else if (!stored && any_pattern_matches(options->new_layers, tensor->name))
            return fail(
                error, STATUS_USAGE,
                "'%s' is new (pretrained.reinit), and has not been trained; train the model, and name "
                "the run's folder in its place",
                tensor->name);
        else if (!mismatches.count ||
                 name_of_source(weights, k) == name_of_source(weights, mismatches.items[0]))
            vec_push(&weights->arena, &mismatches, k);
    }
    return !mismatches.count || report_mismatches(weights, mismatches, error);
}

/* One pass over the bytes gives the digest too. Its terms are added up, so their order does not matter. */
static bool check_finite(Weights *weights, Error *error)
{
    const WeightsOptions *options = &weights->options;
    Map digested = {0};
    for (int k = 0; k < options->net->state.count; k++) {
        WeightSource source = weights->sources[k];
        bool digests = options->wants_digest && source.stored && source.origin == ORIGIN_BASE;
        uint64_t digest = 0;
        int64_t wrong = source.stored ? stored_scan(source.stored, digests ? &digest : NULL) : NONE;
        if (wrong != NONE)
            return fail(error, STATUS_FILE, "%s: element %s of '%s' is not finite; use other weights%s",
                        name_of_source(weights, k), format_count(wrong).text, source.stored->name,
                        options->is_init ? ", or draw new values for it with --reinit" : "");
        weights->base_digest += digest;
        if (digests)
            map_put(&weights->arena, &digested, source.stored->name, k);
    }
    for (int k = 0; options->wants_digest && k < safetensors_count(options->base); k++) {
        const StoredTensor *stored = safetensors_tensor(options->base, k);
        uint64_t digest = 0;
        if (map_get(&digested, stored->name) == NONE)
            stored_scan(stored, &digest);
        weights->base_digest += digest;
    }
    return true;
}

static bool match_files(Weights *weights, Error *error)
{
    const WeightsOptions *options = &weights->options;
    NameMatch file = match_names(&weights->arena, options->net, options->file, false);
    NameMatch base = match_names(&weights->arena, options->net, options->base, true);
    if (options->base && file.extras.count && !file.found)
        return fail(
            error, STATUS_FILE,
            "%s has none of the net's tensors, only others such as '%.200s'; give weights of this model",
            options->path, file.extras.items[0]);
    note_names(options, file, base);
    weights->sources = choose_sources(&weights->arena, options, file, base);
    return ((!options->file && !options->base && !options->new_layers.count) || check_fit(weights, error)) &&
           check_finite(weights, error);
}

Weights *weights_open(const WeightsOptions *options, Error *error)
{
    vec_each (const Pattern, pattern, options->reinit)
        if (!check_pattern(options->net, pattern, error))
            return NULL;
    Weights *weights = allocate(1, sizeof *weights);
    weights->options = *options;
    if (match_files(weights, error))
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

void weights_fill_piece(const Weights *weights, Piece piece, float *destination)
{
    const StateTensor *tensor = &weights->options.net->state.items[piece.state];
    if (weights->sources[piece.state].stored)
        stored_read_piece(weights->sources[piece.state].stored, piece, false, destination);
    else
        draw_piece((Draw){tensor->init, random_key(weights->options.seed, tensor->name)}, piece, destination);
}

void weights_fill(const Weights *weights, int state, float *destination)
{
    int64_t count = shape_elements(weights->options.net->state.items[state].shape);
    weights_fill_piece(weights, (Piece){state, .count = count}, destination);
}

const StoredTensor *weights_stored(const Weights *weights, int state)
{
    return weights->sources[state].stored;
}

bool weights_are_from_base(const Weights *weights, int state)
{
    return weights->sources[state].origin == ORIGIN_BASE;
}

uint64_t weights_base_digest(const Weights *weights)
{
    return weights->base_digest;
}

bool weights_check_unchanged(const Weights *weights, Error *error)
{
    return !weights || (safetensors_check_unchanged(weights->options.file, error) &&
                        safetensors_check_unchanged(weights->options.base, error));
}

const char *weights_path(const Weights *weights)
{
    return weights->options.file ? weights->options.path : NULL;
}

const char *weights_metadata(const Weights *weights, const char *key)
{
    return weights->options.file ? safetensors_metadata(weights->options.file, key) : NULL;
}
