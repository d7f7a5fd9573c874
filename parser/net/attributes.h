/* The keys of a node that say how its op behaves. All that is known of an op comes from its descriptor. */
#pragma once

#include "graph/net.h"
#include "parser/values/values.h"

/* The attribute of this name that users may write, or NULL. */
const Attribute *public_attribute(const Op *op, const char *name);

/* Whether PyTorch asks for this, where the shape rules and the planner work it out. */
bool is_inferred_attribute(const char *name);

NumberType attribute_number_type(const Attribute *attribute);

/* Fills `call`'s settings and their spans from the node's mapping. The spans live in `scratch`. */
bool read_attributes(Reader *reader, Term node, Arena *scratch, LayerCall *call);

/* `init` is one of the words, or a mapping with one of the keys. Both lists end with NULL. */
extern const char *const init_words[], *const init_keys[];
/* `key` is an index into init_keys. */
NumberType init_number_type(int key);
/* A null leaves `init` alone. */
bool read_init(Reader *reader, Term term, Init *init);
