#include "rpc/survey.h"

#include "base/machine.h"
#include "devices/gpu/communicator.h"
#include "devices/gpu/driver/driver.h"
#include "devices/inventory.h"
#include "rpc/launch/rank_info.h"

Wire__Survey *survey_make(Arena *arena, PlaceVec places, int rank)
{
    Wire__Survey *survey = arena_new(arena, Wire__Survey, 1);
    wire__survey__init(survey);
    survey->gpus = arena_new(arena, uint32_t, places.count);
    vec_each (const Place, place, places)
        if (place->rank == rank && place->kind == DEVICE_CUDA)
            survey->gpus[survey->n_gpus++] = (uint32_t)place->index;
    survey->accelerators = arena_new(arena, Wire__Place *, places.count);
    vec_each (const Place, place, places) {
        if (place->rank != rank || !kind_is_shipped_gpu(place->kind))
            continue;
        Wire__Place *asked = survey->accelerators[survey->n_accelerators++] =
            arena_new(arena, Wire__Place, 1);
        wire__place__init(asked);
        asked->kind = place->kind;
        asked->index = (uint32_t)place->index;
    }
    /* It makes the ids of the groups that span ranks. */
    survey->needs_library = survey->n_gpus || rank == 0;
    return survey;
}

static char *locate(Arena *arena, uint32_t index)
{
    enum { ROOM = 64 };
    Device device;
    Error ignored;
    char *address = arena_new(arena, char, ROOM);
    bool is_found =
        index <= MAX_DEVICE_INDEX &&
        device_find((Place){0, DEVICE_CUDA, (int)index}, (CoreShare){0}, &device, &ignored) &&
        device.options.driver->collectives->locate(device.options.index, address, ROOM, &(DfrunError){""});
    return is_found ? address : NULL;
}

static void answer_on_memory(Arena *arena, const Wire__Survey *survey, Wire__SurveyReply *reply)
{
    reply->free_bytes = (double)machine_free_memory();
    reply->n_accelerator_bytes = survey->n_accelerators;
    reply->accelerator_bytes = arena_new(arena, double, (int64_t)survey->n_accelerators);
    for (size_t k = 0; k < survey->n_accelerators; k++) {
        const Wire__Place *asked = survey->accelerators[k];
        if (kind_is_shipped_gpu((DeviceKind)asked->kind) && asked->index <= MAX_DEVICE_INDEX)
            reply->accelerator_bytes[k] =
                accelerator_memory((Place){0, (DeviceKind)asked->kind, (int)asked->index});
    }
}

Wire__SurveyReply *survey_answer(Arena *arena, const Wire__Survey *survey)
{
    Wire__SurveyReply *reply = arena_new(arena, Wire__SurveyReply, 1);
    wire__survey_reply__init(reply);
    reply->machine = registration_make(arena)->machine;
    answer_on_memory(arena, survey, reply);
    reply->gpus = arena_new(arena, char *, (int64_t)survey->n_gpus);
    for (; reply->n_gpus < survey->n_gpus; reply->n_gpus++)
        if (!(reply->gpus[reply->n_gpus] = locate(arena, survey->gpus[reply->n_gpus])))
            return reply;
    Error error;
    int version = 0;
    if (survey->needs_library && !collective_library(&version, &error))
        reply->obstacle = arena_string(arena, error.message);
    reply->nccl_version = (uint32_t)version;
    return reply;
}
