/* `jsonl`: the source's rows are the file's examples, so that a holdout takes the same ones whatever the
 * window. Each split then lays its own out in windows. */
#include <inttypes.h>
#include <stdlib.h>

#include "data/source.h"
#include "data/text/examples.h"
#include "data/text/packing.h"
#include "data/text/window.h"

typedef struct {
    RowSource source;
    const DataSpec *spec;
    SourceSpec named;
    int64_t window;
    bool has_targets; /* the net reads the next tokens */
    ExampleFile file;
} Lines;

/* Of an example: from `begin` on, as much as a window holds. */
typedef struct {
    int64_t example;
    int32_t begin;
} Placed;

typedef struct {
    RowSource source;
    const Lines *lines;
    Placed *pieces;  /* window after window */
    int64_t *starts; /* of each window in `pieces`, and their end */
} Windows;

static TextPiece piece_of(const Lines *lines, Placed placed)
{
    const StoredExample *example = &lines->file.examples[placed.example];
    int64_t left = example->length - placed.begin;
    return (TextPiece){lines->file.spool.tokens + example->first + placed.begin, min_i64(left, lines->window),
                       .continues = example->is_text && left > lines->window};
}

static bool is_too_long(const Lines *lines, int64_t example)
{
    return !lines->file.examples[example].is_text && lines->file.examples[example].length > lines->window;
}

static bool is_dropped(const Lines *lines, int64_t example)
{
    return lines->named.too_long == TOO_LONG_DROP && is_too_long(lines, example);
}

/* A step of only such pieces would have no loss. */
static bool teaches_nothing(const Lines *lines, Placed placed)
{
    return lines->has_targets && !lines->named.keeps_every_row &&
           !piece_trained_tokens(piece_of(lines, placed));
}

/* Returns how many there are. `pieces` may be NULL. */
static int64_t list_pieces(const Lines *lines, RowSelection selection, Placed *pieces)
{
    int64_t count = 0;
    for (int64_t k = 0; k < selection.count; k++) {
        int64_t index = selected_row(selection, k);
        const StoredExample *example = &lines->file.examples[index];
        if (is_dropped(lines, index) && !lines->named.keeps_every_row)
            continue;
        for (int64_t begin = 0; begin < (example->is_text ? example->length : 1); begin += lines->window) {
            Placed placed = {index, (int32_t)begin};
            if (teaches_nothing(lines, placed))
                continue;
            if (pieces)
                pieces[count] = placed;
            count++;
        }
    }
    return count;
}

static Scalars read_window(const RowSource *source, int input, int64_t row, void *scratch)
{
    const Windows *windows = (const Windows *)source;
    const DataSpec *spec = windows->lines->spec;
    int32_t *values = scratch, segment = 0;
    int64_t used = 0;
    for (int64_t at = windows->starts[row]; at < windows->starts[row + 1]; at++) {
        TextPiece piece = piece_of(windows->lines, windows->pieces[at]);
        window_put_piece(spec->inputs.items[input].holds, piece, ++segment, values + used);
        used += piece.length;
    }
    window_pad(spec, input, used, values);
    return (Scalars){SCALAR_I32, scratch};
}

static TextCounts count_window(const RowSource *source, int64_t row)
{
    const Windows *windows = (const Windows *)source;
    TextCounts counts = {.positions = windows->lines->window};
    for (int64_t at = windows->starts[row]; at < windows->starts[row + 1]; at++) {
        TextPiece piece = piece_of(windows->lines, windows->pieces[at]);
        counts.texts += !windows->pieces[at].begin;
        counts.tokens += piece.length;
        counts.trained_tokens += piece_trained_tokens(piece);
    }
    return counts;
}

static const char *line_of_window(const RowSource *source, int64_t row, int tag)
{
    (void)tag;
    static _Thread_local Label line;
    const Windows *windows = (const Windows *)source;
    int64_t example = windows->pieces[windows->starts[row]].example;
    line = label_printf("%" PRId64, windows->lines->file.examples[example].line);
    return line.text;
}

static void close_windows(RowSource *source)
{
    Windows *windows = (Windows *)source;
    free(windows->pieces);
    free(windows->starts);
    free((void *)source->gaps);
    free(windows);
}

/* Takes pieces in the file's order, and keeps that within each window: a counting sort. */
static void pack_windows(Windows *windows, int64_t count)
{
    int32_t *lengths = allocate((size_t)count, sizeof *lengths);
    int64_t *window_of = allocate((size_t)count, sizeof *window_of);
    for (int64_t k = 0; k < count; k++)
        lengths[k] = (int32_t)piece_of(windows->lines, windows->pieces[k]).length;
    int64_t rows = windows->source.rows = pack_texts(lengths, count, windows->lines->window, window_of);
    free(lengths);

    int64_t *starts = windows->starts = allocate((size_t)rows + 1, sizeof *starts);
    for (int64_t k = 0; k < count; k++)
        starts[window_of[k]]++;
    for (int64_t row = 0; row < rows; row++)
        starts[row + 1] += starts[row];
    Placed *sorted = allocate((size_t)count, sizeof *sorted);
    for (int64_t k = count; k--;)
        sorted[--starts[window_of[k]]] = windows->pieces[k];
    free(window_of);
    free(windows->pieces);
    windows->pieces = sorted;
}

static void give_each_a_window(Windows *windows, int64_t count)
{
    static const char *tag_names[] = {"line"};
    windows->source.rows = count;
    windows->source.tag_names = (StringVec){tag_names, 1, 1};
    windows->starts = allocate((size_t)count + 1, sizeof *windows->starts);
    bool *gaps = allocate((size_t)count, sizeof *gaps);
    for (int64_t k = 0; k < count; k++) {
        windows->starts[k + 1] = k + 1;
        gaps[k] = is_dropped(windows->lines, windows->pieces[k].example);
    }
    windows->source.gaps = gaps;
}

static bool check_ranges(const Windows *windows, Error *error)
{
    const Lines *lines = windows->lines;
    ExampleCounts counts = lines->file.counts;
    int64_t longest = min_i64(max_i64(counts.longest_conversation, counts.longest_text), lines->window);
    TextRange range = {{[HOLDS_TOKENS] = lines->file.highest_id,
                        [HOLDS_NEXT] = lines->file.highest_id,
                        [HOLDS_POSITIONS] = longest - 1}};
    for (const int64_t *start = windows->starts; start < windows->starts + windows->source.rows; start++)
        range.highest[HOLDS_SEGMENTS] = max_i64(range.highest[HOLDS_SEGMENTS], start[1] - start[0]);
    vec_each (const InputSpec, input, lines->spec->inputs)
        if (input->holds && !check_text_range(input, &range, lines->named.file.path, error))
            return false;
    return true;
}

static RowSource *lay_out(const RowSource *source, RowSelection selection, Error *error)
{
    const Lines *lines = (const Lines *)source;
    int64_t count = list_pieces(lines, selection, NULL);
    if (!count) {
        error_set(error, STATUS_FILE, "%s%s has no line that fits the window and has a token to learn; %s",
                  selection.count < source->rows ? "one side of the holdout from " : "",
                  lines->named.file.path,
                  lines->file.counts.longest_conversation > lines->window
                      ? "lengthen the window"
                      : "the loss covers the assistant's turns, so add some");
        return NULL;
    }
    Windows *windows = allocate(1, sizeof *windows);
    *windows = (Windows){{.read = read_window,
                          .close = close_windows,
                          .count_text = count_window,
                          .tag = line_of_window,
                          .has_empty_rows = lines->has_targets},
                         lines,
                         allocate((size_t)count, sizeof(Placed))};
    list_pieces(lines, selection, windows->pieces);
    (lines->named.pack ? pack_windows : give_each_a_window)(windows, count);
    if (check_ranges(windows, error))
        return &windows->source;
    close_windows(&windows->source);
    return NULL;
}

/* Some of the file's examples. */
typedef struct {
    int64_t count;
    const StoredExample *first;
} Tally;

static void tally_add(Tally *tally, const StoredExample *example)
{
    if (!tally->count++)
        tally->first = example;
}

static bool refuse_too_long(const Lines *lines, Tally long_ones, Error *error)
{
    ExampleCounts counts = lines->file.counts;
    error_set(error, STATUS_FILE, "this conversation has %s tokens, but the window has %s",
              format_count(long_ones.first->length).text, format_count(lines->window).text);
    error_place_at_line(error, lines->named.file.path, long_ones.first->line);
    error_add_line(error, "%s of the %s lines %s too long; `context: %" PRId64 "` fits them all",
                   format_count(long_ones.count).text, format_count(counts.count).text,
                   long_ones.count == 1 ? "is" : "are", counts.longest_conversation);
    error_add_line(error, "or write `too_long: cut` or `too_long: drop` beside `jsonl`");
    return false;
}

static bool report_lines(Lines *lines, const Notes *notes, Error *error)
{
    const char *path = lines->named.file.path;
    Tally long_ones = {0}, idle = {0};
    int64_t excess = 0;
    for (int64_t k = 0; k < lines->source.rows; k++) {
        const StoredExample *example = &lines->file.examples[k];
        if (is_too_long(lines, k)) {
            tally_add(&long_ones, example);
            excess += example->length - (is_dropped(lines, k) ? 0 : lines->window);
        }
        if (is_dropped(lines, k))
            lines->source.dropped_rows += !lines->named.keeps_every_row;
        else if (teaches_nothing(lines, (Placed){k}))
            tally_add(&idle, example);
    }
    if (long_ones.count && lines->named.too_long == TOO_LONG_ERROR)
        return refuse_too_long(lines, long_ones, error);
    if (long_ones.count)
        add_note(notes, NOTE_INFO,
                 "%s: %s %s of %s conversations for being longer than %s tokens (the first at line %" PRId64
                 "), which leaves out %s of %s tokens",
                 path, lines->named.too_long == TOO_LONG_CUT ? "cut" : "dropped",
                 format_count(long_ones.count).text, format_count(lines->source.rows).text,
                 format_count(lines->window).text, long_ones.first->line, format_count(excess).text,
                 format_count(lines->file.counts.tokens).text);
    if (idle.count)
        add_note(notes, NOTE_WARNING,
                 "%s: dropped %s of %s lines for having no token to learn in the window (the first at line "
                 "%" PRId64 ")",
                 path, format_count(idle.count).text, format_count(lines->source.rows).text,
                 idle.first->line);
    for (int k = 0; k < CAVEAT_COUNT; k++) {
        LineTally tally = lines->file.caveats[k];
        if (tally.count)
            add_note(notes, NOTE_WARNING, "%s: in %s of %s lines (the first at line %" PRId64 ") %s", path,
                     format_count(tally.count).text, format_count(lines->source.rows).text, tally.first,
                     caveat_texts[k]);
    }
    lines->source.dropped_rows += idle.count;
    return true;
}

static bool net_reads(const DataSpec *spec, TextPart part)
{
    vec_each (const InputSpec, input, spec->inputs)
        if (input->holds == part && input->role != INPUT_UNUSED)
            return true;
    return false;
}

static bool check_inputs(const SourceRequest *request, Lines *lines, Error *error)
{
    const DataSpec *spec = request->spec;
    if (!check_text_inputs(spec, request->needed, "jsonl", &lines->window, error) ||
        !check_has_tokenizer(spec, &spec->inputs.items[input_holding(spec, HOLDS_TOKENS)], error))
        return false;
    for (int k = 0; k < spec->inputs.count; k++)
        if (request->needed[k] && !check_ignores_padding(&spec->inputs.items[k], error))
            return false;
    if (lines->named.pack && !net_reads(spec, HOLDS_SEGMENTS))
        return fail_at(error, lines->named.span,
                       "with `pack`, conversations would see each other, since the net reads no input that "
                       "holds segments; give attention one, or write `pack: false`");
    if (lines->named.pack && !net_reads(spec, HOLDS_POSITIONS))
        add_note(request->options->notes, NOTE_WARNING,
                 "the net reads no input that holds positions, so `pack` changes the loss unless it only "
                 "sees relative ones, as with rope");
    return true;
}

static uint64_t digest_example(const RowSource *source, int input, int64_t row)
{
    (void)input;
    return ((const Lines *)source)->file.examples[row].digest;
}

static void close_lines(RowSource *source)
{
    examples_close(&((Lines *)source)->file);
    free(source);
}

RowSource *open_jsonl(const SourceRequest *request, Error *error)
{
    const DataSpec *spec = request->spec;
    Lines *lines = allocate(1, sizeof *lines);
    *lines = (Lines){{.close = close_lines, .digest_text = digest_example, .lay_out = lay_out},
                     spec,
                     spec->sources[request->split],
                     .has_targets = net_reads(spec, HOLDS_NEXT)};
    bool ok = check_inputs(request, lines, error) &&
              examples_read(lines->named.file.path, spec->processor, &lines->file, error);
    lines->source.rows = lines->file.counts.count;
    if (ok && report_lines(lines, request->options->notes, error))
        return &lines->source;
    close_lines(&lines->source);
    return NULL;
}
