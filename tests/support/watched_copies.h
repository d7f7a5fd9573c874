/* Comes before every file that is built for ThreadSanitizer.
 *
 * nng and oneDNN order their own calls to the C library by atomics, which the sanitizer cannot see, so it is
 * told to overlook what that library reads and writes. This shows it our own copies again. */
#pragma once

#include <string.h>

void __tsan_read_range(void *address, size_t size);
void __tsan_write_range(void *address, size_t size);

static inline void *watched_memmove(void *to, const void *from, size_t size)
{
    __tsan_read_range((void *)from, size);
    __tsan_write_range(to, size);
    return memmove(to, from, size);
}

static inline void *watched_memset(void *to, int byte, size_t size)
{
    __tsan_write_range(to, size);
    return memset(to, byte, size);
}

#define memcpy watched_memmove
#define memmove watched_memmove
#define memset watched_memset
