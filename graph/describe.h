/* Options as " name=1,2", with every digit. Checkpoints store these texts, so the spelling is fixed. */
#pragma once

#include "base/text.h"

/* The fewest digits that read back as the same number. */
Label format_exact(double number);

void describe_numbers(Text *text, const char *name, const double *numbers, int count);
/* Leaves out the default, so that a later version can add an option and still resume older runs. */
void describe_unless(Text *text, const char *name, double number, double default_value);
