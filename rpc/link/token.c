#include "rpc/link/token.h"

#include <errno.h>
#include <inttypes.h>
#include <mbedtls/md.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/temporary.h"

enum { LARGEST_TOKEN = 4096 };

void fill_secure_random(void *bytes, size_t size)
{
    while (getrandom(bytes, size, 0) != (ssize_t)size)
        if (errno != EINTR)
            abort(); /* a guessable secret would be worse */
}

Label secure_random_text(void)
{
    uint64_t bits[2];
    fill_secure_random(bits, sizeof bits);
    return label_printf("%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}

static const char BLANKS[] = " \t\r\n";

Token token_from_text(const char *text)
{
    Token token = {.origin = {TOKEN_VARIABLE}};
    text += strspn(text, BLANKS);
    size_t size = strlen(text);
    while (size && strchr(BLANKS, text[size - 1]))
        size--;
    mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), (const uint8_t *)text, size, token.key);
    return token;
}

/* Linked into place whole, so that of several first users all end up reading the same one. */
static bool make_token_file(Arena *arena, const char *folder, const char *path, Error *error)
{
    if (!make_folder(folder, error))
        return false;
    char *temporary = arena_printf(arena, "%s.XXXXXX", path);
    const char *line = arena_printf(arena, "%s\n", secure_random_text().text);
    int file = mkstemp(temporary), ticket = file < 0 ? NONE : temporary_register(temporary);
    bool ok = file >= 0 && write_all(file, line, strlen(line)) && !fsync(file) &&
              (!link(temporary, path) || errno == EEXIST);
    if (!ok)
        error_set(error, STATUS_FILE, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0) {
        close(file);
        unlink(temporary);
        temporary_forget(ticket);
    }
    return ok;
}

static bool read_token_file(Arena *arena, const char *path, Token *token, Error *error)
{
    struct stat status;
    FileContent content;
    if (!stat(path, &status) && status.st_mode & (S_IRWXG | S_IRWXO))
        return fail(error, STATUS_FILE, "other users have access to the token %s; run: chmod 600 %s", path,
                    path);
    if (!file_read(path, LARGEST_TOKEN, &content, error))
        return false;
    const char *text = arena_copy(arena, content.bytes, content.size);
    file_release(&content);
    *token = token_from_text(text);
    token->origin = label_printf("%s", path);
    return text[strspn(text, BLANKS)] ||
           fail(error, STATUS_FILE, "the token %s is empty; remove it, and a new one is made", path);
}

bool token_load(Token *token, Error *error)
{
    const char *given = getenv(TOKEN_VARIABLE), *config = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    if (given && given[strspn(given, BLANKS)]) {
        *token = token_from_text(given);
        return true;
    }
    if (!(config && *config) && !(home && *home))
        return fail(error, STATUS_FILE, "there is no home folder to keep a token in; set " TOKEN_VARIABLE);
    Arena arena = {0};
    const char *folder =
        config && *config ? path_join(&arena, config, "dfrun") : path_join(&arena, home, ".config/dfrun");
    const char *path = path_join(&arena, folder, "token");
    bool ok = (path_exists(path) || make_token_file(&arena, folder, path, error)) &&
              read_token_file(&arena, path, token, error);
    if (!ok)
        error_add_line(error, "or set " TOKEN_VARIABLE " to the same secret on every machine");
    arena_free(&arena);
    return ok;
}

void token_prove(const Token *token, const void *message, size_t size, uint8_t proof[PROOF_SIZE])
{
    if (mbedtls_md_hmac(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), token->key, sizeof token->key, message,
                        size, proof))
        fill_secure_random(proof, PROOF_SIZE); /* out of memory: match nothing */
}

bool proofs_match(const uint8_t a[PROOF_SIZE], const uint8_t b[PROOF_SIZE])
{
    volatile uint8_t difference = 0;
    for (int k = 0; k < PROOF_SIZE; k++)
        difference |= a[k] ^ b[k];
    return !difference;
}
