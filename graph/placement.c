#include "graph/placement.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static struct {
    Label names[DEVICE_KIND_COUNT];
    int count;
    DeviceCatalog catalog;
} kinds = {{{"cpu"}, {"cuda"}, {"opencl"}}, .count = DEVICE_FIRST_PLUGIN};

const char *const strategy_names[] = {[STRATEGY_AUTO] = "auto",
                                      [STRATEGY_DATA] = "data",
                                      [STRATEGY_PIPELINE] = "pipeline",
                                      [STRATEGY_SHARDED] = "sharded",
                                      NULL};

int device_kind_count(void)
{
    return kinds.count;
}

int device_kind_find(const char *name)
{
    for (int kind = 0; kind < kinds.count; kind++)
        if (!strcmp(name, kinds.names[kind].text))
            return kind;
    return strcmp(name, "gpu") ? NONE : DEVICE_CUDA;
}

void device_kind_add(const char *name)
{
    if (device_kind_find(name) == NONE && strcmp(name, "all") != 0 && kinds.count < DEVICE_KIND_COUNT)
        kinds.names[kinds.count++] = label_printf("%s", name);
}

void set_device_catalog(DeviceCatalog catalog)
{
    kinds.catalog = catalog;
}

bool kind_runs_every_layer(DeviceKind kind)
{
    return !kinds.catalog.layers_of || !kinds.catalog.layers_of(kind);
}

bool kind_is_shipped(DeviceKind kind)
{
    return kind == DEVICE_CPU || kind_is_shipped_gpu(kind);
}

bool kind_is_shipped_gpu(DeviceKind kind)
{
    return kind == DEVICE_CUDA || kind == DEVICE_OPENCL;
}

bool kind_runs_layer(DeviceKind kind, const char *op)
{
    if (kind_runs_every_layer(kind))
        return true;
    const char *const *layer = kinds.catalog.layers_of(kind);
    while (*layer && strcmp(*layer, op) != 0)
        layer++;
    return *layer != NULL;
}

DeviceNameVec device_names_copy(Arena *arena, DeviceNameVec names)
{
    DeviceNameVec copy = {0};
    vec_each (const DeviceName, name, names)
        vec_push(arena, &copy, (DeviceName){name->place, name->weight, .is_all = name->is_all});
    return copy;
}

DeviceNameVec spell_out_devices(Arena *arena, DeviceNameVec names)
{
    DeviceNameVec spelt = {0};
    vec_each (const DeviceName, name, names) {
        int gpus = name->is_all && kinds.catalog.count_gpus ? kinds.catalog.count_gpus() : 0;
        for (int index = 0; index < gpus; index++)
            vec_push(arena, &spelt, (DeviceName){{NONE, DEVICE_CUDA, index}, 1, false, name->span});
        vec_push(arena, &spelt,
                 name->is_all ? (DeviceName){{NONE, DEVICE_CPU, 0}, 1, false, name->span} : *name);
    }
    return spelt;
}

const char *device_kind_name(DeviceKind kind)
{
    return (int)kind < kinds.count ? kinds.names[kind].text : "device";
}

Label format_device(Place place)
{
    return label_printf("%s:%d", device_kind_name(place.kind), place.index);
}

Label format_place(Place place, int ranks)
{
    return ranks > 1 ? label_printf("%d/%s", place.rank, format_device(place).text) : format_device(place);
}

Label format_device_name(DeviceName name, int ranks)
{
    Label place = format_place(name.place, name.place.rank == NONE ? 1 : ranks);
    return name.weight == 1 ? place : label_printf("%s*%.15g", place.text, name.weight);
}

int compare_places(const void *a, const void *b)
{
    const Place *left = a, *right = b;
    if (left->rank != right->rank)
        return left->rank - right->rank;
    return left->kind != right->kind ? (int)left->kind - (int)right->kind : left->index - right->index;
}

/* Reads digits, if there are any. */
static bool take_number(const char **at, long *number)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    *number = strtol(*at, &end, 10);
    *at = end;
    return true;
}

static bool take(const char **at, char wanted)
{
    bool is_there = **at == wanted;
    *at += is_there;
    return is_there;
}

bool device_kind_parse(const char *word, Span span, DeviceKind *kind, Error *error)
{
    int found = device_kind_find(word);
    if (found != NONE) {
        *kind = (DeviceKind)found;
        return true;
    }
    int letters = (int)strcspn(word, "0123456789");
    if (word[letters] && device_kind_find(label_printf("%.*s", letters, word).text) != NONE)
        return fail_at(error, span, "there is no kind of device '%s'; did you mean '%.*s:%s'?", word, letters,
                       word, word + letters);
    Suggestion suggestion = {.wrong = word};
    for (int k = 0; k < kinds.count; k++)
        suggest(&suggestion, kinds.names[k].text);
    suggest(&suggestion, "gpu");
    return fail_at(error, span, "there is no kind of device '%s'%s", word,
                   *suggestion.best.text
                       ? did_you_mean(&suggestion).text
                       : "; use cpu, cuda or opencl, or put its plugin in DFRUN_PLUGIN_PATH");
}

bool device_name_parse(const char *text, Span span, DeviceName *name, Error *error)
{
    *name = (DeviceName){.place.rank = NONE, .weight = 1, .span = span, .is_all = !strcmp(text, "all")};
    if (name->is_all)
        return true;
    const char *at = text;
    long rank = NONE, index = 0;
    bool is_well_formed = !take_number(&at, &rank) || take(&at, '/');
    size_t length = strcspn(at, ":*/, ");
    Label word = label_printf("%.*s", (int)length, at);
    at += length;
    is_well_formed = is_well_formed && length && (!take(&at, ':') || take_number(&at, &index));
    if (is_well_formed && take(&at, '*')) {
        char *end;
        name->weight = strtod(at, &end);
        at = end;
    }
    if (!is_well_formed || *at)
        return fail_at(error, span,
                       "'%s' is not a device; write [RANK/]KIND[:INDEX][*WEIGHT], such as cpu:0 or 1/cuda:0",
                       text);
    if (!(name->weight > 0 && name->weight <= 1e9))
        return fail_at(error, span, "the weight in '%s' must be a number above 0 and at most 1e9", text);
    if (rank >= MAX_RANKS || index > MAX_DEVICE_INDEX)
        return fail_at(error, span, "'%s' is past the limit of %d ranks and %d devices of a kind", text,
                       MAX_RANKS, MAX_DEVICE_INDEX + 1);
    name->place.rank = (int)rank;
    name->place.index = (int)index;
    return device_kind_parse(word.text, span, &name->place.kind, error);
}

bool shares_equal(ShareVec a, ShareVec b)
{
    for (int k = 0; k < a.count && a.count == b.count; k++)
        if (a.items[k].place != b.items[k].place || a.items[k].weight != b.items[k].weight ||
            !ints_equal(a.items[k].members, b.items[k].members))
            return false;
    return a.count == b.count;
}
