#include "cli/init/images/picture_dataset.h"

#include <math.h>

#include "data/pictures/picture.h"

enum { SAMPLED_PICTURES = 32, EXAMPLE_SIDE = 64 };

bool measure_pictures(PictureFileVec files, PictureSizes *sizes, Error *error)
{
    *sizes = (PictureSizes){EXAMPLE_SIDE, EXAMPLE_SIDE, EXAMPLE_SIDE};
    int64_t count = min_i64(files.count, SAMPLED_PICTURES), shorter_sides = 0;
    double log_height = 0, log_width = 0;
    PictureHeader header, first = {0};
    for (int64_t k = 0; k < count; k++) {
        if (!picture_file_header(files.items[k * files.count / count].path, &header, error))
            return false;
        first = k ? first : header;
        shorter_sides += min_i64(header.width, header.height);
        log_height += log((double)upright_height(header));
        log_width += log((double)upright_width(header));
        sizes->is_deep |= header.is_deep;
        sizes->sizes_differ |= header.width != first.width || header.height != first.height;
    }
    if (count) {
        sizes->height = exp(log_height / (double)count);
        sizes->width = exp(log_width / (double)count);
        sizes->shorter_side = (double)shorter_sides / (double)count;
    }
    return true;
}

const char *picture_scaling(PictureSizes sizes)
{
    return sizes.is_deep ? "    standardize: true # pictures of more than 8 bits often use a small part of "
                           "their range\n"
                         : "    scale: 1/255\n    mean: 0.5\n    std: 0.25\n";
}

bool check_no_table_flags(const Scaffold *scaffold, const char *advice, Error *error)
{
    const InitOptions *flags = scaffold->flags;
    const struct {
        const char *name, *value;
    } given[] = {
        {"--target", scaffold->target},      {"--task", flags->task},
        {"--pictures", flags->pictures},     {"--groups", flags->groups},
        {"--latest", flags->latest},         {"--sheet", flags->sheet},
        {"--decimal", flags->decimal},       {"--delimiter", flags->delimiter},
        {"--date-order", flags->date_order},
    };
    for (int k = 0; k < COUNT_OF(given); k++)
        if (given[k].value)
            return fail(error, STATUS_USAGE, "%s is for a table that names pictures; %s", given[k].name,
                        advice);
    return true;
}
