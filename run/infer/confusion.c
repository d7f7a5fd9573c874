#include "run/infer/confusion.h"

#include <math.h>
#include <string.h>

#include "data/classes.h"

ConfusionVec confusions_make(Setup *setup, IntVec *outputs)
{
    Arena *arena = &setup->arena;
    ConfusionVec confusions = {0};
    vec_each (const Node, node, setup->net->block.nodes) {
        if (!op_is_reported(node->op) || node->op->has_no_target ||
            ints_find(*outputs, node->in.items[0]) != NONE)
            continue;
        OutputInfo info = output_info_of(setup->net, node->in.items[0]);
        if (info.kind != OUTPUT_CLASSIFICATION)
            continue;
        int64_t classes = output_class_count(&info);
        Confusion confusion = {info,
                               classes,
                               arena_new(arena, int64_t, classes),
                               arena_new(arena, int64_t, classes),
                               arena_new(arena, int64_t, classes),
                               classes <= MOST_CONFUSED_CLASSES ? arena_new(arena, int64_t, classes * classes)
                                                                : NULL};
        vec_push(arena, &confusions, confusion);
        vec_push(arena, outputs, node->in.items[0]);
    }
    return confusions;
}

static bool is_ignored(const Confusion *confusion, int32_t label)
{
    const Node *scorer = confusion->output.scorer;
    return label < 0 || label >= confusion->classes ||
           (strcmp(scorer->op->name, "bce_with_logits") != 0 && label == node_int(scorer, "ignore_index"));
}

void confusions_add(ConfusionVec confusions, const Collector *collector, const StepOrder *order,
                    void *scratch)
{
    const Setup *setup = collector->setup;
    for (int k = 0; k < confusions.count; k++) {
        Confusion *confusion = &confusions.items[k];
        for (int64_t index = 0; index < order->valid_rows; index++) {
            int32_t label;
            dataset_read(setup->data[SPLIT_EVAL], confusion->output.target,
                         order->batch * setup->net->rows + index, NULL, scratch, &label);
            if (is_ignored(confusion, label))
                continue;
            int64_t predicted =
                output_predicted_class(&confusion->output, collected_row(collector, k, order->batch, index));
            confusion->samples[label]++;
            confusion->predicted[predicted]++;
            if (predicted == label)
                confusion->correct[label]++;
            if (confusion->matrix)
                confusion->matrix[label * confusion->classes + predicted]++;
        }
    }
}

static double ratio(int64_t part, int64_t whole)
{
    return whole ? (double)part / (double)whole : NAN;
}

double confusion_precision(const Confusion *confusion, int64_t class_index)
{
    return ratio(confusion->correct[class_index], confusion->predicted[class_index]);
}

double confusion_recall(const Confusion *confusion, int64_t class_index)
{
    return ratio(confusion->correct[class_index], confusion->samples[class_index]);
}

Json *confusions_to_json(Setup *setup, ConfusionVec confusions)
{
    Json *all = json_new_array();
    vec_each (const Confusion, confusion, confusions) {
        const InputSpec *target = &setup->model->data.inputs.items[confusion->output.target];
        Json *entry = json_push(all, json_new_object());
        json_put(entry, "output", json_new_text(confusion->output.value->name));
        json_put(entry, "target", json_new_text(target->name));
        Json *classes = json_put(entry, "classes", json_new_array());
        Json *matrix = confusion->matrix ? json_put(entry, "confusion", json_new_array()) : NULL;
        for (int64_t k = 0; k < confusion->classes; k++) {
            Json *one = json_push(classes, json_new_object());
            json_put(one, "name", json_new_text(class_name(&setup->arena, target, k)));
            json_put(one, "samples", json_new_int(confusion->samples[k]));
            json_put(one, "precision", json_new_number(confusion_precision(confusion, k)));
            json_put(one, "recall", json_new_number(confusion_recall(confusion, k)));
            Json *row = matrix ? json_push(matrix, json_new_array()) : NULL;
            for (int64_t predicted = 0; row && predicted < confusion->classes; predicted++)
                json_push(row, json_new_int(confusion->matrix[k * confusion->classes + predicted]));
        }
    }
    return all;
}
