/* The formats of run_export, whose destination has been checked. */
#pragma once

#include "run/export/export.h"

Json *export_as_onnx(Setup *setup, ExportPorts ports, const PredictOptions *options, Error *error);
/* The others, in which a program knows a net by its family. */
bool export_as_original(Setup *setup, ExportFormat format, const char *path, Error *error);
