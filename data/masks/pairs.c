#include "data/masks/pairs.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "data/unicode.h"

/* Each between spaces. */
static const char mask_words[] = " mask masks seg segs segmentation segmentations label labels lbl gt gtfine "
                                 "labelids groundtruth annotation annotations anno ann target trimap matte ";
static const char other_words[] = " image images img imgs photo photos pic picture sat rgb leftimg8bit l ";

/* From the most exact way to compare names to the least. */
typedef enum { BY_FULL_NAME, BY_STEM, BY_WORDS, BY_LAST_WORDS, MATCH_COUNT } Match;

static bool is_among(const char *words, const char *word, size_t length)
{
    return length && strstr(words, label_printf(" %.*s ", (int)min_i64((int64_t)length, 100), word).text);
}

static const char *stem_of(Arena *arena, const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && !strchr(dot, '/') ? arena_copy(arena, name, (size_t)(dot - name)) : name;
}

/* "case 7/IMG_012_mask" and "case-7/mask012" are both "case 7 012". */
static const char *words_of(Arena *arena, const char *stem, bool *has_mask_word)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz", digits[] = "0123456789", gaps[] = "/_-. ";
    const char *kept = "";
    for (size_t length; *(stem += strspn(stem, gaps)); stem += length) {
        length = strcspn(stem, gaps);
        if (is_among(mask_words, stem, length) || is_among(other_words, stem, length)) {
            *has_mask_word |= is_among(mask_words, stem, length);
            continue;
        }
        size_t run = strspn(stem, isdigit((uint8_t)*stem) ? digits : letters);
        length = run ? run : length;
        if (is_among(mask_words, stem, length))
            *has_mask_word = true;
        else if (!is_among(other_words, stem, length))
            kept = arena_printf(arena, "%s %.*s", kept, (int)length, stem);
    }
    return kept;
}

static const char *name_of(Arena *arena, const PictureFile *file)
{
    return file->name == file->path ? path_name(arena, file->path) : file->name;
}

static const char *key_of(Arena *arena, const PictureFile *file, bool is_mask, Match match)
{
    const char *name = fold_name(arena, name_of(arena, file));
    if (match == BY_FULL_NAME && !is_mask)
        return name;
    const char *stem = stem_of(arena, match == BY_LAST_WORDS ? path_name(arena, name) : name);
    return match < BY_WORDS ? stem : words_of(arena, stem, &(bool){false});
}

/* `files` are those of `outer`. Both folders are real paths. */
static void remove_inner(PictureFileVec *files, const char *outer, const char *inner)
{
    const char *below = inner + strlen(outer) + (outer[1] ? 1 : 0);
    int kept = 0;
    vec_each (const PictureFile, file, *files)
        if (!path_lies_under(file->name, below))
            files->items[kept++] = *file;
    files->count = kept;
}

static void separate_by_words(Arena *arena, PictureFileVec *pictures, PictureFileVec *masks)
{
    PictureFileVec all = *pictures;
    *pictures = *masks = (PictureFileVec){0};
    vec_each (const PictureFile, file, all) {
        bool is_mask = false;
        words_of(arena, stem_of(arena, fold_name(arena, file->name)), &is_mask);
        vec_push(arena, is_mask ? masks : pictures, *file);
    }
}

static bool list_both(Arena *arena, const SourceSpec *source, const PairOptions *options, MaskPairs *all,
                      Error *error)
{
    PictureList pictures, masks;
    if (!list_pictures(arena, source->file.path, options->root, false, &pictures, error) ||
        !list_pictures(arena, source->masks.path, options->root, false, &masks, error))
        return false;
    report_skipped_files(&(PictureList){.skipped = pictures.skipped, .first_skipped = pictures.first_skipped},
                         options->notes);
    *all = (MaskPairs){pictures.files, .masks = masks.files};
    char *of_pictures = realpath(source->file.path, NULL), *of_masks = realpath(source->masks.path, NULL);
    bool are_known = of_pictures && of_masks;
    if (are_known && !strcmp(of_pictures, of_masks))
        separate_by_words(arena, &all->pictures, &all->masks);
    else if (are_known && path_lies_under(of_masks, of_pictures))
        remove_inner(&all->pictures, of_pictures, of_masks);
    else if (are_known && path_lies_under(of_pictures, of_masks))
        remove_inner(&all->masks, of_masks, of_pictures);
    free(of_pictures);
    free(of_masks);
    return (all->pictures.count && all->masks.count) ||
           fail(error, STATUS_FILE,
                "the pictures in %s cannot be told from the masks in %s; give each a folder of its own, or "
                "end "
                "the masks' names in _mask",
                source->file.path, source->masks.path);
}

static bool is_flat(PictureFileVec files)
{
    vec_each (const PictureFile, file, files)
        if (file->folder != NONE)
            return false;
    return true;
}

typedef struct {
    MaskPairs all;
    int *mask_of, *picture_of; /* NONE until they are matched */
} Matching;

/* Only among those that no more exact comparison has matched. */
static bool match_by(Arena *arena, const Matching *matching, Match match, Error *error)
{
    const PictureFile *pictures = matching->all.pictures.items, *masks = matching->all.masks.items;
    Map first = {0}, second = {0};
    for (int k = 0; k < matching->all.masks.count; k++) {
        const char *key = matching->picture_of[k] == NONE ? key_of(arena, &masks[k], true, match) : NULL;
        if (key)
            map_put(arena, map_get(&first, key) == NONE ? &first : &second, key, k);
    }
    for (int k = 0; k < matching->all.pictures.count; k++) {
        const char *key = matching->mask_of[k] == NONE ? key_of(arena, &pictures[k], false, match) : NULL;
        int mask = key ? map_get(&first, key) : NONE;
        if (mask == NONE)
            continue;
        if (map_get(&second, key) != NONE)
            return fail(error, STATUS_FILE, "both %s and %s could be the mask of %s; remove or rename one",
                        masks[mask].path, masks[map_get(&second, key)].path, pictures[k].path);
        if (matching->picture_of[mask] != NONE)
            return fail(error, STATUS_FILE, "%s could be the mask of both %s and %s; remove or rename one",
                        masks[mask].path, pictures[matching->picture_of[mask]].path, pictures[k].path);
        matching->mask_of[k] = mask;
        matching->picture_of[mask] = k;
    }
    return true;
}

/* How many have no partner; `first` is the path of one. */
static int count_single(PictureFileVec files, const int *partners, const char **first)
{
    int count = 0;
    for (int k = 0; k < files.count; k++)
        if (partners[k] == NONE && !count++)
            *first = files.items[k].path;
    return count;
}

static bool check_single(const Matching *matching, const SourceSpec *source, const PairOptions *options,
                         Error *error)
{
    const char *picture = NULL, *mask = NULL;
    int total = matching->all.pictures.count;
    int pictures = count_single(matching->all.pictures, matching->mask_of, &picture);
    int masks = count_single(matching->all.masks, matching->picture_of, &mask);
    if (pictures && (!options->drops || pictures == total)) {
        error_set(
            error, STATUS_FILE,
            "%s of the %s pictures, such as %s, %s no mask in %s; give each a mask of its name, with any "
            "ending",
            format_count(pictures).text, format_count(total).text, picture, pictures == 1 ? "has" : "have",
            source->masks.path);
        if (masks)
            error_add_line(error, "%s mask%s, such as %s, %s no picture", format_count(masks).text,
                           plural(masks), mask, masks == 1 ? "has" : "have");
        if (pictures < total)
            error_add_line(error, "`missing: drop` in the masks' input leaves such pictures out");
        return false;
    }
    if (pictures)
        add_note(options->notes, NOTE_WARNING, "skipped %s picture%s without a mask, such as %s",
                 format_count(pictures).text, plural(pictures), picture);
    if (masks)
        add_note(options->notes, NOTE_INFO, "skipped %s mask%s without a picture, such as %s",
                 format_count(masks).text, plural(masks), mask);
    return true;
}

bool pair_masks(Arena *arena, const SourceSpec *source, const PairOptions *options, MaskPairs *pairs,
                Error *error)
{
    Matching matching;
    if (!list_both(arena, source, options, &matching.all, error))
        return false;
    MaskPairs all = matching.all;
    matching.mask_of = arena_indices(arena, all.pictures.count);
    matching.picture_of = arena_indices(arena, all.masks.count);
    bool ok = true, ignores_folders = is_flat(all.pictures) || is_flat(all.masks);
    for (int match = 0; ok && match < (ignores_folders ? MATCH_COUNT : BY_LAST_WORDS); match++) {
        Arena scratch = {0};
        ok = match_by(&scratch, &matching, (Match)match, error);
        arena_free(&scratch);
    }
    if (!ok || !check_single(&matching, source, options, error))
        return false;
    *pairs = (MaskPairs){0};
    for (int k = 0; k < all.pictures.count; k++) {
        if (matching.mask_of[k] == NONE)
            continue;
        vec_push(arena, &pairs->pictures, all.pictures.items[k]);
        vec_push(arena, &pairs->masks, all.masks.items[matching.mask_of[k]]);
    }
    pairs->dropped = all.pictures.count - pairs->pictures.count;
    return true;
}

int mask_input(const DataSpec *spec)
{
    int classes = first_input_of_type(spec, TYPE_I32), picture = first_input_of_type(spec, TYPE_F32);
    if (classes != NONE || picture == NONE)
        return classes;
    return picture + 1 < spec->inputs.count ? picture + 1 : NONE;
}
