/* Moving bytes between the host and devices, whether or not the host can address their memory. */
#pragma once

#include "devices/manager.h"

/* A region of an accelerator, or else an address on the host. */
typedef struct {
    const Device *device;
    Region region;
    void *address;
} Location;

typedef struct {
    Location from, to;
    size_t size;
} Move;
typedef VEC(Move) MoveVec;

Location location_on(const Device *device, Region region);

/* Adds the one or two moves that it takes. Between two accelerators, the bytes may pass through `staging`. */
void add_moves(Arena *arena, MoveVec *moves, Move move, void *staging);

/* Blocks. */
bool make_moves(MoveVec moves, Error *error);
