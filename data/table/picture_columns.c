#include "data/table/picture_columns.h"

bool open_picture_column(Arena *arena, const SourceRequest *request, int input, PictureNameVec names,
                         RowSource *source, Error *error)
{
    const DatasetOptions *options = request->options;
    const InputSpec *spec = &request->spec->inputs.items[input];
    const SourceSpec *table = &request->spec->sources[request->split];
    NamedPictures found;
    if (!check_picture_shape(spec, error) ||
        !find_named_pictures(picture_search_make(arena, table, options->root), input_column(spec, 0), names,
                             options->notes, &found, error))
        return false;
    if (!source->pictures)
        source->pictures = arena_new(arena, PictureFiles *, request->spec->inputs.count);
    source->pictures[input] = picture_files_open(found.files, options, input);
    return picture_files_check(source->pictures[input], options->picture_check, error);
}
