/* What `dfrun init forecast` finds in a table of series. Values that will be held out only help to tell
 * how the table is written. */
#pragma once

#include "cli/init/table/analysis.h"
#include "data/series/frequency.h"

/* It lives in the scaffold's arena. */
typedef struct {
    TableAnalysis table; /* only its source, profile and target */
    const char *target;
    StringVec known_numbers, known_categories; /* in advance */
    StringVec unused;
    Frequency frequency;
    int64_t horizon;
    int64_t season;  /* 1 if there is none */
    int64_t seasons; /* in the history that the net reads */
    double holdout;
    int64_t training_values;
    int64_t training_steps; /* of a typical series */
    double least_scale;     /* for a flat history: small for even one of the quietest series */
    bool is_intermittent;   /* many values are 0, or they are small counts */
    bool is_signed;         /* more are negative than the odd refund explains */
} ForecastAnalysis;

/* Reads the whole table, and says what it found. Without --data, it describes an example. */
bool analyse_series(Scaffold *scaffold, ForecastAnalysis *analysis, Error *error);
