/* A group's prologue and epilogue, for its anchor's lowering. Call these after adding the anchor's loop. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* Points `slot` at the anchor's input 0, and returns the prologue that writes it, or NULL. */
const FormulaJob *attach_prologue(Lowering *lowering, void *slot);
/* Points `slot` at where `node` is to put its result, and returns the epilogue that reads it, or NULL. A
 * result that nothing else reads goes where the epilogue's first result will replace it. */
const FormulaJob *attach_epilogue(Lowering *lowering, void *slot, const Node *node);

/* Once all is attached: offers the memory of an input that is read for the last time. The kernel's first
 * `count` pointers are the inputs of `node`, which writes the first buffer. */
void allow_in_place(Lowering *lowering, const Node *node, int count);
