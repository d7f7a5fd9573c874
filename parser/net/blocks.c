/* The `blocks` section. A block's net is read only where the block is called. */
#include "parser/definition.h"
#include "parser/limits.h"
#include "parser/yaml/source.h"

static const Key block_keys[] = {{.name = "args"},
                                 {.name = "inputs"},
                                 {.name = "optional_inputs"},
                                 {"requires", .item_section = &requirement_section},
                                 {.name = "net"}};
const Section block_section = {"a block", KEYS(block_keys)};

static const Key requirement_keys[] = {{.name = "that"}, {.name = "else"}};
const Section requirement_section = {"a requirement", KEYS(requirement_keys)};

static bool read_arguments(Reader *reader, Term arguments, BlockDefinition *block)
{
    if (!read_mapping(reader, &arguments) || !index_variables(reader, arguments, &block->argument_index))
        return false;
    block->arguments = arguments.tree;
    vec_each (const Entry, entry, arguments.tree->entries)
        if (section_has_key(&node_section, entry->key->text))
            return fail_at(reader->error, entry->key->span,
                           "every node has the key '%s', so an argument needs another name",
                           entry->key->text);
    return true;
}

static void add_input(Arena *arena, BlockDefinition *block, const char *name)
{
    map_put(arena, &block->input_index, name, block->inputs.count);
    vec_push(arena, &block->inputs, name);
}

static bool read_block_inputs(Reader *reader, Term inputs, BlockDefinition *block)
{
    if (!term_follow(reader, &inputs))
        return false;
    for (int k = 0; k < list_length(inputs); k++) {
        const char *name;
        if (!read_name(reader, list_item(inputs, k), &name))
            return false;
        if (map_get(&block->input_index, name) != NONE)
            return fail_on(reader, list_item(inputs, k), "the input '%s' is listed twice; rename one", name);
        add_input(reader->arena, block, name);
    }
    if (!block->inputs.count)
        add_input(reader->arena, block, "x");
    return true;
}

static bool read_block(Reader *reader, const Tree *name, Term term, Definition *definition)
{
    int earlier = map_get(&definition->block_index, name->text);
    if (earlier != NONE)
        return fail_at(reader->error, name->span, "the block '%s' is defined twice, first at %s; rename one",
                       name->text, format_span(definition->blocks.items[earlier].span).text);
    if (term.tree->kind == TREE_LIST)
        return fail_on(reader, term, "the nodes of block '%s' belong under its key 'net'", name->text);
    BlockDefinition block = {.name = name->text, .span = name->span};
    if (!check_name(reader, name->text, name->span) ||
        !reader_spend(reader, 4L * WORK_PER_NODE, name->span) || !read_mapping(reader, &term) ||
        !section_check_keys(reader, &block_section, term) ||
        !read_arguments(reader, term_member(term, "args"), &block) ||
        !read_block_inputs(reader, term_member(term, "inputs"), &block))
        return false;
    block.required_inputs = block.inputs.count;
    if (!read_block_inputs(reader, term_member(term, "optional_inputs"), &block))
        return false;
    block.requirements = term_member(term, "requires").tree;
    block.net = term_member(term, "net").tree;
    if (block.net->kind == TREE_NULL)
        return fail_at(reader->error, name->span, "the block '%s' needs a 'net', its list of nodes",
                       name->text);
    map_put(reader->arena, &definition->block_index, name->text, definition->blocks.count);
    vec_push(reader->arena, &definition->blocks, block);
    return true;
}

bool read_blocks(Reader *reader, Term blocks, Definition *definition)
{
    if (!read_mapping(reader, &blocks))
        return false;
    for (int k = 0; k < blocks.tree->entries.count; k++)
        if (!read_block(reader, blocks.tree->entries.items[k].key, term_entry(blocks, k), definition))
            return false;
    return true;
}

static bool check_requirement(Reader *reader, Term requirement, Term call)
{
    if (!read_mapping(reader, &requirement) || !section_check_keys(reader, &requirement_section, requirement))
        return false;
    Term condition = term_member(requirement, "that"), complaint = term_member(requirement, "else");
    if (term_is_null(condition) || term_is_null(complaint))
        return fail_on(reader, requirement, "a requirement is {that: CONDITION, else: MESSAGE}");
    bool holds;
    const char *message;
    return read_boolean(reader, condition, &holds) &&
           (holds || (read_text(reader, complaint, &message) && fail_on(reader, call, "%s", message)));
}

/* An argument stays in its caller's scope; a default is in the block's, where it may use other arguments. */
bool bind_arguments(Reader *reader, const BlockDefinition *block, Term call, Scope *scope)
{
    for (int k = 0; k < scope->count; k++) {
        Term default_value = term_entry(term_make(block->arguments, scope, ""), k);
        scope->variables[k] = (Variable){.name = default_value.key, .term = default_value};
    }
    for (int k = 0; k < call.tree->entries.count; k++) {
        Term given = term_entry(call, k);
        int index = map_get(scope->index, given.key);
        if (index != NONE && !term_follow(reader, &given))
            return false;
        if (index != NONE && !term_is_null(given))
            scope->variables[index].term = given;
    }
    for (int k = 0; k < scope->count; k++)
        if (term_is_null(scope->variables[k].term))
            return fail_on(reader, call, "block '%s' needs the argument '%s'; write {op: %s, %s: VALUE}",
                           block->name, scope->variables[k].name, block->name, scope->variables[k].name);
    Term requirements = term_make(block->requirements, scope, "requires");
    if (!term_follow(reader, &requirements))
        return false;
    for (int k = 0; k < list_length(requirements); k++)
        if (!reader_spend(reader, WORK_PER_NODE, call.span) ||
            !check_requirement(reader, list_item(requirements, k), call))
            return false;
    return true;
}
