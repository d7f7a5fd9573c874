#include "text/jinja/render.h"

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"

/* The template, each turn of a loop, each call of a macro and each captured body has one; an `if` has none.
 */
typedef struct Scope {
    struct Scope *outer;
    Dict variables;
} Scope;

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

static Object evaluate(Runtime *runtime, Scope *scope, const Tree *tree);
static Flow execute(Writer *output, Scope *scope, const Tree *tree);

static Scope *open_scope(Runtime *runtime, Scope *outer)
{
    Scope *scope = runtime_new(runtime, Scope);
    scope->outer = outer;
    return scope;
}

static Object look_up(Runtime *runtime, const Scope *scope, String name)
{
    for (; scope; scope = scope->outer) {
        const Object *value = dict_find(runtime, &scope->variables, STRING_OBJECT(name));
        if (value)
            return *value;
    }
    const Builtin *function = builtin_find(jinja_functions, name);
    return function ? (Object){OBJECT_BUILTIN, .builtin = {function}} : UNDEFINED_OBJECT(name);
}

/* Absent if the tree lacks that part. A failure after this is blamed on the tree. */
static Object evaluate_part(Runtime *runtime, Scope *scope, const Tree *tree, int index)
{
    const Tree *part = index < tree->parts.count ? tree->parts.items[index] : NULL;
    Object value = part ? evaluate(runtime, scope, part) : (Object){0};
    runtime->at = tree->at;
    return value;
}

static Object capture(Runtime *runtime, Scope *scope, const Tree *body)
{
    Writer writer = {runtime};
    execute(&writer, scope, body);
    return STRING_OBJECT(writer_string(&writer));
}

static Object call_macro(Runtime *runtime, Object macro, Arguments arguments)
{
    const Tree *tree = macro.macro.tree;
    Scope *scope = open_scope(runtime, macro.macro.scope);
    size_t caller = runtime->at;
    int used = 0;
    for (int k = 0; k < tree->parts.count - 1; k++) {
        const Tree *parameter = tree->parts.items[k + 1];
        Object name = STRING_OBJECT(parameter->name);
        const Object *given = k < arguments.positional.count ? &arguments.positional.items[k]
                                                             : dict_find(runtime, &arguments.named, name);
        Object value = given ? *given : evaluate_part(runtime, scope, parameter, 0);
        dict_put(runtime, &scope->variables, name, value.kind ? value : UNDEFINED_OBJECT(parameter->name));
        used += given != NULL;
    }
    runtime->at = caller;
    if (used < arguments.positional.count + arguments.named.count)
        runtime_fail(runtime, "the macro '%.*s' does not take all these arguments", STRING_SHOWN(tree->name));
    return capture(runtime, scope, tree->parts.items[0]);
}

static void add_argument(Runtime *runtime, Scope *scope, const Tree *tree, Arguments *arguments)
{
    if (tree->kind != TREE_KEYWORD) {
        runtime_push(runtime, &arguments->positional, evaluate(runtime, scope, tree));
        return;
    }
    Object value = evaluate_part(runtime, scope, tree, 0);
    if (string_is(tree->name, "*")) {
        List items = object_items(runtime, value);
        vec_each (Object, item, items)
            runtime_push(runtime, &arguments->positional, *item);
    } else if (!string_is(tree->name, "**")) {
        dict_put(runtime, &arguments->named, STRING_OBJECT(tree->name), value);
    } else if (value.kind == OBJECT_DICT) {
        vec_each (Pair, pair, *value.dict)
            dict_put(runtime, &arguments->named, STRING_OBJECT(object_string(runtime, pair->key)),
                     pair->value);
    } else {
        object_refuse(runtime, value, "a dict");
    }
}

/* A call, a filter or a test. */
static Object evaluate_call(Runtime *runtime, Scope *scope, const Tree *tree)
{
    Object first = evaluate_part(runtime, scope, tree, 0);
    Arguments arguments = {0};
    for (int k = 1; k < tree->parts.count; k++)
        add_argument(runtime, scope, tree->parts.items[k], &arguments);
    runtime->at = tree->at;
    if (tree->kind == TREE_FILTER)
        return object_filter(runtime, first, tree->name, arguments);
    if (tree->kind == TREE_TEST)
        return BOOL_OBJECT(object_passes(runtime, first, tree->name, arguments));
    if (first.kind == OBJECT_MACRO)
        return call_macro(runtime, first, arguments);
    if (first.kind == OBJECT_UNDEFINED)
        runtime_fail(runtime, "'%.*s' is undefined, or not supported", STRING_SHOWN(first.string));
    if (first.kind != OBJECT_BUILTIN)
        object_refuse(runtime, first, "a function");
    return builtin_call(runtime, first.builtin.entry, first.builtin.self ? *first.builtin.self : NONE_OBJECT,
                        arguments);
}

static Object evaluate_collection(Runtime *runtime, Scope *scope, const Tree *tree)
{
    List items = {0};
    for (int k = 0; k < tree->parts.count; k++)
        runtime_push(runtime, &items, evaluate_part(runtime, scope, tree, k));
    if (tree->kind != TREE_DICT)
        return (Object){tree->kind == TREE_LIST ? OBJECT_LIST : OBJECT_TUPLE, .list = items};
    Object dict = object_new_dict(runtime);
    for (int k = 0; k + 1 < items.count; k += 2)
        dict_put(runtime, dict.dict, items.items[k], items.items[k + 1]);
    return dict;
}

/* a < b < c means a < b and b < c. */
static bool evaluate_comparison(Runtime *runtime, Scope *scope, const Tree *tree, Object left)
{
    for (int k = 1; k < tree->parts.count; k++) {
        Object right = evaluate_part(runtime, scope, tree->parts.items[k], 0);
        if (!objects_relate(runtime, tree->parts.items[k]->name, left, right))
            return false;
        left = right;
    }
    return true;
}

/* The kinds that start by evaluating their first part. */
static Object evaluate_operator(Runtime *runtime, Scope *scope, const Tree *tree)
{
    Object first = evaluate_part(runtime, scope, tree, 0);
    switch (tree->kind) {
    case TREE_ATTRIBUTE: return object_attribute(runtime, first, tree->name);
    case TREE_SUBSCRIPT: return object_subscript(runtime, first, evaluate_part(runtime, scope, tree, 1));
    case TREE_NOT: return BOOL_OBJECT(!object_is_true(first));
    case TREE_AND: return object_is_true(first) ? evaluate_part(runtime, scope, tree, 1) : first;
    case TREE_OR: return object_is_true(first) ? first : evaluate_part(runtime, scope, tree, 1);
    case TREE_COMPARISON: return BOOL_OBJECT(evaluate_comparison(runtime, scope, tree, first));
    case TREE_SIGN:
        if (!object_is_number(first))
            object_refuse(runtime, first, "a number");
        return objects_combine(runtime, string_of("*"), first,
                               INT_OBJECT(string_is(tree->name, "-") ? -1 : 1));
    case TREE_SLICE: {
        Object bounds[3];
        for (int k = 0; k < COUNT_OF(bounds); k++)
            bounds[k] = evaluate_part(runtime, scope, tree, k + 1);
        return object_slice(runtime, first, bounds);
    }
    default: return objects_combine(runtime, tree->name, first, evaluate_part(runtime, scope, tree, 1));
    }
}

static Object evaluate(Runtime *runtime, Scope *scope, const Tree *tree)
{
    Object value;
    runtime->at = tree->at;
    runtime_enter(runtime);
    switch (tree->kind) {
    case TREE_CONSTANT: value = tree->constant; break;
    case TREE_VARIABLE: value = look_up(runtime, scope, tree->name); break;
    case TREE_LIST:
    case TREE_TUPLE:
    case TREE_DICT: value = evaluate_collection(runtime, scope, tree); break;
    case TREE_CALL:
    case TREE_FILTER:
    case TREE_TEST: value = evaluate_call(runtime, scope, tree); break;
    case TREE_CAPTURE: value = capture(runtime, open_scope(runtime, scope), tree->parts.items[0]); break;
    case TREE_CHOICE:
        value = evaluate_part(runtime, scope, tree,
                              object_is_true(evaluate_part(runtime, scope, tree, 1)) ? 0 : 2);
        value = value.kind ? value : UNDEFINED_OBJECT(string_of("else"));
        break;
    default: value = evaluate_operator(runtime, scope, tree);
    }
    runtime_leave(runtime);
    return value;
}

static void assign(Runtime *runtime, Scope *scope, const Tree *target, Object value)
{
    runtime->at = target->at;
    if (target->kind == TREE_VARIABLE) {
        dict_put(runtime, &scope->variables, STRING_OBJECT(target->name), value);
    } else if (target->kind == TREE_ATTRIBUTE) {
        Object owner = evaluate_part(runtime, scope, target, 0);
        if (owner.kind != OBJECT_NAMESPACE)
            object_refuse(runtime, owner, "a namespace");
        dict_put(runtime, owner.dict, STRING_OBJECT(target->name), value);
    } else {
        List items = object_items(runtime, value);
        if (items.count != target->parts.count)
            runtime_fail(runtime, "this needs %d values, not %d", target->parts.count, items.count);
        for (int k = 0; k < items.count; k++)
            assign(runtime, scope, target->parts.items[k], items.items[k]);
    }
}

static Flow execute_for(Writer *output, Scope *scope, const Tree *tree)
{
    Runtime *runtime = output->runtime;
    const Tree *target = tree->parts.items[0], *condition = tree->parts.items[2],
               *otherwise = tree->parts.items[4];
    List all = object_items(runtime, evaluate_part(runtime, scope, tree, 1)),
         *items = runtime_new(runtime, List);
    for (int k = 0; condition && k < all.count; k++) {
        Scope *inner = open_scope(runtime, scope);
        assign(runtime, inner, target, all.items[k]);
        if (object_is_true(evaluate(runtime, inner, condition)))
            runtime_push(runtime, items, all.items[k]);
    }
    if (!condition)
        *items = all;
    bool has_reached_end = false; /* of the body: if no turn does, Jinja runs the `else` */
    for (int k = 0; k < items->count; k++) {
        Scope *inner = open_scope(runtime, scope);
        assign(runtime, inner, target, items->items[k]);
        dict_put(runtime, &inner->variables, STRING_OBJECT(string_of("loop")),
                 (Object){OBJECT_LOOP, .loop = {items, k}});
        Flow flow = execute(output, inner, tree->parts.items[3]);
        has_reached_end |= flow == FLOW_ON;
        if (flow == FLOW_BREAK)
            break;
    }
    return otherwise && !has_reached_end ? execute(output, open_scope(runtime, scope), otherwise) : FLOW_ON;
}

static Flow execute_if(Writer *output, Scope *scope, const Tree *tree)
{
    int k = 0;
    for (; k + 1 < tree->parts.count; k += 2)
        if (object_is_true(evaluate_part(output->runtime, scope, tree, k)))
            return execute(output, scope, tree->parts.items[k + 1]);
    return k < tree->parts.count ? execute(output, scope, tree->parts.items[k]) : FLOW_ON;
}

static Flow execute(Writer *output, Scope *scope, const Tree *tree)
{
    Runtime *runtime = output->runtime;
    Flow flow = FLOW_ON;
    runtime->at = tree->at;
    runtime_enter(runtime);
    switch (tree->kind) {
    case TREE_PRINT:
        writer_add(output, object_to_string(runtime, evaluate_part(runtime, scope, tree, 0)));
        break;
    case TREE_IF: flow = execute_if(output, scope, tree); break;
    case TREE_FOR: flow = execute_for(output, scope, tree); break;
    case TREE_SET:
        assign(runtime, scope, tree->parts.items[0], evaluate_part(runtime, scope, tree, 1));
        break;
    case TREE_MACRO:
        dict_put(runtime, &scope->variables, STRING_OBJECT(tree->name),
                 (Object){OBJECT_MACRO, .macro = {tree, scope}});
        break;
    case TREE_BREAK: flow = FLOW_BREAK; break;
    case TREE_CONTINUE: flow = FLOW_CONTINUE; break;
    default:
        for (int k = 0; k < tree->parts.count && flow == FLOW_ON; k++)
            flow = execute(output, scope, tree->parts.items[k]);
    }
    runtime_leave(runtime);
    return flow;
}

String jinja_render(Runtime *runtime, const Tree *body, const Dict *variables)
{
    Scope *given = open_scope(runtime, NULL);
    given->variables = *variables;
    return capture(runtime, open_scope(runtime, given), body).string;
}
