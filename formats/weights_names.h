/* Which tensor of a file is which of a net's. Either may have a prefix that the other lacks, and some names
 * have older spellings. */
#pragma once

#include "formats/safetensors.h"
#include "graph/net.h"

typedef struct {
    const StoredTensor **stored; /* for each tensor of the net's state; NULL: the file lacks it */
    int found;                   /* how many it has */
    StringVec extras;            /* the file's other names, but for those that nothing ever needs */
    const char *dropped, *added; /* prefixes; each may be "" */
} NameMatch;

/* `file` may be NULL. A base is expected to have the heads that it was pretrained with. */
NameMatch match_names(Arena *arena, const Net *net, const Safetensors *file, bool is_base);
