#include "run/generate/defaults.h"

#include <string.h>

#include "formats/huggingface/family.h"

enum { TEXT_LENGTH = 200, ANSWER_LENGTH = 1024 };

static const Sampling plain_sampling = {1, 0, 1, 1};
/* A large vocabulary has a long tail of nonsense. A text needs some chance to keep it from repeating itself,
 * and a small model's answers are right more often with less. */
static const Sampling text_sampling = {0.8, 40, 0.95, 1}, answer_sampling = {0.3, 40, 0.95, 1};

static Json *parse_file(const Processor *processor, ProcessorFile file, Error *error)
{
    const char *text = processor->files.texts[file] ? processor->files.texts[file] : "{}";
    Label name = label_printf("%s of %s", processor_file_names[file], processor->files.source);
    return json_parse_lenient(text, strlen(text), name.text, error);
}

static void read_setting(const Json *config, const char *key, double highest, double *setting)
{
    double number;
    if (json_as_number(json_member(config, key), &number) && number >= 0 && number <= highest)
        *setting = number;
}

static bool read_sampling(const Setup *setup, Sampling *sampling, Error *error)
{
    Json *config = parse_file(setup->processor, FILE_GENERATION_CONFIG, error);
    double top_k = (double)sampling->top_k;
    read_setting(config, "temperature", 1e6, &sampling->temperature);
    read_setting(config, "top_k", INT32_MAX, &top_k);
    read_setting(config, "top_p", 1, &sampling->top_p);
    read_setting(config, "repetition_penalty", 1e6, &sampling->repetition_penalty);
    sampling->top_k = (int64_t)top_k;
    bool samples;
    if (json_as_bool(json_member(config, "do_sample"), &samples) && !samples)
        sampling->temperature = 0;
    bool ok = config != NULL;
    json_free(config);
    return ok;
}

bool choose_defaults(const Setup *setup, GenerateOptions *options, Error *error)
{
    Sampling usual = plain_sampling, *chosen = &options->sampling;
    if (setup->processor) {
        usual = options->is_chat ? answer_sampling : text_sampling;
        if (!read_sampling(setup, &usual, error))
            return false;
    }
    chosen->temperature = chosen->temperature < 0 ? usual.temperature : chosen->temperature;
    chosen->top_k = chosen->top_k < 0 ? usual.top_k : chosen->top_k;
    chosen->top_p = chosen->top_p < 0 ? usual.top_p : chosen->top_p;
    if (chosen->repetition_penalty < 0)
        chosen->repetition_penalty = usual.repetition_penalty;
    if (!options->length)
        options->length = options->is_chat ? ANSWER_LENGTH : TEXT_LENGTH;
    return true;
}

/* Nothing is known of a model of another family, so that keeps to its window. */
int64_t model_context(const Setup *setup, const LanguageModel *model)
{
    if (!setup->processor || !model->has_cache)
        return model->window;
    Arena scratch = {0};
    Error ignored;
    Family family;
    Json *config = parse_file(setup->processor, FILE_MODEL_CONFIG, &ignored);
    int64_t allowed =
        config && family_read(&scratch, config, "", &family, &ignored) ? family.max_positions : 0;
    json_free(config);
    arena_free(&scratch);
    return max_i64(model->window, min_i64(allowed, net_most_positions(setup->net, model->ports)));
}
