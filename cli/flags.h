/* Every flag, and what it does to the options. Parsing, --help and the completions all read this table. */
#pragma once

#include "cli/options.h"

typedef struct Flag Flag;

struct Flag {
    const char *name;
    const char *value_name; /* NULL for a switch; starts with '[' if it may be left out, and with
                             * "[=" if it is then never the next argument */
    unsigned commands;      /* a bit for each CommandId */
    bool (*take)(Options *options, const Flag *flag, const char *value, Error *error);
    size_t offset;   /* of the field that it sets */
    const char *key; /* of the model, for a flag that is short for --set */
    const char *help;
};

extern const Flag flags[];
extern const int flag_count;
