/* Addresses as users give them, and nng's dialers and listeners for them. */
#pragma once

#include <nng/nng.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"

#define DEFAULT_PORT "7464"

/* Checks it, and fills in what is left out: tcp://, the loopback address, the default port. `flag` is for
 * the error. NULL on failure. */
const char *address_complete(Arena *arena, const char *text, const char *flag, Error *error);
bool address_is_tls(const char *address);

/* These take complete addresses. Hosts are as addresses write them: IPv6 in brackets. */
bool address_is_tcp(const char *address); /* and not TLS */
bool address_is_everywhere(const char *address);
Label address_host(const char *tcp_address);
const char *address_with_host(Arena *arena, const char *tcp_address, const char *host);
/* An IP address, or localhost. */
bool host_is_literal(const char *host);
bool host_is_loopback(const char *host);
/* This machine's. */
Label host_name(void);

/* Before any other use of nng: starts its threads, with all signals blocked. */
void start_nng(void);

/* The text of a PEM file, or NULL. */
const char *read_pem(Arena *arena, const char *path, Error *error);

/* A TLS peer must show a certificate for the address's host, signed by one in the PEM text `authority`. */
nng_stream_dialer *dialer_open(const char *address, const char *authority, Error *error);

/* Only a TLS listener has the PEM texts. `*bound` is the address, with the port that the system chose for 0.
 */
nng_stream_listener *listener_open(Arena *arena, const char *address, const char *certificate,
                                   const char *key, const char **bound, Error *error);
/* Plain TCP on every interface, over IPv6 too where the machine has it. */
nng_stream_listener *listener_open_everywhere(Arena *arena, const char *port, const char **bound,
                                              Error *error);

/* Of the end that NNG_OPT_LOCADDR or NNG_OPT_REMADDR names; empty unless it is TCP. */
Label stream_host(nng_stream *stream, const char *end);
/* Makes a TCP stream send small frames at once. */
void stream_tune(nng_stream *stream);
bool stream_is_tls(nng_stream *stream);
/* False in case of doubt. */
bool stream_is_unix(nng_stream *stream);
bool listener_has_port(nng_stream_listener *listener);
/* nng's TLS misses a close that comes between two reads, and the next read never ends. This finds it out. */
bool stream_has_missed_close(nng_stream *stream);
