#include "graph/placement.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    DeviceKind kind;
} kinds[] = {{"cpu", DEVICE_CPU}, {"cuda", DEVICE_CUDA}, {"opencl", DEVICE_OPENCL}, {"gpu", DEVICE_CUDA}};

const char *device_kind_name(DeviceKind kind)
{
    return kinds[kind].name;
}

Label format_device(Place place)
{
    return label_printf("%s:%d", device_kind_name(place.kind), place.index);
}

Label format_place(Place place, int ranks)
{
    return ranks > 1 ? label_printf("%d/%s", place.rank, format_device(place).text) : format_device(place);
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

static bool find_kind(const char *word, Span span, DeviceKind *kind, Error *error)
{
    Suggestion suggestion = {.wrong = word};
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        *kind = kinds[k].kind;
        if (!strcmp(word, kinds[k].name))
            return true;
        suggest(&suggestion, kinds[k].name);
    }
    return fail_at(error, span, "there is no kind of device '%s'%s", word,
                   *suggestion.best.text ? did_you_mean(&suggestion).text : "; use cpu, cuda or opencl");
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
    return find_kind(word.text, span, &name->place.kind, error);
}
