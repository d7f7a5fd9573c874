/* `dfrun init text`: a small transformer over bytes, in the manner of GPT-2. */
#include <string.h>

#include "cli/init/init.h"
#include "data/gzip.h"

enum { LONGEST_CONTEXT = 64, FEWEST_BYTES = 1000, WINDOWS_WANTED = 200, MOST_STEPS = 2000, MOST_EPOCHS = 20 };

/* Any bytes can be learned, but those of a Word file are not the words that its owner sees. */
static bool looks_like_plain_text(FileContent content)
{
    enum { SNIFFED_BYTES = 4096 };
    return content.size < 4 || (memcmp(content.bytes, "%PDF", 4) != 0 &&
                                !memchr(content.bytes, 0, min_i64(content.size, SNIFFED_BYTES)));
}

static bool measure_text(const char *path, int64_t *size, Error *error)
{
    FileContent content;
    if (path_is_folder(path))
        return fail(error, STATUS_FILE,
                    "%s is a folder, but a text is one file; join its files, as `cat` does", path);
    if (!file_read_unpacked(path, &content, error))
        return false;
    *size = (int64_t)content.size;
    bool is_plain = looks_like_plain_text(content);
    file_release(&content);
    if (!is_plain)
        return fail(
            error, STATUS_FILE,
            "%s is no plain text; if it is a document or in UTF-16, save it as text in UTF-8; to learn its "
            "bytes as they are, leave out --data and put its path in the model",
            path);
    return *size >= FEWEST_BYTES ||
           fail(error, STATUS_FILE,
                "%s has %s byte%s, which is too little to learn from; give a text of at least %s", path,
                format_count(*size).text, plural(*size), format_count(FEWEST_BYTES).text);
}

static const char net[] = "blocks:\n"
                          "  layer:\n"
                          "    net:\n"
                          "      # Each byte looks at those before it.\n"
                          "      - {op: layer_norm, name: norm_1}\n"
                          "      - {op: linear, name: qkv, out_features: 3 * $width}\n"
                          "      - {op: attention, num_heads: $heads, causal: true}\n"
                          "      - {op: linear, name: mix, out_features: $width}\n"
                          "      - {op: dropout, name: mixed, if: $dropout > 0, p: $dropout}\n"
                          "      - {op: add, name: attended, in: [x, mixed]}\n"
                          "      # Then each is worked on alone.\n"
                          "      - {op: layer_norm, name: norm_2}\n"
                          "      - {op: linear, name: up, out_features: 4 * $width}\n"
                          "      - gelu\n"
                          "      - {op: linear, name: down, out_features: $width}\n"
                          "      - {op: dropout, name: worked, if: $dropout > 0, p: $dropout}\n"
                          "      - {op: add, in: [attended, worked]}\n\n"
                          "net:\n"
                          "  - {op: embedding, name: bytes, embedding_dim: $width, init: {normal: 0.1}}\n"
                          "  - {op: positional_embedding, name: positions, init: {normal: 0.1}}\n"
                          "  - {op: layer, name: layers, repeat: $depth}\n"
                          "  - {op: layer_norm, name: norm}\n"
                          "  - {op: linear, name: logits, out_features: $next.classes}\n"
                          "  - {op: cross_entropy, in: [logits, next]} # blind guessing gives 5.5\n"
                          "  - {op: accuracy, in: [logits, next]}\n\n";

bool write_text_model(Scaffold *scaffold, Error *error)
{
    const char *path = scaffold->data ? scaffold->data : "text.txt";
    int64_t size = 1 << 20;
    if (scaffold->data && !measure_text(path, &size, error))
        return false;
    int context = LONGEST_CONTEXT;
    while (context > 8 && size / context < WINDOWS_WANTED)
        context /= 2;
    /* No more than about 100 kB is held out, so that evaluating stays quick. */
    double holdout = size > 1000000 ? 100000.0 / (double)size : 0.1;
    int64_t windows = size / context * 9 / 10 - 2;
    int batch_size = batch_size_for(windows, 32),
        steps = (int)min_i64(MOST_EPOCHS * (windows / batch_size), MOST_STEPS);
    write_heading(scaffold, arena_printf(&scaffold->arena, "Learns to continue %s, byte by byte.", path),
                  "generate", "--prompt 'The '");
    text_printf(&scaffold->text,
                "vars: # larger is better and slower, given enough text\n"
                "  context: %d # how many bytes the net sees at once\n"
                "  width: 128\n"
                "  heads: 4\n"
                "  depth: %d\n"
                "  dropout: 0 # raise it if the training loss falls far below the eval loss\n"
                "  lr: 3e-3\n\n"
                "inputs:\n"
                "  window: {shape: [$context], classes: 256}\n"
                "  next: {shape: [$context], classes: 256} # the same window, one byte later\n\n"
                "data:\n"
                "  train: {text: %s}\n"
                "  eval: {holdout: %.2g} # the end of the text\n\n"
                "%s"
                "train:\n"
                "  batch_size: %d\n"
                "  steps: %d\n"
                "  eval_every: %d\n"
                "  optimizer: {type: adamw, lr: $lr, weight_decay: 0.1}\n"
                "  schedule: {type: cosine, warmup_steps: %d, min_lr: 1e-4}\n"
                "  clip_grad_norm: 1\n"
                "  no_decay: [\"*norm*\", \"*.bias\"]\n"
                "  early_stopping: {metric: loss, patience: 3} # keeps the best weights\n",
                context, size < 200000 ? 2 : 3, yaml_path(scaffold, path), holdout, net, batch_size, steps,
                (int)divide_up(steps, 10), steps / 20);
    return true;
}
