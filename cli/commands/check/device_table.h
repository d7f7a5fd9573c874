/* What one step asks of each device, as a table. */
#pragma once

#include "rewrite/budget.h"

/* If it `folds`, and the devices are many, those whose figures are nearly equal share a row. */
void describe_budgets(Text *out, const Plan *plan, const Budget *budgets, bool folds);
