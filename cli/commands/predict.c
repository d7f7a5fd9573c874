#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "run/infer/pictures/file_names.h"

static void print_result(const char *path, Shape shape)
{
    Json *result = json_new_object();
    json_put(result, "file", json_new_text(path));
    json_put(result, "samples", json_new_int(shape.dims[0]));
    Json *dims = json_put(result, "shape", json_new_array());
    for (int k = 0; k < shape.rank; k++)
        json_push(dims, json_new_int(shape.dims[k]));
    print_json(result);
    json_free(result);
}

bool command_predict(Setup *setup, const Options *options, Error *error)
{
    PredictOptions predict = options->predict;
    predict.stream = stdout;
    if (options->wants_dump) {
        PlanRequest request;
        return prediction_request(setup, predict.outputs, &request, error) &&
               print_graph(setup, request, options, error);
    }
    if (options->wants_json && !predict.destination)
        return fail(error, STATUS_USAGE,
                    "--json and the predictions would both go to standard output; add --to FILE");
    Shape written;
    if (!run_prediction(setup, &options->session, &predict, &written, error))
        return false;
    if (destination_takes_pictures(predict.destination))
        console_printf("wrote %s picture%s to %s\n", format_count(written.dims[0]).text,
                       plural(written.dims[0]), predict.destination);
    else if (predict.destination)
        console_printf("wrote %s to %s\n", format_shape(written).text, predict.destination);
    if (options->wants_json)
        print_result(predict.destination, written);
    return true;
}
