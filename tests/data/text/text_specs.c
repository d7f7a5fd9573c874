#include "tests/data/text/text_specs.h"

#include <criterion/criterion.h>

#include "text/processor.h"

static const Processor *letters(void)
{
    static Processor *processor;
    Error error;
    if (!processor)
        processor = processor_make(&(ProcessorFiles)LETTER_FILES, &error);
    cr_assert(processor, "%s", error.message);
    return processor;
}

DataSpec *text_spec(SourceKind kind, const char *content, int64_t window)
{
    DataSpec *spec = new_spec();
    add_input(spec, "tokens", SHAPE(window), LETTER_CLASSES, NULL)->holds = HOLDS_TOKENS;
    InputSpec *next = add_input(spec, "next", SHAPE(window), LETTER_CLASSES, NULL);
    next->holds = HOLDS_NEXT;
    next->role = INPUT_TARGET;
    next->has_ignored_label = true;
    next->ignored_label = IGNORED_TOKEN;
    add_input(spec, "segments", SHAPE(window), window + 1, NULL)->holds = HOLDS_SEGMENTS;
    add_input(spec, "positions", SHAPE(window), window, NULL)->holds = HOLDS_POSITIONS;
    spec->sources[SPLIT_TRAIN] = (SourceSpec){kind, .file = {.path = scratch_text("data", content)}};
    spec->processor = letters();
    return spec;
}
