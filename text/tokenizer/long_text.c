#include "text/tokenizer/long_text.h"

#include <semaphore.h>
#include <stdlib.h>

#include "base/pool.h"
#include "text/tokenizer/parts.h"

enum {
    CHUNK_BYTES = 1 << 17,
    CHUNKS_PER_THREAD = 4,
    /* After so many bytes without a cut, the search skips ahead. */
    TRIED_BYTES = 256,
    SKIPPED_BYTES = 1 << 15,
};

static bool may_cut(const Tokenizer *tokenizer, Matcher *matcher, Seam seam)
{
    if (!trie_may_cut(&tokenizer->added.raw, seam))
        return false;
    vec_each (const Rewrite, step, tokenizer->normalizer)
        if (!rewrite_keeps_seam(step, matcher, &seam))
            return false;
    if (!trie_may_cut(&tokenizer->added.normalized, seam))
        return false;
    SeamKind kind = pre_tokenizer_judge(&tokenizer->pre_tokenizer, matcher, &seam);
    return kind == SEAM_BETWEEN_WORDS ||
           (kind == SEAM_MAYBE_IN_WORD && word_model_may_cut(&tokenizer->model, seam));
}

/* False unless a whole character ends at `at`, and another begins. The text is not yet known to be UTF-8. */
static bool read_seam(Slice text, size_t at, Seam *seam)
{
    if (!at || utf8_continues(text.bytes[at]))
        return false;
    size_t begin = at - 1;
    while (begin && at - begin < 4 && utf8_continues(text.bytes[begin]))
        begin--;
    if (begin + utf8_valid_size(slice_part(text, begin, at + 4 < text.size ? at + 4 : text.size)) <= at)
        return false;
    seam->left = utf8_next(text.bytes, &begin);
    seam->right = utf8_next(text.bytes, &at);
    return true;
}

size_t tokenizer_find_cut(const Tokenizer *tokenizer, Passage passage, size_t from)
{
    Matcher matcher = {0};
    size_t at = from;
    for (size_t tried = 1; at < passage.size; at += tried++ % TRIED_BYTES ? 1 : SKIPPED_BYTES) {
        Seam seam;
        matcher_start(&matcher, 0);
        if (read_seam((Slice){passage.bytes, passage.size}, at, &seam) &&
            may_cut(tokenizer, &matcher, seam) && !matcher.culprit)
            break;
    }
    matcher_free(&matcher);
    return at < passage.size ? at : passage.size;
}

typedef struct {
    Job job;
    const Tokenizer *tokenizer;
    Passage passage;
    ByteRange part;
    Tokens tokens;
    bool is_encoded;
    Error error;
    sem_t done;
} Chunk;

static void encode_chunk(void *context)
{
    Chunk *chunk = context;
    chunk->tokens.count = 0;
    chunk->is_encoded =
        encode_part(chunk->tokenizer, chunk->passage, chunk->part, &chunk->tokens, &chunk->error);
    sem_post(&chunk->done);
}

static bool hand_over(Chunk *chunk, TokenConsumer consumer, Error *error)
{
    while (sem_wait(&chunk->done) != 0)
        continue; /* a signal */
    if (!chunk->is_encoded) {
        *error = chunk->error;
        return false;
    }
    return !chunk->tokens.count ||
           consumer.take(consumer.context, chunk->tokens.ids, chunk->tokens.count, error);
}

bool tokenizer_encode_long(const Tokenizer *tokenizer, Passage passage, int threads, TokenConsumer consumer,
                           Error *error)
{
    threads = (int)min_i64(threads, divide_up((int64_t)passage.size, CHUNK_BYTES));
    Pool *pool = NULL;
    if (threads > 1 && !(pool = pool_start("tokenize", threads, error)))
        return false;
    int64_t window = threads > 1 ? (int64_t)threads * CHUNKS_PER_THREAD : 1, started = 0, taken = 0;
    Chunk *chunks = allocate((size_t)window, sizeof *chunks);
    for (int64_t k = 0; k < window; k++) {
        chunks[k] = (Chunk){{encode_chunk, &chunks[k]}, tokenizer, passage};
        sem_init(&chunks[k].done, 0, 0);
    }
    bool is_well = true;
    for (size_t at = 0; is_well && (at < passage.size || taken < started);) {
        if (at == passage.size || started - taken >= window) {
            is_well = hand_over(&chunks[taken++ % window], consumer, error);
            continue;
        }
        Chunk *chunk = &chunks[started++ % window];
        chunk->part = (ByteRange){at, tokenizer_find_cut(tokenizer, passage, at + CHUNK_BYTES)};
        at = chunk->part.end;
        if (pool)
            pool_submit(pool, &chunk->job);
        else
            encode_chunk(chunk);
    }
    pool_stop(pool);
    for (int64_t k = 0; k < window; k++) {
        tokens_free(&chunks[k].tokens);
        sem_destroy(&chunks[k].done);
    }
    free(chunks);
    return is_well;
}
