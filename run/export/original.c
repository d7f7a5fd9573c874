/* Exports for programs that have their own code for the pretrained model's family, and take only weights and
 * settings from the files. So the net must still be that family's. */
#include <string.h>

#include "data/classes.h"
#include "formats/gguf/export.h"
#include "formats/huggingface/folder.h"
#include "formats/huggingface/folder_pictures.h"
#include "run/export/formats.h"
#include "run/infer/model_match.h"
#include "run/infer/output_info.h"
#include "run/pretrained.h"

/* A layer between them, such as a temperature, would be trained with and then left out. */
static bool check_loss_reads_logits(Setup *setup, ValueId logits, Error *error)
{
    const Block *block = &setup->net->block;
    enum { UNRELATED, SAME, CHANGED };
    int *kinds = arena_new(&setup->arena, int, block->values.count);
    kinds[logits] = SAME;
    vec_each (const Node, node, block->nodes) {
        bool is_judged = node->op->role == ROLE_LOSS && !node->op->has_no_target;
        if (is_judged && kinds[node->in.items[0]] == CHANGED)
            return fail_at(error, setup->net->layers.items[node->layer].span,
                           "other programs end this net at '%s', but its loss reads '%s', which comes later; "
                           "undo the change, or export with --format onnx",
                           block->values.items[logits].name, block->values.items[node->in.items[0]].name);
        bool keeps_values = node->op->keeps_bytes || node->op->passes_through;
        vec_each (const int, in, node->in)
            for (int k = 0; kinds[*in] != UNRELATED && k < node->out.count; k++)
                kinds[node->out.items[k]] = keeps_values ? kinds[*in] : CHANGED;
    }
    return true;
}

/* Whether the net gives a weight of its own to a head that the original ties to its embedding. */
static bool unties_head(const Net *net, const Family *family)
{
    int head = net_find_state(net, label_printf("%s.weight", family->logits).text);
    return family->ties_embeddings && head != NONE &&
           head != net_find_state(net, label_printf("%s.weight", family->token_table).text);
}

static bool find_logits(Setup *setup, Family family, ValueId *logits, Error *error)
{
    *logits = net_find_value(setup->net, family.logits);
    if (*logits == NONE)
        return fail(
            error, STATUS_USAGE,
            "this format is for a %s, which ends in the layer '%s', but this net has none; export a net "
            "with another head, or one that only gives embeddings, with --format onnx",
            family.architecture, family.logits);
    family.ties_embeddings &= !unties_head(setup->net, &family);
    const DataSpec *data = &setup->model->data;
    int tokens = input_holding(data, HOLDS_TOKENS);
    Shape shape = setup->net->block.values.items[*logits].shape;
    Text original = {0};
    family_write_model(&family, tokens == NONE ? 1 : data->inputs.items[tokens].shape.dims[0],
                       shape.dims[shape.rank - 1], &original);
    bool ok = check_model_is_original(setup, *logits, text_string(&original), error);
    text_free(&original);
    return ok && check_loss_reads_logits(setup, *logits, error);
}

/* The head was trained on a normalised target, and other programs give its results as they are. */
static bool fold_units(Arena *arena, MergedModel *model, const char *head, const InputSpec *target,
                       ExportFormat format, Error *error)
{
    if (!input_is_normalised(target))
        return true;
    MergedTensor *weight = merged_find(model, arena_printf(arena, "%s.weight", head));
    MergedTensor *bias = merged_find(model, arena_printf(arena, "%s.bias", head));
    bool is_kept_apart =
        format == EXPORT_PEFT && (weight->adapter || weights_are_from_base(model->weights, weight->state));
    if (!input_is_affine(target) || target->mean.count > 1 || target->std.count > 1 || is_kept_apart)
        return fail_at(
            error, target->span,
            "this format cannot turn the head's results back into the units of '%s'; train without "
            "normalising it, or export with --format onnx",
            target->name);
    weight->factor = bias->factor = target->std.items[0] / target->scale;
    bias->offset = target->mean.items[0] / target->scale;
    return true;
}

/* Without a loss, the head is the original's, whose config.json describes it. */
static HeadInfo describe_head(Arena *arena, OutputInfo info, const InputSpec *target)
{
    static const char *const problems[] = {[OUTPUT_CLASSIFICATION] = "single_label_classification",
                                           [OUTPUT_MULTILABEL] = "multi_label_classification",
                                           [OUTPUT_REGRESSION] = "regression"};
    bool is_one_logit = info.kind == OUTPUT_CLASSIFICATION && info.width == 1;
    HeadInfo head = {.problem = problems[is_one_logit ? OUTPUT_MULTILABEL : info.kind]};
    for (int k = 0; k < info.width; k++) {
        if (target->labels.count == info.width)
            vec_push(arena, &head.labels, target->labels.items[k]);
        else if (info.kind == OUTPUT_CLASSIFICATION)
            vec_push(arena, &head.labels, class_name(arena, target, k + is_one_logit));
        else if (info.width == input_column_count(target))
            vec_push(arena, &head.labels, input_column(target, k));
        else
            vec_push(arena, &head.labels, arena_printf(arena, "%s_%d", target->name, k));
    }
    return head;
}

static bool write_folder(Setup *setup, ExportFormat format, FolderExport export, MergedModel *model,
                         ValueId logits, const char *path, Error *error)
{
    const DataSpec *data = &setup->model->data;
    OutputInfo info = output_info_of(setup->net, logits);
    if (export.family->kind != FAMILY_DECODER && info.kind != OUTPUT_RAW) {
        const InputSpec *target = &data->inputs.items[info.target];
        export.head = describe_head(&setup->arena, info, target);
        if (info.kind == OUTPUT_REGRESSION &&
            !fold_units(&setup->arena, model, export.family->logits, target, format, error))
            return false;
    }
    vec_each (const InputSpec, input, data->inputs)
        if (export.family->kind == FAMILY_VISION && input->role == INPUT_FEATURE)
            export.pictures = input;
    if (export.pictures && !check_pictures_can_be_described(export.pictures, !export.family->block, error))
        return false;
    if (format == EXPORT_PEFT && !strcmp(export.family->model_type, "vit"))
        add_note(
            setup->notes, NOTE_WARNING,
            "recent versions of transformers have renamed ViT's layers, and PEFT does not find the adapted "
            "ones there; for those, use --format huggingface");
    return format == EXPORT_PEFT ? export_peft(&export, &setup->model->recipe.lora, path, error)
                                 : export_huggingface(&export, path, error);
}

bool export_as_original(Setup *setup, ExportFormat format, const char *path, Error *error)
{
    if (!setup->model->pretrained.source)
        return fail(
            error, STATUS_USAGE,
            "--format %s is for a model that starts from `pretrained`, as those of `dfrun init --from` do; "
            "export this one with --format onnx, or load its run's weights.safetensors in PyTorch",
            export_format_names[format]);
    if (format == EXPORT_PEFT && !setup->net->adapters.count)
        return fail(
            error, STATUS_USAGE,
            "--format peft writes trained LoRA adapters, but there are none; name the folder of a run with "
            "train.lora, or use --format huggingface");
    Family family;
    ValueId logits;
    if (!pretrained_open_repository(setup, error) || !family_open(setup->pretrained, &family, error) ||
        !find_logits(setup, family, &logits, error))
        return false;
    IntVec outputs = ints_copy(&setup->arena, &logits, 1);
    if (!setup_plan(setup, (PlanRequest){PLAN_PREDICT, .outputs = outputs}, error) ||
        !setup_trained_weights(setup, error) || !check_model_for_outputs(setup, outputs, error) ||
        !check_output_units(setup, outputs, error))
        return false;
    MergedModel model = merged_model_make(&setup->arena, setup->net, setup->weights);
    model.is_untied |= unties_head(setup->net, &family);
    if (format == EXPORT_GGUF)
        return gguf_export(setup->model->name, &family, &model, setup->processor, path, setup->notes, error);
    FolderExport export = {setup->pretrained, &family, setup->processor, .model = &model};
    return write_folder(setup, format, export, &model, logits, path, error);
}
