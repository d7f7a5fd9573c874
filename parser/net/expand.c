/* Macro expansion: inlines blocks, unrolls `repeat`, evaluates `if`, and hands each op to the net. */
#include <stdlib.h>
#include <string.h>

#include "graph/lora/adapt.h"
#include "parser/limits.h"
#include "parser/net/attributes.h"
#include "parser/net/formula.h"
#include "parser/net/node_entry.h"
#include "parser/yaml/source.h"

/* One copy of a node entry, while it is being expanded. With `outer` they form the call stack. */
typedef struct BlockCall {
    struct BlockCall *outer; /* the call of the block that it is in */
    const NodeEntry *node_entry;
    Term term; /* in a scope that has $i */
    const char *name, *owner;
    DeviceNameVec devices;
    bool has_shared;
    int depth;
} BlockCall;

typedef struct {
    Reader *reader;
    const Definition *definition;
    const Lora *lora;
    Scope *vars;
    Net *net;
    Arena scratch;
    Names names;
    BlockCall *call;      /* the innermost */
    const NodeList *list; /* likewise */
    int ops;
} Expander;

/* Weight sharing: the innermost call whose owner has the tensor decides. Those around it have shared
 * something too. */
static int find_shared(void *context, const char *name)
{
    Expander *expander = context;
    int found = NONE;
    for (BlockCall *call = expander->call; call; call = call->outer) {
        if (!call->owner)
            continue;
        Text counterpart = {0};
        text_printf(&counterpart, "%s%s", call->owner, name + strlen(call->name));
        int state = net_find_state(expander->net, text_string(&counterpart));
        expander->reader->work += (int64_t)counterpart.size;
        text_free(&counterpart);
        call->has_shared |= state != NONE;
        found = found == NONE ? state : found;
    }
    return found;
}

static bool add_layer(Expander *expander, const BlockCall *call, ValueId *result)
{
    Reader *reader = expander->reader;
    const NodeEntry *node_entry = call->node_entry;
    if (expander->ops++ == MAX_OPS)
        return fail_on(reader, call->term, "with this node, the net is past the limit of %s ops",
                       format_count(MAX_OPS).text);
    LayerCall layer = {
        .op = node_entry->op,
        .name = call->name,
        .inputs = node_entry->op->max_inputs ? node_entry->inputs : (IntVec){0},
        .layer = {call->term.span, call->devices, !term_is_null(term_member(call->term, "device"))},
        .find_shared = find_shared,
        .context = expander,
    };
    return read_attributes(reader, call->term, &expander->scratch, &layer) &&
           (!formula_attribute(layer.op) ||
            read_formula(&expander->names, expander->list, call->term, &layer)) &&
           read_init(reader, term_member(call->term, "init"), &layer.init) &&
           net_add_layer(expander->net, &layer, result, reader->error) &&
           net_adapt_layer(expander->net, expander->lora, &layer, result, reader->error);
}

static bool check_block_call(Reader *reader, const BlockCall *call)
{
    const BlockDefinition *block = call->node_entry->block;
    for (const BlockCall *outer = call->outer; outer; outer = outer->outer)
        if (outer->node_entry->block == block)
            return fail_on(reader, call->term, "block '%s' calls itself; %s", block->name,
                           op_find(block->name) ? "rename it to use the op of that name"
                                                : "use 'repeat' for a chain");
    if (call->depth == MAX_NESTING)
        return fail_on(reader, call->term, "blocks nest deeper than the limit of %d", MAX_NESTING);
    int given = call->node_entry->inputs.count, most = block->inputs.count;
    if (given < block->required_inputs || given > most)
        return fail_on(
            reader, call->term,
            "block '%s' takes %s%d input%s, not %d; list them under 'in', and name them under its 'inputs'",
            block->name,
            block->required_inputs < most ? label_printf("%d to ", block->required_inputs).text : "", most,
            plural(most), given);
    Term init = term_member(call->term, "init");
    return term_is_null(init) ||
           fail_on(reader, init, "'init' is for one op, not a block; pass it in as an argument");
}

static bool expand_list(Expander *expander, const NodeList *list, Term nodes, ValueId *last);

static bool call_block(Expander *expander, const BlockCall *call, ValueId *result)
{
    Reader *reader = expander->reader;
    const BlockDefinition *block = call->node_entry->block;
    Scope scope = {&block->argument_index, .count = block->arguments->entries.count, .outer = expander->vars};
    NodeList list = {.block = block, .inputs = call->node_entry->inputs};
    if (!check_block_call(reader, call) ||
        !reader_spend(reader, (int64_t)WORK_PER_VALUE * scope.count, call->term.span))
        return false;
    list.prefix = names_join(&expander->names, call->name, ".", "", call->term.span);
    if (!list.prefix)
        return false;

    scope.variables = allocate((size_t)scope.count, sizeof *scope.variables);
    bool ok = bind_arguments(reader, block, call->term, &scope);
    *result = list.inputs.items[0];
    if (ok && !expand_list(expander, &list, term_make(block->net, &scope, "net"), result)) {
        error_add_line(reader->error, "in block '%s', called as '%s' at %s", block->name, call->name,
                       format_span(call->term.span).text);
        ok = false;
    }
    free(scope.variables);
    return ok;
}

static bool fail_sharing_nothing(Expander *expander, const BlockCall *call)
{
    term_error(expander->reader, term_member(call->term, "share"),
               "'%s' has no parameter in common with '%s', so there is nothing to share", call->name,
               call->owner);
    if (net_find_value(expander->net, arena_printf(&expander->scratch, "%s.0", call->owner)) != NONE)
        error_add_line(expander->reader->error,
                       "'%s' is repeated: name one copy, or repeat this node as often", call->owner);
    return false;
}

/* Replaces the entry's first input by the copy's result, ready for the next copy. */
static bool expand_copy(Expander *expander, NodeEntry *node_entry, BlockCall call)
{
    Reader *reader = expander->reader;
    Term condition = term_member(call.term, "if"), device = term_member(call.term, "device");
    bool is_wanted = true;
    int64_t values = call.term.tree->entries.count + node_entry->inputs.count;
    if (!reader_spend(reader, WORK_PER_NODE + WORK_PER_VALUE * values, call.term.span))
        return false;
    if (!term_follow(reader, &condition) ||
        (!term_is_null(condition) && !read_boolean(reader, condition, &is_wanted)))
        return false;
    if (!is_wanted)
        return true;
    if (!term_follow(reader, &device) ||
        (!term_is_null(device) && !read_devices(reader, device, &call.devices)))
        return false;

    call.node_entry = node_entry;
    call.outer = expander->call;
    call.depth = call.outer ? call.outer->depth + 1 : 0;
    if (call.outer && !call.devices.count)
        call.devices = call.outer->devices;
    ValueId result;
    expander->call = &call;
    bool ok = node_entry->block ? call_block(expander, &call, &result) : add_layer(expander, &call, &result);
    expander->call = call.outer;
    if (!ok)
        return false;
    node_entry->inputs.items[0] = result;
    return !call.owner || call.has_shared || fail_sharing_nothing(expander, &call);
}

static bool expand_numbered_copy(Expander *expander, NodeEntry *node_entry, int number)
{
    Names *names = &expander->names;
    Span span = node_entry->term.span;
    Label suffix = label_printf(".%d", number);
    Tree digits = tree_scalar(suffix.text + 1, term_member(node_entry->term, "repeat").span);
    Variable index = {.name = "i", .term = term_make(&digits, NULL, "i")};
    Scope scope = {.variables = &index, .count = 1, .outer = node_entry->term.scope};
    BlockCall call = {.term = node_entry->term,
                      .name = names_join(names, node_entry->name, suffix.text, "", span)};
    call.term.scope = &scope;
    if (!call.name || !names_claim_full(names, call.name, span))
        return false;

    if (node_entry->owner && strcmp(node_entry->owner, call.name) != 0) {
        const char *counterpart = names_join(names, node_entry->owner, suffix.text, "", span);
        if (!counterpart)
            return false;
        call.owner = net_find_value(expander->net, counterpart) == NONE ? node_entry->owner : counterpart;
    }
    if (!expand_copy(expander, node_entry, call)) {
        if (!node_entry->block)
            error_add_line(expander->reader->error, "in '%s', where $i is %d", call.name, number);
        return false;
    }
    net_name_value(expander->net, call.name, node_entry->inputs.items[0]);
    return true;
}

static bool expand_copies(Expander *expander, NodeEntry *node_entry)
{
    Term repeat = node_entry->repeat;
    if (term_is_null(repeat))
        return expand_copy(
            expander, node_entry,
            (BlockCall){.term = node_entry->term, .name = node_entry->name, .owner = node_entry->owner});
    double count;
    if (!read_number(expander->reader, repeat, (NumberType){.bounds = {0, MAX_OPS}, .is_whole = true},
                     &count))
        return false;
    if (count > 1 && node_entry->op && op_is_reported(node_entry->op))
        return fail_on(expander->reader, repeat,
                       "each copy feeds the next, but %s feeds nothing; remove 'repeat'",
                       node_entry->op->name);
    if (count > 1 && node_entry->op && formula_attribute(node_entry->op))
        return fail_on(expander->reader, repeat,
                       "each copy feeds the next, but a formula reads what it names; put it in a block, and "
                       "repeat that");
    for (int number = 0; number < (int)count; number++)
        if (!expand_numbered_copy(expander, node_entry, number))
            return false;
    return true;
}

static bool expand_entry(Expander *expander, const NodeList *list, NodeEntry *node_entry, ValueId *last)
{
    if (!node_entry_read(&expander->names, expander->definition, list, node_entry, *last) ||
        !expand_copies(expander, node_entry))
        return false;
    net_name_value(expander->net, node_entry->name, node_entry->inputs.items[0]);
    if (node_entry->block || !(op_is_reported(node_entry->op) || node_entry->op->role == ROLE_PARAMETER))
        *last = node_entry->inputs.items[0];
    return true;
}

/* `*last` comes in as the first input and leaves as the result. Written names are claimed first, so that
 * default ones avoid those further down too. */
static bool expand_list(Expander *expander, const NodeList *list, Term nodes, ValueId *last)
{
    if (!term_follow(expander->reader, &nodes))
        return false;
    int count = list_length(nodes);
    if (!count)
        return fail_on(expander->reader, nodes, "'net' needs at least one node, such as identity");
    NodeEntry *node_entries = allocate((size_t)count, sizeof *node_entries);
    bool ok = true;
    for (int k = 0; ok && k < count; k++) {
        node_entries[k].term = list_item(nodes, k);
        node_entries[k].term.key = "op";
        ok = node_entry_claim_name(&expander->names, list, &node_entries[k]);
    }
    const NodeList *outer = expander->list;
    expander->list = list;
    for (int k = 0; ok && k < count; k++)
        ok = expand_entry(expander, list, &node_entries[k], last);
    expander->list = outer;
    free(node_entries);
    return ok;
}

static bool add_inputs(Expander *expander, InputSpecVec inputs)
{
    vec_each (const InputSpec, input, inputs) {
        ValueId value;
        if (!names_claim_full(&expander->names, input->name, input->span) ||
            !net_add_input(expander->net, input, &value, expander->reader->error))
            return false;
    }
    return true;
}

static void add_default_output(Net *net, ValueId result)
{
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->role == ROLE_LOSS) {
            if (node->op->has_no_target)
                return;
            result = node->in.items[0];
            break;
        }
    }
    vec_push(net->block.arena, &net->outputs, (NamedValue){net->block.values.items[result].name, result});
}

static bool read_outputs(Expander *expander, const NodeList *list, Term outputs, ValueId result)
{
    Net *net = expander->net;
    if (!term_follow(expander->reader, &outputs))
        return false;
    for (int k = 0; k < list_length(outputs); k++) {
        NamedValue output;
        if (!names_resolve(&expander->names, list, list_item(outputs, k), &output.name, &output.value))
            return false;
        if (net->block.values.items[output.value].kind != VALUE_ROWS)
            return fail_on(
                expander->reader, list_item(outputs, k),
                "'%s' has no row for each sample; an output cannot be a loss, a metric or a parameter",
                output.name);
        vec_push(net->block.arena, &net->outputs, output);
    }
    if (!net->outputs.count)
        add_default_output(net, result);
    return true;
}

Net *expand_net(Reader *reader, Term root, const Model *model)
{
    Net *net = net_new(reader->arena, model->recipe.batch_size);
    Expander expander = {reader, model->definition, &model->recipe.lora, .vars = root.scope, .net = net};
    expander.names = (Names){.reader = reader, .net = net, .scratch = &expander.scratch};
    NodeList list = {.prefix = ""};
    bool ok = add_inputs(&expander, model->data.inputs);
    ValueId result = net_find_value(net, model->data.inputs.items[0].name);
    ok = ok && expand_list(&expander, &list, term_member(root, "net"), &result) &&
         read_outputs(&expander, &list, term_member(root, "outputs"), result);
    arena_free(&expander.scratch);
    return ok ? net : NULL;
}
