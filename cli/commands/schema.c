#include "parser/schema.h"
#include "cli/commands/commands.h"
#include "cli/terminal/console.h"

bool command_schema(Setup *setup, const Options *options, Error *error)
{
    (void)setup, (void)options, (void)error;
    Json *schema = language_schema();
    print_json(schema);
    json_free(schema);
    return true;
}
