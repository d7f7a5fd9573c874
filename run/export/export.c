#include <fnmatch.h>
#include <sys/stat.h>

#include "base/file.h"
#include "run/destination.h"
#include "run/export/formats.h"

const char *const export_format_names[EXPORT_FORMAT_COUNT] = {[EXPORT_ONNX] = "onnx",
                                                              [EXPORT_HUGGINGFACE] = "huggingface",
                                                              [EXPORT_PEFT] = "peft",
                                                              [EXPORT_GGUF] = "gguf"};

static int64_t bytes_in(Arena *arena, const char *path)
{
    struct stat status;
    int64_t bytes = !stat(path, &status) && S_ISREG(status.st_mode) ? status.st_size : 0;
    StringVec names = list_folder(arena, path);
    vec_each (const char *, name, names)
        bytes +=
            !stat(path_join(arena, path, *name), &status) && S_ISREG(status.st_mode) ? status.st_size : 0;
    return bytes;
}

static bool check_request(const Setup *setup, ExportFormat format, ExportPorts ports,
                          const PredictOptions *options, Error *error)
{
    static const char *const examples[] = {[EXPORT_ONNX] = "FILE.onnx",
                                           [EXPORT_HUGGINGFACE] = "FOLDER",
                                           [EXPORT_PEFT] = "FOLDER",
                                           [EXPORT_GGUF] = "FILE.gguf"};
    const char *path = options->destination;
    if (!path)
        return fail(error, STATUS_USAGE, "where should the export go? Add --to %s", examples[format]);
    if (format != EXPORT_ONNX && options->outputs.count)
        return fail(error, STATUS_USAGE, "--format %s writes the whole model, so drop --output",
                    export_format_names[format]);
    if (format != EXPORT_ONNX && ports)
        return fail(error, STATUS_USAGE, "--ports is for ONNX files, so drop it for --format %s",
                    export_format_names[format]);
    if (format == EXPORT_ONNX || format == EXPORT_GGUF)
        return check_destination(setup, format == EXPORT_ONNX ? DESTINATION_ONNX : DESTINATION_GGUF, path,
                                 error);
    return check_destination_folder(setup, path, error);
}

Json *run_export(Setup *setup, ExportFormat format, ExportPorts ports, const PredictOptions *options,
                 Error *error)
{
    const char *path = options->destination;
    if (format == EXPORT_BY_NAME)
        format = path && !fnmatch("*.gguf", path, FNM_CASEFOLD) ? EXPORT_GGUF : EXPORT_ONNX;
    if (!check_request(setup, format, ports, options, error))
        return NULL;
    if (format == EXPORT_ONNX)
        return export_as_onnx(setup, ports, options, error);
    if (!export_as_original(setup, format, path, error))
        return NULL;
    Json *written = json_new_object();
    json_put(written, "path", json_new_text(path));
    json_put(written, "bytes", json_new_int(bytes_in(&setup->arena, path)));
    return written;
}
