#include "formats/checkpoint.h"

#include <libdeflate.h>
#include <string.h>

#include "base/file.h"

#define CHECKSUM_KEY "dfrun.checksum"
#define FORMAT_VERSION "2"

/* What a tensor's data goes on from. The tensors' checksums are added up, so their order does not matter. */
static uint32_t begin_checksum(const char *name, Shape shape)
{
    uint32_t crc = libdeflate_crc32(0, name, strlen(name) + 1);
    return libdeflate_crc32(crc, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
}

static Label format_checksum(const char *progress, uint32_t tensors)
{
    return label_printf("%08x", libdeflate_crc32(tensors, progress, strlen(progress)));
}

bool checkpoint_sum_tensors(const NamedTensor *tensors, int count, uint32_t *sum, Error *error)
{
    *sum = 0;
    for (const NamedTensor *tensor = tensors; tensor < tensors + count; tensor++) {
        uint32_t crc = begin_checksum(tensor->name, tensor->shape);
        ChunkReader reader = {tensor, .error = error};
        while (chunk_next(&reader))
            crc = libdeflate_crc32(crc, reader.values, (size_t)reader.count * sizeof(float));
        if (!chunks_end(&reader))
            return false;
        *sum += crc;
    }
    return true;
}

Text checkpoint_header(const NamedTensor *tensors, int count, const Json *progress, uint32_t sum)
{
    Text text = {0};
    json_write(&text, progress, JSON_EXACT_DIGITS);
    Json *metadata = json_new_object();
    json_put(metadata, CHECKPOINT_FORMAT_KEY, json_new_text(FORMAT_VERSION));
    json_put(metadata, CHECKSUM_KEY, json_new_text(format_checksum(text_string(&text), sum).text));
    json_put(metadata, PROGRESS_KEY, json_new_text(text_string(&text)));
    Text header = safetensors_header(tensors, count, metadata);
    json_free(metadata);
    text_free(&text);
    return header;
}

bool checkpoint_write(const char *path, const NamedTensor *tensors, int count, const Json *progress,
                      Error *error)
{
    uint32_t sum;
    if (!checkpoint_sum_tensors(tensors, count, &sum, error))
        return false;
    Text header = checkpoint_header(tensors, count, progress, sum);
    bool ok = safetensors_write_with_header(path, header, tensors, count, error);
    text_free(&header);
    return ok;
}

static bool is_intact(const Safetensors *file)
{
    const char *progress = safetensors_metadata(file, PROGRESS_KEY);
    const char *checksum = safetensors_metadata(file, CHECKSUM_KEY);
    uint32_t sum = 0;
    for (int k = 0; k < safetensors_count(file); k++) {
        const StoredTensor *tensor = safetensors_tensor(file, k);
        if (strcmp(tensor->dtype, "F32") != 0)
            return false;
        sum += stored_crc32(tensor, begin_checksum(tensor->name, tensor->shape));
    }
    return progress && checksum && !strcmp(checksum, format_checksum(progress, sum).text);
}

static bool read_checkpoint(const char *path, Checkpoint *checkpoint, Error *error)
{
    FileContent content;
    if (!file_read(path, SIZE_MAX, &content, error))
        return false;
    file_release(&content);
    /* dfrun wrote a safetensors file here, so one that can be read but is no such file was damaged since. */
    checkpoint->file = safetensors_open(path, error);
    if (!checkpoint->file)
        return fail(error, STATUS_FILE, "%s was cut short or altered after it was written", path);
    const char *version = safetensors_metadata(checkpoint->file, CHECKPOINT_FORMAT_KEY);
    if (!version)
        return fail(error, STATUS_FILE, "%s is not a dfrun checkpoint, or its header was altered", path);
    if (strcmp(version, "1") != 0 && strcmp(version, FORMAT_VERSION) != 0)
        return fail(error, STATUS_FILE,
                    "%s is a checkpoint of format %.20s, but this dfrun reads formats up to " FORMAT_VERSION
                    "; use a newer dfrun",
                    path, version);
    if (!is_intact(checkpoint->file))
        return fail(error, STATUS_FILE, "%s was altered after it was written: its checksum does not match",
                    path);
    const char *progress = safetensors_metadata(checkpoint->file, PROGRESS_KEY);
    checkpoint->progress = json_parse(progress, strlen(progress), path, error);
    return checkpoint->progress != NULL;
}

bool checkpoint_open(const char *path, Checkpoint *checkpoint, Error *error)
{
    *checkpoint = (Checkpoint){0};
    if (read_checkpoint(path, checkpoint, error))
        return true;
    error_add_line(error, "restore the checkpoint from a copy, or start from the run's weights: --init with "
                          "this folder, and another --out");
    checkpoint_close(checkpoint);
    return false;
}

void checkpoint_close(Checkpoint *checkpoint)
{
    safetensors_close(checkpoint->file);
    json_free(checkpoint->progress);
    *checkpoint = (Checkpoint){0};
}
