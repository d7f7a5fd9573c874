/* Layout propagation: a lowering attaches each operand in the layout that it wants, and reorder kernels are
 * inserted where the value is in another.
 *
 * A value takes the layout that its writer gives it, unless it must be plain. State takes the layout that
 * its first kernel asks for, unless that has padding or holds bf16: so its size never changes, and an
 * optimizer can treat it as flat. Padding always holds zeros. */
#pragma once

#include "devices/cpu/compiler/lowering.h"

/* A buffer with the value in this layout: its own, a copy that is still current, or a new reorder's
 * result. */
BufferId buffer_in(Lowering *lowering, ValueId value, Layout layout);
/* Each points `slot` at an operand of the node, in the given layout. If the node has no such operand, they do
 * nothing and return NONE. */
BufferId attach_input(Lowering *lowering, void *slot, const Node *node, int input, Layout layout);
BufferId attach_output(Lowering *lowering, void *slot, const Node *node, int output, Layout layout);
/* For state that the kernel both reads and writes. */
void attach_in_place(Lowering *lowering, void *slot, const Node *node, int input, Layout layout);
/* Attaches output 0, in the memory of `reused` if this group is the last to read that. */
void attach_output_reusing(Lowering *lowering, void *slot, const Node *node, ValueId reused, Layout layout);
/* Whether a later group reads the value, under this name. */
bool is_read_later(const Lowering *lowering, ValueId value);
/* After lowering_end: reorders the results that were written in another layout than their values'. */
void add_write_backs(const Lowering *lowering);

/* Both give output 0 the elements of input 0. This one makes it an alias, with no kernel, where it can. */
void alias_or_copy(Lowering *lowering, Layout layout);
/* This one always moves them, from the input's own layout to the output's. */
void copy_or_reorder(Lowering *lowering);

Layout current_layout(const Compiler *compiler, ValueId value);
/* The first layout other than PLAIN among the node's first `count` inputs, or else PLAIN. */
Layout first_blocked_layout(const Lowering *lowering, const Node *node, int count, bool allows_padding);
/* The same for the anchor, and sets is_bf16 if that layout holds bf16. */
Layout adopt_layout(Lowering *lowering, int count, bool allows_padding);
/* For state that has no layout yet. */
void suggest_layout(Lowering *lowering, ValueId state, Layout layout);
/* The blocked image of jobs.h, in the lowering's precision. */
Layout image_layout(const Lowering *lowering, Shape shape);
/* With padding. */
int64_t stored_elements(const Compiler *compiler, ValueId value, Layout layout);
