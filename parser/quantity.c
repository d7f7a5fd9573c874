#include "parser/quantity.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    double factor;
} Unit;

typedef struct {
    double prefix_base; /* what a lone K, M, G, T or P counts in; 0: it takes none */
    const Unit *units;  /* ends with a NULL name */
    const char *example;
    double least_bare, most_bare; /* a number outside these has surely lost its unit */
} Dimension;

static const Unit byte_units[] = {{"", 1}, {"B", 1}, {"b", 1}, {0}};
static const Unit rate_units[] = {{"", 1},        {"B/s", 1},   {"bit/s", 0.125}, {"b/s", 0.125},
                                  {"bps", 0.125}, {"FLOPS", 1}, {"FLOP/s", 1},    {0}};
static const Unit time_units[] = {{"", 1},      {"s", 1},          {"ms", 1e-3}, {"us", 1e-6},
                                  {"µs", 1e-6}, {"\u03bcs", 1e-6}, {"ns", 1e-9}, {0}};

/* Moves past "G" or "Gi", and returns what it multiplies by. */
static double take_prefix(const char **at, double base)
{
    static const char prefixes[] = "KMGTP";
    const char *prefix = **at && base > 0 ? strchr(prefixes, toupper((unsigned char)**at)) : NULL;
    if (!prefix)
        return 1;
    ++*at;
    if (**at == 'i') {
        ++*at;
        base = 1024;
    } else if (**at) {
        base = 1000;
    }
    return pow(base, (double)(prefix - prefixes + 1));
}

static bool lacks_unit(const char *text, Dimension dimension)
{
    char *end;
    double number = strtod(text, &end);
    return !end[strspn(end, " ")] && number > 0 &&
           (number < dimension.least_bare || number > dimension.most_bare);
}

static bool parse_quantity(const char *text, Dimension dimension, double *quantity)
{
    char *end;
    double number = strtod(text, &end);
    const char *at = end + strspn(end, " ");
    number *= take_prefix(&at, dimension.prefix_base);
    for (const Unit *unit = dimension.units; unit->name; unit++) {
        *quantity = number * unit->factor;
        if (!strcmp(at, unit->name) && *quantity >= 1e-12 && *quantity <= 1e24)
            return !lacks_unit(text, dimension);
    }
    return false;
}

static bool read_quantity(Reader *reader, Term term, Dimension dimension, double *quantity)
{
    const char *text;
    if (!read_text(reader, term, &text))
        return false;
    if (lacks_unit(text, dimension))
        return fail_on(reader, term, "'%s' needs a unit after %s, as in %s", term.key, text,
                       dimension.example);
    return parse_quantity(text, dimension, quantity) ||
           fail_on(reader, term, "'%s' must be above 0, and written like %s; not '%s'", term.key,
                   dimension.example, text);
}

static const Dimension sizes = {1024, byte_units, "600M or 16GiB", 1e6, INFINITY};

bool parse_bytes(const char *text, double *bytes)
{
    return parse_quantity(text, sizes, bytes);
}

bool parse_duration(const char *text, double *seconds)
{
    /* A longer name comes before one that starts it. */
    static const Unit units[] = {{"ms", 1e-3}, {"us", 1e-6}, {"s", 1}, {"m", 60},
                                 {"h", 3600},  {"d", 86400}, {"", 1}};
    *seconds = 0;
    while (*text == '.' || isdigit((unsigned char)*text)) {
        char *end;
        double number = strtod(text, &end);
        const Unit *unit = units;
        while (strncmp(end, unit->name, strlen(unit->name)) != 0)
            unit++;
        if (end == text || (*end && !*unit->name))
            return false;
        *seconds += number * unit->factor;
        text = end + strlen(unit->name);
    }
    return !*text && *seconds > 0 && isfinite(*seconds);
}

bool field_bytes(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_quantity(reader, term, sizes, field);
}

bool field_rate(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_quantity(reader, term,
                         (Dimension){1000, rate_units, "50T, 25GB/s or 100Gbit/s", 1e6, INFINITY}, field);
}

bool field_seconds(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_quantity(reader, term, (Dimension){0, time_units, "5us or 2ms", 0, 0.01}, field);
}
