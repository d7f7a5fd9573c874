#include "graph/elementwise.h"

#include "graph/builder.h"
#include "graph/formula/parse.h"

bool node_is_elementwise(const Node *node)
{
    const Op *op = node->op;
    return op == &op_map || op->forward_op || (op->formula && node->in.count == op->min_inputs);
}

/* A gradient op reads dy, and whichever of x and y the derivative needs. */
static Formula gradient_op_formula(Arena *arena, const Node *node)
{
    Formula forward = formula_from(arena, (FormulaSource){node->op->forward_op->formula, .node = node});
    Formula gradient = formula_gradient(&forward, 1);
    return formula_trimmed(&gradient, &VALUES(0, 1, 2), 1);
}

Formula node_formula(Arena *arena, const Node *node)
{
    if (node->op->forward_op)
        return gradient_op_formula(arena, node);
    if (node->op->formula)
        return formula_from(arena, (FormulaSource){node->op->formula, .node = node});
    return formula_decode(arena, node_setting(node, "program"));
}

IntVec reduce_terms(const Node *node)
{
    return (IntVec){node->in.items, node->in.count - (node_flag(node, "has_valid_rows") ? 1 : 0), 0};
}

Setting *formula_settings(Arena *arena, const Op *op, const Formula *formula)
{
    Setting *settings = op_default_settings(arena, op);
    settings[op_attribute_index(op, "program")] = formula_encode(arena, formula);
    return settings;
}

Setting *program_settings(Builder *builder, const Op *op, const char *format, ...)
{
    Arena scratch = {0};
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_vprintf(&scratch, format, arguments);
    va_end(arguments);
    const Node *node = builder->source.op ? &builder->source : NULL;
    Formula formula = formula_from(&scratch, (FormulaSource){text, node, builder->is_training});
    Setting *settings = formula_settings(builder->block->arena, op, &formula);
    arena_free(&scratch);
    return settings;
}

/* Emits some results of a gradient's formula, reading dy and only what else they need. */
static void emit_part(Builder *builder, const Node *node, const Op *op, Formula gradient, IntVec in,
                      IntVec out)
{
    Formula part = formula_trimmed(&gradient, &in, 1);
    if (node->op->gradient_op && in.count == 2)
        emit(builder, node->op->gradient_op, node->settings, in, out);
    else
        emit(builder, op, formula_settings(builder->block->arena, op, &part), in, out);
}

/* The inputs that have the result's shape share one `map`. Each that is broadcast gets a `reduce` of its own,
 * so that its terms are never stored. Nothing is saved: what the derivative needs is computed again. */
void elementwise_gradient(Builder *builder, const Node *node, ValueId dy, ValueId *dx)
{
    Arena scratch = {0};
    Formula forward = node_formula(&scratch, node);
    Formula gradient = formula_gradient(&forward, node->in.count);
    InstructionId unchanged = formula_input(&gradient, 0);
    IntVec in = ints_copy(&scratch, &dy, 1), mapped = {0}, terms = gradient.results, mapped_terms = {0};
    vec_each (const int, input, node->in)
        vec_push(&scratch, &in, *input);
    vec_push(&scratch, &in, node->out.items[0]);

    for (int k = 0; k < node->in.count; k++) {
        if (!builder->wanted[k])
            continue;
        Value input = builder_value(builder, node->in.items[k]);
        bool is_broadcast =
            input.kind != VALUE_ROWS || !shape_equal(input.shape, builder_value(builder, dy).shape);
        if (!is_broadcast && terms.items[k] == unchanged) {
            dx[k] = dy;
            continue;
        }
        dx[k] = new_gradient(builder, node->in.items[k]);
        if (is_broadcast) {
            gradient.results = (IntVec){&terms.items[k], 1, 0};
            emit_part(builder, node, &op_reduce, gradient, in, VALUES(dx[k]));
        } else {
            vec_push(&scratch, &mapped_terms, terms.items[k]);
            vec_push(&scratch, &mapped, dx[k]);
        }
    }
    gradient.results = mapped_terms;
    if (mapped.count)
        emit_part(builder, node, &op_map, gradient, in, mapped);
    arena_free(&scratch);
}
