#include "report/metric_record.h"

#include <math.h>
#include <string.h>

const char *record_split_name(RecordSplit split)
{
    return split == RECORD_TRAIN ? "train" : "eval";
}

bool record_accept(RecordOrder *order, const Json *record, RecordSplit *split)
{
    const char *name = json_as_text(json_member(record, "split"));
    int64_t step;
    if (!name || !json_as_int(json_member(record, "step"), &step) || step < 0)
        return false;
    *split = strcmp(name, record_split_name(RECORD_TRAIN)) ? RECORD_EVAL : RECORD_TRAIN;
    if (strcmp(name, record_split_name(*split)) != 0)
        return false;
    if (order->has_begun[*split] && step <= order->step[*split])
        return false;
    order->has_begun[*split] = true;
    order->step[*split] = step;
    return true;
}

const char *record_next_scalar(const Json *record, const char *name)
{
    if (!name && json_member(record, "lr"))
        return "lr";
    if (!name || !strcmp(name, "lr"))
        return json_member(record, "loss") ? "loss" : NULL;
    name = json_next_key(record, name);
    /* Wherever "lr" stands, it has had its turn. */
    return name && !strcmp(name, "lr") ? json_next_key(record, name) : name;
}

double record_scalar(const Json *record, const char *name)
{
    double value;
    return json_as_number(json_member(record, name), &value) ? value : NAN;
}
