#include "engine/moves.h"

#include <string.h>

Location location_on(const Device *device, Region region)
{
    return is_accelerator(device) ? (Location){device, region, NULL}
                                  : (Location){.address = device->backend->host_address(region)};
}

void add_moves(Arena *arena, MoveVec *moves, Move move, void *staging)
{
    if (move.from.device && move.to.device && !copies_directly(move.from.device, move.to.device)) {
        vec_push(arena, moves, (Move){move.from, {.address = staging}, move.size});
        move.from = (Location){.address = staging};
    }
    vec_push(arena, moves, move);
}

static bool make_move(const Move *move, Error *error)
{
    const Device *source = move->from.device, *target = move->to.device;
    if (source && target)
        return target->backend->copy(target->context, move->to.region, source->context, move->from.region,
                                     move->size, error);
    if (source)
        return source->backend->read(source->context, move->to.address, move->from.region, move->size, error);
    if (target)
        return target->backend->write(target->context, move->to.region, move->from.address, move->size,
                                      error);
    memcpy(move->to.address, move->from.address, move->size);
    return true;
}

bool make_moves(MoveVec moves, Error *error)
{
    vec_each (const Move, move, moves)
        if (!make_move(move, error))
            return false;
    return true;
}
