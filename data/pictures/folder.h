/* The pictures in and below a folder, in sorted order. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

typedef struct {
    const char *path; /* ready to open */
    const char *name; /* its end: the part below the folder */
    int64_t size;
    int folder; /* an index into `folders`; NONE for a picture that lies in none */
} PictureFile;

typedef VEC(PictureFile) PictureFileVec;

typedef struct {
    PictureFileVec files;
    StringVec folders;     /* those directly below the top that hold a picture */
    StringVec class_names; /* for each of them, its name as UTF-8 */
    int64_t skipped;       /* files of other kinds; hidden ones do not count */
    const char *first_skipped;
    StringVec unreadable_folders; /* like `folders`, but all their files were skipped */
} PictureList;

/* `path` may also be one picture. A file counts if it is named or starts like a picture. So does one of
 * an unsupported format, which is then refused rather than lost, unless a converted copy lies beside it.
 * With `only_jpeg_and_png`, all other formats are skipped, as for the runs of checkpoint format 1.
 * Finding none is STATUS_FILE, as is a link that leads out of `root`, which may be NULL. Blocks. */
bool list_pictures(Arena *arena, const char *path, const char *root, bool only_jpeg_and_png,
                   PictureList *list, Error *error);

/* True without a root. */
bool check_inside_root(const char *path, const char *root, Error *error);

void report_skipped_files(const PictureList *list, const Notes *notes);

/* By its name, or else its first bytes. */
bool is_picture(const char *path);
