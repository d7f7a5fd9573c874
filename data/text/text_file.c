#include "data/text/text_file.h"

#include <string.h>

#include "base/encoding.h"
#include "base/machine.h"
#include "data/gzip.h"

enum { EXAMINED_BYTES = 1 << 12 };

/* UTF-16 starts with its mark, or has the zeros of Latin letters. */
static bool may_be_utf16(FileContent content)
{
    return content.size >= 2 &&
           (content.bytes[0] >= 0xFE || memchr(content.bytes, 0, (size_t)min_i64(content.size, 32)));
}

bool text_file_read(const char *path, FileContent *content, Error *error)
{
    if (!file_read_unpacked(path, content, error))
        return false;
    Encoding encoding = ENCODING_UTF8;
    bool ok = !may_be_utf16(*content) || encoding_detect(*content, path, &encoding, error);
    if (ok && encoding != ENCODING_UTF16_LE && encoding != ENCODING_UTF16_BE)
        return true;
    FileContent converted = {0};
    ok = ok && encoding_to_utf8(*content, encoding, path, &converted, error);
    file_release(content);
    *content = converted;
    return ok;
}

int tokenizing_threads(void)
{
    Arena arena = {0};
    int threads = machine_cores(&arena).usable;
    arena_free(&arena);
    return threads;
}

typedef struct {
    TokenSpool *spool;
    FileContent content;
    int64_t released_at; /* the spool's count then */
    bool is_spool_full;
} Tokenizing;

static bool take_tokens(void *context, const int32_t *ids, int64_t count, Error *error)
{
    enum { TOKENS_BETWEEN_RELEASES = 1 << 22 };
    Tokenizing *job = context;
    if (job->content.mapping && job->spool->count - job->released_at > TOKENS_BETWEEN_RELEASES) {
        mapping_release_pages(job->content.bytes, job->content.bytes + job->content.size);
        job->released_at = job->spool->count;
    }
    job->is_spool_full = !spool_append(job->spool, ids, count, error);
    return !job->is_spool_full;
}

static bool tokenize_content(const Tokenizer *tokenizer, const Notes *notes, Tokenizing *job, Error *error)
{
    const char *path = job->spool->path;
    size_t mark = byte_order_mark_size(job->content.bytes, job->content.size);
    Passage passage = {(const char *)job->content.bytes + mark, job->content.size - mark};
    if (passage.size >= 6 && !memcmp(passage.bytes, "\x93NUMPY", 6))
        return fail(error, STATUS_FILE, "%s is a .npy array, not text; name it under `tokens`", path);
    if (!is_utf8(job->content))
        return fail(error, STATUS_FILE,
                    "%s is not UTF-8 text, which a tokenizer needs; convert it, as with `iconv -f "
                    "windows-1252 -t utf-8`",
                    path);
    if (passage.size && memmem(passage.bytes, (size_t)min_i64(passage.size, EXAMINED_BYTES), "\r\n", 2))
        add_note(notes, NOTE_INFO,
                 "%s has CRLF line ends, which the model will learn to write; `tr -d '\\r'` removes them",
                 path);
    if (tokenizer_encode_long(tokenizer, passage, tokenizing_threads(), (TokenConsumer){take_tokens, job},
                              error))
        return true;
    return !job->is_spool_full && fail(error, error->status, "%s: %s", path, error->message);
}

bool text_file_tokenize(const Tokenizer *tokenizer, const Notes *notes, TokenSpool *spool, Error *error)
{
    Tokenizing job = {spool};
    if (!text_file_read(spool->path, &job.content, error))
        return false;
    bool ok = tokenize_content(tokenizer, notes, &job, error);
    ok = file_check_unchanged(job.content, error) && ok;
    file_release(&job.content);
    return ok && spool_finish(spool, error);
}
