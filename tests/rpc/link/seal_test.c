#include <criterion/criterion.h>
#include <mbedtls/gcm.h>
#include <mbedtls/hkdf.h>
#include <string.h>

#include "base/random.h"
#include "rpc/link/seal.h"
#include "tests/support/scratch.h"

static void load_cipher(void)
{
    Error error;
    cr_assert(seal_load(&error), "%s", error.message);
}

TestSuite(seal, .init = load_cipher, .timeout = 120);

#define SECRET "a secret"
#define TRANSCRIPT "two random numbers"
static char WORDS[] = "the same words";

typedef struct {
    uint8_t bytes[RECORD_HEAD + sizeof WORDS + TAG_SIZE];
} Record;

static Seal *make_seal(const char *secret, const char *transcript, bool is_dialer)
{
    Token token = token_from_text(secret);
    return seal_new(&token, transcript, strlen(transcript), is_dialer);
}

static Record seal_words(Seal *seal)
{
    Record record;
    cr_assert(seal_put(seal, &(nng_iov){WORDS, sizeof WORDS}, 1) == sizeof WORDS &&
              seal_unsent(seal).iov_len == sizeof record);
    memcpy(&record, seal_unsent(seal).iov_buf, sizeof record);
    seal_mark_sent(seal, sizeof record);
    return record;
}

static RecordState offer(Seal *seal, const void *bytes, size_t size)
{
    nng_iov plaintext;
    memcpy(seal_room(seal).iov_buf, bytes, size);
    seal_mark_received(seal, size);
    return seal_open(seal, &plaintext);
}

static RecordState offer_to_new(const char *secret, const char *transcript, bool is_dialer, Record record,
                                size_t size)
{
    Seal *seal = make_seal(secret, transcript, is_dialer);
    RecordState state = offer(seal, &record, size);
    seal_free(seal);
    return state;
}

/* Passes on all that is unsent, in reads of random sizes, and appends what opens. */
static void carry(Seal *sender, Seal *receiver, RandomKey key, Text *received)
{
    for (nng_iov unsent, plaintext; (unsent = seal_unsent(sender)).iov_len;) {
        nng_iov room = seal_room(receiver);
        uint64_t most = (uint64_t)min_i64((int64_t)unsent.iov_len, (int64_t)room.iov_len);
        size_t size = 1 + random_below(key, unsent.iov_len, most);
        memcpy(room.iov_buf, unsent.iov_buf, size);
        seal_mark_sent(sender, size);
        seal_mark_received(receiver, size);
        while (seal_open(receiver, &plaintext) == RECORD_OPENED)
            text_append(received, plaintext.iov_buf, plaintext.iov_len);
    }
}

Test(seal, any_parts_in_any_reads_come_out_as_they_went_in)
{
    static uint8_t noise[400000];
    for (size_t k = 0; k < sizeof noise; k++)
        noise[k] = (uint8_t)random_bits(1, k);
    Seal *sender = make_seal(SECRET, TRANSCRIPT, true), *receiver = make_seal(SECRET, TRANSCRIPT, false);
    for (RandomKey key = 0; key < 100; key++) {
        size_t size = key % 2 ? 1 + random_below(key, 0, sizeof noise) : LARGEST_RECORD - 25 + key / 2;
        Text received = {0};
        for (size_t done = 0; done < size; carry(sender, receiver, key, &received)) {
            size_t first = random_below(key, done, size - done);
            nng_iov parts[] = {
                {noise + done, first}, {noise, 0}, {noise + done + first, size - done - first}};
            done += seal_put(sender, parts, COUNT_OF(parts));
        }
        cr_assert(received.size == size && !memcmp(received.bytes, noise, size) &&
                  !seal_is_inside_record(receiver));
        text_free(&received);
    }
    seal_free(sender);
    seal_free(receiver);
}

/* The dialler's record of this number, by another library's GCM. */
static Record seal_plainly(uint64_t number)
{
    Token token = token_from_text(SECRET);
    const uint64_t purpose[] = {true, number / RECORDS_PER_KEY},
                   nonces[2][2] = {{2 * number}, {2 * number + 1}};
    uint8_t key[32], material[16 + sizeof token.key] = "dfrun seal";
    memcpy(material + 16, token.key, sizeof token.key);
    Record record = {{sizeof WORDS}};
    uint8_t *body = record.bytes + RECORD_HEAD;
    mbedtls_gcm_context gcm;
    mbedtls_gcm_init(&gcm);
    cr_assert(!mbedtls_hkdf(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), (const uint8_t *)TRANSCRIPT,
                            strlen(TRANSCRIPT), material, sizeof material, (const uint8_t *)purpose,
                            sizeof purpose, key, sizeof key) &&
              !mbedtls_gcm_setkey(&gcm, MBEDTLS_CIPHER_ID_AES, key, 256) &&
              !mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, 0, (const uint8_t *)nonces[0], 12,
                                         record.bytes, 4, NULL, NULL, TAG_SIZE, record.bytes + 4) &&
              !mbedtls_gcm_crypt_and_tag(&gcm, MBEDTLS_GCM_ENCRYPT, sizeof WORDS, (const uint8_t *)nonces[1],
                                         12, NULL, 0, (const uint8_t *)WORDS, body, TAG_SIZE,
                                         body + sizeof WORDS));
    mbedtls_gcm_free(&gcm);
    return record;
}

Test(seal, records_are_aes_gcm_with_counted_nonces_and_keys_that_change)
{
    Seal *sender = make_seal(SECRET, TRANSCRIPT, true), *receiver = make_seal(SECRET, TRANSCRIPT, false);
    for (uint64_t number = 0; number < RECORDS_PER_KEY + 3; number++) {
        Record record = seal_words(sender);
        cr_assert_eq(offer(receiver, &record, sizeof record), RECORD_OPENED);
        if ((number + 3) % RECORDS_PER_KEY < 6)
            cr_assert_arr_eq(record.bytes, seal_plainly(number).bytes, sizeof record, "record %d",
                             (int)number);
    }
    seal_free(sender);
    seal_free(receiver);
}

Test(seal, every_changed_bit_is_found_and_one_in_the_size_without_waiting)
{
    for (size_t bit = 0; bit < 8 * sizeof(Record); bit++) {
        Record record = seal_plainly(0);
        record.bytes[bit / 8] ^= 1 << bit % 8;
        size_t size = bit / 8 < RECORD_HEAD ? RECORD_HEAD : sizeof record;
        cr_assert_eq(offer_to_new(SECRET, TRANSCRIPT, false, record, size), RECORD_DAMAGED, "bit %zu", bit);
    }
}

Test(seal, a_record_opens_only_whole_and_at_its_place_in_its_stream)
{
    Record first = seal_plainly(0), second = seal_plainly(1);
    cr_assert_eq(offer_to_new(SECRET, TRANSCRIPT, false, first, sizeof first), RECORD_OPENED);
    cr_assert_eq(offer_to_new(SECRET, TRANSCRIPT, false, first, sizeof first - 1), RECORD_INCOMPLETE);
    cr_assert_eq(offer_to_new(SECRET, TRANSCRIPT, false, second, sizeof first), RECORD_DAMAGED,
                 "out of order");
    cr_assert_eq(offer_to_new(SECRET, TRANSCRIPT, true, first, sizeof first), RECORD_DAMAGED, "sent back");
    cr_assert_eq(offer_to_new(SECRET, "two others", false, first, sizeof first), RECORD_DAMAGED);
    cr_assert_eq(offer_to_new("a guess", TRANSCRIPT, false, first, sizeof first), RECORD_DAMAGED);
    Seal *receiver = make_seal(SECRET, TRANSCRIPT, false);
    cr_assert_eq(offer(receiver, &first, sizeof first), RECORD_OPENED);
    cr_assert_eq(offer(receiver, &first, sizeof first), RECORD_DAMAGED, "replayed");
    cr_assert_eq(offer(receiver, &second, sizeof second), RECORD_DAMAGED, "after damage");
    seal_free(receiver);
}
