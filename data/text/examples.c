/* The file is cut at line ends into chunks. A round of them is tokenized at once, and then added in order. */
#include "data/text/examples.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/encoding.h"
#include "base/pool.h"
#include "base/random.h"
#include "data/text/text_file.h"
#include "data/text/window.h"

enum {
    SMALLEST_CHUNK = 8 << 10,
    LARGEST_CHUNK = 512 << 10,
    CHUNKS_PER_THREAD = 8,
    MOST_LINE_BYTES = 256 << 20,
    LISTED_BAD_LINES = 8,
    COUNTED_BAD_LINES = 100, /* each may have taken all the time that a template is allowed */
};

typedef struct {
    int64_t count, lines[LISTED_BAD_LINES];
    Error first;
} BadLines;

typedef struct {
    const Processor *processor;
    const char *path, *at, *end;
    char line_end;
    int64_t lines, capacity;
    BadLines bad;
    atomic_int failures; /* also in chunks that are not yet added */
    ExampleFile *file;
} LineReader;

/* Its lines and tokens count from its own start. */
typedef struct {
    Job job;
    LineReader *reader;
    const char *begin, *end;
    int64_t lines, trained_tokens;
    int32_t highest_id;
    Arena arena;
    VEC(StoredExample) examples;
    Text tokens;
    LineTally caveats[CAVEAT_COUNT];
    BadLines bad;
} Chunk;

void error_place_at_line(Error *error, const char *path, int64_t line)
{
    if (*error->where)
        error_add_line(error, "in %s", error->where);
    snprintf(error->where, sizeof error->where, "%s:%" PRId64, path, line);
}

static void add_bad_line(BadLines *bad, int64_t line, const Error *error)
{
    if (!bad->count)
        bad->first = *error;
    if (bad->count < LISTED_BAD_LINES)
        bad->lines[bad->count] = line;
    bad->count++;
}

static void add_lines(LineTally *tally, int64_t count, int64_t first)
{
    *tally = (LineTally){tally->count + count, tally->count ? tally->first : first};
}

static void store_example(Chunk *chunk, const Example *example)
{
    for (int k = 0; k < CAVEAT_COUNT; k++)
        add_lines(&chunk->caveats[k], example->caveats[k], chunk->lines);
    const int32_t *ids = example->tokens.ids;
    int64_t length = example->tokens.count;
    vec_push(&chunk->arena, &chunk->examples,
             (StoredExample){(int64_t)(chunk->tokens.size / sizeof(uint32_t)), chunk->lines,
                             hash_bytes(0, ids, (size_t)length * sizeof *ids), (int32_t)length,
                             example->is_plain_text});
    for (int64_t k = 0; k < length; k++) {
        uint32_t token = token_store(ids[k], 0, example->trained.ids[k]);
        text_append(&chunk->tokens, &token, sizeof token);
        chunk->trained_tokens += k && token_is_trained(token);
        chunk->highest_id = (int32_t)max_i64(chunk->highest_id, ids[k]);
    }
}

Json *json_line_parse(const char *bytes, size_t size, Error *error)
{
    if (size > MOST_LINE_BYTES) {
        error_set(error, STATUS_FILE, "this line is longer than the limit of %s; divide it",
                  format_bytes(MOST_LINE_BYTES).text);
        return NULL;
    }
    Json *json = json_parse(bytes, size, "this line", error);
    /* Python would keep the last of repeated keys, but that loses a turn where a brace was forgotten. */
    if (!json && !strstr(error->message, "duplicate object key"))
        json = json_parse_lenient(bytes, size, "this line", error);
    return json;
}

static Json *parse_line(const char *begin, const char *end, Error *error)
{
    Json *record = json_line_parse(begin, (size_t)(end - begin), error);
    if (json_holds_object(record))
        return record;
    if (record)
        error_set(error, STATUS_FILE,
                  "this line is no JSON object; write {\"messages\": [...]}, {\"prompt\": ..., "
                  "\"completion\": ...} or {\"text\": ...}");
    else if (end - begin == 1 && *begin == '{')
        error_add_line(error, "each record must be on one line; `jq -c . FILE` writes them so");
    else if (strstr(error->message, "unable to decode byte"))
        error_add_line(error, "JSON is UTF-8; convert the file, as with `iconv -f windows-1252 -t utf-8`");
    json_free(record);
    return NULL;
}

static bool read_line(Chunk *chunk, const char *begin, const char *end, Example *example, Error *error)
{
    begin += byte_order_mark_size(begin, (size_t)(end - begin)); /* files that were joined have several */
    while (end > begin && isspace((uint8_t)end[-1]))
        end--;
    if (begin == end)
        return true;
    Json *record = parse_line(begin, end, error);
    bool ok = record && example_encode(chunk->reader->processor, record, example, error);
    if (ok && !example->tokens.count)
        ok = fail(error, STATUS_FILE, "this line gives no tokens; remove it");
    if (ok)
        store_example(chunk, example);
    json_free(record);
    return ok;
}

static const char *end_of_line(const LineReader *reader, const char *at)
{
    const char *end = memchr(at, reader->line_end, (size_t)(reader->end - at));
    return end ? end + 1 : reader->end;
}

static void read_chunk(void *context)
{
    Chunk *chunk = context;
    Example example = {0};
    Error error;
    for (const char *at = chunk->begin, *end; at < chunk->end; at = end) {
        end = end_of_line(chunk->reader, at);
        chunk->lines++;
        if (read_line(chunk, at, end, &example, &error))
            continue;
        add_bad_line(&chunk->bad, chunk->lines, &error);
        if (++chunk->reader->failures > COUNTED_BAD_LINES)
            break;
    }
    example_free(&example);
}

static bool add_examples(LineReader *reader, const Chunk *chunk, Error *error)
{
    ExampleFile *file = reader->file;
    ExampleCounts *counts = &file->counts;
    if (counts->count + chunk->examples.count > reader->capacity) {
        reader->capacity += reader->capacity / 2 + chunk->examples.count;
        file->examples = reallocate(file->examples, (size_t)reader->capacity, sizeof *file->examples);
    }
    vec_each (StoredExample, example, chunk->examples) {
        example->first += file->spool.count;
        example->line += reader->lines;
        file->examples[counts->count++] = *example;
        counts->tokens += example->length;
        int64_t *longest = example->is_text ? &counts->longest_text : &counts->longest_conversation;
        *longest = max_i64(*longest, example->length);
    }
    for (int k = 0; k < CAVEAT_COUNT; k++)
        add_lines(&file->caveats[k], chunk->caveats[k].count, reader->lines + chunk->caveats[k].first);
    counts->trained_tokens += chunk->trained_tokens;
    file->highest_id = (int32_t)max_i64(file->highest_id, chunk->highest_id);
    return spool_append(&file->spool, chunk->tokens.bytes, (int64_t)(chunk->tokens.size / sizeof(uint32_t)),
                        error);
}

static bool add_chunk(LineReader *reader, const Chunk *chunk, Error *error)
{
    int64_t listed = min_i64(chunk->bad.count, LISTED_BAD_LINES);
    for (int64_t k = 0; k < listed; k++)
        add_bad_line(&reader->bad, reader->lines + chunk->bad.lines[k], &chunk->bad.first);
    reader->bad.count += chunk->bad.count - listed;
    bool ok = reader->bad.count || add_examples(reader, chunk, error);
    reader->lines += chunk->lines;
    return ok;
}

static bool read_round(LineReader *reader, int threads, int64_t chunk_size, Error *error)
{
    Pool *pool = pool_start("tokenizer", threads, error);
    if (!pool)
        return false;
    int count = 0, most = threads * CHUNKS_PER_THREAD;
    Chunk *chunks = allocate((size_t)most, sizeof *chunks);
    for (; count < most && reader->at < reader->end; count++) {
        const char *end = end_of_line(reader, reader->at + min_i64(chunk_size, reader->end - reader->at));
        chunks[count] = (Chunk){{read_chunk, &chunks[count]}, reader, reader->at, end};
        reader->at = end;
        pool_submit(pool, &chunks[count].job);
    }
    pool_stop(pool);
    bool ok = true;
    for (Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        ok = ok && add_chunk(reader, chunk, error);
        arena_free(&chunk->arena);
        text_free(&chunk->tokens);
    }
    free(chunks);
    return ok;
}

static bool refuse_bad_lines(const LineReader *reader, Error *error)
{
    const BadLines *bad = &reader->bad;
    *error = bad->first;
    error_place_at_line(error, reader->path, bad->lines[0]);
    if (bad->count > COUNTED_BAD_LINES) {
        error_add_line(error, "at least %d more lines are wrong", COUNTED_BAD_LINES);
        return false;
    }
    Text others = {0};
    for (int64_t k = 1; k < min_i64(bad->count, LISTED_BAD_LINES); k++)
        text_printf(&others, "%s%" PRId64, k > 1 ? ", " : "", bad->lines[k]);
    if (bad->count > 1)
        error_add_line(error, "%s more line%s wrong: %s%s", format_count(bad->count - 1).text,
                       bad->count > 2 ? "s are" : " is", text_string(&others),
                       bad->count > LISTED_BAD_LINES ? ", ..." : "");
    text_free(&others);
    return false;
}

/* What is plainly another format would give an error for each line, and none of them about the cause. */
static bool check_format(const LineReader *reader, Error *error)
{
    const char *at = reader->at + byte_order_mark_size(reader->at, (size_t)(reader->end - reader->at));
    while (at < reader->end && isspace((uint8_t)*at))
        at++;
    if (reader->end - at >= 4 && !memcmp(at, "PAR1", 4))
        return fail(error, STATUS_FILE, "%s is a Parquet file; save it as JSON lines", reader->path);
    return at == reader->end || *at != '[' ||
           fail(error, STATUS_FILE,
                "%s starts with a JSON array, but each line must be one object, such as {\"messages\": "
                "[...]}; "
                "`jq -c '.[]' FILE` turns an array of them into lines",
                reader->path);
}

static bool read_content(LineReader *reader, FileContent content, Error *error)
{
    if (!check_format(reader, error))
        return false;
    int threads = (int)min_i64(tokenizing_threads(), divide_up((int64_t)content.size, SMALLEST_CHUNK));
    int64_t share = (int64_t)content.size / max_i64((int64_t)threads * CHUNKS_PER_THREAD, 1);
    while (reader->at < reader->end && reader->bad.count <= COUNTED_BAD_LINES) {
        const char *begin = reader->at;
        if (!read_round(reader, threads, min_i64(max_i64(share, SMALLEST_CHUNK), LARGEST_CHUNK), error))
            return false;
        if (content.mapping)
            mapping_release_pages(begin, reader->at);
    }
    if (reader->bad.count)
        return refuse_bad_lines(reader, error);
    return reader->file->counts.count ||
           fail(error, STATUS_FILE, "%s is empty; write a line for each conversation: {\"messages\": [...]}",
                reader->path);
}

bool examples_read(const char *path, const Processor *processor, ExampleFile *file, Error *error)
{
    *file = (ExampleFile){.spool = {path}};
    FileContent content;
    if (!text_file_read(path, &content, error))
        return false;
    const char *text = content.size ? (const char *)content.bytes : "";
    LineReader reader = {processor,
                         path,
                         text,
                         text + content.size,
                         .line_end = memchr(text, '\n', content.size) ? '\n' : '\r',
                         .file = file};
    bool ok = read_content(&reader, content, error);
    ok = file_check_unchanged(content, error) && ok;
    file_release(&content);
    return ok && spool_finish(&file->spool, error);
}

void examples_close(ExampleFile *file)
{
    spool_free(&file->spool);
    free(file->examples);
    *file = (ExampleFile){0};
}

bool examples_measure(const char *path, const Processor *processor, ExampleCounts *counts, Error *error)
{
    ExampleFile file;
    bool ok = examples_read(path, processor, &file, error);
    *counts = file.counts;
    examples_close(&file);
    return ok;
}
