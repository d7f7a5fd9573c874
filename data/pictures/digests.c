#include "data/pictures/digests.h"

#include <stdatomic.h>

#include "base/machine.h"
#include "base/pool.h"
#include "base/random.h"
#include "data/pictures/picture.h"

typedef struct {
    PictureFileVec files;
    const char *root;
    uint64_t *digests;
    atomic_int next;
} DigestQueue;

static void *digest_files(void *context)
{
    DigestQueue *queue = context;
    for (int k; (k = atomic_fetch_add(&queue->next, 1)) < queue->files.count;) {
        const char *path = queue->files.items[k].path;
        FileContent content;
        Error ignored; /* reading the row reports it later */
        if (!path || !check_inside_root(path, queue->root, &ignored) ||
            !file_read(path, MOST_PICTURE_BYTES, &content, &ignored))
            continue;
        queue->digests[k] = hash_bytes(0, content.bytes, content.size);
        file_release(&content);
    }
    return NULL;
}

const uint64_t *digest_pictures(Arena *arena, PictureFileVec files, const char *root)
{
    DigestQueue queue = {files, root, .digests = arena_new(arena, uint64_t, files.count)};
    int wanted = machine_cores(arena).usable - 1, started = 0;
    pthread_t *threads = arena_new(arena, pthread_t, wanted);
    Error ignored; /* fewer threads only take longer */
    while (started < wanted && thread_start(&threads[started], "pictures", digest_files, &queue, &ignored))
        started++;
    digest_files(&queue);
    while (started)
        pthread_join(threads[--started], NULL);
    return queue.digests;
}
