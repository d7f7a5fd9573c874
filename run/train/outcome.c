/* outcome.json (docs/formats.md): how a run stands, and how long it has taken. No other file of a run depends
 * on timing, and nothing but `compare` depends on this one. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "run/record.h"
#include "run/train/trainer.h"

static void put_start(Json *flags, const Trainer *trainer)
{
    if (!trainer->setup->is_init)
        return;
    char *path = realpath(trainer->options->init, NULL);
    json_put(flags, "--init", json_new_text(path ? path : trainer->options->init));
    free(path);
    Text patterns = {0};
    vec_each (const Pattern, pattern, trainer->options->reinit)
        text_printf(&patterns, "%s%s", patterns.size ? "," : "", pattern->text);
    if (patterns.size)
        json_put(flags, "--reinit", json_new_text(text_string(&patterns)));
    text_free(&patterns);
}

static void copy_member(Json *to, const Json *from, const char *key)
{
    if (json_member(from, key))
        json_put(to, key, json_clone(json_member(from, key)));
}

void outcome_begin(Trainer *trainer)
{
    Outcome *outcome = &trainer->outcome;
    if (!outcome->flags) {
        bool is_resumed = trainer->progress.step > 0;
        Json *earlier = is_resumed ? outcome_read(folder_path(trainer->folder)) : NULL;
        *outcome = (Outcome){json_new_object(), is_resumed ? record_number(earlier, "seconds") : 0,
                             .first_step = trainer->progress.step};
        copy_member(outcome->flags, json_member(earlier, "flags"), "--init");
        copy_member(outcome->flags, json_member(earlier, "flags"), "--reinit");
        json_free(earlier);
        put_start(outcome->flags, trainer);
        if (trainer->config->threads)
            json_put(outcome->flags, "--threads",
                     json_new_text(label_printf("%d", (int)trainer->config->threads).text));
    }
    outcome_store(trainer, OUTCOME_RUNNING);
}

void outcome_store(const Trainer *trainer, const char *state)
{
    const Outcome *outcome = &trainer->outcome;
    if (!outcome->flags || !trainer->session)
        return;
    /* A finished run that only gives its result again takes no longer for that. */
    bool has_trained = trainer->progress.step > outcome->first_step;
    double seconds =
        outcome->earlier_seconds + (has_trained ? now_seconds() - trainer->callbacks->started : 0);
    Json *json = json_new_object();
    json_put(json, "state", json_new_text(state));
    json_put(json, "seconds", json_new_number(round(seconds * 1e3) / 1e3));
    json_put(json, "step", json_new_int(trainer->progress.step));
    json_put(json, "steps", json_new_int(trainer->progress.steps));
    json_put(json, "flags", json_clone(outcome->flags));
    copy_member(json, trainer->progress.identity, "data.train");
    copy_member(json, trainer->progress.identity, "data.eval");
    folder_set_outcome(trainer->folder, json);
    json_free(json);
}
