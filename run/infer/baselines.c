#include "run/infer/baselines.h"

#include <math.h>
#include <string.h>

#include "run/infer/metrics.h"
#include "run/infer/trivial_guess.h"
#include "run/record.h"

/* A net that has learned only the constant differs from it by rounding. */
static const double LEAST_GAIN = 1e-5;

static bool beats(double score, double baseline, bool prefers_higher)
{
    /* Counts of right answers are exact, and one more may be a small share of them. */
    return prefers_higher ? score - baseline > 1e-9 : baseline - score > LEAST_GAIN * fabs(baseline);
}

static void add_comparison(Setup *setup, ComparisonVec *comparisons, Comparison comparison,
                           bool prefers_higher)
{
    comparison.is_beaten = beats(comparison.score, comparison.baseline, prefers_higher);
    if (isfinite(comparison.score - comparison.baseline))
        vec_push(&setup->arena, comparisons, comparison);
}

const Node *baseline_of(Setup *setup, const Node *node)
{
    if (node->op->role != ROLE_METRIC || !node_setting(node, "baseline").count)
        return NULL;
    return find_reported(setup->net, setting_text(&setup->arena, node_setting(node, "baseline")));
}

/* Of the total loss: as record.c sums it. */
static TrivialGuess guess_total_loss(const Net *net, const TrivialGuess *guesses, const Json *record)
{
    TrivialGuess total = {0};
    vec_each (const Node, node, net->block.nodes) {
        if (node->op->role != ROLE_LOSS || !node_number(node, "weight") ||
            isnan(record_number(record, node->name)))
            continue;
        total.score += node_number(node, "weight") * guesses[node->layer].score;
        total.answer = total.answer ? "each loss's guess" : guesses[node->layer].answer;
    }
    return total.answer ? total : (TrivialGuess){.score = NAN};
}

bool compare_with_baselines(Setup *setup, const SessionConfig *config, const Json *record,
                            ComparisonVec *comparisons, Error *error)
{
    const Net *net = setup->net;
    *comparisons = (ComparisonVec){0};
    const TrivialGuess *guesses = find_trivial_guesses(setup, (int)config->threads, error);
    if (!guesses)
        return false;
    TrivialGuess total = guess_total_loss(net, guesses, record);
    add_comparison(
        setup, comparisons,
        (Comparison){"loss", record_number(record, "loss"), total.score, total.answer, .is_trivial = true},
        false);
    bool *is_baseline = arena_new(&setup->arena, bool, net->layers.count);
    vec_each (const Node, node, net->block.nodes) {
        const Node *other = baseline_of(setup, node);
        if (other)
            is_baseline[other->layer] = true;
    }
    vec_each (const Node, node, net->block.nodes) {
        if (!op_is_reported(node->op) || !strcmp(node->name, "loss"))
            continue;
        const Node *other = baseline_of(setup, node);
        TrivialGuess guess = guesses[node->layer];
        double score = record_number(record, node->name);
        bool prefers_higher = node_prefers_higher(node);
        Comparison comparison = {node->name, score, guess.score, guess.answer, .is_trivial = true};
        bool loses_to_guess = isfinite(guess.score) && !beats(score, guess.score, prefers_higher);
        if (other && !(loses_to_guess && beats(score, record_number(record, other->name), prefers_higher)))
            comparison = (Comparison){node->name, score, record_number(record, other->name), other->name};
        if (node->op->is_host_metric && isnan(score))
            add_note(setup->notes, NOTE_WARNING, "'%s' has no value: %s", node->name, why_no_value(node->op));
        if (other || !is_baseline[node->layer])
            add_comparison(setup, comparisons, comparison, prefers_higher);
    }
    return true;
}

Json *comparisons_to_json(ComparisonVec comparisons)
{
    Json *all = json_new_object();
    vec_each (const Comparison, comparison, comparisons) {
        Json *one = json_put(all, comparison->name, json_new_object());
        json_put(one, "score", json_new_number(comparison->baseline));
        json_put(one, comparison->is_trivial ? "guess" : "metric", json_new_text(comparison->source));
        json_put(one, "beaten", json_new_bool(comparison->is_beaten));
    }
    return all;
}
