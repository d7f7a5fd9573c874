/* The devices that this machine has. */
#pragma once

#include "graph/placement.h"

typedef struct {
    Place place;
    const char *name; /* of the hardware */
    double memory_bytes;
    /* Only the CPU has these: */
    int cores;
    const char *instruction_set;
} FoundDevice;

/* A kind without a device. */
typedef struct {
    DeviceKind kind;
    const char *reason;
} Absence;

typedef struct {
    VEC(FoundDevice) devices; /* the CPU first */
    VEC(Absence) absences;
} Inventory;

/* Loads every back end, but opens no accelerator. */
bool inventory_take(Arena *arena, Inventory *inventory, Error *error);
/* In bytes; INFINITY if it is not here, or does not say. Loads only the back end of its kind. */
double accelerator_memory(Place place);
