#include "run/adapters.h"

#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "formats/adapter.h"

static void train_whole(Model *model, const char *pattern)
{
    vec_each (const Pattern, other, model->recipe.lora.fresh)
        if (!strcmp(other->text, pattern))
            return;
    vec_push(&model->arena, &model->recipe.lora.fresh,
             (Pattern){.text = arena_string(&model->arena, pattern)});
}

void adapters_prepare(Setup *setup, EarlierRun earlier)
{
    Recipe *recipe = &setup->model->recipe;
    if (!recipe->lora.rank)
        return;
    if (earlier.only_infers && !file_has_adapters(setup->provenance.file)) {
        recipe->lora = (Lora){0};
        /* These may name adapters. */
        recipe->freeze = recipe->no_decay = recipe->lr_scale.patterns = (PatternVec){0};
        return;
    }
    /* A resumed run gets no --reinit, or must ignore it. */
    if (setup->is_resumed)
        recipe->lora.fresh = (PatternVec){0};
    else
        vec_each (const Pattern, pattern, earlier.reinit)
            train_whole(setup->model, pattern->text);
    const Json *recorded = json_member(setup->provenance.lora, "trained_whole");
    for (int k = 0; k < json_length(recorded); k++)
        if (json_as_text(json_item(recorded, k)))
            train_whole(setup->model, json_as_text(json_item(recorded, k)));
}

/* Whatever else a PEFT file has is of its `modules_to_save`. */
static void train_saved_modules(Setup *setup)
{
    NameMatch match = match_names(&setup->arena, setup->net, setup->provenance.file, false);
    for (int k = 0; k < setup->net->state.count; k++) {
        const StateTensor *tensor = &setup->net->state.items[k];
        if (match.stored[k] && !tensor->is_adapter && !strstr(match.stored[k]->name, ".base_layer."))
            train_whole(setup->model, tensor->name);
    }
}

/* Models of one family take each other's adapters, and then answer badly. Names are weak evidence, since a
 * base may be a copy or have another owner, so only their last parts count, and this only warns. */
static void note_other_base(Setup *setup, const Json *config, const char *path)
{
    const Pretrained *own = &setup->model->pretrained;
    const char *name = json_as_text(json_member(config, "base_model_name_or_path"));
    const char *revision = json_as_text(json_member(config, "revision"));
    if (!own->source || !name || !*name || paths_are_one_file(name, own->source))
        return;
    if (strcasecmp(path_name(&setup->arena, name), path_name(&setup->arena, own->source)) != 0)
        add_note(
            setup->notes, NOTE_WARNING,
            "%s says that the adapter was made for %.200s, but 'pretrained' is %s; unless that is the same "
            "model, change 'pretrained'",
            path, name, own->source);
    else if (is_commit(revision) && own->revision && strcmp(revision, own->revision) != 0)
        add_note(setup->notes, NOTE_WARNING,
                 "%s says that the adapter was made for another revision of %s; to use that one, add --set "
                 "pretrained.revision=%s",
                 path, own->source, revision);
}

/* A base without a chat template often gets one with its adapter. */
static void note_other_template(Setup *setup, const char *folder)
{
    const char *path = path_join(&setup->arena, folder, processor_file_names[FILE_CHAT_TEMPLATE]);
    FileContent content;
    if (!setup->processor || !file_has_content(path) || !file_read(path, SIZE_MAX, &content, &(Error){0}))
        return;
    const char *own = setup->processor->chat_template;
    if (!own || strcmp(own, arena_copy(&setup->arena, content.bytes, content.size)) != 0)
        add_note(
            setup->notes, NOTE_WARNING,
            "%s is not the chat template of %s, which is the one in use; to use the adapter's, put it into "
            "a copy of that model, and give 'pretrained' the copy",
            path, setup->model->pretrained.source);
    file_release(&content);
}

static bool read_peft_folder(Setup *setup, Lora *trained, Error *error)
{
    const char *folder = path_folder(&setup->arena, setup->provenance.path);
    const char *path = path_join(&setup->arena, folder, ADAPTER_CONFIG_NAME);
    vec_push(&setup->arena, &setup->files_read, path);
    Json *config = adapter_config_read(path, trained, error);
    bool ok = config && saved_modules_check(setup->net, config, path, error);
    if (ok) {
        note_other_base(setup, config, path);
        note_other_template(setup, folder);
        train_saved_modules(setup);
    }
    json_free(config);
    return ok;
}

bool adapters_match(Setup *setup, Error *error)
{
    const Provenance *provenance = &setup->provenance;
    /* For a checkpoint, the run's identity says more. */
    if (!provenance->file || setup->is_resumed)
        return true;
    Lora trained = {0};
    json_as_int(json_member(provenance->lora, "rank"), &trained.rank);
    json_as_number(json_member(provenance->lora, "alpha"), &trained.alpha);
    if (!strcmp(path_name(&setup->arena, provenance->path), ADAPTER_FILE_NAME)) {
        if (!read_peft_folder(setup, &trained, error))
            return false;
    } else if (!trained.rank && setup->model->recipe.lora.rank && file_has_adapters(provenance->file)) {
        add_note(
            setup->notes, NOTE_WARNING,
            "%s does not say which alpha its adapter was trained with; train.lora's %g is taken on trust",
            provenance->path, setup->model->recipe.lora.alpha);
    }
    return adapters_check(setup->net, &setup->model->recipe.lora, provenance->file, provenance->path, trained,
                          error);
}

Json *adapters_record(const Lora *lora)
{
    Json *record = json_new_object();
    json_put(record, "rank", json_new_int(lora->rank));
    json_put(record, "alpha", json_new_number(lora->alpha));
    Json *patterns = json_put(record, "trained_whole", json_new_array());
    vec_each (const Pattern, pattern, lora->fresh)
        json_push(patterns, json_new_text(pattern->text));
    return record;
}
