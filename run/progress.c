#include "run/progress.h"

typedef struct {
    const char *key;
    size_t offset;
} ProgressField;

static const ProgressField counts[] = {
    {"step", offsetof(Progress, step)},
    {"steps", offsetof(Progress, steps)},
    {"records", offsetof(Progress, records)},
    {"misses", offsetof(Progress, misses)},
};

static const ProgressField objects[] = {
    {"last_train", offsetof(Progress, last[SPLIT_TRAIN])},
    {"last_eval", offsetof(Progress, last[SPLIT_EVAL])},
    {"best", offsetof(Progress, best)},
    {"learned", offsetof(Progress, learned)},
    {"identity", offsetof(Progress, identity)},
    {"provenance", offsetof(Progress, provenance)},
};

static void *field_of(const Progress *progress, ProgressField field)
{
    return (char *)progress + field.offset;
}

Json *progress_to_json(const Progress *progress)
{
    Json *json = json_new_object();
    for (int k = 0; k < COUNT_OF(counts); k++)
        json_put(json, counts[k].key, json_new_int(*(int64_t *)field_of(progress, counts[k])));
    for (int k = 0; k < COUNT_OF(objects); k++) {
        const Json *object = *(Json **)field_of(progress, objects[k]);
        if (object)
            json_put(json, objects[k].key, json_clone(object));
    }
    return json;
}

/* Whether the record is absent, or well formed and from no later than `step`. */
static bool is_record_up_to(const Json *record, int64_t step)
{
    return !record || (json_as_text(json_member(record, "split")) && record_step(record) >= 1 &&
                       record_step(record) <= step);
}

bool progress_from_json(Progress *progress, const Json *json, const char *path, Error *error)
{
    *progress = (Progress){0};
    bool ok = true;
    for (int k = 0; k < COUNT_OF(counts); k++) {
        int64_t *count = field_of(progress, counts[k]);
        ok = ok && json_as_int(json_member(json, counts[k].key), count) && *count >= 0;
    }
    for (int k = 0; k < COUNT_OF(objects); k++) {
        const Json *object = json_member(json, objects[k].key);
        *(Json **)field_of(progress, objects[k]) = json_holds_object(object) ? json_clone(object) : NULL;
    }
    ok = ok && progress->step <= progress->steps && progress->misses <= progress->step &&
         is_record_up_to(progress->last[SPLIT_TRAIN], progress->step) &&
         is_record_up_to(progress->last[SPLIT_EVAL], progress->step) &&
         is_record_up_to(progress->best, progress->step);
    return (ok && progress->identity && progress->last[SPLIT_TRAIN]) ||
           fail(error, STATUS_FILE, "%s was altered: it does not say how far the run had come", path);
}

void progress_free(Progress *progress)
{
    for (int k = 0; k < COUNT_OF(objects); k++)
        json_free(*(Json **)field_of(progress, objects[k]));
    *progress = (Progress){0};
}

int64_t record_step(const Json *record)
{
    int64_t step = 0;
    json_as_int(json_member(record, "step"), &step);
    return step;
}
