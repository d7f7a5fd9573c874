/* Tokenizing a text on all cores: bench-tokenize TOKENIZER.json TEXT. Prints a line of JSON, for
 * interop/time_tokenizers.py. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/machine.h"
#include "text/tokenizer/tokenizer.h"

static bool count_ids(void *total, const int32_t *ids, int64_t count, Error *error)
{
    (void)ids, (void)error;
    *(int64_t *)total += count;
    return true;
}

static bool measure(const char *name, FileContent json, FileContent text, Error *error)
{
    Arena arena = {0};
    int threads = machine_cores(&arena).usable;
    arena_free(&arena);
    double start = now_seconds();
    Tokenizer *tokenizer = tokenizer_parse((const char *)json.bytes, json.size, name, error);
    double parsed = now_seconds();
    int64_t tokens = 0;
    bool is_done =
        tokenizer && tokenizer_encode_long(tokenizer, (Passage){(const char *)text.bytes, text.size}, threads,
                                           (TokenConsumer){count_ids, &tokens}, error);
    if (is_done)
        printf("{\"load_seconds\": %.4f, \"seconds\": %.4f, \"tokens\": %" PRId64 ", \"threads\": %d}\n",
               parsed - start, now_seconds() - parsed, tokens, threads);
    tokenizer_free(tokenizer);
    return is_done;
}

int main(int count, char **arguments)
{
    Error error = {.message = "usage: bench-tokenize TOKENIZER.json TEXT"};
    FileContent json = {0}, text = {0};
    bool is_done = count == 3 && file_read(arguments[1], SIZE_MAX, &json, &error) &&
                   file_read(arguments[2], SIZE_MAX, &text, &error) &&
                   measure(arguments[1], json, text, &error);
    if (!is_done)
        fprintf(stderr, "%s\n", error.message);
    file_release(&json);
    file_release(&text);
    return !is_done;
}
