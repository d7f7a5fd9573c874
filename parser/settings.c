/* Reads back what a model gives to a block or a var. */
#include <string.h>

#include "parser/definition.h"

/* The first node of the net's own list that calls the block. */
static bool find_call(Reader *reader, Term root, const char *block, Term *call)
{
    Term net = term_member(root, "net");
    for (int k = 0; term_follow(reader, &net) && k < list_length(net); k++) {
        *call = list_item(net, k);
        const char *op;
        if (term_follow(reader, call) &&
            read_text(reader, call->tree->kind == TREE_SCALAR ? *call : term_member(*call, "op"), &op) &&
            !strcmp(op, block))
            return true;
    }
    return false;
}

bool model_calls_block(Model *model, const char *block)
{
    Error ignored;
    Reader reader = reader_make(model, NULL, &ignored);
    Term call;
    return find_call(&reader, root_term(model), block, &call);
}

static const char *spell_value(Reader *reader, Term term)
{
    NumberVec numbers;
    bool truth;
    const char *text = "";
    if (read_numbers(reader, term, (NumberType){0}, &numbers)) {
        for (int k = 0; k < numbers.count; k++)
            text = arena_printf(reader->arena, "%s%s%.15g", text, k ? ", " : "", numbers.items[k]);
        return numbers.count == 1 ? text : arena_printf(reader->arena, "[%s]", text);
    }
    if (read_boolean(reader, term, &truth))
        return truth ? "1" : "0";
    return read_text(reader, term, &text) ? text : NULL;
}

const char *model_setting(Model *model, const char *block, const char *name)
{
    Error ignored;
    Reader reader = reader_make(model, NULL, &ignored);
    Term root = root_term(model), call;
    Scope *scope = root.scope;
    if (block) {
        int index = map_get(&model->definition->block_index, block);
        if (index == NONE || !find_call(&reader, root, block, &call))
            return NULL;
        const BlockDefinition *definition = &model->definition->blocks.items[index];
        scope = arena_new(&model->arena, Scope, 1);
        *scope = (Scope){&definition->argument_index, .count = definition->arguments->entries.count,
                         .outer = root.scope};
        scope->variables = arena_new(&model->arena, Variable, scope->count);
        if (!bind_arguments(&reader, definition, call, scope))
            return NULL;
    }
    int index = map_get(scope->index, name);
    return index == NONE ? NULL : spell_value(&reader, scope->variables[index].term);
}
