/* Decoding with a KV cache, as a rewrite of a net. If all its ops work position by position, but for causal
 * attention, rope and positional_embedding, a step needs only the new positions of one text: attention keeps
 * the keys and values of the earlier ones in state. */
#pragma once

#include "graph/net.h"
#include "graph/recipe.h"

/* A language model's ends. */
typedef struct {
    ValueId logits;
    int tokens, positions, segments; /* inputs; the last two may be NONE */
} TextPorts;

/* What makes a net one that decodes. */
struct Decoding {
    TextPorts ports;
    /* The keys, then the values, of each attention. They follow the net's tensors in the table of state. */
    StateVec caches;
};

/* Whether the logits can be computed so. It goes by a list of what is known to be safe; `obstacle` is then
 * the first node that is not on it. */
bool net_can_decode(const Net *net, const Recipe *recipe, TextPorts ports, const char **obstacle);
/* For such a net: how many positions it can tell apart, which may be more than its window has. */
int64_t net_most_positions(const Net *net, TextPorts ports);

/* Sets net->decoding, with room for `capacity` positions. It comes before the blueprint. */
void net_add_caches(Net *net, const Recipe *recipe, TextPorts ports, int64_t capacity);

/* In place of decompose_net: a step that takes `length` new positions. It keeps the net's ValueIds. Its one
 * input has the index of the tokens, and is I32[1, 2 · length]: the tokens, then their positions. */
Block decoding_step(Arena *arena, const Net *net, const Recipe *recipe, int64_t length);

/* For this folder: the net decomposed, and by value whether the logits are computed from it. */
Block decompose_for_logits(Arena *arena, const Net *net, const Recipe *recipe, ValueId logits,
                           bool **is_needed);
bool is_attention(const Node *node);
