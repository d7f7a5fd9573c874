/* A shared library that is loaded with dlopen when it is first needed, so that other runs start no slower. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *soname;
    const char *const *symbols; /* ends with NULL */
    void *functions;
    bool is_loaded;
} LazyLibrary;

/* FUNCTIONS(X) lists the functions, which become the members of the struct `name`; lazy_library_load takes
 * `name_library`. packaging/make-deb must depend on the library; it finds those of data/pictures/ by itself.
 */
#define LAZY_LIBRARY(name, soname, FUNCTIONS)                                                                \
    static struct {                                                                                          \
        FUNCTIONS(LIBRARY_MEMBER)                                                                            \
    }(name);                                                                                                 \
    static LazyLibrary name##_library = {soname, (const char *const[]){FUNCTIONS(LIBRARY_SYMBOL) NULL},      \
                                         &(name)}
#define LIBRARY_MEMBER(function) __typeof__(function) *(function);
/* In two steps, since a header may rename its functions by macros. */
#define LIBRARY_SYMBOL(function) LIBRARY_QUOTE(function),
#define LIBRARY_QUOTE(symbol) #symbol

/* Any thread may call it. False leaves the reason in dlerror(). The library is never unloaded. */
bool lazy_library_load(LazyLibrary *library);
