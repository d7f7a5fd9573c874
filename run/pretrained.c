#include "run/pretrained.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "formats/huggingface/family_rules.h"
#include "graph/lora/adapt.h"

/* Those that decide which tokens a text becomes. */
static const ProcessorFile tokenizer_files[] = {FILE_TOKENIZER, FILE_TOKENIZER_CONFIG, FILE_SPECIAL_TOKENS,
                                                FILE_CHAT_TEMPLATE};

static const char *recorded(const Setup *setup, const char *key)
{
    return json_as_text(json_member(setup->provenance.pretrained, key));
}

/* A branch or a tag may have moved since. */
static void restore_revision(Setup *setup)
{
    Pretrained *pretrained = &setup->model->pretrained;
    const char *name = recorded(setup, "name"), *revision = recorded(setup, "revision");
    if (name && !strcmp(name, pretrained->source) && is_commit(revision) && !is_commit(pretrained->revision))
        pretrained->revision = arena_string(&setup->model->arena, revision);
}

bool pretrained_open_repository(Setup *setup, Error *error)
{
    Pretrained *pretrained = &setup->model->pretrained;
    if (setup->pretrained)
        return true;
    if (pretrained->is_folder && !path_is_folder(pretrained->source)) {
        error_set_at(
            error, STATUS_FILE, pretrained->span,
            path_exists(pretrained->source)
                ? "%s is a file; give 'pretrained' the model's folder, or give the file to --init"
                : "there is no folder %s; restore it, or name its new place: --set pretrained.from=FOLDER",
            pretrained->source);
        return false;
    }
    setup->pretrained =
        repository_open(&setup->arena, pretrained->source, pretrained->revision, setup->notes, error);
    if (setup->pretrained)
        pretrained->revision = setup->pretrained->revision;
    return setup->pretrained != NULL;
}

/* A tokenizer.json that was made from vocab.txt goes by that file, so that the conversion may change. */
static bool digest_tokenizer(Setup *setup, Error *error)
{
    const Repository *repository = setup->pretrained;
    for (int k = 0; k < COUNT_OF(tokenizer_files); k++) {
        ProcessorFile file = tokenizer_files[k];
        const char *text = setup->processor->files.texts[file];
        if (text && !path_exists(path_join(&setup->arena, repository->folder, processor_file_names[file])) &&
            !repository_read(repository, "vocab.txt", &text, error))
            return false;
        setup->base.tokenizer_digests[file] =
            text ? arena_printf(&setup->arena, "%016" PRIx64, hash_bytes(0, text, strlen(text))) : "absent";
    }
    return true;
}

static bool fail_as_changed(const Setup *setup, const char *part, Error *error)
{
    const Pretrained *pretrained = &setup->model->pretrained;
    error_set_at(
        error, STATUS_FILE, pretrained->span,
        "%s was trained with other %s than %s has now; restore that model, or give 'pretrained' a copy "
        "of it as it was",
        setup->base.recorder, part, pretrained->source);
    return false;
}

/* A new run may take another template, but the ids must mean what they did. */
static bool check_tokenizer(const Setup *setup, Error *error)
{
    const Json *digests = json_member(setup->provenance.pretrained, "tokenizer");
    for (int k = 0; k < (setup->is_init ? 1 : COUNT_OF(tokenizer_files)); k++) {
        const char *name = processor_file_names[tokenizer_files[k]];
        const char *was = json_as_text(json_member(digests, name));
        if (was && strcmp(was, setup->base.tokenizer_digests[tokenizer_files[k]]) != 0)
            return fail_as_changed(setup, label_printf("content in %s", name).text, error);
    }
    return true;
}

static bool check_vocabulary(const Setup *setup, Error *error)
{
    int32_t size = tokenizer_size(setup->processor->tokenizer);
    vec_each (const InputSpec, input, setup->model->data.inputs)
        if ((input->holds == HOLDS_TOKENS || input->holds == HOLDS_NEXT) && input->classes < size)
            return fail_at(error, input->span,
                           "the tokenizer of %s has %s tokens, but input '%s' has only %s classes; write "
                           "classes: %d",
                           setup->pretrained->source, format_count(size).text, input->name,
                           format_count(input->classes).text, size);
    return true;
}

static const InputSpec *first_text_input(const DataSpec *spec)
{
    vec_each (const InputSpec, input, spec->inputs)
        if (input->holds != HOLDS_NO_TEXT)
            return input;
    return NULL;
}

/* Also those that this command does not read. */
static void protect_files(Setup *setup, const char *folder)
{
    static const char model_files[] = "@(*config.json|tokenizer.*|*tokens*.json|chat_template.*|vocab.*|"
                                      "merges.txt|model*.safetensors*)";
    StringVec names = list_folder(&setup->arena, folder);
    vec_each (const char *, name, names)
        if (!fnmatch(model_files, *name, FNM_EXTMATCH))
            vec_push(&setup->arena, &setup->files_read, path_join(&setup->arena, folder, *name));
}

bool pretrained_open(Setup *setup, Error *error)
{
    Model *model = setup->model;
    const InputSpec *text = first_text_input(&model->data);
    setup->base.recorder = setup->provenance.path;
    if (recorded(setup, "tensors"))
        setup->base.recorded_digest = arena_string(&setup->arena, recorded(setup, "tensors"));
    if (!model->pretrained.source && text)
        return fail_at(error, text->span,
                       "input '%s' holds text, which needs a tokenizer; add pretrained: FOLDER, or a model's "
                       "name on the hub",
                       text->name);
    if (!model->pretrained.source)
        return true;
    restore_revision(setup);
    if (model->pretrained.is_folder)
        protect_files(setup, model->pretrained.source);
    if (!text)
        return true;
    if (!pretrained_open_repository(setup, error))
        return false;
    model->data.processor = setup->processor = processor_open(setup->pretrained, error);
    if (!model->pretrained.is_folder)
        protect_files(setup, setup->pretrained->folder);
    return setup->processor && check_vocabulary(setup, error) && digest_tokenizer(setup, error) &&
           check_tokenizer(setup, error);
}

bool pretrained_open_base(Setup *setup, bool is_required, Error *error)
{
    Error ignored;
    if (!pretrained_open_repository(setup, is_required ? error : &ignored))
        return !is_required;
    Repository repository = *setup->pretrained;
    if (!is_required)
        repository.remote = NULL;
    const char *path;
    setup->base.file = published_weights_open(&repository, &path, is_required ? error : &ignored);
    if (!setup->base.file)
        return !is_required;
    if (!setup->model->pretrained.is_folder)
        protect_files(setup, repository.folder);
    StringVec shards = safetensors_paths(setup->base.file);
    vec_each (const char *, shard, shards)
        vec_push(&setup->arena, &setup->files_read, *shard);
    return true;
}

bool pretrained_assume_types(Setup *setup, Error *error)
{
    Model *model = setup->model;
    Json *config;
    if (!setup->pretrained || setup->base.file || setup->provenance.path ||
        !repository_read_json(setup->pretrained, "config.json", &config, &(Error){0}))
        return true;
    ElementType type = config_says(config, "dtype torch_dtype", "\"bfloat16\"")  ? TYPE_BF16
                       : config_says(config, "dtype torch_dtype", "\"float16\"") ? TYPE_F16
                                                                                 : TYPE_F32;
    json_free(config);
    vec_each (StateTensor, tensor, setup->net->state)
        if (tensor->role == STATE_PARAMETER && recipe_freezes(&model->recipe, tensor) &&
            !any_pattern_matches(model->pretrained.reinit, tensor->name))
            tensor->stored_type = type;
    setup->blueprint = blueprint_make(&setup->arena, setup->net, &model->recipe, &model->placement, error);
    return setup->blueprint != NULL;
}

static Label digest_of_base(const Setup *setup)
{
    return label_printf("%016" PRIx64, weights_base_digest(setup->weights));
}

bool pretrained_check_base(const Setup *setup, Error *error)
{
    const char *was = setup->base.recorded_digest;
    return !was || !setup->base.file || !strcmp(was, digest_of_base(setup).text) ||
           fail_as_changed(setup, "weights", error);
}

Json *pretrained_record(const Setup *setup)
{
    const Pretrained *pretrained = &setup->model->pretrained;
    Json *record = json_new_object();
    /* Not a folder's path: weights get published. */
    if (pretrained->revision) {
        json_put(record, "name", json_new_text(pretrained->source));
        json_put(record, "revision", json_new_text(pretrained->revision));
    }
    if (setup_leaves_out_any(setup))
        json_put(record, "tensors", json_new_text(digest_of_base(setup).text));
    Json *digests = setup->processor ? json_put(record, "tokenizer", json_new_object()) : NULL;
    for (int k = 0; digests && k < COUNT_OF(tokenizer_files); k++)
        json_put(digests, processor_file_names[tokenizer_files[k]],
                 json_new_text(setup->base.tokenizer_digests[tokenizer_files[k]]));
    return record;
}
