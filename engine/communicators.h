/* The communicators of a rank's GPUs: one for each group of members that a GPU's collectives have. */
#pragma once

#include "devices/gpu/communicator.h"
#include "engine/binding.h"
#include "engine/rank.h"

typedef struct Communicators Communicators;

/* Whether any plan has a collective on this place. */
bool runs_collectives(const RankOptions *options, PlaceId place);

/* Once the devices are open. Leaves `*communicators` NULL if the rank has no collective; else close it
 * whatever the outcome. Every function below takes NULL. */
bool communicators_open(Communicators **communicators, const RankOptions *options, LocalDevice *local_devices,
                        const int *local_device_of, Engine *engine, Error *error);
/* Before each step. The first call submits a round in which the GPUs join their groups: only then are all
 * ranks known to be up, and watched. */
void communicators_join_once(Communicators *communicators);
/* Never blocks, and any thread may call it. */
void communicators_abort(Communicators *communicators);
/* Blocks until their work has ended. No step may be under way. */
void communicators_close(Communicators *communicators);

Communicator *communicator_for(const Communicators *communicators, const Node *collective);
/* Whether the work that a device has finished had no error. */
bool communicators_are_sound(const Communicators *communicators, PlaceId place, Error *error);
