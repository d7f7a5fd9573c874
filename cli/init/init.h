/* The templates of `dfrun init`, a file each, and what they share. */
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "cli/init_options.h"
#include "formats/huggingface/family.h"
#include "text/processor.h"

/* The model file that a template is writing, and the flags that it is made from. */
typedef struct {
    Arena arena;
    const char *destination; /* of the model */
    const char *data;        /* as the user typed it; NULL for a model with placeholders */
    const char *target;      /* or NULL */
    const InitOptions *flags;
    const Notes *notes;
    Text text; /* the model */
    /* With --from; else NULL. */
    Repository *pretrained;
    Family family;
    Processor *processor; /* NULL for pictures */
    bool only_predicts;   /* the model has nothing to train */
} Scaffold;

bool write_table_model(Scaffold *scaffold, Error *error);
bool write_images_model(Scaffold *scaffold, Error *error);
bool write_segmentation_model(Scaffold *scaffold, Error *error);
bool write_text_model(Scaffold *scaffold, Error *error);
bool write_forecast_model(Scaffold *scaffold, Error *error);
/* These start from a pretrained model. */
bool write_table_tuning(Scaffold *scaffold, Error *error);
bool write_images_tuning(Scaffold *scaffold, Error *error);
bool write_chat_tuning(Scaffold *scaffold, Error *error);
bool write_text_tuning(Scaffold *scaffold, Error *error);

/* Opens the model that --from names, which must be of this kind. Blocks. */
bool open_pretrained(Scaffold *scaffold, const char *source, FamilyKind kind, Error *error);
/* The keys `pretrained`, `include` and `vars`. `reinit` is a list's items, or NULL; `own_vars` whole lines.
 */
void write_pretrained(Scaffold *scaffold, const char *reinit, const char *own_vars);
/* Of a transformer: as few as keep what the backward pass needs to about a gigabyte. */
int64_t microbatches_for(const Family *family, int64_t batch_size, int64_t context);

/* As a value of the model language, which may stand inside brackets. */
const char *yaml_text(Scaffold *scaffold, const char *text);
/* The same for a path from the command line, which the model needs relative to itself. */
const char *yaml_path(Scaffold *scaffold, const char *path);
/* On one line, and without what YAML forbids even in a comment. */
const char *yaml_comment(Scaffold *scaffold, const char *text);

/* Appends "[a, b]" as yaml_text has them. Where the line that began at `line_start` grows too long, it goes
 * on in another, after `indent` spaces. */
void write_yaml_list(Scaffold *scaffold, Text *text, StringVec items, size_t line_start, int indent);
/* Moves the text into the scaffold's arena, and leaves it empty. */
const char *take_text(Scaffold *scaffold, Text *text);

/* The model's first comment: what it does, and the commands to try. The last, which uses the weights, is
 * `command` with `flags`. */
void write_heading(Scaffold *scaffold, const char *purpose, const char *command, const char *flags);

/* How many epochs make about `steps`, within these bounds. */
int epochs_for(int64_t steps, int64_t rows, int64_t batch_size, int fewest, int most);
/* The largest power of two, up to `most`, that gives an epoch a few steps. */
int batch_size_for(int64_t rows, int most);
