/* The OpenCL back end, but no kernel starts until someone waits for it. A transfer that dfrun does not put
 * behind the right fence then always meets the wrong bytes, where a real device would only sometimes. */
#include <dfrun/backend.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

enum { MOST_OPERANDS = 32 };

typedef struct Launch {
    struct Launch *next;
    void *code;
    DfrunRegion inputs[MOST_OPERANDS], outputs[MOST_OPERANDS], scratch;
} Launch;

struct DfrunDevice {
    DfrunDevice *real;
    DfrunEvent *real_event;
    pthread_mutex_t lock; /* for the queue, and for the real device's kernels */
    Launch *first, *last;
    int64_t queued, started;
};

struct DfrunEvent {
    int64_t queued;
};

typedef struct {
    void *real;
    const DfrunNode *node;
} PreparedOp;

static const DfrunBackend *real;

static void *zeroed(size_t size)
{
    void *bytes = calloc(1, size);
    if (!bytes)
        abort();
    return bytes;
}

__attribute__((constructor)) static void load_real(void)
{
    void *library = dlopen("$ORIGIN/../libdfrun-opencl.so", RTLD_NOW | RTLD_LOCAL);
    real = library ? dlsym(library, "dfrun_backend") : NULL;
    if (!real)
        abort();
}

static int list(DfrunDeviceInfo *devices, int room, DfrunError *error)
{
    return real->list(devices, room, error);
}

static DfrunDevice *open_device(int index, DfrunError *error)
{
    DfrunDevice *opened = real->open(index, error);
    if (!opened)
        return NULL;
    DfrunDevice *device = zeroed(sizeof *device);
    *device = (DfrunDevice){opened, .lock = PTHREAD_MUTEX_INITIALIZER};
    return device;
}

static void close_device(DfrunDevice *device)
{
    if (device->real_event)
        real->release_event(device->real, device->real_event);
    real->close(device->real);
    free(device);
}

static DfrunMemory *allocate(DfrunDevice *device, size_t bytes, DfrunError *error)
{
    return real->allocate(device->real, bytes, error);
}

static void release(DfrunDevice *device, DfrunMemory *memory)
{
    real->release(device->real, memory);
}

static bool write_memory(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes,
                         DfrunError *error)
{
    return real->write(device->real, to, from, bytes, error);
}

static bool read_memory(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error)
{
    return real->read(device->real, to, from, bytes, error);
}

static bool prepare(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error)
{
    if (node->input_count > MOST_OPERANDS || node->output_count > MOST_OPERANDS)
        return true;
    bool ok = real->prepare(device->real, node, kernel, error);
    if (ok && kernel->code) {
        PreparedOp *prepared = zeroed(sizeof *prepared);
        *prepared = (PreparedOp){kernel->code, node};
        kernel->code = prepared;
    }
    return ok;
}

static void discard(DfrunDevice *device, void *code)
{
    real->discard(device->real, ((PreparedOp *)code)->real);
    free(code);
}

static bool enqueue(DfrunDevice *device, void *handle, const DfrunOperands *operands, DfrunError *error)
{
    (void)error;
    const PreparedOp *code = handle;
    Launch *launch = zeroed(sizeof *launch);
    *launch = (Launch){.code = code->real, .scratch = operands->scratch};
    memcpy(launch->inputs, operands->inputs, (size_t)code->node->input_count * sizeof(DfrunRegion));
    memcpy(launch->outputs, operands->outputs, (size_t)code->node->output_count * sizeof(DfrunRegion));
    pthread_mutex_lock(&device->lock);
    if (device->first)
        device->last->next = launch;
    else
        device->first = launch;
    device->last = launch;
    device->queued++;
    pthread_mutex_unlock(&device->lock);
    return true;
}

static bool record(DfrunDevice *device, DfrunEvent **event, DfrunError *error)
{
    (void)error;
    if (!*event)
        *event = zeroed(sizeof **event);
    (*event)->queued = device->queued;
    return true;
}

static bool run_until(DfrunDevice *device, DfrunEvent *event, DfrunError *error)
{
    bool ok = true;
    pthread_mutex_lock(&device->lock);
    for (; ok && device->started < event->queued; device->started++) {
        Launch *launch = device->first;
        device->first = launch->next;
        ok = real->launch(device->real, launch->code,
                          &(DfrunOperands){launch->inputs, launch->outputs, launch->scratch}, error);
        free(launch);
    }
    ok = ok && real->record(device->real, &device->real_event, error) &&
         real->wait(device->real, device->real_event, error);
    pthread_mutex_unlock(&device->lock);
    return ok;
}

static void release_event(DfrunDevice *device, DfrunEvent *event)
{
    (void)device;
    free(event);
}

const DfrunBackend dfrun_backend = {
    .version = DFRUN_BACKEND_VERSION,
    .list = list,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .prepare = prepare,
    .launch = enqueue,
    .discard = discard,
    .write = write_memory,
    .read = read_memory,
    .record = record,
    .wait = run_until,
    .release_event = release_event,
};
