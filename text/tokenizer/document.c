#include "text/tokenizer/document.h"

#include <stdlib.h>
#include <string.h>

/* Works on a copy of the file that ends with a zero, and undoes escapes in place. */
typedef struct {
    Loader *loader;
    Document *document;
    Slice file;
    char *copy, *at;
    Text rest;     /* what Jansson gets */
    size_t passed; /* the file's bytes that `rest` stands for */
    bool is_lost;
} Scanner;

static char peek(Scanner *scanner)
{
    while (*scanner->at == ' ' || *scanner->at == '\n' || *scanner->at == '\r' || *scanner->at == '\t')
        scanner->at++;
    return *scanner->at;
}

static bool accept(Scanner *scanner, char sign)
{
    bool is_there = !scanner->is_lost && peek(scanner) == sign;
    scanner->at += is_there;
    return is_there;
}

static void expect(Scanner *scanner, char sign)
{
    scanner->is_lost = !accept(scanner, sign);
}

/* Whether an object or an array has another item. */
static bool goes_on(Scanner *scanner, bool *has_begun, char closer)
{
    if (accept(scanner, closer))
        return false;
    if (*has_begun)
        expect(scanner, ',');
    *has_begun = true;
    return !scanner->is_lost;
}

/* After "\u". NONE for a mistake. */
static int32_t read_hex(Scanner *scanner)
{
    char digits[5] = {0};
    memcpy(digits, scanner->at, strnlen(scanner->at, 4));
    if (strspn(digits, "0123456789abcdefABCDEF") != 4)
        return NONE;
    scanner->at += 4;
    return (int32_t)strtol(digits, NULL, 16);
}

/* After the backslash. NONE for a mistake. */
static int32_t read_escape(Scanner *scanner)
{
    static const char signs[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *sign = *scanner->at ? strchr(signs, *scanner->at) : NULL;
    if (!sign && *scanner->at != 'u')
        return NONE;
    scanner->at++;
    int32_t c = sign ? meanings[sign - signs] : read_hex(scanner);
    if (c < 0xD800 || c > 0xDFFF)
        return c;
    if (c > 0xDBFF || strncmp(scanner->at, "\\u", 2) != 0)
        return NONE;
    scanner->at += 2;
    int32_t low = read_hex(scanner);
    return low < 0xDC00 || low > 0xDFFF ? NONE : 0x10000 + ((c - 0xD800) << 10) + low - 0xDC00;
}

static Slice read_string(Scanner *scanner)
{
    expect(scanner, '"');
    char *begin = scanner->at, *end = begin;
    while (!scanner->is_lost && (uint8_t)*scanner->at >= ' ' && *scanner->at != '"') {
        if ((*end++ = *scanner->at++) != '\\')
            continue;
        int32_t c = read_escape(scanner);
        scanner->is_lost = c == NONE;
        end--;
        end += scanner->is_lost ? 0 : utf8_spell(c, end).size;
    }
    scanner->is_lost |= *scanner->at != '"';
    scanner->at += !scanner->is_lost;
    return (Slice){begin, (size_t)(end - begin)};
}

static Slice read_key(Scanner *scanner)
{
    Slice key = read_string(scanner);
    expect(scanner, ':');
    return key;
}

static bool is_key(Slice key, const char *name)
{
    return key.size == strlen(name) && slice_starts_with(key, string_slice(name));
}

/* Jansson checks what this passes over. */
static void skip_value(Scanner *scanner)
{
    for (int64_t depth = 0; !scanner->is_lost;) {
        char sign = peek(scanner);
        if (!depth && (sign == ',' || sign == '}'))
            return;
        if (sign == '"') {
            read_string(scanner);
            continue;
        }
        depth += (sign == '{' || sign == '[') - (sign == '}' || sign == ']');
        scanner->is_lost = !sign;
        scanner->at += !scanner->is_lost;
    }
}

static void read_vocab(Scanner *scanner)
{
    Arena *arena = scanner->loader->arena;
    for (bool has_begun = false; goes_on(scanner, &has_begun, '}');) {
        Slice token = read_key(scanner);
        int32_t id = 0;
        scanner->is_lost |= peek(scanner) < '0' || peek(scanner) > '9';
        for (; *scanner->at >= '0' && *scanner->at <= '9' && id < MOST_TOKENS; scanner->at++)
            id = 10 * id + *scanner->at - '0';
        if (id >= MOST_TOKENS || scanner->document->vocab.count == MOST_TOKENS) {
            loader_fail(scanner->loader, "'vocab' passes the limit of %s ids",
                        format_count(MOST_TOKENS).text);
            scanner->is_lost = true;
        }
        token.bytes = arena_copy(arena, token.bytes, token.size);
        vec_push(arena, &scanner->document->vocab, (Spelling){token, id});
    }
}

static Merge read_merge(Scanner *scanner)
{
    Merge merge;
    if (accept(scanner, '[')) {
        merge.left = read_string(scanner);
        expect(scanner, ',');
        merge.right = read_string(scanner);
        expect(scanner, ']');
        return merge;
    }
    Slice both = read_string(scanner);
    const char *space = memchr(both.bytes, ' ', both.size);
    if (!space || space != memrchr(both.bytes, ' ', both.size)) {
        scanner->is_lost = true;
        return (Merge){both, both};
    }
    size_t at = (size_t)(space - both.bytes);
    return (Merge){slice_part(both, 0, at), slice_part(both, at + 1, both.size)};
}

static void read_merges(Scanner *scanner)
{
    Document *document = scanner->document;
    document->has_merges = true;
    for (bool has_begun = false; goes_on(scanner, &has_begun, ']');) {
        Merge merge = read_merge(scanner);
        scanner->is_lost |= document->merges.count == 4 * MOST_TOKENS;
        vec_push(&document->scratch, &document->merges, merge);
    }
}

/* After the opening bracket. */
static void read_table(Scanner *scanner, void (*read)(Scanner *), const char *expected)
{
    size_t begin = (size_t)(scanner->at - 1 - scanner->copy);
    read(scanner);
    size_t end = (size_t)(scanner->at - scanner->copy);
    if (scanner->is_lost)
        loader_fail(scanner->loader, "%s, but %s at byte %zu; download or save the file again", expected,
                    end == scanner->file.size ? "the file ends" : "does not", end);
    text_append(&scanner->rest, scanner->file.bytes + scanner->passed, begin - scanner->passed);
    text_append(&scanner->rest, "0", 1);
    scanner->passed = end;
}

static void read_model(Scanner *scanner)
{
    for (bool has_begun = false; goes_on(scanner, &has_begun, '}');) {
        Slice key = read_key(scanner);
        if (is_key(key, "vocab") && accept(scanner, '{'))
            read_table(scanner, read_vocab, "'vocab' must map tokens to ids");
        else if (is_key(key, "merges") && accept(scanner, '['))
            read_table(scanner, read_merges, "'merges' must list pairs of tokens");
        else
            skip_value(scanner);
    }
}

Document document_parse(Loader *loader, Slice file)
{
    Document document = {0};
    if (slice_starts_with(file, string_slice("\xEF\xBB\xBF")))
        file = slice_part(file, 3, file.size);
    size_t valid = utf8_valid_size(file);
    if (valid < file.size) {
        error_set(loader->error, STATUS_FILE, "%s is not UTF-8, at byte %zu; save it as UTF-8", loader->file,
                  valid);
        loader->has_failed = true;
        return document;
    }
    char *copy = arena_copy(&document.scratch, file.bytes, file.size);
    Scanner scanner = {loader, &document, file, copy, copy};
    expect(&scanner, '{');
    for (bool has_begun = false; goes_on(&scanner, &has_begun, '}');) {
        if (is_key(read_key(&scanner), "model") && accept(&scanner, '{'))
            read_model(&scanner);
        else
            skip_value(&scanner);
    }
    text_append(&scanner.rest, file.bytes + scanner.passed, file.size - scanner.passed);
    if (!loader->has_failed) {
        document.json = json_parse(scanner.rest.bytes, scanner.rest.size, loader->file, loader->error);
        if (!document.json) /* again, for the mistake's true position */
            json_free(json_parse(file.bytes, file.size, loader->file, loader->error));
        loader->has_failed = !document.json;
    }
    text_free(&scanner.rest);
    return document;
}

void document_free(Document *document)
{
    json_free(document->json);
    arena_free(&document->scratch);
}
