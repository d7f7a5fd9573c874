/* AES-256-GCM over one stream, in records. A record is its size, a tag for that size, the ciphertext, and a
 * tag for that; so a damaged size is found before anything is waited for. Nonces count up, and each direction
 * has keys of its own, so a record opens only at its own place in its own stream.
 *
 * One thread at a time may use each direction. Nothing blocks. */
#pragma once

#include <nng/nng.h>

#include "rpc/link/token.h"

enum {
    TAG_SIZE = 16,
    RECORD_HEAD = sizeof(uint32_t) + TAG_SIZE,
    LARGEST_RECORD = 32 << 10, /* of plaintext */
    /* A new key after these, at most 1 GiB, stays far within what GCM allows for one. */
    RECORDS_PER_KEY = 1 << 15,
};

typedef struct Seal Seal;

/* Loads OpenSSL's libcrypto, once. Linking it would add 2 ms to the start of every command. */
bool seal_load(Error *error);

/* The keys come by HKDF-SHA256 from a label, the token and the `transcript`, which must hold both sides'
 * fresh random numbers. Only after seal_load has succeeded. */
Seal *seal_new(const Token *token, const void *transcript, size_t size, bool is_dialer);
/* Takes NULL. */
void seal_free(Seal *seal);

/* Seals as much of the plaintext as fits, and returns how much. Nothing may be unsent. */
size_t seal_put(Seal *seal, const nng_iov *plaintext, unsigned count);
nng_iov seal_unsent(const Seal *seal);
void seal_mark_sent(Seal *seal, size_t size);

typedef enum { RECORD_OPENED, RECORD_INCOMPLETE, RECORD_DAMAGED } RecordState;

/* Where the stream's next bytes go, once all whole records are opened. */
nng_iov seal_room(Seal *seal);
void seal_mark_received(Seal *seal, size_t size);
/* Opens the next record. Its plaintext lasts until seal_room. After damage, nothing opens any more. */
RecordState seal_open(Seal *seal, nng_iov *plaintext);
bool seal_is_inside_record(const Seal *seal);

/* A stream that has passed the handshake. */
typedef struct {
    nng_stream *stream;
    Seal *seal; /* NULL: frames travel as they are */
} Connection;

/* Frees both and empties it. Takes an empty one. */
void connection_close(Connection *connection);
