/* The commands, a file each. They print their results; main prints their errors. */
#pragma once

#include "cli/options.h"

bool command_train(Setup *setup, const Options *options, Error *error);
bool command_eval(Setup *setup, const Options *options, Error *error);
bool command_predict(Setup *setup, const Options *options, Error *error);
bool command_generate(Setup *setup, const Options *options, Error *error);
bool command_export(Setup *setup, const Options *options, Error *error);
bool command_compare(Setup *setup, const Options *options, Error *error);
bool command_check(Setup *setup, const Options *options, Error *error);
bool command_init(Setup *setup, const Options *options, Error *error);
bool command_tokenize(Setup *setup, const Options *options, Error *error);
bool command_bench(Setup *setup, const Options *options, Error *error);
bool command_devices(Setup *setup, const Options *options, Error *error);
bool command_schema(Setup *setup, const Options *options, Error *error);
bool command_worker(Setup *setup, const Options *options, Error *error);

/* --dump-graph, in place of a command. */
bool print_graph(Setup *setup, PlanRequest request, const Options *options, Error *error);
