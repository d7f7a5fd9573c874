#include "cli/out_of_memory.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/temporary.h"
#include "base/text.h"

static atomic_bool is_exit_expected;

static void exit_without_memory(size_t bytes)
{
    if (bytes)
        fprintf(stderr, "dfrun: error: out of memory while asking for %s; use a smaller net or batch\n",
                format_bytes((double)bytes).text);
    else
        fputs("dfrun: error: a library is out of memory or threads; check `ulimit -v` and `ulimit -u`\n",
              stderr);
    remove_temporaries();
    _exit(STATUS_DEVICE);
}

static void exit_without_new(void)
{
    exit_without_memory(0);
}

/* oneDNN lets C++'s exception for a failed `new` escape, which would abort. */
static void set_new_handler(void)
{
    void (*set)(void (*)(void));
    void *symbol = dlsym(RTLD_DEFAULT, "_ZSt15set_new_handlerPFvvE");
    memcpy(&set, &symbol, sizeof set);
    if (set)
        set(exit_without_new);
}

/* libgomp exits with 1 if it cannot start a thread, which a script would take for an unmet --expect. */
static void check_exit(void)
{
    if (atomic_load(&is_exit_expected))
        return;
    fputs("dfrun: error: a library gave up; check `ulimit -u` and `ulimit -v`, or lower --threads\n", stderr);
    remove_temporaries();
    _exit(STATUS_DEVICE);
}

void install_out_of_memory_handlers(void)
{
    set_out_of_memory_handler(exit_without_memory);
    set_new_handler();
    atexit(check_exit);
    /* malloc reserves 64 MiB of addresses for each thread, and under a limit those would be most of it. */
    struct rlimit addresses;
    if (!getrlimit(RLIMIT_AS, &addresses) && addresses.rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
}

void expect_exit(void)
{
    atomic_store(&is_exit_expected, true);
}
