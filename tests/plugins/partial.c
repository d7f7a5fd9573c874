/* The OpenCL back end with only a few general ops, as a young plugin would have. Other layers can reach it
 * only through their decompositions. */
#define dfrun_backend constant_backend /* ours is filled in when it is loaded */
#include <dfrun/backend.h>
#undef dfrun_backend

#include <dlfcn.h>
#include <stdlib.h>

static const char *const layers[] = {"conv2d", "linear", "map", "reduce", NULL};
static const DfrunBackend *real;

__attribute__((visibility("default"))) DfrunBackend dfrun_backend;

/* The name of a gradient op starts with that of its layer. */
static bool prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    for (const char *const *layer = layers; *layer; layer++)
        if (!strncmp(node->op, *layer, strlen(*layer)))
            return real->prepare(device, node, kernel, error);
    return true;
}

__attribute__((constructor)) static void load_real(void)
{
    void *library = dlopen("$ORIGIN/../libdfrun-opencl.so", RTLD_NOW | RTLD_LOCAL);
    real = library ? dlsym(library, "dfrun_backend") : NULL;
    if (!real)
        abort();
    dfrun_backend = *real;
    dfrun_backend.layers = layers;
    dfrun_backend.prepare = prepare;
}
