/* What this installation is, and where its parts are. */
#pragma once

#include "base/arena.h"

/* packaging/install.mk reads this line too. */
#define DFRUN_VERSION "0.1.0"

/* The version, the libraries that were loaded with the program, and the plugins. It loads none of these. */
void print_version(void);

/* The example models, installed or in the source tree. NULL if there are none. */
const char *examples_folder(Arena *arena);
