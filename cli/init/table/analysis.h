/* What `dfrun init table` infers from a table: the task, the holdout, and how each column is fed. */
#pragma once

#include "cli/init/init.h"
#include "data/csv/table_profile.h"

typedef enum {
    FEATURE_UNUSED,
    FEATURE_NUMERIC,
    FEATURE_SKEWED,
    FEATURE_CATEGORICAL,
    FEATURE_WORDS,
    FEATURE_TREND, /* a time that later rows will lie beyond */
    FEATURE_DATE,  /* one that they will lie among, as a date of birth */
    FEATURE_CLOCK, /* only its cycles: a time of day, or a single year of seasons */
} FeatureKind;

/* The cycles of the calendar that a column of times can show. */
typedef struct {
    bool time_of_day, weekday, day, time_of_year;
} Cycles;

typedef struct {
    FeatureKind kind;
    const char *reason;  /* why it is left out, or NULL */
    bool leaks_target;   /* it alone predicts the target */
    bool is_group_trait; /* all rows of a group of the holdout share its value */
    Cycles cycles;
    int bends;          /* of a trend */
    int64_t most_words; /* in a cell */
} Feature;

/* It lives in the scaffold's arena. */
typedef struct {
    Scaffold *scaffold;
    const char *source_keys; /* to stand beside `csv`, each after a comma */
    SourceSpec source;
    TableProfile profile;
    const ColumnProfile *target;
    const ColumnProfile *weight, *latest, *groups; /* or NULL */
    bool is_classifier;
    double rare_share;  /* of the rows, those outside the commonest class; 1 for amounts */
    bool is_imbalanced; /* a few rows carry most of the target: rare events, or skewed amounts */
    bool has_log_link;  /* for such amounts, if none is negative */
    bool levels_off;    /* a trend has turned or ended, so none is carried on */
    Feature *features;  /* for each column */
} TableAnalysis;

/* Only the source, from the flags that say how a table is read. */
bool begin_analysis(Scaffold *scaffold, TableAnalysis *analysis, Error *error);
/* Adds the flag for a key that the error asks for. Always false. */
bool advise_on_marks(const TableAnalysis *analysis, Error *error);

/* Reads the whole table. */
bool analyse_table(Scaffold *scaffold, TableAnalysis *analysis, Error *error);
/* Only the target, the task and the weights. Without --target, `target` stays NULL and nothing is read. */
bool analyse_target(Scaffold *scaffold, TableAnalysis *analysis, Error *error);
/* The column that a flag names, which may not be the target. NULL on failure. */
const ColumnProfile *find_flagged_column(const TableAnalysis *analysis, const char *flag, const char *name,
                                         Error *error);
/* Whether the error says to write a key, which starts with its backquote. */
bool asks_for_key(const Error *error, const char *key);

/* features.c. After the holdout is chosen. */
bool choose_features(TableAnalysis *analysis, Error *error);
/* Fails if `train` would, and warns of a typo that turns numbers into names. */
bool check_reading(const TableAnalysis *analysis, const ColumnProfile *column, bool as_names, Error *error);

/* holdout.c. Sets `latest` or `groups`, or neither, and says why. */
bool choose_holdout(TableAnalysis *analysis, Error *error);
/* The key `data`, which holds out this share of the rows. */
void write_data(const TableAnalysis *analysis, const char *path, double share);

/* inputs.c. Appends the target's input and the weights', whose names are none of `reserved`. That ends with
 * NULL. Returns them as a loss lists them after the prediction. */
const char *write_target_input(const TableAnalysis *analysis, const char *const *reserved);
/* table.c. Appends the loss and the metrics that fit the task; `judges` is what write_target_input gave. */
void write_scores(const TableAnalysis *analysis, const char *prediction, const char *judges);
