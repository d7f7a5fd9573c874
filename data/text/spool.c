#include "data/text/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"

enum { MOST_IN_MEMORY = 16 << 20 };

/* Not /tmp, which is often in memory. */
static const char *spool_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : access("/var/tmp", W_OK) ? "/tmp" : "/var/tmp";
}

static bool cannot_spool(const TokenSpool *spool, Error *error)
{
    return fail(
        error, STATUS_FILE,
        "cannot keep the tokens of %s in %s: %s; set TMPDIR to a folder with room for 4 bytes a token",
        spool->path, spool_folder(), strerror(errno));
}

static bool open_file(TokenSpool *spool)
{
    Text name = {0};
    text_printf(&name, "%s/dfrun-tokens-XXXXXX", spool_folder());
    spool->descriptor = mkostemp(name.bytes, O_CLOEXEC);
    spool->has_file = spool->descriptor >= 0;
    if (spool->has_file)
        unlink(name.bytes);
    text_free(&name);
    return spool->has_file;
}

static bool flush(TokenSpool *spool, Error *error)
{
    if ((!spool->has_file && !open_file(spool)) ||
        !write_all(spool->descriptor, spool->pending.bytes, spool->pending.size))
        return cannot_spool(spool, error);
    spool->pending.size = 0;
    return true;
}

bool spool_append(TokenSpool *spool, const void *tokens, int64_t count, Error *error)
{
    if (count)
        text_append(&spool->pending, tokens, (size_t)count * sizeof *spool->tokens);
    spool->count += count;
    return spool->pending.size <= (spool->most_in_memory ? spool->most_in_memory : MOST_IN_MEMORY) ||
           flush(spool, error);
}

bool spool_finish(TokenSpool *spool, Error *error)
{
    if (!spool->has_file) {
        text_append(&spool->pending, "", 0);
        spool->tokens = (const void *)spool->pending.bytes;
        return true;
    }
    if (!flush(spool, error))
        return false;
    text_free(&spool->pending);
    void *mapped =
        mmap(NULL, (size_t)spool->count * sizeof *spool->tokens, PROT_READ, MAP_SHARED, spool->descriptor, 0);
    if (mapped == MAP_FAILED)
        return cannot_spool(spool, error);
    spool->tokens = mapped;
    return true;
}

void spool_free(TokenSpool *spool)
{
    if (spool->has_file && spool->tokens)
        munmap((void *)spool->tokens, (size_t)spool->count * sizeof *spool->tokens);
    if (spool->has_file)
        close(spool->descriptor);
    text_free(&spool->pending);
    *spool = (TokenSpool){0};
}
