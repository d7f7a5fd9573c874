/* Which columns of a table are the time and the keys of its series. */
#pragma once

#include "cli/init/table/analysis.h"

/* Sets the source's `time` and `series`, from the flags or else from the profile. May read the table again.
 */
bool find_series_layout(TableAnalysis *table, Error *error);
