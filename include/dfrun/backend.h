/* The interface between dfrun and a kind of device. This header is all that a back end needs.
 *
 * A back end for devices called KIND:0, KIND:1, … is a shared object, libdfrun-KIND.so, beside the program or
 * in a folder of DFRUN_PLUGIN_PATH. It defines `dfrun_backend`.
 *
 * Tensors are dense and row-major, as PyTorch's contiguous ones are. The ops, their operands and their
 * attributes are listed in docs/devices.md. The same launch on the same inputs must give the same bits.
 *
 * Threads: each device has one that prepares and launches its kernels, one call at a time. Transfers come
 * from other threads, one at a time too, but during those calls; so do `wait` and `list`. */
#ifndef DFRUN_BACKEND_H
#define DFRUN_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add fields at the ends of structs, and dfrun loads all earlier ones. */
#define DFRUN_BACKEND_VERSION 1

/* Each back end defines these three for itself. */
typedef struct DfrunDevice DfrunDevice;
typedef struct DfrunMemory DfrunMemory;
typedef struct DfrunEvent DfrunEvent;

/* A function that returns false or NULL first writes here what went wrong and, if it can, what to do. */
typedef struct {
    char text[2048];
} DfrunError;

typedef struct {
    char name[256]; /* of the hardware */
    uint64_t memory_bytes;
} DfrunDeviceInfo;

typedef enum { DFRUN_F32, DFRUN_I32, DFRUN_F64 } DfrunType;

enum { DFRUN_MAX_RANK = 8 };

typedef struct {
    DfrunType type;
    int rank;
    int64_t dims[DFRUN_MAX_RANK];
} DfrunTensor;

/* Booleans are 0 or 1, a choice is its index, and a size has two numbers. An absent one has none. */
typedef struct {
    const char *name;
    int count;
    const double *numbers;
} DfrunAttribute;

/* One op on tensors of known shapes, which dfrun has checked. It lasts as long as the device is open. */
typedef struct {
    const char *op;
    const DfrunTensor *inputs, *outputs;
    const DfrunAttribute *attributes;
    int input_count, output_count, attribute_count;
    int64_t first_row; /* where its rows start in the whole batch */
    bool allows_bf16;  /* products may round their factors to bf16; the tensors stay as they are */
} DfrunNode;

/* A tensor's offset is a multiple of its element's size; scratch space starts at a multiple of 64. */
typedef struct {
    DfrunMemory *memory;
    size_t offset; /* in bytes */
} DfrunRegion;

/* What `prepare` fills in. It starts zeroed. */
typedef struct {
    void *code;           /* the back end's own; NULL declines the op, and the CPU runs it */
    size_t scratch_bytes; /* that each launch needs */
    bool works_in_place;  /* the first output may lie where the first input does */
    const char *method;   /* for profiles; may be NULL */
} DfrunKernel;

/* They are the same at every launch of a kernel. What an output holds beforehand is arbitrary, unless it
 * is also an input. */
typedef struct {
    const DfrunRegion *inputs, *outputs;
    DfrunRegion scratch;
} DfrunOperands;

typedef struct {
    int version; /* DFRUN_BACKEND_VERSION */

    /* The ops of model files that it runs, ending with NULL; dfrun places all others on the CPU. NULL: all.
     */
    const char *const *layers;

    /* Returns the number of devices, and describes the first `room` of them. With none, it says why. */
    int (*list)(DfrunDeviceInfo *devices, int room, DfrunError *error);

    DfrunDevice *(*open)(int index, DfrunError *error);
    /* After all its code, events and memory have been released. */
    void (*close)(DfrunDevice *device);

    /* Aligned to 64 bytes. */
    DfrunMemory *(*allocate)(DfrunDevice *device, size_t bytes, DfrunError *error);
    /* After a failure, queued kernels may still be using it. */
    void (*release)(DfrunDevice *device, DfrunMemory *memory);

    bool (*prepare)(DfrunDevice *device, const DfrunNode *node, DfrunKernel *kernel, DfrunError *error);
    /* May only queue the work. A device's kernels run in the order of their launches. */
    bool (*launch)(DfrunDevice *device, void *code, const DfrunOperands *operands, DfrunError *error);
    /* May be NULL, if code needs no freeing. */
    void (*discard)(DfrunDevice *device, void *code);

    /* Transfers return when they are done, and need not wait for kernels: dfrun has waited for those that
     * touch the same bytes. */
    bool (*write)(DfrunDevice *device, DfrunRegion to, const void *from, size_t bytes, DfrunError *error);
    bool (*read)(DfrunDevice *device, void *to, DfrunRegion from, size_t bytes, DfrunError *error);
    /* From this or another device of the same kind. May be NULL: the bytes then pass through the host. */
    bool (*copy)(DfrunDevice *device, DfrunRegion to, DfrunDevice *source, DfrunRegion from, size_t bytes,
                 DfrunError *error);

    /* All three are NULL if `launch` returns only when the work is done. `record` marks the end of what has
     * been launched so far; `*event` is NULL the first time, and afterwards what the last call left there. */
    bool (*record)(DfrunDevice *device, DfrunEvent **event, DfrunError *error);
    bool (*wait)(DfrunDevice *device, DfrunEvent *event, DfrunError *error);
    void (*release_event)(DfrunDevice *device, DfrunEvent *event);
} DfrunBackend;

extern __attribute__((visibility("default"))) const DfrunBackend dfrun_backend;

static inline int64_t dfrun_elements(const DfrunTensor *tensor)
{
    int64_t count = 1;
    for (int k = 0; k < tensor->rank; k++)
        count *= tensor->dims[k];
    return count;
}

/* NULL if the op has no such attribute. */
static inline const DfrunAttribute *dfrun_attribute(const DfrunNode *node, const char *name)
{
    for (int k = 0; k < node->attribute_count; k++)
        if (strcmp(node->attributes[k].name, name) == 0)
            return &node->attributes[k];
    return NULL;
}

/* One of an attribute's numbers; 0 if there is none. */
static inline double dfrun_number(const DfrunNode *node, const char *name, int index)
{
    const DfrunAttribute *attribute = dfrun_attribute(node, name);
    return attribute && index < attribute->count ? attribute->numbers[index] : 0;
}

#ifdef __cplusplus
}
#endif

#endif
