/* The files that feed one input, a picture for each row, whichever source has named them. Only names are kept
 * in memory; a picture is decoded each time it is read, by the thread that asks. */
#pragma once

#include "base/file.h"
#include "base/scalar.h"
#include "data/dataset.h"
#include "data/pictures/folder.h"

typedef struct PictureFiles PictureFiles;

/* Borrows `files`, and the spec of `options`. A file without a path is a row that is no sample, and reads as
 * zeros. */
PictureFiles *picture_files_open(PictureFileVec files, const DatasetOptions *options, int input);
/* Takes NULL. */
void picture_files_close(PictureFiles *pictures);

/* For files that are not simply scaled, such as masks. As picture_to_sample; without a sample it checks only
 * the header, and `type` is the widest that the file may give. Set it before the first read. */
typedef bool PictureDecoder(const void *context, FileContent file, int64_t row, const RandomKey *crop,
                            void *sample, ScalarType *type, Error *error);
void picture_files_set_decoder(PictureFiles *pictures, PictureDecoder *decode, const void *context);

const PictureFile *picture_files_at(const PictureFiles *pictures, int64_t row);

/* Whether pictures can have the input's shape. */
bool check_picture_shape(const InputSpec *input, Error *error);
/* Blocks while all cores read the files. Names all bad ones at once, so that they need not be found one run
 * at a time. */
bool picture_files_check(PictureFiles *pictures, PictureCheckLevel level, Error *error);
/* Whether that check has found that every read gives SCALAR_U8. */
bool picture_files_give_bytes(const PictureFiles *pictures);

/* Into `scratch`, a sample buffer; several threads may read at once. With `crop`, RandomResizedCrop's box is
 * cut from the whole file. A read that fails gives zeros, and the next two functions tell of it. */
Scalars picture_files_read(const PictureFiles *pictures, int64_t row, const RandomKey *crop, void *scratch);
bool picture_files_check_reads(const PictureFiles *pictures, Error *error);
bool picture_files_has_failed(const PictureFiles *pictures, int64_t row);

/* Of the file's bytes. The first call blocks while it reads all files; one that changes later is refused. */
uint64_t picture_files_digest(PictureFiles *pictures, int64_t row);
/* As checkpoint format 1 took it: every file's name and size, and the content of a few. */
uint64_t picture_files_format1_hash(const PictureFiles *pictures, int64_t row, uint64_t hash);
