/* Recursive descent that computes as it reads. A part whose value is not needed, such as the branch not
 * taken, is read with `is_skipping` set: only its syntax can be wrong. */
#include "parser/values/expression.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/names.h"
#include "parser/limits.h"
#include "parser/values/operators.h"

typedef struct {
    Reader *reader;
    Term term;
    const char *at; /* the next token */
    int depth;
    bool is_skipping;
} Cursor;

/* What people bring from other languages. */
static const struct {
    char character;
    const char *advice;
} habits[] = {
    {'^', "a power is written **"},
    {'&', "write 'and'"},
    {'|', "write 'or'"},
    {'!', "write 'not'"},
    {'?', "write 'A if CONDITION else B'"},
    {'=', "equality is written =="},
    {',', "a list needs brackets, and a fraction a point"},
};

int boolean_word(const char *word, size_t size)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (int k = 0; k < COUNT_OF(words); k++)
        if (size == strlen(words[k]) && !strncasecmp(word, words[k], size))
            return k % 2;
    return NONE;
}

/* From `start` to the end of the last token read. */
static Span span_from(const Cursor *cursor, const char *start)
{
    const char *end = cursor->at;
    while (end > start && isspace((unsigned char)end[-1]))
        end--;
    return tree_part_span(cursor->term.tree, start, (size_t)(end - start));
}

static bool fail_from(Cursor *cursor, const char *start, const char *problem)
{
    return fail_at(cursor->reader->error, span_from(cursor, start), "'%s' cannot be %s: %s", cursor->term.key,
                   describe_term(cursor->term).text, problem);
}

static bool fail_expecting(Cursor *cursor, const char *expected)
{
    const char *start = cursor->at;
    for (int k = 0; k < COUNT_OF(habits); k++)
        if (*start == habits[k].character)
            return fail_from(cursor, start, habits[k].advice);
    cursor->at += word_length(start);
    return fail_from(cursor, start,
                     label_printf("expected %s %s", expected, *start ? "here" : "at the end").text);
}

static void advance(Cursor *cursor, size_t size)
{
    for (cursor->at += size; isspace((unsigned char)*cursor->at);)
        cursor->at++;
}

static bool looks_at(const Cursor *cursor, const char *token)
{
    if (*cursor->at != *token)
        return false;
    size_t size = strlen(token);
    return !strncmp(cursor->at, token, size) && !(word_length(token) && word_length(cursor->at + size));
}

static bool accept(Cursor *cursor, const char *token)
{
    bool is_there = looks_at(cursor, token);
    if (is_there)
        advance(cursor, strlen(token));
    return is_there;
}

static bool expect(Cursor *cursor, const char *token)
{
    return accept(cursor, token) || fail_expecting(cursor, label_printf("'%s'", token).text);
}

static bool is_true(Operand operand)
{
    return operand.list ? operand.list->entries.count > 0 : operand.number != 0;
}

static bool need_number(Cursor *cursor, const char *start, Operand operand)
{
    return !operand.list || fail_from(cursor, start, "a list is used as a number; pick an item with [k]");
}

static bool give(Cursor *cursor, const char *start, double number, Operand *result)
{
    *result = (Operand){.number = cursor->is_skipping ? 0 : number};
    return isfinite(result->number) ||
           fail_from(cursor, start,
                     isnan(number) ? "this has no real value" : "this is past the limit of 1e308");
}

static bool descend(Cursor *cursor)
{
    if (cursor->depth++ == MAX_NESTING)
        return fail_from(cursor, cursor->at,
                         label_printf("it nests deeper than the limit of %d", MAX_NESTING).text);
    return reader_descend(cursor->reader, cursor->term.tree->span);
}

static bool ascend(Cursor *cursor, bool ok)
{
    cursor->depth--;
    cursor->reader->depth--;
    return ok;
}

static bool read_conditional(Cursor *cursor, Operand *result);
static bool read_level(Cursor *cursor, Level level, Operand *result);

static bool read_inner(Cursor *cursor, Operand *result)
{
    return descend(cursor) && ascend(cursor, read_conditional(cursor, result));
}

static bool read_inner_level(Cursor *cursor, Level level, Operand *result)
{
    return descend(cursor) && ascend(cursor, read_level(cursor, level, result));
}

/* Digits, with single underscores between them. */
static const char *skip_digits(const char *at)
{
    while (isdigit((unsigned char)*at))
        at += at[1] == '_' && isdigit((unsigned char)at[2]) ? 2 : 1;
    return at;
}

static bool read_literal(Cursor *cursor, Operand *result)
{
    const char *start = cursor->at, *end = skip_digits(start);
    if (*end == '.')
        end = skip_digits(end + 1);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        end = isdigit((unsigned char)*exponent) ? skip_digits(exponent) : end;
    }
    size_t excess = word_length(end), size = 0;
    advance(cursor, (size_t)(end - start) + excess);
    if (excess)
        return fail_from(cursor, start, "this is not a number");

    char digits[512];
    if (end - start >= (ptrdiff_t)sizeof digits)
        return fail_from(cursor, start, "this number is past the limit of 511 characters");
    for (const char *at = start; at < end; at++)
        if (*at != '_')
            digits[size++] = *at;
    digits[size] = '\0';
    return give(cursor, start, cursor->is_skipping ? 0 : strtod(digits, NULL), result);
}

static bool input_classes(Cursor *cursor, const char *dollar, size_t size, Operand *result)
{
    const Reader *reader = cursor->reader;
    int index = map_get_bytes(reader->input_index, dollar + 1, size);
    const InputSpec *named = index == NONE ? NULL : &reader->data->inputs.items[index];
    if (named && named->class_origin == CLASSES_AUTO && !named->knows_names)
        return fail_from(cursor, dollar,
                         "classes that are 'auto' are counted only after the data is read, so use this in "
                         "'net' or 'blocks', or give their count");
    if (named && named->classes)
        return give(cursor, dollar, (double)named->classes, result);
    Label name = label_printf("%.*s", (int)size, dollar + 1);
    if (index != NONE)
        return fail_from(cursor, dollar, label_printf("input '%s' has no 'classes' so far", name.text).text);
    Suggestion suggestion = {.wrong = name.text};
    vec_each (const InputSpec, input, reader->data->inputs)
        suggest(&suggestion, input->name);
    return fail_from(
        cursor, dollar,
        label_printf("there is no input '%s'%s", name.text, did_you_mean(&suggestion).text).text);
}

static bool read_variable(Cursor *cursor, Operand *result)
{
    Reader *reader = cursor->reader;
    const char *dollar = cursor->at;
    size_t size = word_length(dollar + 1);
    cursor->at += 1 + size;
    bool wants_classes = !strncmp(cursor->at, ".classes", 8) && !word_length(cursor->at + 8);
    advance(cursor, wants_classes ? 8 : 0);
    if (wants_classes)
        return cursor->is_skipping || input_classes(cursor, dollar, size, result);

    /* A misspelt name is reported even in a branch that is not taken. */
    Binding *binding = binding_find(reader, cursor->term, dollar);
    if (!binding || cursor->is_skipping)
        return binding;
    Span use = span_from(cursor, dollar);
    if (!binding->has_operand)
        binding->has_operand = binding_enter(reader, binding, use) &&
                               binding_leave(reader, binding, use,
                                             expression_evaluate(reader, binding->term, &binding->operand));
    *result = binding->operand;
    return binding->has_operand;
}

static bool evaluate_item(Cursor *cursor, Term item, Operand *result)
{
    return descend(cursor) && ascend(cursor, expression_evaluate(cursor->reader, item, result));
}

/* Folds a number, or the numbers of a list, into the least or the greatest so far. */
static bool fold_extreme(Cursor *cursor, const char *start, Operand operand, bool is_max, double *best)
{
    for (int k = 0; k < (operand.list ? operand.list->entries.count : 1); k++) {
        Operand item = operand;
        if (operand.list &&
            !(evaluate_item(cursor, term_entry(term_make(operand.list, operand.scope, cursor->term.key), k),
                            &item) &&
              need_number(cursor, start, item)))
            return false;
        *best = is_max ? fmax(*best, item.number) : fmin(*best, item.number);
    }
    return true;
}

static bool read_extreme(Cursor *cursor, const char *start, bool is_max, Operand *result)
{
    double best = NAN; /* which fmin and fmax pass over */
    if (!expect(cursor, "("))
        return false;
    do {
        if (!read_inner(cursor, result) || !fold_extreme(cursor, start, *result, is_max, &best))
            return false;
    } while (accept(cursor, ","));
    return expect(cursor, ")") && give(cursor, start, best, result);
}

static bool fail_on_word(Cursor *cursor, size_t size)
{
    const char *start = cursor->at;
    Label word = label_printf("%.*s", (int)size, start), variable = label_printf("$%s", word.text);
    Suggestion suggestion = {.wrong = word.text};
    static const char *const words[] = {"true", "false", "min", "max", "sqrt"};
    for (int k = 0; k < COUNT_OF(words); k++)
        suggest(&suggestion, words[k]);
    if (!strcasecmp(word.text, "none"))
        suggestion.best = label_printf("null");
    for (const Scope *scope = cursor->term.scope; scope; scope = scope->outer)
        for (int k = 0; k < scope->count; k++)
            if (!strcmp(scope->bindings[k].name, word.text))
                suggestion.best = variable;
    advance(cursor, size);
    return fail_from(
        cursor, start,
        label_printf("expected a number, true, false or a $variable%s", did_you_mean(&suggestion).text).text);
}

static bool read_atom(Cursor *cursor, Operand *result)
{
    const char *start = cursor->at;
    *result = (Operand){0};
    if (isdigit((unsigned char)start[*start == '.']))
        return read_literal(cursor, result);
    if (*start == '$')
        return read_variable(cursor, result);
    if (accept(cursor, "("))
        return read_inner(cursor, result) && expect(cursor, ")");
    if (accept(cursor, "min") || accept(cursor, "max"))
        return read_extreme(cursor, start, start[1] == 'a', result);
    if (accept(cursor, "sqrt"))
        return expect(cursor, "(") && read_inner(cursor, result) && expect(cursor, ")") &&
               need_number(cursor, start, *result) && give(cursor, start, sqrt(result->number), result);

    size_t size = word_length(start);
    int truth = boolean_word(start, size);
    if (truth == NONE)
        return size ? fail_on_word(cursor, size) : fail_expecting(cursor, "a number");
    advance(cursor, size);
    return give(cursor, start, truth, result);
}

/* From the '['. Leaves `*list` alone while skipping. */
static bool read_subscript(Cursor *cursor, Term *list)
{
    const char *start = cursor->at;
    Operand index;
    if (!expect(cursor, "[") || !read_inner(cursor, &index) || !expect(cursor, "]") ||
        !need_number(cursor, start, index))
        return false;
    if (cursor->is_skipping)
        return true;
    if (!list->tree || list->tree->kind != TREE_LIST)
        return fail_from(cursor, start, "only a list has items");
    int count = list->tree->entries.count;
    if (index.number != floor(index.number) || index.number < -count || index.number >= count)
        return fail_from(
            cursor, start,
            label_printf("a list of %d has no item %.15g (the first is 0)", count, index.number).text);
    *list = term_entry(*list, (int)index.number + (index.number < 0 ? count : 0));
    return true;
}

static bool read_prefixed(Cursor *cursor, Level level, Operand *result)
{
    const char *start = cursor->at;
    if (level <= LEVEL_NOT && accept(cursor, "not"))
        return read_inner_level(cursor, LEVEL_NOT, result) && give(cursor, start, !is_true(*result), result);
    if (accept(cursor, "-") || accept(cursor, "+"))
        return read_inner_level(cursor, LEVEL_SIGN, result) && need_number(cursor, start, *result) &&
               give(cursor, start, *start == '-' ? 0 - result->number : result->number, result);
    if (!read_atom(cursor, result))
        return false;
    while (*cursor->at == '[') {
        Term item = {.tree = result->list, .scope = result->scope, .key = cursor->term.key};
        if (!read_subscript(cursor, &item) || (!cursor->is_skipping && !evaluate_item(cursor, item, result)))
            return false;
    }
    return true;
}

static bool apply(Cursor *cursor, const char *start, Operator operation, Operand a, Operand b,
                  Operand *result)
{
    if (cursor->is_skipping)
        return give(cursor, start, 0, result);
    if (!need_number(cursor, start, a) || !need_number(cursor, start, b))
        return false;
    bool divides = operation == FLOOR_DIVIDE || operation == DIVIDE || operation == MODULO;
    if (divides ? b.number == 0 : operation == POWER && a.number == 0 && b.number < 0)
        return fail_from(cursor, start, "this divides by zero");
    return give(cursor, start, operator_apply(operation, a.number, b.number), result);
}

static Operator next_operator(const Cursor *cursor)
{
    Operator operation = 0;
    while (operation < OPERATOR_COUNT && !looks_at(cursor, operators[operation].spelling))
        operation++;
    return operation;
}

/* Reads operators of this level and tighter ones. `a < b < c` is `a < b and b < c`. */
static bool read_level(Cursor *cursor, Level level, Operand *result)
{
    const char *start = cursor->at;
    bool was_skipping = cursor->is_skipping, is_chained = false;
    Operand right = {0};
    if (!read_prefixed(cursor, level, result))
        return false;
    for (Operator operation;
         (operation = next_operator(cursor)) != OPERATOR_COUNT && operators[operation].level >= level;) {
        Level own = operators[operation].level;
        is_chained &= own == LEVEL_COMPARISON;
        Operand left = is_chained ? right : *result;
        bool is_settled =
            operation == OR ? is_true(*result) : (operation == AND || is_chained) && !is_true(*result);
        advance(cursor, strlen(operators[operation].spelling));

        cursor->is_skipping = was_skipping || is_settled;
        if (!(operation == POWER ? read_inner_level(cursor, LEVEL_SIGN, &right)
                                 : read_level(cursor, own + 1, &right)))
            return false;
        cursor->is_skipping = was_skipping;
        is_chained = own == LEVEL_COMPARISON;
        if (is_settled)
            continue;
        if (own <= LEVEL_AND)
            *result = right;
        else if (!apply(cursor, start, operation, left, right, result))
            return false;
    }
    return true;
}

/* In `A if C else B`, A comes first but must wait for C: it is skipped, then read again if it is wanted. */
static bool read_conditional(Cursor *cursor, Operand *result)
{
    Cursor first = *cursor;
    cursor->is_skipping = true;
    if (!read_level(cursor, LEVEL_OR, result) ||
        !reader_spend(cursor->reader, 2 * (cursor->at - first.at) * !first.is_skipping, cursor->term.span))
        return false;
    cursor->is_skipping = first.is_skipping;
    if (accept(cursor, "if")) {
        Operand condition;
        if (!read_level(cursor, LEVEL_OR, &condition) || !expect(cursor, "else"))
            return false;
        cursor->is_skipping = first.is_skipping || is_true(condition);
        if (!read_inner(cursor, result))
            return false;
        cursor->is_skipping = first.is_skipping;
        if (!is_true(condition))
            return true;
    }
    return first.is_skipping || read_level(&first, LEVEL_OR, result);
}

bool expression_evaluate(Reader *reader, Term term, Operand *result)
{
    if (!term_follow(reader, &term))
        return false;
    if (term.tree->kind == TREE_LIST) {
        *result = (Operand){.list = term.tree, .scope = term.scope};
        return true;
    }
    if (term.tree->kind != TREE_SCALAR)
        return fail_on(reader, term, "'%s' must be a number, not %s", term.key, describe_term(term).text);
    Cursor cursor = {.reader = reader, .term = term, .at = term.tree->text};
    advance(&cursor, 0);
    return read_conditional(&cursor, result) && (!*cursor.at || fail_expecting(&cursor, "an operator"));
}

bool expression_subscript(Reader *reader, Term term, const char **at, Term *list)
{
    Cursor cursor = {.reader = reader, .term = term, .at = *at};
    bool ok = read_subscript(&cursor, list);
    *at = cursor.at;
    return ok;
}
