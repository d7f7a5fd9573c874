/* The secret that all ranks of a run share. */
#pragma once

#include "base/error.h"
#include "base/text.h"

#define TOKEN_VARIABLE "DFRUN_TOKEN"

enum { PROOF_SIZE = 32 };

typedef struct {
    uint8_t key[PROOF_SIZE];
    Label origin; /* where it came from, for errors */
} Token;

Token token_from_text(const char *text);
/* From the environment, else from a private file in the user's config folder, which is made if absent. */
bool token_load(Token *token, Error *error);

/* HMAC-SHA256. */
void token_prove(const Token *token, const void *message, size_t size, uint8_t proof[PROOF_SIZE]);
/* A constant-time comparison. */
bool proofs_match(const uint8_t a[PROOF_SIZE], const uint8_t b[PROOF_SIZE]);

/* From the system's generator. */
void fill_secure_random(void *bytes, size_t size);
/* 128 such bits, in hexadecimal. */
Label secure_random_text(void);
