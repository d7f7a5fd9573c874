#include "formats/huggingface/folder.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/temporary.h"
#include "formats/adapter.h"
#include "formats/huggingface/folder_pictures.h"
#include "formats/weights_files.h"
#include "graph/ops/ops.h"

#define PICTURES_FILE_NAME "preprocessor_config.json"
/* A classifier's config.json beside its adapter. Under that name, transformers would look for a whole model.
 */
#define ADAPTED_CONFIG_NAME "model_config.json"
/* In the metadata of the weights. */
#define EXPORT_KEY "dfrun.export"

/* Besides the processor's. */
static const char *const own_files[] = {MODEL_FILE_NAME, PICTURES_FILE_NAME, ADAPTER_FILE_NAME,
                                        ADAPTER_CONFIG_NAME, ADAPTED_CONFIG_NAME};

typedef struct {
    Arena arena;
    const FolderExport *export;
    const char *folder;
    VEC(MergedTensor) tensors; /* under the names that they get */
    StringVec written;
    VEC(AtomicFile *) files; /* none replaces its forerunner before all are whole */
    Error *error;
} Writer;

static AtomicFile *open_file(Writer *writer, const char *name)
{
    AtomicFile *file = atomic_open(path_join(&writer->arena, writer->folder, name), writer->error);
    if (file) {
        vec_push(&writer->arena, &writer->written, name);
        vec_push(&writer->arena, &writer->files, file);
    }
    return file;
}

static bool write_file(Writer *writer, const char *name, const char *bytes, size_t size)
{
    AtomicFile *file = open_file(writer, name);
    return file && atomic_write(file, bytes, size, writer->error);
}

/* Takes `json`. */
static bool write_json(Writer *writer, const char *name, Json *json)
{
    Text text = {0};
    json_write_indented(&text, json);
    bool ok = write_file(writer, name, text.bytes, text.size);
    text_free(&text);
    json_free(json);
    return ok;
}

/* The tensor in its file, if it goes out in the 16 bits that it has there. */
static const StoredTensor *kept_narrow(const Writer *writer, const MergedTensor *tensor)
{
    const StoredTensor *stored = merged_as_stored(writer->export->model, tensor);
    return stored && stored->size == 2 * (size_t)shape_elements(tensor->shape) ? stored : NULL;
}

static bool write_tensor(const Writer *writer, const MergedTensor *tensor, AtomicFile *file)
{
    const StoredTensor *narrow = kept_narrow(writer, tensor);
    size_t size = narrow ? narrow->size : (size_t)shape_elements(tensor->shape) * sizeof(float);
    void *bytes = allocate(size, 1);
    if (narrow)
        stored_copy(narrow, bytes);
    else
        merged_fill(writer->export->model, tensor, bytes);
    bool ok = atomic_write(file, bytes, size, writer->error);
    free(bytes);
    return ok;
}

/* A tensor that the original holds directly, such as a class token, has a dimension for the batch there. */
static Shape original_shape(const Net *net, const MergedTensor *tensor)
{
    bool is_bare = net->block.nodes.items[net->state.items[tensor->state].layer].op == &op_parameter;
    return is_bare ? shape_with_rows(1, tensor->shape) : tensor->shape;
}

/* One tensor is in memory at a time. Those of float32 come first, so that all are aligned. */
static bool write_weights(Writer *writer, const char *name)
{
    VEC(NamedTensor) entries = {0};
    VEC(const MergedTensor *) order = {0};
    for (int takes_narrow = 0; takes_narrow < 2; takes_narrow++) {
        vec_each (const MergedTensor, tensor, writer->tensors) {
            const StoredTensor *narrow = kept_narrow(writer, tensor);
            if ((narrow != NULL) != takes_narrow)
                continue;
            vec_push(&writer->arena, &order, tensor);
            vec_push(&writer->arena, &entries,
                     (NamedTensor){tensor->name, original_shape(writer->export->model->net, tensor),
                                   .dtype = narrow ? narrow->dtype : NULL});
        }
    }
    remove_abandoned_files(writer->folder);
    AtomicFile *file = make_folder(writer->folder, writer->error) ? open_file(writer, name) : NULL;
    if (!file)
        return false;
    Json *metadata = json_new_object();
    json_put(metadata, EXPORT_KEY, json_new_text("1"));
    Text header = safetensors_header(entries.items, entries.count, metadata);
    bool ok = atomic_write(file, header.bytes, header.size, writer->error);
    text_free(&header);
    json_free(metadata);
    for (int k = 0; ok && k < order.count; k++)
        ok = write_tensor(writer, order.items[k], file);
    return ok && weights_check_unchanged(writer->export->model->weights, writer->error);
}

/* For the caller to free: an empty object if the original has no such file. NULL on failure. */
static Json *read_original(const Writer *writer, const char *name)
{
    Json *json;
    if (!repository_read_json(writer->export->original, name, &json, writer->error))
        return NULL;
    return json ? json : json_new_object();
}

/* transformers stops at the tokens of this file alone, which need not list the tokenizer's. */
static bool write_generation_config(Writer *writer)
{
    const char *name = processor_file_names[FILE_GENERATION_CONFIG];
    Json *config = read_original(writer, name);
    if (!config)
        return false;
    IntVec tokens = writer->export->processor->end_tokens;
    Json *ends = tokens.count ? json_put(config, "eos_token_id", json_new_array()) : NULL;
    vec_each (const int, token, tokens)
        json_push(ends, json_new_int(*token));
    json_put(config, "_from_model_config", json_new_bool(false));
    return write_json(writer, name, config);
}

/* The first models leave it to config.json to say which class of tokenizer they have, and so which special
 * tokens. An adapter's folder has no such file. */
static bool name_tokenizer_class(Writer *writer)
{
    static const char *const classes[][2] = {
        {"gpt2", "GPT2Tokenizer"}, {"bert", "BertTokenizer"}, {"distilbert", "DistilBertTokenizer"}};
    const char *name = processor_file_names[FILE_TOKENIZER_CONFIG];
    for (int k = 0; writer->export->processor && k < COUNT_OF(classes); k++) {
        if (strcmp(writer->export->family->model_type, classes[k][0]) != 0)
            continue;
        Json *config = read_original(writer, name);
        if (config && !json_member(config, "tokenizer_class")) {
            json_put(config, "tokenizer_class", json_new_text(classes[k][1]));
            return write_json(writer, name, config);
        }
        json_free(config);
        return config != NULL;
    }
    return true;
}

static bool write_tokenizer(Writer *writer)
{
    const Processor *processor = writer->export->processor;
    if (processor && writer->export->family->kind == FAMILY_DECODER && !write_generation_config(writer))
        return false;
    for (int k = 0; processor && k < PROCESSOR_FILE_COUNT; k++) {
        const char *name = processor_file_names[k], *text = processor->files.texts[k];
        if (text && k != FILE_MODEL_CONFIG && !strings_have(writer->written, name) &&
            !write_file(writer, name, text, strlen(text)))
            return false;
    }
    return true;
}

static bool write_preprocessor(Writer *writer)
{
    const InputSpec *input = writer->export->pictures;
    if (!input || !writer->export->family->block)
        return true;
    Json *config = read_original(writer, PICTURES_FILE_NAME);
    if (!config)
        return false;
    put_preprocessor_settings(config, input);
    return write_json(writer, PICTURES_FILE_NAME, config);
}

static void describe_for_timm(Json *config, const FolderExport *export)
{
    const Json *given = json_member(config, "pretrained_cfg");
    Json *pictures =
        json_put(config, "pretrained_cfg", json_holds_object(given) ? json_clone(given) : json_new_object());
    if (export->head.problem) {
        json_put(config, "label_names", json_new_texts(export->head.labels));
        json_put(config, "num_classes", json_new_int(export->head.labels.count));
        json_put(pictures, "num_classes", json_new_int(export->head.labels.count));
    }
    put_timm_settings(pictures, export->pictures);
}

/* transformers 4 passes over `rope_parameters`, and takes its defaults for the keys that it knows. */
static void spell_rope_both_ways(Json *config)
{
    const Json *rope = json_member(config, "rope_parameters");
    if (!json_holds_object(rope) || json_next_key(json_member(config, "rope_scaling"), NULL))
        return;
    if (json_member(rope, "rope_theta"))
        json_put(config, "rope_theta", json_clone(json_member(rope, "rope_theta")));
    if (json_member(rope, "factor"))
        json_put(config, "rope_scaling", json_clone(rope));
}

static void describe_for_transformers(Json *config, const Writer *writer)
{
    const FolderExport *export = writer->export;
    json_push(json_put(config, "architectures", json_new_array()),
              json_new_text(export->family->architecture));
    spell_rope_both_ways(config);
    if (export->model->is_untied)
        json_put(config, "tie_word_embeddings", json_new_bool(false));
    /* transformers loads all tensors in the type that is named here, and 16 bits would round most of a
     * fine-tuning away. */
    vec_each (const MergedTensor, tensor, writer->tensors) {
        if (!kept_narrow(writer, tensor)) {
            json_put(config, "dtype", json_new_text("float32"));
            json_put(config, "torch_dtype", json_new_text("float32"));
        }
    }
    if (!export->head.problem)
        return;
    json_put(config, "problem_type", json_new_text(export->head.problem));
    Json *names = json_put(config, "id2label", json_new_object()),
         *ids = json_put(config, "label2id", json_new_object());
    for (int k = 0; k < export->head.labels.count; k++) {
        json_put(names, label_printf("%d", k).text, json_new_text(export->head.labels.items[k]));
        json_put(ids, export->head.labels.items[k], json_new_int(k));
    }
    if (json_member(config, "num_labels"))
        json_put(config, "num_labels", json_new_int(export->head.labels.count));
}

static bool write_config(Writer *writer, const char *name)
{
    Json *config = read_original(writer, processor_file_names[FILE_MODEL_CONFIG]);
    if (!config)
        return false;
    if (writer->export->family->block)
        describe_for_transformers(config, writer);
    else
        describe_for_timm(config, writer->export);
    return write_json(writer, name, config);
}

/* What an earlier export left, such as its chat template, would be read with this one. */
static bool remove_stale_files(Writer *writer)
{
    for (int k = 0; k < PROCESSOR_FILE_COUNT + COUNT_OF(own_files); k++) {
        const char *name =
            k < PROCESSOR_FILE_COUNT ? processor_file_names[k] : own_files[k - PROCESSOR_FILE_COUNT];
        if (!strings_have(writer->written, name) &&
            !remove_file(path_join(&writer->arena, writer->folder, name), writer->error))
            return false;
    }
    return true;
}

static bool finish(Writer *writer, bool ok)
{
    ok = ok && write_tokenizer(writer) && write_preprocessor(writer);
    vec_each (AtomicFile *, file, writer->files) {
        if (ok)
            ok = atomic_commit(*file, writer->error);
        else
            atomic_abandon(*file);
    }
    ok = ok && remove_stale_files(writer);
    arena_free(&writer->arena);
    return ok;
}

bool export_huggingface(const FolderExport *export, const char *folder, Error *error)
{
    Writer writer = {.export = export, .folder = folder, .error = error};
    vec_each (const MergedTensor, tensor, export->model->tensors)
        vec_push(&writer.arena, &writer.tensors, *tensor);
    return finish(&writer, write_weights(&writer, MODEL_FILE_NAME) &&
                               write_config(&writer, processor_file_names[FILE_MODEL_CONFIG]));
}

static void add_to_adapter(Writer *writer, MergedTensor tensor)
{
    tensor.name = arena_printf(&writer->arena, ADAPTER_PREFIX "%s", tensor.name);
    vec_push(&writer->arena, &writer->tensors, tensor);
}

/* PEFT replaces a saved module by a copy, which can have no adapter and share no weight. */
static bool add_saved_modules(Writer *writer, Json *modules)
{
    const MergedModel *model = writer->export->model;
    const Net *net = model->net;
    bool *is_saved = arena_new(&writer->arena, bool, net->block.nodes.count);
    vec_each (const MergedTensor, tensor, model->tensors) {
        int layer = net->state.items[tensor->state].layer;
        if (!is_saved[layer] && !weights_are_from_base(model->weights, tensor->state)) {
            is_saved[layer] = true;
            json_push(modules, json_new_text(net->block.nodes.items[layer].name));
        }
    }
    vec_each (const MergedTensor, tensor, model->tensors) {
        int layer = net->state.items[tensor->state].layer;
        if (!is_saved[layer])
            continue;
        if (tensor->adapter || state_is_shared(net, tensor->state) ||
            net->block.nodes.items[layer].op == &op_parameter)
            return fail(
                writer->error, STATUS_USAGE,
                "'%s' is not the weight that %s has, and PEFT cannot replace it, since it %s; use --format "
                "huggingface",
                tensor->name, writer->export->original->source,
                tensor->adapter ? "has an adapter too" : "is not one layer's own");
        add_to_adapter(writer, *tensor);
    }
    return true;
}

static void add_adapters(Writer *writer, Json *config)
{
    const Net *net = writer->export->model->net;
    Json *targets = json_put(config, "target_modules", json_new_array());
    bool is_transposed = false;
    vec_each (const LoraAdapter, adapter, net->adapters) {
        const Node *node = &net->block.nodes.items[adapter->layer];
        json_push(targets, json_new_text(node->name));
        is_transposed |= node_flag(node, "transposed");
    }
    json_put(config, "fan_in_fan_out", json_new_bool(is_transposed));
    for (int state = 0; state < net->state.count; state++) {
        const StateTensor *tensor = &net->state.items[state];
        if (tensor->is_adapter)
            add_to_adapter(writer, (MergedTensor){tensor->name, tensor->shape, state, .factor = 1});
    }
}

/* For AutoPeftModel. */
static void put_base_class(Json *config, const char *class)
{
    Json *mapping = json_put(config, "auto_mapping", json_new_object());
    json_put(mapping, "base_model_class", json_new_text(class));
    json_put(mapping, "parent_library", json_new_text("transformers"));
}

static Json *adapter_config(const FolderExport *export, const Lora *lora)
{
    Json *config = json_new_object();
    char *folder = export->original->revision ? NULL : realpath(export->original->folder, NULL);
    json_put(config, "peft_type", json_new_text("LORA"));
    json_put(config, "base_model_name_or_path", json_new_text(folder ? folder : export->original->source));
    free(folder);
    if (export->original->revision)
        json_put(config, "revision", json_new_text(export->original->revision));
    /* A classifier's task would make PEFT look for a head here, even if that is the original's. */
    if (export->family->kind == FAMILY_DECODER)
        json_put(config, "task_type", json_new_text("CAUSAL_LM"));
    else if (export->family->block)
        put_base_class(config, export->family->architecture);
    json_put(config, "r", json_new_int(lora->rank));
    json_put(config, "lora_alpha", json_new_number(lora->alpha));
    json_put(config, "lora_dropout", json_new_number(lora->dropout));
    json_put(config, "inference_mode", json_new_bool(true));
    return config;
}

bool export_peft(const FolderExport *export, const Lora *lora, const char *folder, Error *error)
{
    Writer writer = {.export = export, .folder = folder, .error = error};
    Json *config = adapter_config(export, lora), *modules = json_new_array();
    add_adapters(&writer, config);
    bool ok = add_saved_modules(&writer, modules) && write_weights(&writer, ADAPTER_FILE_NAME);
    if (json_length(modules))
        json_put(config, "modules_to_save", json_clone(modules));
    ok = ok && write_json(&writer, ADAPTER_CONFIG_NAME, json_clone(config));
    ok = ok && name_tokenizer_class(&writer);
    /* PEFT's own files have no place for the names of classes, or for timm's settings of pictures. */
    ok = ok && (export->family->kind == FAMILY_DECODER || write_config(&writer, ADAPTED_CONFIG_NAME));
    json_free(modules);
    json_free(config);
    return finish(&writer, ok);
}

bool folder_holds_export(const char *folder)
{
    Arena arena = {0};
    const char *whole = path_join(&arena, folder, MODEL_FILE_NAME);
    Error ignored;
    Safetensors *file =
        safetensors_open(path_exists(whole) ? whole : path_join(&arena, folder, ADAPTER_FILE_NAME), &ignored);
    bool holds = file && safetensors_metadata(file, EXPORT_KEY);
    safetensors_close(file);
    arena_free(&arena);
    return holds;
}
