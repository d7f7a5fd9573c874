/* Nets of a few nodes, written without the parser. */
#pragma once

#include <criterion/criterion.h>

#include "graph/net.h"
#include "tests/support/scratch.h"

enum { ROWS = 5 };

/* `operands` are separated by spaces, and named a, b, c, … Each is a sample's shape in brackets: "[3,4]" is
 * a float input, "7[3]" an input of 7 classes, and "p[3,4]" a `parameter`. */
Net *net_with(const char *operands);

/* `call` is an op and its attributes: "conv2d kernel_size=3,1 out_channels=2". `inputs` holds one letter for
 * each name: "ab". The result is named `name`. */
LayerCall call_of(const Net *net, const char *name, const char *call, const char *inputs);

/* Fails the test if the net refuses the call. */
const Node *add_call(Net *net, LayerCall call);

/* A net of the operands and one node, named n, that reads them all. NULL, with the error, if it is refused.
 */
Net *try_op(const char *call, const char *operands, Error *error);
