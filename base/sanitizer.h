/* Tells AddressSanitizer about bounds that it cannot know: those within an arena's chunk or a mapped page.
 * In any other build these do nothing. */
#pragma once

#if defined(__SANITIZE_ADDRESS__)
#define CHECKS_ADDRESSES 1
#elif defined(__has_feature)
#define CHECKS_ADDRESSES __has_feature(address_sanitizer)
#else
#define CHECKS_ADDRESSES 0
#endif

#if CHECKS_ADDRESSES
#include <sanitizer/asan_interface.h>
#define forbid_memory(address, size) __asan_poison_memory_region(address, size)
#define permit_memory(address, size) __asan_unpoison_memory_region(address, size)
#else
#define forbid_memory(address, size) ((void)(address), (void)(size))
#define permit_memory(address, size) ((void)(address), (void)(size))
#endif
