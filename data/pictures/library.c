#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "data/pictures/format.h"

static bool bind_functions(PictureLibrary *library)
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

bool picture_library_load(PictureLibrary *library, Error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool is_loaded = library->is_loaded = library->is_loaded || bind_functions(library);
    pthread_mutex_unlock(&lock);
    return is_loaded ||
           fail(error, STATUS_DEVICE,
                "its format needs the library %s, which cannot be loaded (%s); install it, or convert the "
                "file to PNG",
                library->soname, dlerror());
}
