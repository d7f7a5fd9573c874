#include "data/feed.h"

#include <stdlib.h>

#include "data/loader.h"
#include "data/pictures/named_pictures.h"

enum { CORES_PER_LOADER = 4, FEWEST_LOADERS = 2 };

typedef struct {
    Pool *pool;
    Loader *loaders[PLAN_KIND_COUNT]; /* NULL for a plan without requests */
} Loaders;

/* Batches are cheap next to the steps that they feed, so the loader gets a thread for every few cores. It
 * gets two if it can, since an OpenMP team that lacks one core waits with all. Pictures are not cheap:
 * decoding one can take longer than a small net or an accelerator needs for it. */
static int loader_threads(const Dataset *dataset, int cores)
{
    const SourceSpec *sources = dataset_spec(dataset)->sources;
    if (sources[SPLIT_TRAIN].kind == SOURCE_IMAGES || sources[SPLIT_EVAL].kind == SOURCE_IMAGES ||
        first_named_picture(dataset_spec(dataset)) != NONE)
        return cores;
    return (int)max_i64(divide_up(cores, CORES_PER_LOADER), min_i64(cores, FEWEST_LOADERS));
}

static LoaderMode loader_mode(const FeedOptions *options, PlanKind plan)
{
    if (plan != PLAN_TRAIN)
        return LOADER_EVALUATION;
    return options->repeats_one_batch ? LOADER_BENCHMARK : LOADER_TRAINING;
}

static bool open_loader(Loaders *all, const FeedOptions *options, PlanKind plan, RowRequestVec requests,
                        int cores, Error *error)
{
    int threads = loader_threads(options->data[plan], cores);
    if (!all->pool)
        all->pool = pool_start("loader", threads, error);
    if (!all->pool)
        return false;
    LoaderOptions loader = {
        .dataset = options->data[plan],
        .pool = all->pool,
        .threads = threads,
        .mode = loader_mode(options, plan),
        .batch_size = options->recipe->batch_size,
        .shuffle = options->recipe->shuffle,
        .seed = options->recipe->seed,
        .requests = requests.items,
        .request_count = requests.count,
    };
    all->loaders[plan] = loader_open(&loader, error);
    return all->loaders[plan] != NULL;
}

static void close_loaders(void *batches)
{
    Loaders *all = batches;
    for (int plan = 0; plan < PLAN_KIND_COUNT; plan++)
        loader_close(all->loaders[plan]);
    pool_stop(all->pool);
    free(all);
}

static void *open_loaders(const void *options, const RowRequestVec *requests, int cores, Error *error)
{
    Loaders *all = allocate(1, sizeof *all);
    for (int plan = 0; plan < PLAN_KIND_COUNT; plan++) {
        if (requests[plan].count && !open_loader(all, options, plan, requests[plan], cores, error)) {
            close_loaders(all);
            return NULL;
        }
    }
    return all;
}

static Loader *loader_for(void *batches, PlanKind plan)
{
    return ((Loaders *)batches)->loaders[plan];
}

static void seek(void *batches, PlanKind plan, int64_t first, int64_t end)
{
    loader_start(loader_for(batches, plan), first, end);
}

static bool copy(void *batches, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                 Error *error)
{
    return loader_copy_rows(loader_for(batches, plan), batch, request.input, request.rows.begin,
                            request.rows.end - request.rows.begin, destination, error);
}

static const ByteTable *byte_table(void *batches, PlanKind plan, int input)
{
    return loader_byte_table(loader_for(batches, plan), input);
}

static bool copy_bytes(void *batches, PlanKind plan, int64_t batch, RowRequest request, void *destination,
                       Error *error)
{
    return loader_copy_bytes(loader_for(batches, plan), batch, request, destination, error);
}

static void release(void *batches, PlanKind plan, int64_t batch)
{
    loader_release(loader_for(batches, plan), batch);
}

static void cancel(void *batches)
{
    for (int plan = 0; plan < PLAN_KIND_COUNT; plan++)
        if (loader_for(batches, plan))
            loader_cancel(loader_for(batches, plan));
}

BatchSource feed_from_datasets(const FeedOptions *options)
{
    return (BatchSource){open_loaders, close_loaders, seek,       copy,   release,
                         cancel,       byte_table,    copy_bytes, options};
}
