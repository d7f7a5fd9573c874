/* Requests to the hub, through libcurl, which the first of them loads. The token goes to the URL's own host
 * and port alone, wherever that redirects to. Both functions block, and fail only if no whole answer came. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "hub/settings.h"

enum { HTTP_OK = 200, HTTP_UNAUTHORIZED = 401, HTTP_FORBIDDEN = 403, HTTP_NOT_FOUND = 404 };

/* What the hub says of a file. What it does not say is empty, or NONE. */
typedef struct {
    long status;
    Label commit, checksum;
    int64_t size;
} FileInfo;

bool http_head(const HubSettings *settings, const char *url, FileInfo *info, Error *error);

typedef struct {
    bool (*take)(void *context, const void *bytes, size_t size, Error *error);
    void *context;
} ByteSink;

/* Hands over the file's bytes from `offset` on, even if the server can only send all. Any status but success
 * is a failure. */
bool http_get(const HubSettings *settings, const char *url, int64_t offset, ByteSink sink, Error *error);
