/* How an encoder's tokens become one embedding: as sentence-transformers' modules.json says, or else as their
 * mean. */
#pragma once

#include "formats/huggingface/family.h"

/* The node that family_write_pooling ends in. */
#define EMBEDDING_NODE "embedding"

typedef struct {
    const char *block; /* of configs/blocks/pooling.yaml */
    bool normalizes;
    int64_t max_length; /* in tokens: where the original cuts a text */
} Pooling;

/* Refuses by name any other module or setting that would change an embedding (STATUS_FILE). Blocks. */
bool family_read_pooling(const Repository *repository, const Family *family, Pooling *pooling, Error *error);

/* Appends nodes, to go after the trunk's. */
void family_write_pooling(const Family *family, const Pooling *pooling, Text *text);
