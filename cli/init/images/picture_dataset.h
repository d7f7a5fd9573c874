/* What `dfrun init images` finds out about its data. All of it lives in the scaffold's arena. */
#pragma once

#include "cli/init/init.h"
#include "data/pictures/folder.h"

enum { FEWEST_PICTURES = 5 };

typedef enum { PREDICTS_CLASS, PREDICTS_LABELS, PREDICTS_NUMBERS } PictureTask;

typedef struct {
    PictureTask task;
    int64_t width;     /* how many labels or numbers */
    const char *name;  /* of the input */
    const char *input; /* its lines in the model */
    bool is_list;      /* of labels in one cell, which may be empty */
} PictureTarget;

typedef struct {
    const char *purpose;   /* for the heading */
    const char *column;    /* that names the pictures; NULL for folders */
    const char *sources;   /* the lines under `data` */
    PictureFileVec files;  /* none for a model with placeholders */
    int64_t training_rows; /* about */
    PictureTarget target;
} PictureDataset;

/* Of evenly spaced pictures, upright; without any, of an example. */
typedef struct {
    double height, width; /* geometric means */
    double shorter_side;  /* its mean */
    bool is_deep, sizes_differ;
} PictureSizes;

bool measure_pictures(PictureFileVec files, PictureSizes *sizes, Error *error);
/* The lines of the pictures' input that bring their values near 0. */
const char *picture_scaling(PictureSizes sizes);
bool check_no_table_flags(const Scaffold *scaffold, const char *advice, Error *error);

/* class_folders.c: a folder for each class, or splits of such. */
bool inspect_class_folders(Scaffold *scaffold, PictureDataset *dataset, Error *error);
/* picture_table.c. Reads the whole table. */
bool inspect_picture_table(Scaffold *scaffold, PictureDataset *dataset, Error *error);

static inline double picture_holdout(int64_t pictures)
{
    return pictures < 5000 ? 0.2 : 0.1;
}

static inline int warmup_steps(int epochs, int64_t rows, int batch_size)
{
    return (int)min_i64(epochs * (rows / batch_size) / 20, 200);
}
