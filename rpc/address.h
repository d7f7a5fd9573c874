/* Addresses as users give them, and nng's dialers and listeners for them. */
#pragma once

#include <nng/nng.h>

#include "base/arena.h"
#include "base/error.h"

#define DEFAULT_PORT "7464"

/* Checks it, and fills in what is left out: tcp://, the loopback address, the default port. `flag` is for
 * the error. NULL on failure. */
const char *address_complete(Arena *arena, const char *text, const char *flag, Error *error);
bool address_is_tls(const char *address);

/* Before any other use of nng: starts its threads, with all signals blocked. */
void start_nng(void);

/* The text of a PEM file, or NULL. */
const char *read_pem(Arena *arena, const char *path, Error *error);

/* A TLS peer must show a certificate for the address's host, signed by one in the PEM text `authority`. */
nng_stream_dialer *dialer_open(const char *address, const char *authority, Error *error);

/* A TLS listener needs the PEM texts. `*bound` is the address, with the port that the system chose for 0. */
nng_stream_listener *listener_open(Arena *arena, const char *address, const char *certificate,
                                   const char *key, const char **bound, Error *error);

/* Makes a TCP stream send small frames at once. */
void stream_tune(nng_stream *stream);
bool stream_is_tls(nng_stream *stream);
