#include "rpc/link/seal.h"

#include <dlfcn.h>
#include <mbedtls/hkdf.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/lazy_library.h"

#define LIBRARY_NAME "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)
#define EVERY_FUNCTION(X)                                                                                    \
    X(OPENSSL_init_crypto)                                                                                   \
    X(EVP_CIPHER_fetch)                                                                                      \
    X(EVP_CIPHER_CTX_new)                                                                                    \
    X(EVP_CIPHER_CTX_free)                                                                                   \
    X(EVP_CIPHER_CTX_ctrl)                                                                                   \
    X(EVP_CipherInit_ex2)                                                                                    \
    X(EVP_CipherUpdate)                                                                                      \
    X(EVP_CipherFinal_ex)

LAZY_LIBRARY(crypto, LIBRARY_NAME, EVERY_FUNCTION);

static EVP_CIPHER *cipher; /* NULL unless all is there */
static Label load_error;

enum {
    KEY_SIZE = 32,
    NONCE_SIZE = 12,
    NONCES_PER_KEY = 2 * RECORDS_PER_KEY,
    WHOLE_RECORD = RECORD_HEAD + LARGEST_RECORD + TAG_SIZE,
    /* Enough to be worth a system call, and little enough to stay in the cache. */
    BUFFER_SIZE = 8 * WHOLE_RECORD,
};

typedef struct {
    EVP_CIPHER_CTX *context;
    bool encrypts, is_from_dialer;
    uint64_t nonces; /* used so far */
    uint8_t *buffer;
    size_t begin, end; /* of what is unsent, or unopened */
} SealDirection;

struct Seal {
    uint8_t secret[KEY_SIZE];
    SealDirection out, in;
    uint32_t awaited; /* the authenticated size of the record at `in.begin`, or 0 */
    bool is_damaged;
};

static void load_library(void)
{
    if (!lazy_library_load(&crypto_library)) {
        load_error = label_printf("%s", dlerror());
        return;
    }
    /* Its clean-up at exit would pull it from under nng's threads. */
    if (crypto.OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
        cipher = crypto.EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
    if (!cipher)
        load_error = (Label){LIBRARY_NAME " offers no AES-256-GCM"};
}

bool seal_load(Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (cipher)
        return true;
    error_set(error, STATUS_DEVICE, "cannot seal links over TCP: %s", load_error.text);
    error_add_line(error, "install OpenSSL %d; or, on a trusted network, give every rank --no-seal",
                   OPENSSL_VERSION_MAJOR);
    return false;
}

/* With sound arguments, the libraries fail only for lack of memory. */
static void require_memory(bool ok)
{
    if (!ok)
        out_of_memory(0);
}

static const mbedtls_md_info_t *sha256(void)
{
    return mbedtls_md_info_from_type(MBEDTLS_MD_SHA256);
}

static SealDirection direction_new(bool encrypts, bool is_from_dialer)
{
    SealDirection direction = {crypto.EVP_CIPHER_CTX_new(), encrypts, is_from_dialer,
                               .buffer = malloc(BUFFER_SIZE)};
    require_memory(direction.context && direction.buffer);
    return direction;
}

Seal *seal_new(const Token *token, const void *transcript, size_t size, bool is_dialer)
{
    Seal *seal = allocate(1, sizeof *seal);
    /* Domain separation: the handshake's proofs, which anyone may see, are HMACs of the same two things. */
    struct {
        char label[16];
        uint8_t key[sizeof token->key];
    } material = {"dfrun seal"};
    memcpy(material.key, token->key, sizeof material.key);
    require_memory(!mbedtls_hkdf_extract(sha256(), transcript, size, (const uint8_t *)&material,
                                         sizeof material, seal->secret));
    explicit_bzero(&material, sizeof material);
    seal->out = direction_new(true, is_dialer);
    seal->in = direction_new(false, !is_dialer);
    return seal;
}

void seal_free(Seal *seal)
{
    if (!seal)
        return;
    crypto.EVP_CIPHER_CTX_free(seal->out.context);
    crypto.EVP_CIPHER_CTX_free(seal->in.context);
    free(seal->out.buffer);
    free(seal->in.buffer);
    explicit_bzero(seal->secret, sizeof seal->secret);
    free(seal);
}

void connection_close(Connection *connection)
{
    if (connection->stream)
        nng_stream_free(connection->stream);
    seal_free(connection->seal);
    *connection = (Connection){0};
}

static void change_key(const Seal *seal, SealDirection *direction)
{
    const uint64_t purpose[] = {direction->is_from_dialer, direction->nonces / NONCES_PER_KEY};
    uint8_t key[KEY_SIZE];
    require_memory(
        !mbedtls_hkdf_expand(sha256(), seal->secret, sizeof seal->secret, (const uint8_t *)purpose,
                             sizeof purpose, key, sizeof key) &&
        crypto.EVP_CipherInit_ex2(direction->context, cipher, key, NULL, direction->encrypts, NULL));
    explicit_bzero(key, sizeof key);
}

static void take_nonce(const Seal *seal, SealDirection *direction)
{
    if (direction->nonces % NONCES_PER_KEY == 0)
        change_key(seal, direction);
    uint8_t nonce[NONCE_SIZE] = {0};
    memcpy(nonce, &direction->nonces, sizeof direction->nonces);
    direction->nonces++;
    require_memory(
        crypto.EVP_CipherInit_ex2(direction->context, NULL, NULL, nonce, direction->encrypts, NULL));
}

/* With no destination, the bytes are only authenticated. */
static void run_cipher(const SealDirection *direction, uint8_t *destination, const uint8_t *source,
                       size_t size)
{
    int done;
    require_memory(crypto.EVP_CipherUpdate(direction->context, destination, &done, source, (int)size));
}

static void write_tag(const SealDirection *out, uint8_t *tag)
{
    int none;
    require_memory(crypto.EVP_CipherFinal_ex(out->context, tag, &none) &&
                   crypto.EVP_CIPHER_CTX_ctrl(out->context, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
}

static bool tag_matches(const SealDirection *in, uint8_t *tag)
{
    int none;
    return crypto.EVP_CIPHER_CTX_ctrl(in->context, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0 &&
           crypto.EVP_CipherFinal_ex(in->context, tag, &none) > 0;
}

/* Of the `size` bytes of the parts that begin at `offset`. */
static void append_record(Seal *seal, const nng_iov *part, size_t offset, uint32_t size)
{
    SealDirection *out = &seal->out;
    uint8_t *head = out->buffer + out->end, *body = head + RECORD_HEAD;
    memcpy(head, &size, sizeof size);
    take_nonce(seal, out);
    run_cipher(out, NULL, head, sizeof size);
    write_tag(out, head + sizeof size);
    take_nonce(seal, out);
    for (size_t done = 0, step; done < size; done += step, offset += step) {
        while (offset >= part->iov_len)
            offset -= part++->iov_len;
        step = (size_t)min_i64((int64_t)(part->iov_len - offset), (int64_t)(size - done));
        run_cipher(out, body + done, (const uint8_t *)part->iov_buf + offset, step);
    }
    write_tag(out, body + size);
    out->end += RECORD_HEAD + size + TAG_SIZE;
}

size_t seal_put(Seal *seal, const nng_iov *plaintext, unsigned count)
{
    size_t total = 0, done = 0;
    for (unsigned k = 0; k < count; k++)
        total += plaintext[k].iov_len;
    seal->out.begin = seal->out.end = 0;
    while (done < total && seal->out.end + WHOLE_RECORD <= BUFFER_SIZE) {
        uint32_t size = (uint32_t)min_i64((int64_t)(total - done), LARGEST_RECORD);
        append_record(seal, plaintext, done, size);
        done += size;
    }
    return done;
}

nng_iov seal_unsent(const Seal *seal)
{
    return (nng_iov){seal->out.buffer + seal->out.begin, seal->out.end - seal->out.begin};
}

void seal_mark_sent(Seal *seal, size_t size)
{
    seal->out.begin += size;
}

nng_iov seal_room(Seal *seal)
{
    SealDirection *in = &seal->in;
    if (in->begin)
        memmove(in->buffer, in->buffer + in->begin, in->end - in->begin);
    in->end -= in->begin;
    in->begin = 0;
    return (nng_iov){in->buffer + in->end, BUFFER_SIZE - in->end};
}

void seal_mark_received(Seal *seal, size_t size)
{
    seal->in.end += size;
}

static bool open_head(Seal *seal, uint8_t *head)
{
    memcpy(&seal->awaited, head, sizeof seal->awaited);
    take_nonce(seal, &seal->in);
    run_cipher(&seal->in, NULL, head, sizeof seal->awaited);
    return tag_matches(&seal->in, head + sizeof seal->awaited) && seal->awaited &&
           seal->awaited <= LARGEST_RECORD;
}

RecordState seal_open(Seal *seal, nng_iov *plaintext)
{
    SealDirection *in = &seal->in;
    if (!seal->is_damaged && !seal->awaited && in->end - in->begin >= RECORD_HEAD)
        seal->is_damaged = !open_head(seal, in->buffer + in->begin);
    if (seal->is_damaged)
        return RECORD_DAMAGED;
    size_t size = seal->awaited;
    if (in->end - in->begin < RECORD_HEAD + size + TAG_SIZE)
        return RECORD_INCOMPLETE;
    uint8_t *body = in->buffer + in->begin + RECORD_HEAD;
    take_nonce(seal, in);
    run_cipher(in, body, body, size);
    seal->is_damaged = !tag_matches(in, body + size);
    if (seal->is_damaged)
        return RECORD_DAMAGED;
    in->begin += RECORD_HEAD + size + TAG_SIZE;
    seal->awaited = 0;
    *plaintext = (nng_iov){body, size};
    return RECORD_OPENED;
}

bool seal_is_inside_record(const Seal *seal)
{
    return seal->in.begin < seal->in.end;
}
