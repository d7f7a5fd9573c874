#include "formats/weights_names.h"

#include <fnmatch.h>
#include <string.h>

/* Each one costs a pass over all names. */
enum { MOST_PREFIXES_TRIED = 32 };

/* TensorFlow's, in the first BERT files; and PEFT's for a layer that it has wrapped. */
static const struct {
    const char *ending, *usual;
} spellings[] = {
    {"LayerNorm.gamma", "LayerNorm.weight"},
    {"LayerNorm.beta", "LayerNorm.bias"},
    {"base_layer.weight", "weight"},
    {"base_layer.bias", "bias"},
};

/* Counters, masks and tables that PyTorch's modules keep. */
#define BUFFERS "?(*.)@(num_batches_tracked|rotary_emb.inv_freq|attn.bias|attn.masked_bias)"
#define PRETRAINING_HEADS "@(cls|?(*.)pooler|vocab_@(transform|layer_norm|projector)).*"

typedef struct {
    const Net *net;
    const Safetensors *file;
    const char *dropped, *added;
} Naming;

/* Gives the tensor of the net, or NONE. */
static int find_state(Naming naming, const char *name, bool *is_owner)
{
    size_t dropped = strlen(naming.dropped), length = strlen(name);
    size_t begin = strncmp(name, naming.dropped, dropped) == 0 ? dropped : 0, end = length;
    const char *ending = "";
    for (int k = 0; k < COUNT_OF(spellings) && net_find_state(naming.net, name + begin) == NONE; k++) {
        size_t size = strlen(spellings[k].ending);
        if (length - begin >= size && !strcmp(name + length - size, spellings[k].ending)) {
            end = length - size;
            ending = spellings[k].usual;
        }
    }
    Text text = {0};
    text_printf(&text, "%s%.*s%s", naming.added, (int)(end - begin), name + begin, ending);
    const char *wanted = text_string(&text);
    if (net_find_state(naming.net, wanted) == NONE)
        wanted += strlen(naming.added);
    int state = net_find_state(naming.net, wanted);
    *is_owner = state != NONE && !strcmp(wanted, naming.net->state.items[state].name);
    text_free(&text);
    return state;
}

static int count_known(Naming naming)
{
    int known = 0;
    bool is_owner;
    for (int k = 0; k < safetensors_count(naming.file); k++)
        known += find_state(naming, safetensors_tensor(naming.file, k)->name, &is_owner) != NONE;
    return known;
}

/* "", and then each that all of the file's names carry. Wrappers such as DistributedDataParallel add those.
 */
static StringVec common_prefixes(Arena *arena, const Safetensors *file)
{
    const char *first = safetensors_tensor(file, 0)->name;
    size_t common = strlen(first);
    for (int k = 1; k < safetensors_count(file); k++)
        while (strncmp(first, safetensors_tensor(file, k)->name, common) != 0)
            common--;
    StringVec prefixes = {0};
    vec_push(arena, &prefixes, "");
    for (size_t k = 0; k < common && prefixes.count < MOST_PREFIXES_TRIED; k++)
        if (first[k] == '.')
            vec_push(arena, &prefixes, arena_copy(arena, first, k + 1));
    return prefixes;
}

/* Adds "bert." for "bert.pooler.weight", once. A layer's own name is no prefix. */
static void add_first_part(Arena *arena, StringVec *prefixes, const char *name)
{
    const char *dot = strchr(name, '.');
    if (!dot || !strchr(dot + 1, '.') || prefixes->count == MOST_PREFIXES_TRIED)
        return;
    vec_each (const char *, prefix, *prefixes)
        if (!strncmp(*prefix, name, dot + 1 - name))
            return;
    vec_push(arena, prefixes, arena_copy(arena, name, dot + 1 - name));
}

typedef struct {
    Naming naming;
    int known;
} BestNaming;

/* Takes the candidate that leaves the most names known. Of two that do equally well, neither is safe. */
static void try_prefixes(BestNaming *best, Naming naming, StringVec candidates, bool are_added)
{
    BestNaming before = *best;
    vec_each (const char *, prefix, candidates) {
        *(are_added ? &naming.added : &naming.dropped) = *prefix;
        int known = count_known(naming);
        if (known > best->known)
            *best = (BestNaming){naming, known};
        else if (known == best->known)
            best->naming = before.naming;
    }
    best->known = count_known(best->naming);
}

/* transformers puts a model's trunk under a prefix once it has a head, so that may be on either side. */
static Naming choose_naming(Arena *arena, const Net *net, const Safetensors *file, bool is_base)
{
    StringVec common = common_prefixes(arena, file), of_net = {0}, of_file = {0};
    BestNaming best = {{net, file, "", ""}, NONE};
    vec_each (const char *, prefix, common) {
        Naming naming = {net, file, *prefix, ""};
        int known = count_known(naming);
        if (known > best.known)
            best = (BestNaming){naming, known};
    }
    if (best.known >= min_i64(safetensors_count(file), net->state.count))
        return best.naming;
    vec_each (const StateTensor, tensor, net->state)
        add_first_part(arena, &of_net, tensor->name);
    vec_each (const char *, prefix, common)
        try_prefixes(&best, (Naming){net, file, *prefix, ""}, of_net, true);
    for (int k = 0; k < safetensors_count(file) && (is_base || !best.known); k++)
        add_first_part(arena, &of_file, safetensors_tensor(file, k)->name);
    try_prefixes(&best, (Naming){net, file, "", ""}, of_file, false);
    return best.naming;
}

static bool is_expected_extra(const StoredTensor *stored, bool is_base)
{
    return strchr("IU", *stored->dtype) || !strcmp(stored->dtype, "BOOL") ||
           !fnmatch(BUFFERS, stored->name, FNM_EXTMATCH) ||
           (is_base && !fnmatch(PRETRAINING_HEADS, stored->name, FNM_EXTMATCH));
}

/* A shared tensor may be stored under any of its names, or several; its owner's name wins. */
NameMatch match_names(Arena *arena, const Net *net, const Safetensors *file, bool is_base)
{
    NameMatch match = {arena_new(arena, const StoredTensor *, net->state.count), .dropped = "", .added = ""};
    if (!file || !safetensors_count(file))
        return match;
    Naming naming = choose_naming(arena, net, file, is_base);
    match.dropped = naming.dropped;
    match.added = naming.added;
    for (int k = 0; k < safetensors_count(file); k++) {
        const StoredTensor *stored = safetensors_tensor(file, k);
        bool is_owner;
        int state = find_state(naming, stored->name, &is_owner);
        if (state != NONE && (!match.stored[state] || is_owner)) {
            match.found += !match.stored[state];
            match.stored[state] = stored;
        } else if (state == NONE && !is_expected_extra(stored, is_base)) {
            vec_push(arena, &match.extras, stored->name);
        }
    }
    return match;
}
