/* A stratified group split. Rows with the same features are a group, groups are taken in the order of a hash
 * of those features, and each class has a quota. So the order of the file plays no part, and rows that are
 * added later move few of the others. A column may name the groups instead, or give the time at which the
 * rows are cut in two. */
#include "data/holdout.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "data/permutation.h"
#include "data/row_keys.h"
#include "data/unicode.h"

typedef struct {
    uint64_t key;    /* equal within a group */
    int64_t stratum; /* its class, from 1; 0 for an ignored label, or without classes */
    int64_t row;
} KeyedRow;

typedef struct {
    int64_t rows, quota, held;
} Stratum;

typedef struct {
    RowSource *source;
    const DataSpec *spec;
    void *scratch;
    KeyedRow *rows;
    int64_t stratum_count;
} GroupSplitter;

static bool goes_by_content(const DataSpec *spec)
{
    const SourceSpec *source = &spec->sources[SPLIT_TRAIN], *eval = &spec->sources[SPLIT_EVAL];
    if (eval->latest || eval->groups)
        return true;
    return !source->has_format1_rows && (source->kind == SOURCE_ARRAYS || source->kind == SOURCE_CSV ||
                                         source->kind == SOURCE_IMAGES || source->kind == SOURCE_JSONL);
}

bool holdout_reads(const DatasetOptions *options, int input)
{
    return !options->given_holdout && goes_by_content(options->spec) &&
           options->spec->inputs.items[input].role != INPUT_UNUSED;
}

static uint64_t hash_inputs(const GroupSplitter *splitter, InputRole role, int64_t row, uint64_t hash)
{
    return hash_row(splitter->source, splitter->spec, role, row, hash, splitter->scratch);
}

static double read_value(const GroupSplitter *splitter, int input, int64_t row, int64_t element)
{
    double value;
    scalars_to_doubles(splitter->source->read(splitter->source, input, row, splitter->scratch), element, 1,
                       &value);
    return value;
}

/* Whether this input gives each row one class: a label, or the float 0 or 1 of a binary loss. */
static bool stratify_by(GroupSplitter *splitter, int input)
{
    const InputSpec *spec = &splitter->spec->inputs.items[input];
    if (spec->role != INPUT_TARGET || spec->holds || shape_elements(spec->shape) != 1)
        return false;
    for (int64_t row = 0; !spec->classes && row < splitter->source->rows; row++) {
        double value = source_pictures(splitter->source, input) ? NAN : read_value(splitter, input, row, 0);
        if (value != 0 && value != 1)
            return false;
    }
    for (int64_t row = 0; row < splitter->source->rows; row++) {
        double label = read_value(splitter, input, row, 0);
        splitter->rows[row].stratum =
            label >= 0 && (!spec->classes || label < (double)spec->classes) ? (int64_t)label + 1 : 0;
        splitter->stratum_count = max_i64(splitter->stratum_count, splitter->rows[row].stratum + 1);
    }
    return true;
}

static int compare_rows(const void *a, const void *b)
{
    const KeyedRow *left = a, *right = b;
    return left->key != right->key ? (left->key > right->key) - (left->key < right->key)
                                   : (left->row > right->row) - (left->row < right->row);
}

static void sort_rows(GroupSplitter *splitter)
{
    qsort(splitter->rows, (size_t)splitter->source->rows, sizeof *splitter->rows, compare_rows);
}

static int64_t end_of_group(const GroupSplitter *splitter, int64_t first)
{
    int64_t end = first + 1;
    while (end < splitter->source->rows && splitter->rows[end].key == splitter->rows[first].key)
        end++;
    return end;
}

static int64_t count_distinct(const GroupSplitter *splitter, int input, int64_t element)
{
    Arena arena = {0};
    Map seen = {0};
    for (int64_t at = 0; at < splitter->source->rows; at = end_of_group(splitter, at)) {
        double value = read_value(splitter, input, splitter->rows[at].row, element);
        map_put_bytes(&arena, &seen, &value, sizeof value, 0);
    }
    arena_free(&arena);
    return (int64_t)seen.count;
}

/* Features that allow only a few different rows, as a handful of categories do, repeat by their nature. Those
 * rows are no copies, and holding a group out would keep a whole case from training. */
static bool allows_few_distinct_rows(const GroupSplitter *splitter)
{
    enum { FEWEST_REPEATS = 10 };
    int64_t rows = splitter->source->rows, groups = 0;
    for (int64_t at = 0; at < rows; at = end_of_group(splitter, at))
        groups++;
    if (FEWEST_REPEATS * groups > rows || splitter->source->pictures || splitter->source->digest_text)
        return false;
    double possible = 1;
    for (int k = 0; k < splitter->spec->inputs.count; k++) {
        const InputSpec *input = &splitter->spec->inputs.items[k];
        for (int64_t element = 0; input->role == INPUT_FEATURE && element < shape_elements(input->shape);
             element++) {
            possible *= (double)count_distinct(splitter, k, element);
            if (possible * FEWEST_REPEATS > (double)rows)
                return false;
        }
    }
    return true;
}

/* Each row becomes a group: its key also covers its targets, and how many rows like it come before. */
static void ungroup_rows(GroupSplitter *splitter)
{
    for (KeyedRow *row = splitter->rows; row < splitter->rows + splitter->source->rows; row++)
        row->key = hash_inputs(splitter, INPUT_TARGET, row->row, row->key);
    sort_rows(splitter);
    for (int64_t first = 0, end; first < splitter->source->rows; first = end) {
        end = end_of_group(splitter, first);
        for (int64_t at = first; at < end; at++)
            splitter->rows[at].key = random_split(splitter->rows[at].key, at - first);
    }
    sort_rows(splitter);
}

/* Cumulative rounding: the rounding error of one class carries over to the next, so the quotas add up to
 * `wanted` where they can. Each stays within a row of its share, and leaves its class a row to train on. */
static Stratum *set_quotas(const GroupSplitter *splitter, int64_t wanted)
{
    Stratum *strata = allocate((size_t)splitter->stratum_count, sizeof *strata);
    for (int64_t at = 0; at < splitter->source->rows; at++)
        strata[splitter->rows[at].stratum].rows++;
    double fraction = splitter->spec->sources[SPLIT_EVAL].holdout;
    int64_t passed = 0, given = 0;
    for (Stratum *stratum = strata; stratum < strata + splitter->stratum_count; stratum++) {
        double share = fraction * (double)stratum->rows, slack = 1e-9 * share;
        passed += stratum->rows;
        int64_t due = llround((double)wanted * (double)passed / (double)splitter->source->rows) - given;
        due = max_i64(min_i64(due, (int64_t)ceil(share - slack)), (int64_t)floor(share + slack));
        stratum->quota = max_i64(min_i64(due, stratum->rows - 1), 0);
        given += stratum->quota;
    }
    return strata;
}

/* Takes a group unless that overshoots the quotas by more than it fills them, or leaves a class no row. */
static bool take_group(Stratum *strata, const KeyedRow *first, const KeyedRow *end)
{
    int64_t gain = 0;
    bool empties = false;
    for (const KeyedRow *row = first; row < end; row++) {
        Stratum *stratum = &strata[row->stratum];
        gain += stratum->held < stratum->quota ? 1 : -1;
        stratum->held++;
        empties |= stratum->held == stratum->rows;
    }
    if (gain >= 0 && !empties)
        return true;
    for (const KeyedRow *row = first; row < end; row++)
        strata[row->stratum].held--;
    return false;
}

/* Returns the fingerprint: a sum over the keys that it took. */
static uint64_t take_groups(const GroupSplitter *splitter, int64_t wanted, bool *is_held)
{
    Stratum *strata = set_quotas(splitter, wanted);
    int64_t rows = splitter->source->rows, taken = 0, smallest = 0, smallest_size = rows;
    for (int64_t first = 0, end; first < rows; first = end) {
        end = end_of_group(splitter, first);
        bool takes = take_group(strata, splitter->rows + first, splitter->rows + end);
        for (int64_t at = first; takes && at < end; at++, taken++)
            is_held[splitter->rows[at].row] = true;
        if (end - first < smallest_size) {
            smallest = first;
            smallest_size = end - first;
        }
    }
    free(strata);
    /* If no group fits the quotas, the smallest is held out, so that there is something to evaluate. */
    for (int64_t at = smallest; !taken && at < smallest + smallest_size; at++)
        is_held[splitter->rows[at].row] = true;
    uint64_t sum = 0;
    for (const KeyedRow *row = splitter->rows; row < splitter->rows + rows; row++)
        sum += is_held[row->row] ? mix64(row->key) : 0;
    return sum;
}

static bool lack_memory(int64_t rows, Error *error)
{
    return fail(error, STATUS_DEVICE, "not enough memory for a holdout from %s rows",
                format_count(rows).text);
}

static void stratify(GroupSplitter *splitter)
{
    for (int k = 0; k < splitter->spec->inputs.count; k++)
        if (stratify_by(splitter, k))
            return;
}

static void split_by_features(GroupSplitter *splitter, const Notes *notes, int64_t wanted, bool *is_held,
                              Holdout *holdout)
{
    for (int64_t row = 0; row < splitter->source->rows; row++)
        splitter->rows[row] = (KeyedRow){hash_inputs(splitter, INPUT_FEATURE, row, 0), .row = row};
    stratify(splitter);
    sort_rows(splitter);
    if (allows_few_distinct_rows(splitter)) {
        add_note(
            notes, NOTE_INFO,
            "the features allow only a few different rows, so the holdout has the same cases as training");
        ungroup_rows(splitter);
    }
    holdout->fingerprint = take_groups(splitter, wanted, is_held);
}

/* Integers that are ordered as the numbers are. */
static uint64_t ordered_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &(double){value + 0}, sizeof bits); /* without the sign of -0 */
    return bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
}

/* Cuts between two times, as near to `wanted` rows from the end as can be. */
static void take_latest(const GroupSplitter *splitter, int64_t wanted, bool *is_held, Holdout *holdout)
{
    int64_t rows = splitter->source->rows, cut = end_of_group(splitter, 0);
    for (int64_t at = cut; at < rows; at = end_of_group(splitter, at))
        cut = llabs(rows - at - wanted) < llabs(rows - cut - wanted) ? at : cut;
    for (int64_t at = cut; at < rows; at++)
        is_held[splitter->rows[at].row] = true;
    const double *values = holdout->values.rows;
    holdout->first[SPLIT_TRAIN] = values[splitter->rows[0].row];
    holdout->last[SPLIT_TRAIN] = values[splitter->rows[cut - 1].row];
    holdout->first[SPLIT_EVAL] = values[splitter->rows[cut].row];
    holdout->last[SPLIT_EVAL] = values[splitter->rows[rows - 1].row];
}

Label format_holdout_value(const Holdout *holdout, double value)
{
    return holdout->values.are_times ? format_time(value, holdout->values.precision)
                                     : label_printf("%.15g", value);
}

/* Its classes are learned from all rows, so those of held-out groups keep the weights that they were drawn
 * with. */
static void warn_of_groups_as_classes(const DataSpec *spec, const Notes *notes)
{
    Arena arena = {0};
    const char *groups = spec->sources[SPLIT_EVAL].groups, *folded = fold_name(&arena, groups);
    vec_each (const InputSpec, input, spec->inputs)
        for (int k = 0; input->role == INPUT_FEATURE && input->classes && !input->cell_part &&
                        k < input_column_count(input);
             k++)
            if (!strcmp(fold_name(&arena, input_column(input, k)), folded))
                add_note(notes, NOTE_WARNING,
                         "input '%s' reads '%s', but training sees none of the held-out groups, so it can "
                         "only mislead there; take that column out",
                         input->name, groups);
    arena_free(&arena);
}

/* take_groups does that only if it has no other choice. */
static void warn_of_untrained_class(const GroupSplitter *splitter, const bool *is_held, const Notes *notes)
{
    Stratum *strata = allocate((size_t)splitter->stratum_count, sizeof *strata);
    for (const KeyedRow *row = splitter->rows; row < splitter->rows + splitter->source->rows; row++) {
        strata[row->stratum].rows++;
        strata[row->stratum].held += is_held[row->row];
    }
    bool is_untrained = false;
    for (const Stratum *stratum = strata; stratum < strata + splitter->stratum_count; stratum++)
        is_untrained |= stratum->rows && stratum->held == stratum->rows;
    free(strata);
    if (is_untrained)
        add_note(notes, NOTE_WARNING,
                 "one group of '%s' has all rows of a class, and is held out, so that class cannot be "
                 "learned; name a column with more groups, or remove `groups`",
                 splitter->spec->sources[SPLIT_EVAL].groups);
}

static bool refuse_one_value(const SourceSpec *named, const Holdout *holdout, Error *error)
{
    if (named->groups)
        error_set_at(error, STATUS_FILE, named->span,
                     "all rows are of one group in column '%s', so none can be held out; name another "
                     "column, or remove `groups`",
                     named->groups);
    else
        error_set_at(
            error, STATUS_FILE, named->span,
            "all rows have %s in column '%s', so none is the latest; name another column, or remove `latest`",
            format_holdout_value(holdout, holdout->values.rows[0]).text, named->latest);
    return false;
}

static bool split_by_column(GroupSplitter *splitter, const Notes *notes, int64_t wanted, bool *is_held,
                            Holdout *holdout, Error *error)
{
    const SourceSpec *named = &splitter->spec->sources[SPLIT_EVAL];
    int64_t rows = splitter->source->rows, held = 0;
    holdout->values = splitter->source->holdout_values;
    if (!holdout->values.rows)
        return fail_at(error, named->span, "`%s` is for the rows of a plain table; remove it",
                       named->groups ? "groups" : "latest");
    for (int64_t row = 0; row < rows; row++)
        splitter->rows[row] = (KeyedRow){ordered_bits(holdout->values.rows[row]), .row = row};
    if (named->groups)
        stratify(splitter);
    sort_rows(splitter);
    if (end_of_group(splitter, 0) == rows)
        return refuse_one_value(named, holdout, error);
    if (named->groups) {
        take_groups(splitter, wanted, is_held);
        for (int64_t at = 0; at < rows; at = end_of_group(splitter, at))
            holdout->groups[is_held[splitter->rows[at].row] ? SPLIT_EVAL : SPLIT_TRAIN]++;
        warn_of_groups_as_classes(splitter->spec, notes);
        warn_of_untrained_class(splitter, is_held, notes);
    } else {
        take_latest(splitter, wanted, is_held, holdout);
    }
    for (const KeyedRow *row = splitter->rows; row < splitter->rows + rows; row++) {
        held += is_held[row->row];
        holdout->fingerprint +=
            is_held[row->row] ? mix64(hash_inputs(splitter, INPUT_FEATURE, row->row, row->key)) : 0;
    }
    if (held > 2 * wanted + 1 || 2 * held + 1 < wanted)
        add_note(notes, NOTE_WARNING,
                 "the holdout has %s of %s rows, not %s, since those with one value of '%s' stay together",
                 format_count(held).text, format_count(rows).text, format_count(wanted).text,
                 named->groups ? named->groups : named->latest);
    return true;
}

static bool mark_by_content(RowSource *source, const DatasetOptions *options, int64_t wanted, bool *is_held,
                            Holdout *holdout, Error *error)
{
    GroupSplitter splitter = {source, options->spec, .rows = calloc(source->rows, sizeof(KeyedRow)),
                              .stratum_count = 1};
    if (!splitter.rows)
        return lack_memory(source->rows, error);
    splitter.scratch = allocate(1, hash_row_scratch_size(splitter.spec));
    const SourceSpec *named = &options->spec->sources[SPLIT_EVAL];
    bool ok = true;
    if (named->latest || named->groups)
        ok = split_by_column(&splitter, options->notes, wanted, is_held, holdout, error);
    else
        split_by_features(&splitter, options->notes, wanted, is_held, holdout);
    free(splitter.scratch);
    free(splitter.rows);
    return ok;
}

static bool mark_as_given(const HeldRows *given, int64_t rows, bool *is_held, Error *error)
{
    if (given->rows != rows)
        return fail(error, STATUS_FILE,
                    "its train data is different from rank 0's: %s rows, not %s; copy the files again",
                    format_count(rows).text, format_count(given->rows).text);
    for (int64_t row = 0; row < rows; row++)
        is_held[row] = given->bits[row / 8] >> row % 8 & 1;
    return true;
}

static bool mark_rows(RowSource *source, const DatasetOptions *options, int64_t wanted, bool *is_held,
                      Holdout *holdout, Error *error)
{
    if (options->given_holdout)
        return mark_as_given(options->given_holdout, source->rows, is_held, error);
    if (goes_by_content(options->spec))
        return mark_by_content(source, options, wanted, is_held, holdout, error);
    RandomKey key = random_key(0, "holdout");
    for (int64_t row = 0; row < source->rows; row++)
        is_held[row] = permuted_index(key, row, source->rows) < wanted;
    return true;
}

static bool partition_rows(const bool *is_held, int64_t rows, Span span, Holdout *holdout, Error *error)
{
    for (int64_t row = 0; row < rows; row++)
        holdout->training_rows += !is_held[row];
    if (!holdout->training_rows || holdout->training_rows == rows) {
        error_set_at(error, STATUS_FILE, span,
                     "all %s rows have the same features, so none can be held out; add data that differs",
                     format_count(rows).text);
        return false;
    }
    holdout->partition = calloc(rows, sizeof *holdout->partition);
    if (!holdout->partition)
        return lack_memory(rows, error);
    for (int64_t row = 0, next_training = 0, next_held = holdout->training_rows; row < rows; row++)
        holdout->partition[is_held[row] ? next_held++ : next_training++] = row;
    return true;
}

bool holdout_choose(RowSource *source, const DatasetOptions *options, Holdout *holdout, Error *error)
{
    const SourceSpec *named = &options->spec->sources[SPLIT_EVAL];
    int64_t rows = source->rows, wanted = max_i64(llround(named->holdout * (double)rows), 1);
    *holdout = (Holdout){source->training_rows, .fingerprint = source->held_fingerprint};
    if (holdout->training_rows)
        return true;
    if (wanted >= rows) {
        error_set_at(error, STATUS_FILE, named->span,
                     "a holdout of %g leaves none of the %s row%s to train on; lower it, or add data",
                     named->holdout, format_count(rows).text, plural(rows));
        return false;
    }
    /* Neighbouring windows of a text share too much to test each other. */
    if (source->window) {
        holdout->training_rows = max_i64(rows - wanted, divide_up(named->trained_tokens, source->window));
        holdout->fingerprint = options->given_holdout ? 0 : source->digest_stream(source);
        if (holdout->training_rows >= rows)
            error_set_at(error, STATUS_FILE, named->span,
                         "no whole window is left after the %s tokens that training saw; evaluate other "
                         "data with --data",
                         format_count(named->trained_tokens).text);
        return holdout->training_rows < rows;
    }
    bool *is_held = calloc(rows, sizeof *is_held);
    if (!is_held)
        return lack_memory(rows, error);
    bool ok = mark_rows(source, options, wanted, is_held, holdout, error) &&
              partition_rows(is_held, rows, named->span, holdout, error);
    free(is_held);
    return ok;
}
