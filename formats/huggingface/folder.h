/* Writes the folders that transformers, timm and PEFT load. Both functions block, and replace no file
 * until all are written. */
#pragma once

#include "formats/huggingface/family.h"
#include "formats/merged.h"
#include "graph/recipe.h"
#include "text/processor.h"

/* What a classifier's head means. */
typedef struct {
    StringVec labels;    /* one for each of its results */
    const char *problem; /* transformers' `problem_type`; NULL where config.json says all */
} HeadInfo;

typedef struct {
    const Repository *original;
    const Family *family;       /* the model's net must be that family's */
    const Processor *processor; /* NULL unless it reads text */
    const InputSpec *pictures;  /* NULL unless it reads those */
    HeadInfo head;
    const MergedModel *model;
} FolderExport;

/* The whole model. What training changed is float32, and the rest keeps its type. */
bool export_huggingface(const FolderExport *export, const char *folder, Error *error);
/* The adapters, and whole each module that has a tensor which is not the original's. */
bool export_peft(const FolderExport *export, const Lora *lora, const char *folder, Error *error);

/* Whether one of them has written to the folder, so that it may be replaced. Blocks. */
bool folder_holds_export(const char *folder);
