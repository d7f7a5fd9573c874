#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/terminal/console.h"
#include "run/export/export.h"

static void show_ports(const char *side, const Json *ports)
{
    for (const char *name = json_next_key(ports, NULL); name; name = json_next_key(ports, name)) {
        const Json *port = json_member(ports, name), *shape = json_member(port, "shape");
        Text sizes = {0};
        int64_t size;
        for (int k = 1; json_as_int(json_item(shape, k), &size); k++)
            text_printf(&sizes, ", %" PRId64, size);
        console_printf("  %-6s  %s: %s [batch%s]\n", side, name, json_as_text(json_member(port, "type")),
                       text_string(&sizes));
        text_free(&sizes);
    }
}

bool command_export(Setup *setup, const Options *options, Error *error)
{
    Json *file = run_export(setup, options->export_format, options->export_ports, &options->predict, error);
    if (!file)
        return false;
    double bytes = 0;
    json_as_number(json_member(file, "bytes"), &bytes);
    console_printf("wrote %s to %s\n", format_bytes(bytes).text, options->predict.destination);
    show_ports("input", json_member(file, "inputs"));
    show_ports("output", json_member(file, "outputs"));
    if (options->wants_json)
        print_json(file);
    json_free(file);
    return true;
}
