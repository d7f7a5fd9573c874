/* `dfrun init chat` and `dfrun init text --from`: a pretrained language model, adapted with LoRA. */
#include <inttypes.h>
#include <math.h>

#include "cli/init/init.h"

enum { SHORTEST_CONTEXT = 256, CONTEXT_STEP = 64 };

/* How much there is to train on. */
typedef struct {
    int64_t context, tokens;
    const char *train; /* the keys of the source */
    double holdout;    /* 0: too little data for one */
} Corpus;

/* As many windows as keep what the backward pass needs to about a gigabyte. */
static int64_t windows_at_once(const Family *family, int64_t context)
{
    double floats = 10 * family_number(family, "width") + 3 * family_number(family, "hidden");
    double window_bytes = (double)context * family_number(family, "layers") * floats * sizeof(float);
    return max_i64((int64_t)(1e9 / window_bytes), 1);
}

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
        "  optimizer: {type: adamw, lr: %.0e, weight_decay: 0}\n"
        "  schedule: {type: linear, warmup_steps: %" PRId64 "}\n"
        "  clip_grad_norm: 1\n",
        family->linears, batch_size, divide_up(batch_size, windows_at_once(family, corpus->context)), epochs,
        rate, min_i64(epochs * (windows / batch_size) / 20, 100));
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
        text_printf(text, "  eval: {holdout: %.2g} # set aside to judge by\n", corpus->holdout);
    else
        text_printf(text, "  # There is too little to set some aside as `eval: {holdout: 0.05}`.\n");
    text_printf(text, "\nnet:\n");
    family_write_trunk(family, text);
    family_write_head(family, NULL, text);
    text_printf(text, "  - {op: cross_entropy, in: [%s, next]}\n\n", family->logits);
    write_recipe(scaffold, corpus);
}

bool write_chat_tuning(Scaffold *scaffold, Error *error)
{
    (void)error;
    const char *path = scaffold->data ? scaffold->data : "chats.jsonl";
    Corpus corpus = {min_i64(512, scaffold->family.max_positions), 10000,
                     arena_printf(&scaffold->arena, "jsonl: %s, pack: true", yaml_path(scaffold, path))};
    write_heading(scaffold,
                  arena_printf(&scaffold->arena, "Teaches %s to answer as the assistant does in %s.",
                               scaffold->pretrained->source, path),
                  "generate", "--chat 'Hello'");
    write_model(scaffold, &corpus);
    return true;
}

bool write_text_tuning(Scaffold *scaffold, Error *error)
{
    return write_chat_tuning(scaffold, error);
}
