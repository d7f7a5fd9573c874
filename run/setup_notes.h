/* Notes and warnings about a model that runs, but perhaps not as it was meant to. */
#pragma once

#include "run/setup.h"

/* Tells of ops that fall back to the CPU, and the like, once the placement is settled. */
void add_placement_notes(const Setup *setup, bool is_generating);

/* Warns of each parameter that is not frozen but that no gradient reaches. */
void warn_of_idle_parameters(const Setup *setup);
