#include "rpc/link/address.h"

#include <arpa/inet.h>
#include <mbedtls/version.h>
#include <mbedtls/x509_crt.h>
#include <nng/supplemental/tls/tls.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/pool.h"
#include "base/text.h"
#include "rpc/link/token.h"

enum { LONGEST_SOCKET_PATH = 106, LARGEST_PEM = 1 << 20 };

static bool starts_with(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

bool address_is_tls(const char *address)
{
    return starts_with(address, "tls+tcp://");
}

bool address_is_tcp(const char *address)
{
    return starts_with(address, "tcp://");
}

bool address_is_everywhere(const char *address)
{
    return starts_with(address, "tcp://0.0.0.0:") || starts_with(address, "tcp://[::]:");
}

Label address_host(const char *tcp_address)
{
    const char *host = tcp_address + strlen("tcp://");
    return label_printf("%.*s", (int)(strrchr(host, ':') - host), host);
}

const char *address_with_host(Arena *arena, const char *tcp_address, const char *host)
{
    return arena_printf(arena, "tcp://%s%s", host, strrchr(tcp_address, ':'));
}

bool host_is_literal(const char *host)
{
    return *host == '[' || !host[strspn(host, "0123456789.")] || !strcmp(host, "localhost");
}

bool host_is_loopback(const char *host)
{
    return host_is_literal(host) &&
           (starts_with(host, "127.") || !strcmp(host, "[::1]") || !strcmp(host, "localhost"));
}

Label host_name(void)
{
    Label name = {"localhost"};
    gethostname(name.text, sizeof name.text - 1);
    return name;
}

static bool is_port(const char *text)
{
    return *text && strlen(text) <= 5 && !text[strspn(text, "0123456789")] && strtol(text, NULL, 10) <= 65535;
}

/* Up to the port; 0 for a bare port. An IPv6 host includes its brackets. */
static size_t host_length(const char *host)
{
    if (is_port(host))
        return 0;
    if (*host != '[')
        return strcspn(host, ":/ ");
    const char *bracket = strchr(host, ']');
    return bracket ? (size_t)(bracket + 1 - host) : strlen(host);
}

/* "" if what follows the host is malformed. */
static const char *port_after(const char *host, size_t length)
{
    if (is_port(host))
        return host;
    if (host[length] == ':')
        return host + length + 1;
    return host[length] ? "" : DEFAULT_PORT;
}

const char *address_complete(Arena *arena, const char *text, const char *flag, Error *error)
{
    const char *separator = strstr(text, "://"), *host = separator ? separator + 3 : text;
    if ((starts_with(text, "ipc://") || starts_with(text, "abstract://")) && *host) {
        if (strlen(host) <= LONGEST_SOCKET_PATH)
            return arena_string(arena, text);
        error_set(error, STATUS_USAGE, "%s %s: the path is longer than the limit of %d bytes", flag, text,
                  LONGEST_SOCKET_PATH);
        return NULL;
    }
    size_t length = host_length(host);
    const char *port = port_after(host, length);
    bool is_only_digits = length && strspn(host, "0123456789") >= length;
    bool is_host = *host == '[' ? host[length - 1] == ']' : !is_only_digits;
    bool is_known_scheme = !separator || address_is_tcp(text) || address_is_tls(text);
    if (is_host && is_port(port) && is_known_scheme)
        return arena_printf(arena, "%s://%s:%s", address_is_tls(text) ? "tls+tcp" : "tcp",
                            length ? (char *)arena_copy(arena, host, length) : "127.0.0.1", port);
    error_set(error, STATUS_USAGE,
              "%s: '%s' is not an address; write tcp://HOST:PORT, tcp://[IPV6]:PORT, tls+tcp://HOST:PORT or "
              "ipc://PATH",
              flag, text);
    return NULL;
}

/* nng crashes or hangs if it gets only some of its threads: workers, a timer for each processor, and a few
 * for other jobs. */
static void check_room_for_threads(void)
{
    enum { MOST_WORKERS = 16, OTHERS = 8 };
    int64_t processors = sysconf(_SC_NPROCESSORS_ONLN);
    if (!threads_can_start((int)(min_i64(2 * processors, MOST_WORKERS) + processors + OTHERS)))
        out_of_memory(0);
}

static void start_threads(void)
{
    check_room_for_threads();
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    nng_aio *first;
    if (!nng_aio_alloc(&first, NULL, NULL))
        nng_aio_free(first);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void start_nng(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_threads);
}

const char *read_pem(Arena *arena, const char *path, Error *error)
{
    FileContent content;
    if (!file_read(path, LARGEST_PEM, &content, error))
        return NULL;
    const char *text = arena_copy(arena, content.bytes, content.size);
    file_release(&content);
    if (strstr(text, "-----BEGIN "))
        return text;
    error_set(error, STATUS_FILE, "%s is not a PEM file: it has no -----BEGIN line", path);
    return NULL;
}

static int configure_tls_client(nng_stream_dialer *dialer, const char *address, const char *authority)
{
    nng_tls_config *config;
    nng_url *url;
    int result = nng_tls_config_alloc(&config, NNG_TLS_MODE_CLIENT);
    if (result)
        return result;
    result = nng_url_parse(&url, address);
    if (!result) {
        result = nng_tls_config_server_name(config, url->u_hostname);
        nng_url_free(url);
    }
    if (!result)
        result = nng_tls_config_ca_chain(config, authority, NULL);
    if (!result)
        result = nng_tls_config_auth_mode(config, NNG_TLS_AUTH_MODE_REQUIRED);
    if (!result)
        result = nng_stream_dialer_set_ptr(dialer, NNG_OPT_TLS_CONFIG, config);
    nng_tls_config_free(config);
    return result;
}

nng_stream_dialer *dialer_open(const char *address, const char *authority, Error *error)
{
    start_nng();
    if (address_is_tls(address) && !authority) {
        error_set(error, STATUS_USAGE, "%s needs --tls-ca FILE: the worker's certificate, or its signer's",
                  address);
        return NULL;
    }
    nng_stream_dialer *dialer;
    int result = nng_stream_dialer_alloc(&dialer, address);
    if (result) {
        error_set(error, STATUS_USAGE, "cannot dial %s: %s", address, nng_strerror(result));
        return NULL;
    }
    if (address_is_tls(address))
        result = configure_tls_client(dialer, address, authority);
    if (!result)
        return dialer;
    error_set(error, STATUS_FILE, "cannot use the certificates of --tls-ca for %s: %s", address,
              nng_strerror(result));
    nng_stream_dialer_free(dialer);
    return NULL;
}

#if MBEDTLS_VERSION_MAJOR >= 3
static int draw_bytes(void *context, unsigned char *bytes, size_t size)
{
    (void)context;
    fill_secure_random(bytes, size);
    return 0;
}
#define WITH_RANDOMNESS(...) __VA_ARGS__, draw_bytes, NULL
#else
#define WITH_RANDOMNESS(...) __VA_ARGS__
#endif

/* nng takes any key, and then every handshake fails as if the peer's --tls-ca were wrong. */
static bool key_matches_certificate(const char *certificate_text, const char *key_text)
{
    mbedtls_x509_crt certificate;
    mbedtls_pk_context key;
    mbedtls_x509_crt_init(&certificate);
    mbedtls_pk_init(&key);
    bool ok = !mbedtls_x509_crt_parse(&certificate, (const uint8_t *)certificate_text,
                                      strlen(certificate_text) + 1) &&
              !mbedtls_pk_parse_key(
                  WITH_RANDOMNESS(&key, (const uint8_t *)key_text, strlen(key_text) + 1, NULL, 0)) &&
              !mbedtls_pk_check_pair(WITH_RANDOMNESS(&certificate.pk, &key));
    mbedtls_pk_free(&key);
    mbedtls_x509_crt_free(&certificate);
    return ok;
}

static bool configure_tls_server(nng_stream_listener *listener, const char *certificate, const char *key,
                                 Error *error)
{
    nng_tls_config *config;
    int result = key_matches_certificate(certificate, key)
                     ? nng_tls_config_alloc(&config, NNG_TLS_MODE_SERVER)
                     : NNG_ECRYPTO;
    if (!result) {
        result = nng_tls_config_own_cert(config, certificate, key, NULL);
        if (!result)
            result = nng_stream_listener_set_ptr(listener, NNG_OPT_TLS_CONFIG, config);
        nng_tls_config_free(config);
    }
    return !result || fail(error, STATUS_FILE,
                           "cannot use --tls-cert and --tls-key: %s; they must hold a certificate and its "
                           "own unencrypted key, RSA or ECDSA",
                           nng_strerror(result));
}

static void cannot_listen(const char *address, int result, Error *error)
{
    error_set(error, STATUS_DEVICE, "cannot listen on %s: %s; %s", address, nng_strerror(result),
              result == NNG_EADDRINUSE ? "stop what listens there, or choose another port"
                                       : "give an address of this machine, or 0.0.0.0 for all");
}

nng_stream_listener *listener_open(Arena *arena, const char *address, const char *certificate,
                                   const char *key, const char **bound, Error *error)
{
    start_nng();
    nng_stream_listener *listener;
    int port, result = nng_stream_listener_alloc(&listener, address);
    if (result) {
        cannot_listen(address, result, error);
        return NULL;
    }
    if (certificate && !configure_tls_server(listener, certificate, key, error)) {
        nng_stream_listener_free(listener);
        return NULL;
    }
    result = nng_stream_listener_listen(listener);
    if (result) {
        cannot_listen(address, result, error);
        nng_stream_listener_free(listener);
        return NULL;
    }
    *bound = nng_stream_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, &port)
                 ? address
                 : arena_printf(arena, "%.*s:%d", (int)(strrchr(address, ':') - address), address, port);
    return listener;
}

nng_stream_listener *listener_open_everywhere(Arena *arena, const char *port, const char **bound,
                                              Error *error)
{
    nng_stream_listener *both =
        listener_open(arena, arena_printf(arena, "tcp://[::]:%s", port), NULL, NULL, bound, error);
    return both ? both
                : listener_open(arena, arena_printf(arena, "tcp://0.0.0.0:%s", port), NULL, NULL, bound,
                                error);
}

Label stream_host(nng_stream *stream, const char *end)
{
    nng_sockaddr where;
    char text[INET6_ADDRSTRLEN];
    if (nng_stream_get_addr(stream, end, &where) ||
        (where.s_family != NNG_AF_INET && where.s_family != NNG_AF_INET6))
        return (Label){""};
    if (where.s_family == NNG_AF_INET)
        return label_printf("%s", inet_ntop(AF_INET, &where.s_in.sa_addr, text, sizeof text));
    inet_ntop(AF_INET6, where.s_in6.sa_addr, text, sizeof text);
    /* A listener for both versions shows IPv4 as ::ffff:10.0.0.1. */
    return strchr(text, '.') ? label_printf("%s", strrchr(text, ':') + 1) : label_printf("[%s]", text);
}

void stream_tune(nng_stream *stream)
{
    nng_stream_set_bool(stream, NNG_OPT_TCP_NODELAY, true); /* other transports have no such option */
}

bool stream_is_tls(nng_stream *stream)
{
    bool is_verified;
    return nng_stream_get_bool(stream, NNG_OPT_TLS_VERIFIED, &is_verified) != NNG_ENOTSUP;
}

bool stream_is_unix(nng_stream *stream)
{
    nng_sockaddr own;
    return !nng_stream_get_addr(stream, NNG_OPT_LOCADDR, &own) &&
           (own.s_family == NNG_AF_IPC || own.s_family == NNG_AF_ABSTRACT);
}

bool listener_has_port(nng_stream_listener *listener)
{
    int port;
    return !nng_stream_listener_get_int(listener, NNG_OPT_TCP_BOUND_PORT, &port);
}

bool stream_has_missed_close(nng_stream *stream)
{
    nng_sockaddr peer;
    return stream_is_tls(stream) && nng_stream_get_addr(stream, NNG_OPT_REMADDR, &peer);
}
