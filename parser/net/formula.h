/* The `value` of a `formula` node. */
#pragma once

#include "parser/net/naming.h"

/* Finds the nodes that it names, which become the call's inputs, and sets the attribute to a text that stands
 * alone: "a, b: a + 0.5 * exp(b)". Checkpoints keep that text, so its spelling must not change. */
bool read_formula(Names *names, const NodeList *list, Term node, LayerCall *call);

/* NULL unless the op takes its inputs from a formula. */
const Attribute *formula_attribute(const Op *op);
