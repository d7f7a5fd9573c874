#include "hub/http.h"

#define CURL_DISABLE_TYPECHECK /* whose macros have the functions' names */
#include <curl/curl.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/lazy_library.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo
#define FUNCTIONS(X)                                                                                         \
    X(curl_easy_init)                                                                                        \
    X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) X(curl_easy_cleanup) X(curl_easy_strerror)
LAZY_LIBRARY(curl, "libcurl.so.4", FUNCTIONS);

enum { MOST_REDIRECTS = 8, HTTP_PARTIAL = 206, HTTP_REDIRECTS = 300, HTTP_ERRORS = 400 };

static CURL *make_request(const HubSettings *settings, const char *url, Error *error)
{
    if (!lazy_library_load(&curl_library)) {
        error_set(error, STATUS_DEVICE, "downloads need libcurl (%s); install the package libcurl4",
                  dlerror());
        return NULL;
    }
    CURL *request = curl.curl_easy_init();
    if (!request)
        out_of_memory(0);
    curl.curl_easy_setopt(request, CURLOPT_URL, url);
    curl.curl_easy_setopt(request, CURLOPT_USERAGENT, "dfrun");
    curl.curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl.curl_easy_setopt(request, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    /* By its older form, which every libcurl has. */
    long protocols = CURLPROTO_HTTPS | (strncasecmp(url, "http:", 5) ? 0 : CURLPROTO_HTTP);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    curl.curl_easy_setopt(request, CURLOPT_PROTOCOLS, protocols);
#pragma GCC diagnostic pop
    curl.curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT, settings->patience);
    curl.curl_easy_setopt(request, CURLOPT_LOW_SPEED_TIME, settings->patience);
    curl.curl_easy_setopt(request, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (settings->token) {
        curl.curl_easy_setopt(request, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl.curl_easy_setopt(request, CURLOPT_XOAUTH2_BEARER, settings->token);
    }
    if (settings->authority_file)
        curl.curl_easy_setopt(request, CURLOPT_CAINFO, settings->authority_file);
    if (settings->authority_folder)
        curl.curl_easy_setopt(request, CURLOPT_CAPATH, settings->authority_folder);
    return request;
}

static bool perform(CURL *request, Error *error)
{
    char reason[CURL_ERROR_SIZE] = "";
    curl.curl_easy_setopt(request, CURLOPT_ERRORBUFFER, reason);
    CURLcode code = curl.curl_easy_perform(request);
    curl.curl_easy_setopt(request, CURLOPT_ERRORBUFFER, NULL);
    return code == CURLE_OK ||
           fail(error, STATUS_FILE, "%s", *reason ? reason : curl.curl_easy_strerror(code));
}

static long status_of(CURL *request)
{
    long status = 0;
    curl.curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

typedef struct {
    Label commit, etag, length;
    Label linked_etag, linked_size; /* of a large file, which another host has */
} Headers;

/* Without the quotes, and the mark of a weak tag. */
static void keep_header(const char *line, const char *name, Label *value)
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return;
    line += strlen(name);
    line += strspn(line, " \t");
    line += strspn(line, "W/\"");
    *value = label_printf("%.*s", (int)strcspn(line, "\" \r\n"), line);
}

static size_t take_header(char *bytes, size_t unit, size_t size, void *context)
{
    (void)unit;
    Headers *headers = context;
    Label line = label_printf("%.*s", (int)size, bytes);
    keep_header(line.text, "x-repo-commit:", &headers->commit);
    keep_header(line.text, "etag:", &headers->etag);
    keep_header(line.text, "content-length:", &headers->length);
    keep_header(line.text, "x-linked-etag:", &headers->linked_etag);
    keep_header(line.text, "x-linked-size:", &headers->linked_size);
    return size;
}

bool http_head(const HubSettings *settings, const char *url, FileInfo *info, Error *error)
{
    CURL *request = make_request(settings, url, error);
    if (!request)
        return false;
    Headers headers = {0};
    curl.curl_easy_setopt(request, CURLOPT_NOBODY, 1L);
    curl.curl_easy_setopt(request, CURLOPT_TIMEOUT, settings->patience);
    curl.curl_easy_setopt(request, CURLOPT_HEADERFUNCTION, take_header);
    curl.curl_easy_setopt(request, CURLOPT_HEADERDATA, &headers);
    bool ok = perform(request, error);
    long status = status_of(request);
    bool has_moved = status >= HTTP_REDIRECTS && status < HTTP_ERRORS;
    if (ok && has_moved && *headers.linked_size.text) {
        status = HTTP_OK; /* the other host's link is signed for downloading, and has nothing to add */
    } else if (ok && has_moved) {
        curl.curl_easy_setopt(request, CURLOPT_FOLLOWLOCATION, 1L);
        ok = perform(request, error);
        status = status_of(request);
    }
    curl.curl_easy_cleanup(request);
    const char *size = *headers.linked_size.text ? headers.linked_size.text : headers.length.text;
    *info = (FileInfo){status, headers.commit, *headers.linked_etag.text ? headers.linked_etag : headers.etag,
                       *size ? strtoll(size, NULL, 10) : NONE};
    return ok;
}

typedef struct {
    CURL *request;
    ByteSink sink;
    size_t unwanted; /* if the server ignores the range */
    Error *error;
    bool has_failed;
} Transfer;

static size_t take_bytes(char *bytes, size_t unit, size_t size, void *context)
{
    (void)unit;
    Transfer *transfer = context;
    size_t skipped = status_of(transfer->request) == HTTP_PARTIAL
                         ? 0
                         : (size_t)min_i64((int64_t)transfer->unwanted, (int64_t)size);
    transfer->unwanted -= skipped;
    transfer->has_failed =
        !transfer->sink.take(transfer->sink.context, bytes + skipped, size - skipped, transfer->error);
    return transfer->has_failed ? 0 : size;
}

bool http_get(const HubSettings *settings, const char *url, int64_t offset, ByteSink sink, Error *error)
{
    Transfer transfer = {make_request(settings, url, error), sink, (size_t)offset, error};
    if (!transfer.request)
        return false;
    if (offset)
        curl.curl_easy_setopt(transfer.request, CURLOPT_RANGE, label_printf("%" PRId64 "-", offset).text);
    curl.curl_easy_setopt(transfer.request, CURLOPT_FOLLOWLOCATION, 1L);
    curl.curl_easy_setopt(transfer.request, CURLOPT_FAILONERROR, 1L);
    curl.curl_easy_setopt(transfer.request, CURLOPT_WRITEFUNCTION, take_bytes);
    curl.curl_easy_setopt(transfer.request, CURLOPT_WRITEDATA, &transfer);
    Error cause;
    bool ok = perform(transfer.request, &cause);
    curl.curl_easy_cleanup(transfer.request);
    if (!ok && !transfer.has_failed)
        *error = cause;
    return ok;
}
