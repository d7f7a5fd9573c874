#include "run/generate/generate.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "run/generate/decoder.h"
#include "run/generate/defaults.h"
#include "run/generate/prompt.h"
#include "run/generate/text_stream.h"
#include "run/infer/model_match.h"

/* A guess at the tokens of a typed message, with the template's around it. */
enum { USUAL_TURN = 49 };

struct Generator {
    Setup *setup;
    GenerateOptions options;
    LanguageModel model;
    int64_t context; /* the most tokens that the model sees */
    Decoder *decoder;
    Conversation conversation;
    Tokens tokens; /* the prompt, and what has been added to it */
    float *logits; /* with the repetition penalty */
    int64_t draws;
};

/* A model that was trained here saw windows cut from anywhere in its text, so its own may slide. One with a
 * tokenizer needs to see how its text begins. */
static bool window_slides(const Generator *generator)
{
    return !generator->setup->processor;
}

static bool check_prompt(const Generator *generator, const Tokens *prompt, Error *error)
{
    for (int64_t k = 0; k < prompt->count; k++)
        if (prompt->ids[k] >= generator->model.vocabulary)
            return fail(
                error, STATUS_USAGE,
                "the tokenizer gives the prompt the id %d, but the net's tokens end at %d; leave out '%s'",
                prompt->ids[k], generator->model.vocabulary - 1,
                tokenizer_token(generator->setup->processor->tokenizer, prompt->ids[k]));
    if (prompt->count <= generator->context)
        return true;
    if (!window_slides(generator))
        return fail(error, STATUS_USAGE,
                    "the prompt has %s tokens, but the model can see only %s; shorten it",
                    format_count(prompt->count).text, format_count(generator->context).text);
    add_note(generator->setup->notes, NOTE_INFO, "the net sees only the last %d of the prompt's %s tokens",
             generator->model.window, format_count(prompt->count).text);
    return true;
}

bool generator_ask(Generator *generator, const char *message, Error *error)
{
    Conversation *conversation = &generator->conversation;
    int turns = conversation->turns.count, first = conversation->first;
    int64_t room_to_answer = min_i64(generator->options.length, generator->context / 4);
    if (!conversation_ask(conversation, generator->setup->processor, message,
                          generator->context - room_to_answer, &generator->tokens, error) ||
        !check_prompt(generator, &generator->tokens, error)) {
        conversation->turns.count = turns;
        conversation->first = first;
        return false;
    }
    if (conversation->first > first)
        add_note(generator->setup->notes, NOTE_INFO,
                 "the model can see only %s tokens, so it has forgotten the first %d exchange%s",
                 format_count(generator->context).text, conversation->first / 2,
                 plural(conversation->first / 2));
    return true;
}

static bool read_first_prompt(Generator *generator, Error *error)
{
    const GenerateOptions *options = &generator->options;
    if (options->is_chat)
        return !options->message || generator_ask(generator, options->message, error);
    return read_prompt(generator->setup, options, generator->model.vocabulary, &generator->tokens, error) &&
           check_prompt(generator, &generator->tokens, error);
}

static Demand demand_of(const Generator *generator)
{
    int64_t context = generator->context, prompt = generator->tokens.count;
    if (!prompt)
        return (Demand){context, min_i64(USUAL_TURN, context)};
    int64_t longest = prompt + min_i64(generator->options.length - 1, context);
    if (longest > context && window_slides(generator)) /* every position then changes with each token */
        return (Demand){context, context};
    return (Demand){min_i64(longest, context), prompt};
}

static bool prepare(Generator *generator, const SessionConfig *config, Error *error)
{
    Setup *setup = generator->setup;
    LanguageModel *model = &generator->model;
    if (!language_model_find(setup, model, error) ||
        !check_model_for_outputs(setup, ints_copy(&setup->arena, &model->ports.logits, 1), error) ||
        !check_prompt_options(setup, &generator->options, error) ||
        !choose_defaults(setup, &generator->options, error))
        return false;
    generator->context = model_context(setup, model);
    if (!read_first_prompt(generator, error))
        return false;
    if (setup->processor && !model->has_cache)
        add_note(setup->notes, NOTE_INFO,
                 "'%s' allows no cache of keys and values, so each token takes a pass over the whole window",
                 model->obstacle);
    generator->logits = arena_new(&setup->arena, float, model->vocabulary);
    generator->decoder = decoder_open(setup, config, *model, demand_of(generator), error);
    return generator->decoder != NULL;
}

Generator *generator_open(Setup *setup, const SessionConfig *config, const GenerateOptions *options,
                          Error *error)
{
    Generator *generator = arena_new(&setup->arena, Generator, 1);
    *generator = (Generator){setup, *options, .conversation.system = options->system};
    if (prepare(generator, config, error))
        return generator;
    generator_close(generator);
    return NULL;
}

void generator_close(Generator *generator)
{
    if (!generator)
        return;
    decoder_close(generator->decoder);
    conversation_free(&generator->conversation);
    tokens_free(&generator->tokens);
}

static bool choose_token(Generator *generator, int32_t *token, Error *error)
{
    const Tokens *tokens = &generator->tokens;
    int64_t seen = min_i64(tokens->count, generator->context);
    const int32_t *text = tokens->ids + tokens->count - seen;
    const float *logits = decoder_logits(generator->decoder, text, seen, error);
    if (!logits)
        return false;
    Sampling sampling = generator->options.sampling;
    int vocabulary = generator->model.vocabulary;
    penalize_repeats(sampling.repetition_penalty, text, seen, logits, vocabulary, generator->logits);
    RandomKey key = random_key(generator->setup->model->recipe.seed, "generate");
    *token = sample_token(sampling, generator->logits, vocabulary, random_split(key, generator->draws++));
    return true;
}

/* A text on its way to the sink. */
typedef struct {
    TextStream stream;
    TextSink sink;
    Text piece, answer;
    bool is_chat;
} Output;

static bool pass_piece(Output *output)
{
    if (output->is_chat)
        text_append(&output->answer, text_string(&output->piece), output->piece.size);
    bool is_wanted = output->sink.take(output->sink.context, &output->piece);
    text_free(&output->piece);
    return is_wanted;
}

/* A tokenizer's prompt is shown as it was typed, since decoding need not give that back. */
static bool pass_prompt(const Generator *generator, Output *output)
{
    const GenerateOptions *options = &generator->options;
    if (options->is_chat)
        return true;
    text_stream_start(&output->stream, generator->tokens.ids, generator->tokens.count, &output->piece);
    if (generator->setup->processor && !options->ids)
        text_printf(&output->piece, "%s", options->text ? options->text : "\n");
    return pass_piece(output);
}

/* Returns whether the text goes on. */
static bool accept_token(Generator *generator, int32_t token, Output *output, Completion *completion)
{
    const Processor *processor = generator->setup->processor;
    if (processor && ints_find(processor->end_tokens, token) != NONE) {
        completion->ending = ENDED_BY_TOKEN;
        return false;
    }
    tokens_append(&generator->tokens, &token, 1);
    text_stream_add(&output->stream, token, &output->piece);
    if (!pass_piece(output))
        completion->ending = ENDED_BY_SINK;
    else if (output->stream.has_stopped)
        completion->ending = ENDED_BY_STOP;
    else if (generator->tokens.count - completion->prompt_count == generator->options.length)
        completion->ending = ENDED_BY_LENGTH;
    else if (generator->tokens.count > generator->context && !window_slides(generator))
        completion->ending = ENDED_BY_CONTEXT;
    else
        return true;
    return false;
}

static bool add_tokens(Generator *generator, Output *output, Completion *completion, Error *error)
{
    double first_chosen = 0;
    int32_t token;
    int64_t chosen = 0;
    do {
        if (!choose_token(generator, &token, error))
            return false;
        if (chosen)
            completion->tokens_per_second = (double)chosen / (now_seconds() - first_chosen);
        else
            first_chosen = now_seconds();
        chosen++;
    } while (accept_token(generator, token, output, completion));
    text_stream_end(&output->stream, &output->piece);
    pass_piece(output);
    return true;
}

bool generator_complete(Generator *generator, TextSink sink, Completion *completion, Error *error)
{
    const GenerateOptions *options = &generator->options;
    const Processor *processor = generator->setup->processor;
    Output output = {{processor ? processor->tokenizer : NULL, options->ids != NULL, options->stops},
                     sink,
                     .is_chat = options->is_chat};
    *completion = (Completion){
        .prompt_count = generator->tokens.count, .ending = ENDED_BY_SINK, .tokens_per_second = NAN};
    bool ok = (!pass_prompt(generator, &output) || add_tokens(generator, &output, completion, error)) &&
              decoder_write_trace(generator->decoder, error);
    if (options->is_chat)
        conversation_add_answer(&generator->conversation, text_string(&output.answer));
    completion->ids = generator->tokens.ids;
    completion->count = generator->tokens.count;
    text_stream_free(&output.stream);
    text_free(&output.answer);
    return ok;
}

void generator_note_ending(const Generator *generator, Ending ending)
{
    const Setup *setup = generator->setup;
    if (ending == ENDED_BY_LENGTH && generator->options.is_chat)
        add_note(setup->notes, NOTE_INFO, "the answer was cut short after %s token%s; --length allows more",
                 format_count(generator->options.length).text, plural(generator->options.length));
    if (ending == ENDED_BY_CONTEXT)
        add_note(setup->notes, NOTE_WARNING, "the text was cut short, since the model can see only %s tokens",
                 format_count(generator->context).text);
}
