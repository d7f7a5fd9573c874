/* The compatibility check of --resume. A run's identity is what it must share with its checkpoint: the net,
 * the inputs, the recipe and the data.
 *
 * It is a flat JSON object of strings. It is stored, so its spelling is part of the checkpoint format.
 * Whatever has its default is left out, which lets later versions add keys and attributes. */
#pragma once

#include "base/json.h"
#include "run/setup.h"

/* Blocks while it reads the open datasets. The caller frees the result. */
Json *identity_of(const Setup *setup, bool is_format1);

/* Fails with what changed: STATUS_FILE if only the data did, else STATUS_USAGE. */
bool identities_match(const Json *saved, const Json *current, const char *path, Error *error);

/* Each layer's op and attributes, by name. The caller frees the result. */
Json *identity_of_layers(const Net *net);

/* Parts of an identity's lines. `skipped` is an attribute to leave out. */
void describe_attributes(Text *text, const Node *node, const char *skipped);
Label fingerprint_rows(const Dataset *dataset, bool is_format1);
