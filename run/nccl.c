#include "run/nccl.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "rpc/survey.h"

void keep_nccl_off_the_network(void)
{
    setenv("NCCL_SOCKET_IFNAME", "lo", false);
}

static bool might_use_nccl(const Blueprint *blueprint)
{
    const char *setting = getenv("DFRUN_NCCL");
    if (setting && !strcmp(setting, "0"))
        return false;
    int gpus = 0;
    vec_each (const DeviceName, name, blueprint->offered)
        gpus += name->place.kind == DEVICE_CUDA;
    /* `auto` may have to choose again. */
    return cuda_devices_share_a_layer(blueprint) || (blueprint->has_chosen_stages && gpus > 1);
}

static bool has_gpus_on_several_ranks(const Blueprint *blueprint)
{
    int rank = NONE;
    vec_each (const Place, place, blueprint->places) {
        if (place->kind == DEVICE_CUDA && rank != NONE && place->rank != rank)
            return true;
        rank = place->kind == DEVICE_CUDA ? place->rank : rank;
    }
    return false;
}

static NcclScope scope_between_machines(const Setup *setup, const SessionConfig *config)
{
    if (config->peers.is_unsealed)
        return NCCL_EVERYWHERE;
    if (has_gpus_on_several_ranks(setup->blueprint))
        add_note(
            setup->notes, NOTE_INFO,
            "collectives between ranks do without NCCL, which neither encrypts nor authenticates; if you "
            "trust the network, add --no-seal");
    return NCCL_WITHIN_RANKS;
}

/* NULL if there is none. Empty if a GPU is missing, which is for whatever opens it to report. */
static const char *find_obstacle(Arena *arena, const Blueprint *blueprint,
                                 const Wire__SurveyReply *const *replies)
{
    Map rank_of_gpu = {0};
    for (int rank = 0; rank < blueprint->ranks; rank++) {
        const Wire__SurveyReply *reply = replies[rank];
        const Wire__Survey *survey = survey_make(arena, blueprint->places, rank);
        if (reply->n_gpus != survey->n_gpus)
            return "";
        if (reply->obstacle)
            return blueprint->ranks == 1 ? reply->obstacle
                                         : arena_printf(arena, "on rank %d %.300s", rank, reply->obstacle);
        if (survey->needs_library && reply->nccl_version != replies[0]->nccl_version)
            return arena_printf(arena, "ranks 0 and %d have different versions of it", rank);
        for (size_t k = 0; k < reply->n_gpus; k++) {
            const char *gpu =
                arena_printf(arena, "%.64s on %llx", reply->gpus[k], (unsigned long long)reply->machine);
            int other = map_get(&rank_of_gpu, gpu);
            if (other != NONE)
                return other == rank ? arena_printf(arena, "two devices of rank %d are one GPU", rank)
                                     : arena_printf(arena, "ranks %d and %d share a GPU", other, rank);
            map_put(arena, &rank_of_gpu, gpu, rank);
        }
    }
    return NULL;
}

static NcclScope scope_from(Setup *setup, const SessionConfig *config,
                            const Wire__SurveyReply *const *replies)
{
    const char *obstacle = find_obstacle(&setup->arena, setup->blueprint, replies);
    if (obstacle && *obstacle)
        add_note(setup->notes, NOTE_INFO, "the GPUs do without NCCL, since %s; DFRUN_NCCL=0 hides this note",
                 obstacle);
    if (obstacle)
        return NCCL_NOWHERE;
    for (int rank = 1; rank < setup->blueprint->ranks; rank++)
        if (replies[rank]->machine != replies[0]->machine)
            return scope_between_machines(setup, config);
    return NCCL_EVERYWHERE;
}

/* `replies` has rank 0's. */
static bool ask_other_ranks(Setup *setup, const SessionConfig *config, const Wire__SurveyReply **replies,
                            NcclScope *scope, Error *error)
{
    const Blueprint *blueprint = setup->blueprint;
    CoordinatorOptions options = {config->peers, .notes = setup->notes, .stop_signal = config->stop_signal};
    if (options.peers.addresses.count == blueprint->offered_ranks - 1)
        options.peers.addresses.count = blueprint->ranks - 1;
    Plan outline = {.places = blueprint->places, .ranks = blueprint->ranks};
    Coordinator *coordinator = coordinator_open(&options, &outline, error);
    bool ok = coordinator && coordinator_survey(coordinator, replies, error);
    if (ok)
        *scope = scope_from(setup, config, replies);
    coordinator_close(coordinator);
    return ok;
}

static bool find_scope(Setup *setup, const SessionConfig *config, bool needs_devices, NcclScope *scope,
                       Error *error)
{
    const Blueprint *blueprint = setup->blueprint;
    if (!needs_devices && setup->model->placement.cluster) {
        *scope = NCCL_EVERYWHERE;
        return true;
    }
    if (!needs_devices && config->peers.addresses.count) {
        *scope = scope_between_machines(setup, config);
        return true;
    }
    /* Ranks that this process starts itself find what it finds. */
    bool are_alike = blueprint->ranks == 1 || (!config->peers.addresses.count && !config->peers.group);
    const Wire__SurveyReply **replies = arena_new(&setup->arena, const Wire__SurveyReply *, blueprint->ranks);
    for (int rank = 0; rank < (are_alike ? blueprint->ranks : 1); rank++)
        replies[rank] = survey_answer(&setup->arena, survey_make(&setup->arena, blueprint->places, rank));
    if (!are_alike)
        return ask_other_ranks(setup, config, replies, scope, error);
    *scope = scope_from(setup, config, replies);
    return true;
}

bool settle_nccl(Setup *setup, const SessionConfig *config, bool needs_devices, Error *error)
{
    NcclScope scope = NCCL_NOWHERE;
    if (might_use_nccl(setup->blueprint) && !find_scope(setup, config, needs_devices, &scope, error))
        return false;
    setup->model->placement.nccl = setup->blueprint->nccl = scope;
    return true;
}
