#include "formats/onnx/names.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "data/classes.h"
#include "data/csv/number.h"
#include "data/unicode.h"
#include "formats/onnx/numbers.h"

/* Larger patterns overflow the cache of RE2's automaton, and more of them take seconds to load. */
enum { NAMES_IN_A_GROUP = 63, MOST_FOLDED_NAMES = 20000 };

#define SPACE "[\\s\\xA0]"

const char *onnx_matches(OnnxGraph *graph, const char *text, const char *pattern)
{
    graph->handles_text = true;
    const char *matches = onnx_apply(graph, "RegexFullMatch", text);
    onnx_set_text(graph, "pattern", pattern);
    return matches;
}

/* Adds the text as one more alternative, in which a space stands for any run of them. */
static void add_alternative(Text *pattern, const char *text)
{
    text_printf(pattern, "%s", pattern->size ? "|" : "");
    for (; *text; text++) {
        if (*text == ' ')
            text_printf(pattern, SPACE "+");
        else
            text_printf(pattern, "%s%c", ispunct((uint8_t)*text) && *text != '_' ? "\\" : "", *text);
    }
}

const char *onnx_text_is_missing(OnnxGraph *graph, const char *text, bool is_for_number)
{
    Text marks = {0};
    for (const char *const *mark = missing_anywhere; *mark; mark++)
        add_alternative(&marks, *mark);
    for (const char *const *mark = missing_among_numbers; is_for_number && *mark; mark++)
        add_alternative(&marks, *mark);
    const char *pattern =
        arena_printf(graph->arena, "\\s*(?%s:%s)?\\s*", is_for_number ? "i" : "", marks.bytes);
    text_free(&marks);
    return onnx_matches(graph, text, pattern);
}

const char *onnx_parse_number(OnnxGraph *graph, const char *text, const char *column)
{
    text = onnx_apply(graph, "Where", onnx_matches(graph, text, "(?i:true)"), onnx_text(graph, "1"), text);
    text = onnx_apply(graph, "Where", onnx_matches(graph, text, "(?i:false)"), onnx_text(graph, "0"), text);
    const char *is_plain = onnx_matches(graph, text, "[-+]?(?:\\d+\\.?\\d*|\\.\\d+)(?:[eE][-+]?\\d+)?");
    const char *is_missing = onnx_text_is_missing(graph, text, true);
    const char *plain = onnx_apply(graph, "Where", is_plain, text, onnx_text(graph, "0"));
    const char *number =
        onnx_replace(graph, is_missing, NAN, onnx_convert(graph, plain, ONNX__ELEMENT__DOUBLE));
    return onnx_refuse(
        graph, number, onnx_apply(graph, "Not", onnx_apply(graph, "Or", is_plain, is_missing)),
        arena_printf(graph->arena, "column '%s' has no plain number; write it like 1234.5", column));
}

/* Here a name's code is its number plus 1, and 0 is none. */
static const char *find_exact_code(OnnxGraph *graph, StringVec names, const char *text)
{
    int64_t *codes = arena_new(graph->arena, int64_t, names.count);
    for (int k = 0; k < names.count; k++)
        codes[k] = k + 1;
    const char *code = onnx_apply(graph, "LabelEncoder", text);
    onnx_set_domain(graph, ONNX_ML_DOMAIN);
    onnx_set_texts(graph, "keys_strings", names);
    onnx_set_int_list(graph, "values_int64s", codes, names.count);
    onnx_set_int(graph, "default_int64", 0);
    return onnx_convert(graph, code, ONNX__ELEMENT__DOUBLE);
}

/* What matches the name in any letter case: it, its folded form, and that with its accents apart. */
static const char *spellings_of(Arena *arena, const char *name, const char *folded)
{
    Text pattern = {0};
    add_alternative(&pattern, folded);
    if (cell_as_integer((Cell){.text = folded, .size = (uint32_t)strlen(folded)}, &(int64_t){0}))
        text_printf(&pattern, "(?:[.,]0{0,2})?");
    else if (strcasecmp(name, folded) != 0)
        add_alternative(&pattern, name);
    const char *decomposed = separate_accents(arena, folded);
    if (strcmp(decomposed, folded) != 0)
        add_alternative(&pattern, decomposed);
    const char *spellings = arena_string(arena, text_string(&pattern));
    text_free(&pattern);
    return spellings;
}

/* For each name; NULL where several fold alike, as Co and CO, since those match only as they are. */
static const char **list_spellings(Arena *arena, StringVec names)
{
    const char **spellings = arena_new(arena, const char *, names.count);
    Map seen = {0};
    for (int k = 0; k < names.count; k++) {
        const char *folded = fold_class_name(arena, names.items[k]);
        int alike = map_get(&seen, folded);
        if (alike != NONE)
            spellings[alike] = NULL;
        else if (*folded)
            spellings[k] = spellings_of(arena, names.items[k], folded);
        map_put(arena, &seen, folded, k);
    }
    return spellings;
}

/* The code within a group. ONNX folds case only by the host's locale, but a pattern can ignore it. So each
 * bit of the code is told by a pattern of all the names that have that bit. */
static const char *match_group(OnnxGraph *graph, const char **spellings, int count, const char *text)
{
    const char *code = onnx_double(graph, 0);
    for (int bit = 1; bit <= count; bit *= 2) {
        Text pattern = {0};
        for (int k = 0; k < count; k++)
            if (spellings[k] && (k + 1) & bit)
                text_printf(&pattern, "%s%s", pattern.size ? "|" : "", spellings[k]);
        if (!pattern.size)
            continue;
        const char *has_bit =
            onnx_matches(graph, text, arena_printf(graph->arena, SPACE "*(?i:%s)" SPACE "*", pattern.bytes));
        code = onnx_apply(graph, "Where", has_bit, onnx_with(graph, "Add", code, bit), code);
        text_free(&pattern);
    }
    return code;
}

/* Gives `code`, but for the texts that are some name in another spelling. */
static const char *find_folded_code(OnnxGraph *graph, StringVec names, const char *text, const char *code)
{
    const char **spellings = list_spellings(graph->arena, names);
    for (int first = 0; first < names.count; first += NAMES_IN_A_GROUP) {
        const char *own =
            match_group(graph, spellings + first, (int)min_i64(names.count - first, NAMES_IN_A_GROUP), text);
        const char *is_found = onnx_with(graph, "Greater", own, 0);
        code = onnx_apply(graph, "Where", is_found, onnx_with(graph, "Add", own, first), code);
    }
    return code;
}

const char *onnx_find_class(OnnxGraph *graph, const InputSpec *input, const char *text, const char *column)
{
    const char *exact = find_exact_code(graph, input->class_names, text);
    const char *is_inexact = onnx_with(graph, "Equal", exact, 0);
    const char *code = exact;
    if (input->class_names.count <= MOST_FOLDED_NAMES)
        code = find_folded_code(graph, input->class_names,
                                onnx_apply(graph, "Where", is_inexact, text, onnx_text(graph, "")), exact);
    /* A mark such as NA stands for a learned name only if it is that very name. */
    const char *may_be_mark =
        input->class_origin == CLASSES_LISTED ? onnx_with(graph, "Equal", code, 0) : is_inexact;
    const char *is_missing = onnx_apply(graph, "And", may_be_mark, onnx_text_is_missing(graph, text, false));
    const char *number = onnx_with(graph, "Sub", onnx_replace(graph, is_missing, NAN, code), 1);
    const char *is_unknown = onnx_with(graph, "Less", number, 0);
    if (input->has_unknown_class)
        return onnx_replace(graph, is_unknown, (double)input->classes - 1, number);
    return onnx_refuse(graph, number, is_unknown,
                       arena_printf(graph->arena, "column '%s' has a name that is not among its classes (%s)",
                                    column, list_names(input->class_names).text));
}
