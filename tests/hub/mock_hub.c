#include "tests/hub/mock_hub.h"

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <mbedtls/md.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/scratch.h"

static char large_file[LARGE_FILE_SIZE + 1];

static bool is_large(const char *name)
{
    return strstr(name, ".safetensors") != NULL;
}

const char *mock_file(const char *commit, const char *name)
{
    if (!strcmp(name, "config.json"))
        return strcmp(commit, FIRST_COMMIT) ? "{\"second\": 2}" : "{\"first\": 1}";
    if (!strcmp(name, "1_Pooling/a%20b.json"))
        return "{}";
    return strcmp(name, "model.safetensors") ? NULL : large_file;
}

static Label checksum_of(const char *content, bool is_git_blob)
{
    Text hashed = {0};
    if (is_git_blob)
        text_printf(&hashed, "blob %zu%c", strlen(content), 0);
    text_append(&hashed, content, strlen(content));
    const mbedtls_md_info_t *kind =
        mbedtls_md_info_from_type(is_git_blob ? MBEDTLS_MD_SHA1 : MBEDTLS_MD_SHA256);
    uint8_t digest[MBEDTLS_MD_MAX_SIZE];
    mbedtls_md(kind, (const uint8_t *)hashed.bytes, hashed.size, digest);
    text_free(&hashed);
    Label digits = {""};
    for (int k = 0; k < mbedtls_md_get_size(kind); k++)
        digits = label_printf("%s%02x", digits.text, digest[k]);
    return digits;
}

static void add_content(MockHub *hub, const char *request, const char *content, Text *answer)
{
    const char *range = hub->ignores_ranges ? NULL : strstr(request, "Range: bytes=");
    int64_t size = (int64_t)strlen(content), first = range ? strtoll(strchr(range, '=') + 1, NULL, 10) : 0;
    text_printf(answer, "Content-Length: %lld\r\n\r\n", (long long)(size - first));
    if (!strncmp(request, "HEAD", 4))
        return;
    int64_t end = min_i64(hub->cuts_after ? first + hub->cuts_after : size, size);
    end = max_i64(first, hub->serves_until ? min_i64(end, hub->serves_until) : end);
    text_append(answer, content + first, (size_t)(end - first));
    answer->bytes[answer->size - 1] = (char)(answer->bytes[answer->size - 1] ^ hub->damages);
    hub->bytes_sent += end - first;
}

static void make_answer(MockServer *server, const char *request, Text *answer)
{
    MockHub *hub = server->hub;
    bool is_front = server == &hub->front;
    char revision[64] = "", name[64] = "";
    bool is_known = sscanf(request, "%*s /owner/model/resolve/%63[^/]/%63s", revision, name) == 2;
    const char *commit = strcmp(revision, "main") ? revision : hub->main, *content = mock_file(commit, name);
    if (!is_known || (is_front && hub->token &&
                      !strstr(request, label_printf("Authorization: Bearer %s\r\n", hub->token).text))) {
        text_printf(answer, "HTTP/1.0 401 Unauthorized\r\n\r\n");
    } else if (!content) {
        text_printf(answer, "HTTP/1.0 404 Not Found\r\nX-Repo-Commit: %s\r\n\r\n", commit);
    } else if (is_front && is_large(name)) {
        text_printf(
            answer,
            "HTTP/1.0 302 Found\r\nX-Repo-Commit: %s\r\nX-Linked-ETag: \"%s\"\r\nX-Linked-Size: %zu\r\n"
            "Location: http://127.0.0.1:%d/owner/model/resolve/%s/%s\r\nContent-Length: 5\r\n\r\nFound",
            commit, checksum_of(content, false).text, strlen(content), hub->store.port, commit, name);
    } else {
        text_printf(answer, "HTTP/1.0 %s\r\nX-Repo-Commit: %s\r\nETag: W/\"%s\"\r\n",
                    !hub->ignores_ranges && strstr(request, "Range:")
                        ? "206 Partial Content\r\nContent-Range: bytes */*"
                        : "200 OK",
                    commit, hub->checksum ? hub->checksum : checksum_of(content, true).text);
        add_content(hub, request, content, answer);
    }
}

static void *serve(void *context)
{
    MockServer *server = context;
    for (int client; (client = accept(server->listener, NULL, NULL)) >= 0;) {
        char request[4096] = "";
        ssize_t count = 1;
        for (size_t size = 0; count > 0 && !strstr(request, "\r\n\r\n"); size += (size_t)count)
            count = read(client, request + size, sizeof request - 1 - size);
        server->requests++;
        server->tokens_seen += strstr(request, "Authorization:") != NULL;
        if (server->hub->is_silent)
            continue;
        Text answer = {0};
        make_answer(server, request, &answer);
        send(client, answer.bytes, answer.size, MSG_NOSIGNAL);
        text_free(&answer);
        close(client);
    }
    return NULL;
}

static void start_server(MockHub *hub, MockServer *server)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    server->hub = hub;
    server->listener = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(!bind(server->listener, (struct sockaddr *)&address, size) && !listen(server->listener, 8) &&
              !getsockname(server->listener, (struct sockaddr *)&address, &size));
    server->port = ntohs(address.sin_port);
    pthread_t thread;
    cr_assert(!pthread_create(&thread, NULL, serve, server) && !pthread_detach(thread));
}

MockHub *mock_hub_start(void)
{
    static MockHub hub = {.main = FIRST_COMMIT};
    for (int k = 0; k < LARGE_FILE_SIZE; k++)
        large_file[k] = (char)('a' + (k + k / 1000) % 26);
    start_server(&hub, &hub.front);
    start_server(&hub, &hub.store);
    clearenv();
    setenv("HF_ENDPOINT", label_printf("http://127.0.0.1:%d/", hub.front.port).text, true);
    setenv("HF_HOME", scratch_path("home"), true);
    return &hub;
}
