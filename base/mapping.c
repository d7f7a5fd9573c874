#include "base/mapping.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/arena.h"

struct Mapping {
    LIST_ENTRY(Mapping) links;
    uint8_t *bytes;
    int descriptor; /* its own, so that a file which is renamed over this one is no change */
    struct stat status;
    atomic_bool has_faulted;
    char path[];
};

/* Nothing reads a mapping under the lock, so the handler of a fault may take it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Mapping) mappings;
static char first_faulted[PATH_MAX];

Mapping *mapping_open(int descriptor, const char *path, const struct stat *status)
{
    int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (own < 0)
        return NULL;
    void *bytes = mmap(NULL, (size_t)status->st_size, PROT_READ, MAP_PRIVATE, own, 0);
    if (bytes == MAP_FAILED) { /* NOLINT(performance-no-int-to-ptr) */
        close(own);
        return NULL;
    }
    Mapping *mapping = allocate(1, sizeof *mapping + strlen(path) + 1);
    *mapping = (Mapping){.bytes = bytes, .descriptor = own, .status = *status};
    memcpy(mapping->path, path, strlen(path) + 1);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&mappings, mapping, links);
    pthread_mutex_unlock(&lock);
    return mapping;
}

void mapping_close(Mapping *mapping)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(mapping, links);
    pthread_mutex_unlock(&lock);
    munmap(mapping->bytes, (size_t)mapping->status.st_size);
    close(mapping->descriptor);
    free(mapping);
}

const uint8_t *mapping_bytes(const Mapping *mapping)
{
    return mapping->bytes;
}

static bool fail_as_changed(const char *path, Error *error)
{
    return fail(
        error, STATUS_FILE,
        "%s was cut, written to or touched while it was being read; restore it, or give the run a copy "
        "that nothing else writes to",
        path);
}

bool mapping_check(const Mapping *mapping, Error *error)
{
    struct stat now;
    const struct stat *then = &mapping->status;
    if (atomic_load(&mapping->has_faulted) || fstat(mapping->descriptor, &now) != 0)
        return fail_as_changed(mapping->path, error);
    bool is_unchanged = now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
                        now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
    return is_unchanged || fail_as_changed(mapping->path, error);
}

bool mapping_survive_fault(const void *address)
{
    bool survives = false;
    pthread_mutex_lock(&lock);
    for (Mapping *mapping = LIST_FIRST(&mappings); mapping; mapping = LIST_NEXT(mapping, links)) {
        size_t size = (size_t)mapping->status.st_size;
        if ((uintptr_t)address - (uintptr_t)mapping->bytes >= size)
            continue;
        atomic_store(&mapping->has_faulted, true);
        if (!*first_faulted)
            memcpy(first_faulted, mapping->path, strnlen(mapping->path, sizeof first_faulted - 1));
        void *zeros = mmap(mapping->bytes, size, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0);
        survives = zeros == mapping->bytes;
    }
    pthread_mutex_unlock(&lock);
    return survives;
}

bool mappings_check_faults(Error *error)
{
    pthread_mutex_lock(&lock);
    bool ok = !*first_faulted || fail_as_changed(first_faulted, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

void mapping_release_pages(const void *begin, const void *end)
{
    const char *page = (const char *)begin - (uintptr_t)begin % (uintptr_t)sysconf(_SC_PAGESIZE);
    (void)madvise((void *)page, (size_t)((const char *)end - page), MADV_DONTNEED);
}
