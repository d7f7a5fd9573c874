/* A file of JSON lines, read as a split that is packed and held out, and as `predict` reads it. */
#include "data/dataset.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/targets.h"
#include "tests/support/letters.h"
#include "text/processor.h"

enum { WINDOW = 16 };

static InputSpec input_holding_part(Arena *arena, const char *name, TextPart part, int64_t classes)
{
    InputSpec input = input_make(arena, name, (Span){0});
    input.holds = part;
    input.shape = SHAPE(WINDOW);
    input.classes = classes;
    input.has_ignored_label = part == HOLDS_NEXT;
    input.ignored_label = IGNORED_TOKEN;
    return input;
}

static bool read_split(const DataSpec *spec, Error *error)
{
    Dataset *dataset = dataset_open(&(DatasetOptions){spec, .notes = &unheard_notes}, error);
    if (dataset) {
        read_samples(dataset);
        TextCounts counts = dataset_count_text(dataset);
        REQUIRE(counts.trained_tokens <= counts.tokens && counts.tokens <= counts.positions, NULL);
    }
    dataset_close(dataset);
    return verdict(dataset != NULL, error);
}

bool fuzz_jsonl(Input input)
{
    static Processor *processor;
    Error error = {0};
    if (!processor)
        processor = processor_make(&(ProcessorFiles)LETTER_FILES, &error);
    REQUIRE(processor, &error);

    Arena arena = {0};
    InputSpec inputs[] = {input_holding_part(&arena, "tokens", HOLDS_TOKENS, LETTER_CLASSES),
                          input_holding_part(&arena, "next", HOLDS_NEXT, LETTER_CLASSES),
                          input_holding_part(&arena, "segments", HOLDS_SEGMENTS, WINDOW + 1),
                          input_holding_part(&arena, "positions", HOLDS_POSITIONS, WINDOW)};
    SourceSpec lines = {SOURCE_JSONL, .file.path = put_file(&arena, "chats.jsonl", input),
                        .too_long = TOO_LONG_DROP, .keeps_every_row = true};
    DataSpec spec = {{inputs, COUNT_OF(inputs), COUNT_OF(inputs)}, {lines}, processor};
    bool ok = read_split(&spec, &error);
    spec.sources[SPLIT_TRAIN] =
        (SourceSpec){SOURCE_JSONL, .file = lines.file, .pack = true, .too_long = TOO_LONG_CUT};
    spec.sources[SPLIT_EVAL] = (SourceSpec){SOURCE_HOLDOUT, .holdout = 0.3};
    if (ok)
        read_split(&spec, &error);
    arena_free(&arena);
    return ok;
}
