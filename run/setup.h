/* What rank 0 holds before anything runs: the model, its net, the plans and the data. */
#pragma once

#include "data/dataset.h"
#include "formats/weights.h"
#include "parser/model.h"
#include "rewrite/auto/choose.h"
#include "run/provenance.h"
#include "text/processor.h"

/* The pretrained model's weights, and what tells whether it has changed. */
typedef struct {
    Safetensors *file; /* NULL unless the net has tensors that no other file gives */
    /* The earlier run's file, and the digest that it has if it lacks tensors of these. Each may be NULL. */
    const char *recorder, *recorded_digest;
    const char *tokenizer_digests[PROCESSOR_FILE_COUNT]; /* of the present files */
} BaseModel;

struct Setup {
    Arena arena;
    const Notes *notes;
    Model *model;
    OverrideVec overrides;           /* borrowed */
    Provenance provenance;           /* of the weights or the checkpoint that the command starts from */
    bool is_init;                    /* those weights came from --init: training only starts from them */
    bool is_resumed;                 /* they were a checkpoint, which is closed again */
    bool needs_weights, only_infers; /* as in EarlierRun */
    StringVec files_read;            /* no output may replace these */
    Repository *pretrained;          /* NULL without that key, or until it is needed: see run/pretrained.h */
    Processor *processor;            /* its tokenizer, if an input holds text; else NULL */
    BaseModel base;
    bool *is_left_out; /* by tensor of the net: it is frozen and the base's, so a run does not save it */
    Net *net;
    Blueprint *blueprint;
    const Cluster *cluster;             /* NULL unless the cost model needed one */
    const char *cluster_origin;         /* where its speeds came from, such as "measured just now" */
    Choice *choice;                     /* NULL unless `auto` had one to make */
    const double *least_bytes;          /* NULL unless recomputation failed to fit; see FittedPlan */
    const Plan *plans[PLAN_KIND_COUNT]; /* NULL until asked for */
    const Plan *budgeted_plan;          /* see setup_budgets */
    const Budget *budgets;
    Dataset *data[SPLIT_COUNT]; /* NULL until asked for */
    Weights *weights;           /* likewise */
    /* For the datasets that are opened from now on: */
    PictureCheckLevel picture_check;
    StringVec kept_columns;
};

/* What a command starts from. Each may be NULL. */
typedef struct {
    const char *weights;
    const char *resumed_folder; /* which need not hold a checkpoint */
    const char *init;           /* ignored if there is a checkpoint to resume */
    PatternVec reinit;
    bool has_model;     /* the model is a run folder's resolved model, which that run may rewrite */
    bool needs_weights; /* the command computes with them, so the pretrained ones may be downloaded */
    bool only_infers;   /* it trains nothing */
} EarlierRun;

/* Reads the model and places its net. If that takes columns or classes from the data, they come from the
 * earlier run, else from the training data. Close the setup whatever the outcome. */
bool setup_open(Setup *setup, const char *path, OverrideVec overrides, EarlierRun earlier, const Notes *notes,
                Error *error);
void setup_close(Setup *setup);

bool setup_reads_file(const Setup *setup, const char *path);

/* For a built-in model: setup_open from a text, without notes or data to learn from. */
bool setup_from_text(Setup *setup, const char *text, Error *error);

/* Adds a final plan. The first is the run's main plan: see run/placement.h. */
bool setup_plan(Setup *setup, PlanRequest request, Error *error);
const Plan *setup_main_plan(const Setup *setup);
/* Makes this the main plan, whose budgets are known. */
void setup_take_plan(Setup *setup, const Plan *plan, const Budget *budgets);
/* Of the main plan, by place; worked out once. */
const Budget *setup_budgets(Setup *setup);
/* For a load or save plan of training. */
PlanRequest request_for_all_state(Setup *setup, PlanKind kind);
/* By input: whether the main plan reads it. */
const bool *setup_fed_inputs(Setup *setup);

/* Refuses a main plan whose state alone, with `host_bytes` more, cannot fit on this machine. */
bool setup_check_memory(Setup *setup, double host_bytes, Error *error);

/* Opens the split that a plan is fed from, for just the inputs that it reads. */
bool setup_data(Setup *setup, PlanKind kind, Error *error);
/* The same for any inputs. */
bool setup_split(Setup *setup, Split split, const bool *needed, Error *error);
Split split_for(PlanKind kind);

/* The rest is in setup_weights.c. */

/* A step of setup_open, before the blueprint: opens the base if the net needs it, and marks what stays in 16
 * bits and what a run leaves out. */
bool setup_find_weights(Setup *setup, EarlierRun earlier, Error *error);
/* For inference with other shapes: model_build_net, with those marks. The state must stay the same. */
Net *setup_build_net(Setup *setup, const Notes *notes, Error *error);

/* Whether a run saves this tensor of the blueprint's state. */
bool setup_saves(const Setup *setup, int state);
bool setup_leaves_out_any(const Setup *setup);
PlanRequest request_for_saved_state(Setup *setup);

/* Opens Setup.weights, with nothing drawn. `needed` is by tensor of the net, or NULL for all. */
bool setup_open_weights(Setup *setup, const bool *needed, Error *error);

/* For a main plan that only reads state: matches the earlier run's weights to the net, restores what training
 * learned from the data, and adds the load plan. A plan without state needs no weights. */
bool setup_trained_weights(Setup *setup, Error *error);

/* For training: loads the weights of --init and `pretrained`, and initializes the others randomly. */
bool setup_initial_weights(Setup *setup, PatternVec reinit, Error *error);
/* After that: a load plan in which each rank draws what it keeps of those others. */
PlanRequest request_for_initial_state(Setup *setup);
/* For resuming: opens just what the checkpoint leaves out, if anything. */
bool setup_frozen_weights(Setup *setup, Error *error);

/* A Host's `fill`, with a Setup as its context. The optimizer starts from zero. */
void fill_from_weights(void *context, const Node *input, void *destination, size_t bytes);
