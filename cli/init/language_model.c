/* `dfrun init chat` and `dfrun init text --from`: a pretrained language model, adapted with LoRA. */
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

#include "cli/init/init.h"
#include "data/text/examples.h"
#include "data/text/text_file.h"

enum { SHORTEST_CONTEXT = 256, CONTEXT_STEP = 64, TEXT_CONTEXT = 512 };

/* How much there is to train on. */
typedef struct {
    int64_t context, tokens;
    const char *train; /* the keys of the source */
    double holdout;    /* 0: too little data for one */
} Corpus;

static void write_recipe(Scaffold *scaffold, const Corpus *corpus)
{
    enum { STEPS_IN_EPOCH = 48, MOST_BATCH_TOKENS = 16384, STEPS_WANTED = 200 };
    const Family *family = &scaffold->family;
    int64_t windows = divide_up(llround((double)corpus->tokens * (1 - corpus->holdout)), corpus->context);
    int64_t batch_size = 1;
    while (2 * batch_size * STEPS_IN_EPOCH <= windows &&
           2 * batch_size * corpus->context <= MOST_BATCH_TOKENS)
        batch_size *= 2;
    int epochs = epochs_for(STEPS_WANTED, windows, batch_size, 1, windows < STEPS_IN_EPOCH / 2 ? 10 : 3);
    /* The usual 2e-4 is for a width of 4096, and narrower nets take larger steps. */
    double rate = fmin(2e-4 * pow(4096 / family_number(family, "width"), 0.75), 2e-3);
    text_printf(
        &scaffold->text,
        "train:\n"
        "  # Small adapters learn, and the weights stay as they are. To train those instead, remove this\n"
        "  # and take a tenth of the rate.\n"
        "  lora: {rank: 16, alpha: 32, targets: [%s]}\n"
        "  batch_size: %" PRId64 " # windows\n"
        "  microbatches: %" PRId64 " # more of them need less memory, and change no result\n"
        "  epochs: %d\n"
        "  optimizer: {type: adamw, lr: %s, weight_decay: 0}\n"
        "  schedule: {type: linear, warmup_steps: %" PRId64 "}\n"
        "  clip_grad_norm: 1\n",
        family->linears, batch_size, microbatches_for(family, batch_size, corpus->context), epochs,
        spell_number(rate, 1).text, min_i64(epochs * (windows / batch_size) / 20, 100));
}

static void write_model(Scaffold *scaffold, const Corpus *corpus)
{
    const Family *family = &scaffold->family;
    Text *text = &scaffold->text;
    write_pretrained(scaffold, NULL,
                     label_printf("  context: %" PRId64 " # tokens in a window, up to %" PRId64 "\n",
                                  corpus->context, family->max_positions)
                         .text);
    text_printf(text, "inputs:\n");
    family_write_text_inputs(family, "", text);
    text_printf(text, "\ndata:\n  train: {%s}\n", corpus->train);
    if (corpus->holdout > 0)
        text_printf(text, "  eval: {holdout: %s} # set aside to judge by\n",
                    spell_number(corpus->holdout, 2).text);
    else
        text_printf(text, "  # There is too little to set some aside as `eval: {holdout: 0.05}`.\n");
    text_printf(text, "\nnet:\n");
    family_write_trunk(family, text);
    family_write_head(family, NULL, text);
    text_printf(text, "  - {op: cross_entropy, in: [%s, next]}\n\n", family->logits);
    write_recipe(scaffold, corpus);
}

/* A twentieth, of at least a hundred; and no more than is quick to evaluate. */
static double holdout_for(int64_t count)
{
    return count < 100 ? 0 : fmin(0.05, 500.0 / (double)count);
}

static bool measure_examples(Scaffold *scaffold, const char *path, Corpus *corpus, Error *error)
{
    ExampleCounts counts = {.count = 1000, .tokens = 200000, .longest_conversation = 1024};
    if (scaffold->data && !examples_measure(path, scaffold->processor, &counts, error))
        return false;
    int64_t limit = scaffold->family.max_positions;
    int64_t longest = max_i64(counts.longest_conversation, min_i64(counts.longest_text, TEXT_CONTEXT));
    bool drops = scaffold->data && counts.longest_conversation > limit;
    if (drops)
        add_note(
            scaffold->notes, NOTE_WARNING,
            "the longest conversation has %s tokens, but the model takes only %s, so training leaves out "
            "those that are longer; to keep their beginnings, write too_long: cut",
            format_count(counts.longest_conversation).text, format_count(limit).text);
    *corpus =
        (Corpus){min_i64(max_i64(divide_up(longest, CONTEXT_STEP) * CONTEXT_STEP, SHORTEST_CONTEXT), limit),
                 counts.tokens,
                 arena_printf(&scaffold->arena, "jsonl: %s, pack: true%s", yaml_path(scaffold, path),
                              drops ? ", too_long: drop" : ""),
                 holdout_for(counts.count)};
    return true;
}

static bool names_json_lines(const char *path)
{
    return !fnmatch("*.@(jsonl|ndjson|json)?(.gz)", path, FNM_EXTMATCH | FNM_CASEFOLD);
}

bool write_chat_tuning(Scaffold *scaffold, Error *error)
{
    const char *path = scaffold->data ? scaffold->data : "chats.jsonl";
    Corpus corpus;
    if (!measure_examples(scaffold, path, &corpus, error)) {
        if (!names_json_lines(path))
            error_add_line(error, "`init chat` reads lines such as {\"messages\": [...]}; for plain text, "
                                  "use `dfrun init text`");
        return false;
    }
    write_heading(
        scaffold,
        arena_printf(&scaffold->arena, "Teaches %s to answer as in %s.", scaffold->pretrained->source, path),
        "generate", scaffold->processor->chat_template ? "--chat 'Hello'" : "--prompt 'The'");
    write_model(scaffold, &corpus);
    return true;
}

static bool measure_plain_text(Scaffold *scaffold, const char *path, Corpus *corpus, Error *error)
{
    enum { FEWEST_WINDOWS = 8, FEWEST_TOKENS = 100 };
    TokenSpool spool = {path};
    bool ok =
        !scaffold->data || text_file_tokenize(scaffold->processor->tokenizer, scaffold->notes, &spool, error);
    int64_t tokens = scaffold->data ? spool.count : 1000000, context = TEXT_CONTEXT;
    spool_free(&spool);
    if (!ok)
        return false;
    if (tokens < FEWEST_TOKENS)
        return fail(error, STATUS_FILE,
                    "%s has %" PRId64
                    " token%s, which is too little to learn from; give a text of at least %d",
                    path, tokens, plural(tokens), FEWEST_TOKENS);
    while (tokens / context < FEWEST_WINDOWS)
        context /= 2;
    context = min_i64(context, scaffold->family.max_positions);
    *corpus = (Corpus){context, tokens, arena_printf(&scaffold->arena, "text: %s", yaml_path(scaffold, path)),
                       holdout_for(tokens / context * 2)};
    return true;
}

bool write_text_tuning(Scaffold *scaffold, Error *error)
{
    const char *path = scaffold->data ? scaffold->data : "text.txt";
    Corpus corpus;
    if (!(names_json_lines(path) ? measure_examples : measure_plain_text)(scaffold, path, &corpus, error))
        return false;
    write_heading(
        scaffold,
        arena_printf(&scaffold->arena, "Teaches %s to write as in %s.", scaffold->pretrained->source, path),
        "generate", "--prompt 'The'");
    write_model(scaffold, &corpus);
    return true;
}
