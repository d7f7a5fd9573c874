#include "data/masks/survey.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/machine.h"
#include "base/map.h"
#include "base/pool.h"
#include "data/classes.h"
#include "data/masks/legend.h"

enum { MOST_VALUES = 1024, WHITE = UINT8_MAX };

typedef struct {
    uint32_t kind, code;
    bool is_solid; /* it fills 3 by 3 pixels somewhere, which the blends along an edge do not */
} SeenValue;

typedef struct {
    VEC(SeenValue) values; /* it stops at one more than MOST_VALUES */
    Map index;
} ValueSet;

/* What the first mask of each sort is wanted for. */
typedef enum {
    FIRST_BAD,
    FIRST_LOSSY,
    FIRST_BLURRED,
    FIRST_UP_TO_ONE,  /* it has 1, and nothing higher */
    FIRST_ONLY_WHITE, /* it has 255, and nothing else but 0 */
    FIRST_MIXED,      /* it has both 1 and 255 */
    FIRST_COUNT,
} MaskSort;

typedef struct {
    PictureFileVec masks;
    const char *folder;
    VEC(MaskValue) voids;
    atomic_int next;
    pthread_mutex_t lock; /* over the rest */
    Arena arena;
    ValueSet seen;
    int first[FIRST_COUNT]; /* an index into `masks`, or their count */
    Error error;            /* of FIRST_BAD */
} Survey;

static SeenValue *add_value(Arena *arena, ValueSet *set, uint32_t kind, uint32_t code)
{
    uint32_t key[] = {kind, code};
    int at = map_get_bytes(&set->index, key, sizeof key);
    if (at != NONE || set->values.count > MOST_VALUES)
        return at == NONE ? &vec_last(set->values) : &set->values.items[at];
    map_put_bytes(arena, &set->index, key, sizeof key, set->values.count);
    vec_push(arena, &set->values, (SeenValue){kind, code, false});
    return &vec_last(set->values);
}

static bool is_solid_at(const MaskPixels *mask, int64_t at)
{
    int64_t width = mask->header.width;
    if (at < 2 * width || at % width < 2)
        return false;
    for (int k = 1; k < 9; k++)
        if (mask->codes[at - k / 3 * width - k % 3] != mask->codes[at])
            return false;
    return true;
}

static ValueSet collect_values(Arena *arena, const MaskPixels *mask)
{
    ValueSet set = {0};
    SeenValue *last = NULL;
    for (int64_t at = 0; at < mask->header.width * mask->header.height; at++) {
        if (!last || last->code != mask->codes[at])
            last = add_value(arena, &set, mask->kind, mask->codes[at]);
        last->is_solid = last->is_solid || is_solid_at(mask, at);
    }
    return set;
}

static double channel_of(const SeenValue *value, int channel)
{
    return value->kind == MASK_GREY ? value->code : value->code >> 8 * channel & UINT8_MAX;
}

/* Whether it lies well within the line between two colours that are far apart. */
static bool is_blend_of(const SeenValue *value, const SeenValue *from, const SeenValue *to)
{
    const double least_length = 100, least_share = 0.04, rounding = 2;
    double along = 0, length = 0, distance = 0; /* squared */
    for (int channel = 0; channel < 3; channel++) {
        double offset = channel_of(value, channel) - channel_of(from, channel);
        double step = channel_of(to, channel) - channel_of(from, channel);
        along += offset * step;
        length += step * step;
        distance += offset * offset;
    }
    return length > least_length * least_length && along > least_share * length &&
           along < (1 - least_share) * length && distance - along * along / length < rounding * rounding;
}

static bool is_blend(const ValueSet *set, const SeenValue *value)
{
    vec_each (const SeenValue, from, set->values)
        vec_each (const SeenValue, to, set->values)
            if (from->is_solid && to->is_solid && is_blend_of(value, from, to))
                return true;
    return false;
}

/* Antialiasing and lossy compression leave many values that lie only along edges. A few such values are
 * classes of thin things, unless they are blends of the solid ones. */
static bool is_blurred(const ValueSet *set)
{
    enum { MANY = 32 };
    int solid = 0, blends = 0;
    vec_each (const SeenValue, value, set->values)
        solid += value->is_solid;
    int thin = set->values.count - solid;
    if (thin <= solid || thin >= MANY)
        return thin > solid;
    vec_each (const SeenValue, value, set->values)
        blends += !value->is_solid && is_blend(set, value);
    return blends > solid;
}

/* Too few to be sure of. */
static void warn_of_blends(const Survey *survey, const Notes *notes)
{
    enum { MOST_COMPARED = 256 };
    vec_each (const SeenValue, value, survey->seen.values) {
        if (value->is_solid || survey->seen.values.count > MOST_COMPARED || !is_blend(&survey->seen, value))
            continue;
        add_note(notes, NOTE_WARNING,
                 "%s: the value %s is a class, but has only thin lines and specks; if smoothing has left it, "
                 "list the `classes` with ranges such as 0-127, or put it under `void`",
                 survey->folder, mask_value_name(mask_value_of(value->kind, value->code)).text);
        return;
    }
}

static bool is_void(const Survey *survey, SeenValue seen)
{
    vec_each (const MaskValue, value, survey->voids)
        if (mask_value_covers(*value, seen.kind, seen.code))
            return true;
    return false;
}

static void note_sort(Survey *survey, MaskSort sort, bool holds, int file)
{
    if (holds && file < survey->first[sort])
        survey->first[sort] = file;
}

static void merge_values(Survey *survey, int file, const ValueSet *set, bool is_lossy)
{
    bool has_one = false, has_white = false, has_others = false;
    vec_each (const SeenValue, value, set->values) {
        if (is_void(survey, *value))
            continue;
        add_value(&survey->arena, &survey->seen, value->kind, value->code)->is_solid |= value->is_solid;
        has_one |= value->kind == MASK_GREY && value->code == 1;
        has_white |= value->kind == MASK_GREY && value->code == WHITE;
        has_others |= value->kind != MASK_GREY || (value->code > 1 && value->code != WHITE);
    }
    note_sort(survey, FIRST_LOSSY, is_lossy, file);
    note_sort(survey, FIRST_BLURRED, is_blurred(set), file);
    note_sort(survey, FIRST_UP_TO_ONE, has_one && !has_white && !has_others && !is_lossy, file);
    note_sort(survey, FIRST_ONLY_WHITE, has_white && !has_one && !has_others, file);
    note_sort(survey, FIRST_MIXED, has_one && has_white, file);
}

static bool read_mask(const char *path, MaskPixels *mask, Error *error)
{
    FileContent file;
    if (!file_read(path, MOST_PICTURE_BYTES, &file, error))
        return false;
    bool ok = mask_decode(file, mask, error);
    file_release(&file);
    return ok || fail(error, error->status, "%s: %s", path, error->message);
}

static void survey_files(void *context)
{
    Survey *survey = context;
    for (int k; (k = atomic_fetch_add(&survey->next, 1)) < survey->masks.count;) {
        Arena arena = {0};
        MaskPixels mask;
        Error error;
        bool ok = read_mask(survey->masks.items[k].path, &mask, &error);
        ValueSet set = ok ? collect_values(&arena, &mask) : (ValueSet){0};
        pthread_mutex_lock(&survey->lock);
        if (ok)
            merge_values(survey, k, &set, mask.is_lossy);
        else if (k < survey->first[FIRST_BAD])
            survey->error = error;
        note_sort(survey, FIRST_BAD, !ok, k);
        pthread_mutex_unlock(&survey->lock);
        if (ok)
            free(mask.codes);
        arena_free(&arena);
    }
}

/* Or NULL. */
static const char *first_path(const Survey *survey, MaskSort sort)
{
    return survey->first[sort] < survey->masks.count ? survey->masks.items[survey->first[sort]].path : NULL;
}

static bool run_survey(Survey *survey, Error *error)
{
    for (int sort = 0; sort < FIRST_COUNT; sort++)
        survey->first[sort] = survey->masks.count;
    int threads = machine_cores(&survey->arena).usable;
    Job *jobs = arena_new(&survey->arena, Job, threads);
    Pool *pool = pool_start("masks", threads, error);
    if (!pool)
        return false;
    for (int k = 0; k < threads; k++) {
        jobs[k] = (Job){survey_files, .context = survey};
        pool_submit(pool, &jobs[k]);
    }
    pool_stop(pool);
    if (first_path(survey, FIRST_BAD))
        *error = survey->error;
    return !first_path(survey, FIRST_BAD);
}

/* The indices count if each has one colour in all palettes, and any grey mask holds such indices. */
static bool palettes_agree(const ValueSet *set)
{
    vec_each (const SeenValue, value, set->values) {
        MaskValue own = mask_value_of(value->kind, value->code);
        bool is_index = false;
        vec_each (const SeenValue, entry, set->values) {
            MaskValue other = mask_value_of(entry->kind, entry->code);
            if (entry->kind != MASK_PALETTE)
                continue;
            is_index |= own.low == other.low;
            if (value->kind == MASK_PALETTE
                    ? own.low == other.low && own.colour != other.colour
                    : own.low != other.low && other.colour == (int32_t)colour_of_grey(value->code))
                return false;
        }
        if (!is_index)
            return false;
    }
    return true;
}

static int compare_values(const void *a, const void *b)
{
    const MaskValue *left = a, *right = b;
    return left->low != right->low ? left->low - right->low : left->colour - right->colour;
}

typedef VEC(MaskValue) MaskValueVec;

/* Sorted, and all of one sort: greys, entries of a palette, or else colours. */
static MaskValueVec distinct_values(Survey *survey)
{
    bool is_grey = true, by_index = palettes_agree(&survey->seen);
    vec_each (const SeenValue, seen, survey->seen.values)
        is_grey &= seen->kind == MASK_GREY;
    MaskValueVec all = {0}, distinct = {0};
    vec_each (const SeenValue, seen, survey->seen.values) {
        MaskValue value = mask_value_of(seen->kind, seen->code);
        if (!is_grey && !by_index)
            value = (MaskValue){NONE, NONE,
                                value.colour == NONE ? (int32_t)colour_of_grey(seen->code & WHITE)
                                                     : value.colour};
        if (!by_index || seen->kind == MASK_PALETTE)
            vec_push(&survey->arena, &all, value);
    }
    if (all.count)
        qsort(all.items, (size_t)all.count, sizeof *all.items, compare_values);
    vec_each (const MaskValue, value, all)
        if (!distinct.count || compare_values(value, &vec_last(distinct)))
            vec_push(&survey->arena, &distinct, *value);
    return distinct;
}

static MaskValueVec cut_in_two(Survey *survey, int32_t first_of_object)
{
    MaskValueVec values = {0};
    vec_push(&survey->arena, &values, (MaskValue){0, first_of_object - 1, NONE});
    vec_push(&survey->arena, &values, (MaskValue){first_of_object, WHITE, NONE});
    return values;
}

static bool is_black_and_white(const Survey *survey)
{
    enum { NEAR = 32 };
    bool has_white = false;
    vec_each (const SeenValue, value, survey->seen.values) {
        if (value->kind != MASK_GREY || value->code > WHITE ||
            (value->is_solid && value->code > NEAR && value->code < WHITE - NEAR))
            return false;
        has_white |= value->code >= WHITE - NEAR;
    }
    return has_white && !survey->voids.count;
}

static bool cut_blurred(Survey *survey, MaskValueVec *values, const Notes *notes, Error *error)
{
    const char *lossy = first_path(survey, FIRST_LOSSY), *blurred = first_path(survey, FIRST_BLURRED);
    const char *example = lossy ? lossy : blurred ? blurred : survey->folder;
    const char *cause = lossy ? "is compressed as photos are, which does not keep values"
                              : "has values between its classes', as smoothing or scaling leaves them";
    if (!is_black_and_white(survey)) {
        error_set(error, STATUS_FILE,
                  "%s %s; save masks as PNG from their originals, with no smoothing, and scale them only by "
                  "nearest neighbour",
                  example, cause);
        error_add_line(error,
                       "if ranges of grey are the classes, list them: `classes: [0-63, 64-191, 192-255]`");
        return false;
    }
    if (first_path(survey, FIRST_UP_TO_ONE))
        return fail(error, STATUS_FILE,
                    "%s marks its object with 1, but %s with white; use white in all masks",
                    first_path(survey, FIRST_UP_TO_ONE), example);
    add_note(notes, NOTE_INFO, "%s %s; the masks are black and white, so values from 128 on count as white",
             example, cause);
    *values = cut_in_two(survey, WHITE / 2 + 1);
    return true;
}

static bool choose_values(Survey *survey, MaskValueVec *values, const Notes *notes, Error *error)
{
    if (first_path(survey, FIRST_LOSSY) || is_blurred(&survey->seen))
        return cut_blurred(survey, values, notes, error);
    if (survey->seen.values.count > MOST_VALUES)
        return fail(error, STATUS_FILE,
                    "the masks in %s have more than %s values, too many to be classes; if each object has a "
                    "number, write `classes: [0, 1-65535]`",
                    survey->folder, format_count(MOST_VALUES).text);
    *values = distinct_values(survey);
    warn_of_blends(survey, notes);
    const char *ones = first_path(survey, FIRST_UP_TO_ONE), *whites = first_path(survey, FIRST_ONLY_WHITE);
    if (values->count != 3 || values->items[0].low || !ones || !whites || first_path(survey, FIRST_MIXED))
        return true;
    add_note(
        notes, NOTE_WARNING,
        "%s marks its object with 1 and %s with 255, and no mask has both, so they are one class; if they "
        "are two, write `classes: [0, 1, 255]`",
        ones, whites);
    *values = cut_in_two(survey, 1);
    return true;
}

/* Under a count, values that fit are the classes' numbers, though some may not occur. */
static bool fit_to_count(Survey *survey, const InputSpec *input, MaskValueVec *values, Error *error)
{
    if (values->count == input->classes)
        return true;
    if (values->count && (vec_last(*values).low == NONE || vec_last(*values).high >= input->classes)) {
        StringVec names = {0};
        vec_each (const MaskValue, value, *values)
            vec_push(&survey->arena, &names, arena_string(&survey->arena, mask_value_name(*value).text));
        error_set_at(error, STATUS_FILE, input->span,
                     "the masks in %s have %d value%s (%s), but input '%s' has %" PRId64 " classes; write "
                     "`classes: auto`, and list under `void` any value that marks pixels without a class",
                     survey->folder, values->count, plural(values->count), list_names(names).text,
                     input->name, input->classes);
        return false;
    }
    MaskValueVec numbered = {0};
    for (int32_t k = 0; k < input->classes; k++)
        vec_push(&survey->arena, &numbered, (MaskValue){k, k, NONE});
    vec_each (const MaskValue, value, *values)
        numbered.items[value->low] = *value;
    *values = numbered;
    return true;
}

static bool name_classes(Arena *arena, Survey *survey, InputSpec *input, const Notes *notes, Error *error)
{
    MaskValueVec values = {0};
    if (!choose_values(survey, &values, notes, error))
        return false;
    if (input->class_origin == CLASSES_COUNTED && !fit_to_count(survey, input, &values, error))
        return false;
    if (values.count < 2 && input->class_origin == CLASSES_AUTO)
        return fail(
            error, STATUS_FILE,
            "the masks in %s have %s%s, so there is nothing to tell apart; give each class a grey or a "
            "colour of its own, and mind that clear parts count as black",
            survey->folder, values.count ? "only the value " : "only void values",
            values.count ? mask_value_name(values.items[0]).text : "");
    input->class_names = (StringVec){0};
    vec_each (const MaskValue, value, values)
        vec_push(arena, &input->class_names, arena_string(arena, mask_value_name(*value).text));
    input->classes = values.count;
    input->knows_names = true;
    return true;
}

bool learn_mask_classes(Arena *arena, PictureFileVec masks, const char *folder, InputSpec *input,
                        const Notes *notes, Error *error)
{
    Survey survey = {masks, folder, .lock = PTHREAD_MUTEX_INITIALIZER};
    Legend legend;
    bool ok = legend_make(&survey.arena, input, &legend, error);
    for (int64_t k = input->classes; ok && k < legend.values.count; k++) {
        /* An ignored label that is also a class's number stays that class. */
        bool is_listed = k < input->classes + input->void_values.count;
        if (is_listed || (input->class_origin == CLASSES_COUNTED && input->ignored_label >= input->classes))
            vec_push(&survey.arena, &survey.voids, legend.values.items[k]);
    }
    ok = ok && run_survey(&survey, error) && name_classes(arena, &survey, input, notes, error);
    arena_free(&survey.arena);
    return ok;
}

bool last_class_seems_void(const InputSpec *input)
{
    enum { SMALL = 64 };
    StringVec names = input->class_names;
    MaskValue last, before;
    return names.count > 2 && mask_value_parse(vec_last(names), &last) && last.low == WHITE &&
           mask_value_parse(names.items[names.count - 2], &before) &&
           before.high < max_i64(SMALL, names.count + names.count / 2) && before.high < WHITE - 1;
}

bool survey_masks(Arena *arena, DataSpec *spec, Split split, int input, const Notes *notes, Error *error)
{
    Arena scratch = {0};
    MaskPairs pairs;
    InputSpec *mask = &spec->inputs.items[input];
    const SourceSpec *source = &spec->sources[split];
    bool ok =
        pair_masks(&scratch, source, &(PairOptions){.drops = mask->missing == MISSING_DROP}, &pairs, error) &&
        learn_mask_classes(arena, pairs.masks, source->masks.path, mask, notes, error);
    arena_free(&scratch);
    if (ok && mask->class_origin == CLASSES_AUTO && last_class_seems_void(mask))
        add_note(
            notes, NOTE_WARNING,
            "%s: the value 255 is a class; if it marks pixels that have none, give input '%s' `void: 255`, "
            "and otherwise list its `classes`",
            source->masks.path, mask->name);
    return ok;
}
