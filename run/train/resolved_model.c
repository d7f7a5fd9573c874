#include "run/train/resolved_model.h"

#include <string.h>

#include "base/file.h"
#include "parser/resolved.h"

static bool file_equals(const char *path, Text text)
{
    Error ignored;
    FileContent content;
    if (!file_has_content(path) || !file_read(path, text.size, &content, &ignored))
        return false;
    bool equals = content.size == text.size && !memcmp(content.bytes, text.bytes, text.size);
    file_release(&content);
    return equals;
}

ResolvedModel resolved_model_prepare(const Setup *setup, const char *folder)
{
    ResolvedModel model = {setup, .folder = folder};
    ResolvedPlacement choices = {setup->blueprint->offered_ranks, setup->blueprint->has_chosen_stages};
    Error reason;
    if (!model_write_resolved(setup->model, choices, &model.text, &reason)) {
        text_free(&model.text);
        add_note(setup->notes, NOTE_WARNING,
                 "the model as run is not saved, so later commands need the model file and --weights: %s",
                 reason.message);
    }
    Arena arena = {0};
    const char *usual = run_file_path(&arena, folder, RUN_MODEL),
               *alternate = run_file_path(&arena, folder, RUN_ALTERNATE_MODEL);
    /* An alternate file that has to stay would hide model.yaml, since resolved_model_path prefers it. */
    bool is_usual = (run_may_replace(setup, folder, RUN_MODEL) || file_equals(usual, model.text)) &&
                    !setup_reads_file(setup, alternate);
    model.file = is_usual ? RUN_MODEL : RUN_ALTERNATE_MODEL;
    model.is_up_to_date = file_equals(is_usual ? usual : alternate, model.text);
    arena_free(&arena);
    return model;
}

bool resolved_model_write(const ResolvedModel *model, Error *error)
{
    Arena arena = {0};
    const char *path = run_file_path(&arena, model->folder, model->file);
    bool writes = model->text.size && !model->is_up_to_date;
    bool ok = !writes || file_write(path, model->text.bytes, model->text.size, error);
    if (ok && writes && model->file != RUN_MODEL)
        add_note(model->setup->notes, NOTE_INFO, "%s stays as it is; the model as run is in %s",
                 run_file_path(&arena, model->folder, RUN_MODEL), path);
    for (RunFile file = RUN_MODEL; ok && file <= RUN_ALTERNATE_MODEL; file++)
        if ((!model->text.size || file > model->file) && run_may_replace(model->setup, model->folder, file))
            ok = remove_file(run_file_path(&arena, model->folder, file), error);
    arena_free(&arena);
    return ok;
}
