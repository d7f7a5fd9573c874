#include "base/lazy_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static bool bind_functions(LazyLibrary *library)
{
    void *handle = dlopen(library->soname, RTLD_NOW | RTLD_LOCAL);
    for (size_t k = 0; handle && library->symbols[k]; k++) {
        void *function = dlsym(handle, library->symbols[k]);
        if (!function)
            return false;
        memcpy((char *)library->functions + k * sizeof function, &function, sizeof function);
    }
    return handle != NULL;
}

bool lazy_library_load(LazyLibrary *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!library->is_loaded)
        library->is_loaded = bind_functions(library);
    bool is_loaded = library->is_loaded;
    pthread_mutex_unlock(&lock);
    return is_loaded;
}
