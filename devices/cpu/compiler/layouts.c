/* Which layout each value is in, and the reorders between them.
 *
 * A value takes the layout that its writer gives it, unless it must be plain. State takes the layout that
 * its first kernel asks for, unless that has padding or is narrow: so its size never changes, and an
 * optimizer can treat it as flat. Padding always holds zeros. */
#include "devices/cpu/compiler/compiler.h"
#include "devices/program.h"

static Buffer *buffer_at(const Compiler *compiler, BufferId id)
{
    return &compiler->program->buffers.items[id];
}

static int *version_of(const Compiler *compiler, ValueId value)
{
    return &compiler->values[value_root(compiler->block, value)].version;
}

static size_t stored_bytes(const Compiler *compiler, ValueId value, Layout layout)
{
    return layout == PLAIN ? value_bytes(&compiler->block->values.items[value])
                           : layout_bytes(compiler->context->library, layout);
}

static bool is_narrow(const Compiler *compiler, Layout layout)
{
    return layout != PLAIN && layout_is_narrow(compiler->context->library, layout);
}

int64_t stored_elements(const Compiler *compiler, ValueId value, Layout layout)
{
    size_t size =
        is_narrow(compiler, layout) ? sizeof(uint16_t) : type_size(compiler->block->values.items[value].type);
    return (int64_t)(stored_bytes(compiler, value, layout) / size);
}

static bool has_padding(const Compiler *compiler, ValueId value, Layout layout)
{
    return stored_elements(compiler, value, layout) != stored_elements(compiler, value, PLAIN);
}

Layout current_layout(const Compiler *compiler, ValueId value)
{
    const StateLayout *state = buffer_at(compiler, value)->state;
    return state ? (Layout)state->layout : compiler->values[value].layout;
}

Layout shared_layout(const Draft *draft, const Node *node, int count, bool allows_padding)
{
    for (int k = 0; k < count; k++) {
        Layout layout = current_layout(draft->compiler, node->in.items[k]);
        if (layout != PLAIN && (allows_padding || !has_padding(draft->compiler, node->in.items[k], layout)))
            return layout;
    }
    return PLAIN;
}

Layout adopt_layout(Draft *draft, int count, bool allows_padding)
{
    Layout layout = shared_layout(draft, draft->node, count, allows_padding);
    narrow_if(draft, is_narrow(draft->compiler, layout));
    return layout;
}

Layout image_layout(const Draft *draft, Shape shape)
{
    return blocked_layout(draft->compiler->context->library, shape, draft->is_narrow);
}

static void settle_state(Compiler *compiler, ValueId value, Layout wish)
{
    StateLayout *state = buffer_at(compiler, value)->state;
    if (state && !state->is_settled) {
        state->is_settled = true;
        state->layout = has_padding(compiler, value, wish) || is_narrow(compiler, wish) ? PLAIN : wish;
    }
}

void suggest_layout(Draft *draft, ValueId state, Layout layout)
{
    settle_state(draft->compiler, state, layout);
}

static void draft_reorder(Draft *draft, Copy from, Copy to)
{
    Compiler *compiler = draft->compiler;
    read_buffer(draft, &draft->code->operands[OPERAND_X], from.buffer);
    write_buffer(draft, &draft->code->operands[OPERAND_Y], to.buffer);
    if (check_headroom(compiler->error))
        use_primitive(draft,
                      library_reorder(compiler->context->library, from.layout, to.layout, compiler->error));
    else
        compiler->has_failed = true;
}

static Copy new_copy(Compiler *compiler, ValueId value, Layout layout)
{
    BufferId buffer = program_add_buffer(compiler->program, stored_bytes(compiler, value, layout));
    Copy copy = {layout, buffer, *version_of(compiler, value)};
    vec_push(compiler->arena, &compiler->values[value].copies, copy);
    return copy;
}

static void add_reorder_kernel(Compiler *compiler, const Chain *chain, Copy from, Copy to)
{
    Draft draft = draft_begin(compiler, chain, "reorder");
    draft_reorder(&draft, from, to);
    Program *program = compiler->program;
    vec_push(program->arena, &program->kernels, draft.kernel);
}

static void reorder(Compiler *compiler, const Chain *chain, ValueId value, Copy from, Copy to)
{
    if (!layouts_meet(compiler->context->library, from.layout, to.layout)) {
        Copy plain = new_copy(compiler, value, PLAIN);
        add_reorder_kernel(compiler, chain, from, plain);
        from = plain;
    }
    add_reorder_kernel(compiler, chain, from, to);
}

static Copy own_copy(const Compiler *compiler, ValueId value)
{
    return (Copy){current_layout(compiler, value), value, *version_of(compiler, value)};
}

static BufferId buffer_in(Draft *draft, ValueId value, Layout layout)
{
    Compiler *compiler = draft->compiler;
    settle_state(compiler, value, layout);
    Copy own = own_copy(compiler, value);
    if (own.layout == layout)
        return value;
    vec_each (const Copy, copy, compiler->values[value].copies)
        if (copy->layout == layout && copy->version == own.version)
            return copy->buffer;
    Copy copy = new_copy(compiler, value, layout);
    reorder(compiler, draft->chain, value, own, copy);
    return copy.buffer;
}

BufferId take(Draft *draft, void *slot, const Node *node, int input, Layout layout)
{
    if (input >= node->in.count)
        return NONE;
    BufferId buffer = buffer_in(draft, node->in.items[input], layout);
    read_buffer(draft, slot, buffer);
    return buffer;
}

/* Whether the back end may choose where and how the value lies. */
static bool is_private(const Compiler *compiler, ValueId value)
{
    const Buffer *buffer = buffer_at(compiler, value);
    return !buffer->must_be_plain && !buffer->state;
}

static BufferId write_value(Draft *draft, void *slot, ValueId value, Layout layout)
{
    Compiler *compiler = draft->compiler;
    ++*version_of(compiler, value);
    settle_state(compiler, value, layout);
    if (is_private(compiler, value)) {
        compiler->values[value].layout = layout;
        buffer_at(compiler, value)->bytes = stored_bytes(compiler, value, layout);
    }
    BufferId buffer = value;
    if (current_layout(compiler, value) != layout) {
        Delivery delivery = {value, new_copy(compiler, value, layout)};
        vec_push(compiler->arena, &draft->deliveries, delivery);
        buffer = delivery.made.buffer;
    }
    write_buffer(draft, slot, buffer);
    return buffer;
}

void deliver(Compiler *compiler, const Chain *chain, const Delivery *delivery)
{
    reorder(compiler, chain, delivery->value, delivery->made, own_copy(compiler, delivery->value));
}

BufferId give(Draft *draft, void *slot, const Node *node, int output, Layout layout)
{
    return output < node->out.count ? write_value(draft, slot, node->out.items[output], layout) : NONE;
}

void change(Draft *draft, void *slot, const Node *node, int input, Layout layout)
{
    Compiler *compiler = draft->compiler;
    ValueId value = node->in.items[input];
    BufferId buffer = take(draft, slot, node, input, layout);
    write_buffer(draft, slot, buffer);
    ++*version_of(compiler, value);
    if (buffer != value)
        vec_push(compiler->arena, &draft->deliveries,
                 (Delivery){value, {.layout = layout, .buffer = buffer}});
}

/* Whether only this chain has yet to read the value. Readers keep their order, as it is written again. */
static bool is_spent(const Draft *draft, ValueId value)
{
    const Compiler *compiler = draft->compiler;
    vec_each (const int, reader, compiler->values[value].readers)
        if (compiler->chains[*reader]->stand > draft->chain->stand)
            return false;
    return is_private(compiler, value) && !compiler->values[value].is_aliased;
}

void give_over(Draft *draft, void *slot, const Node *node, ValueId spent, Layout layout)
{
    Compiler *compiler = draft->compiler;
    ValueId value = node->out.items[0];
    give(draft, slot, node, 0, layout);
    if (is_private(compiler, value) && is_spent(draft, spent) && current_layout(compiler, spent) == layout)
        buffer_at(compiler, value)->base = spent;
}

static void draft_copy(Draft *draft, Layout layout)
{
    const Node *node = draft->node;
    MapJob *job = new_job(draft, MapJob);
    take(draft, &job->first, node, 0, layout);
    give(draft, &job->out, node, 0, layout);
    narrow_if(draft, is_narrow(draft->compiler, layout));
    int64_t words = (int64_t)(stored_bytes(draft->compiler, node->in.items[0], layout) /
                              (draft->is_narrow ? sizeof(uint16_t) : sizeof(float)));
    add_flat_stage(draft, draft->loops->copy, job, words, words);
}

void pass_on(Draft *draft, Layout layout)
{
    Compiler *compiler = draft->compiler;
    ValueId from = draft->node->in.items[0], to = draft->node->out.items[0];
    if (buffer_at(compiler, to)->must_be_plain)
        layout = PLAIN;
    BufferId source = buffer_in(draft, from, layout);
    size_t offset = 0;
    const Buffer *root = buffer_at(compiler, program_root(compiler->program, source, &offset));
    Buffer *target = buffer_at(compiler, to);
    /* State changes under an alias, and a view has its place already. */
    if (root->state || target->state || target->base != NONE) {
        draft_copy(draft, layout);
        return;
    }
    target->base = source;
    target->bytes = stored_bytes(compiler, to, layout);
    compiler->values[to].layout = layout;
    compiler->values[to].is_aliased = compiler->values[from].is_aliased = true;
}

void draft_renaming(Draft *draft)
{
    const Node *node = draft->node;
    bool keeps_shape = shape_equal(input_shape(draft, node, 0), output_shape(draft, node, 0));
    pass_on(draft, keeps_shape ? shared_layout(draft, node, 1, true) : PLAIN);
}

void draft_assign(Draft *draft)
{
    Compiler *compiler = draft->compiler;
    ValueId from = draft->node->in.items[0], to = draft->node->out.items[0];
    settle_state(compiler, from, PLAIN);
    settle_state(compiler, to, PLAIN);
    Copy source = own_copy(compiler, from), target = own_copy(compiler, to);
    if (source.layout == target.layout ||
        !layouts_meet(compiler->context->library, source.layout, target.layout)) {
        draft_copy(draft, target.layout);
        return;
    }
    ++*version_of(compiler, to);
    draft_reorder(draft, source, target);
}
