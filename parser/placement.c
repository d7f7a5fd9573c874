/* The `placement` section. */
#include <string.h>

#include "parser/cluster.h"
#include "parser/quantity.h"

static bool read_pin(Reader *reader, Term key, Term value, Placement *placement)
{
    PatternVec patterns = {0};
    DeviceNameVec devices = {0};
    if (!term_follow(reader, &value))
        return false;
    if (term_is_null(value) && !value.tree->size)
        return fail_on(reader, key,
                       "the pin '%s' has no devices; write PATTERN: DEVICE or PATTERN: [DEVICE, DEVICE]",
                       key.tree->text);
    if (term_is_null(value))
        return true;
    if (!read_patterns(reader, key, &patterns) || !read_devices(reader, value, &devices))
        return false;
    vec_each (const Pattern, pattern, patterns)
        vec_push(reader->arena, &placement->pins, (Pin){*pattern, devices});
    return true;
}

static bool field_pins(Reader *reader, const Key *key, Term term, void *placement)
{
    (void)key;
    if (!read_mapping(reader, &term))
        return false;
    for (int k = 0; k < term.tree->entries.count; k++)
        if (!read_pin(reader, term_make(term.tree->entries.items[k].key, term.scope, term.key),
                      term_entry(term, k), placement))
            return false;
    return true;
}

static bool field_stages(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    PipelineStageVec *stages = field;
    if (!read_mapping(reader, &term))
        return false;
    for (int k = 0; k < term.tree->entries.count; k++) {
        const Tree *first = term.tree->entries.items[k].key;
        PipelineStage stage = {.first = {first->text, first->span}};
        if (!read_devices(reader, term_entry(term, k), &stage.devices))
            return false;
        vec_push(reader->arena, stages, stage);
    }
    return true;
}

static const char *const recompute_words[] = {
    [RECOMPUTE_AUTO] = "auto", [RECOMPUTE_NONE] = "none", [RECOMPUTE_ALL] = "all", NULL};

/* One of the words, or patterns. */
static bool field_recompute(Reader *reader, const Key *key, Term term, void *field)
{
    Recompute *recompute = field;
    PatternVec patterns = {0};
    if (!read_patterns(reader, term, &patterns))
        return false;
    *recompute = (Recompute){patterns.count ? RECOMPUTE_PATTERNS : RECOMPUTE_NONE, patterns};
    for (int mode = 0; patterns.count == 1 && key->choices[mode]; mode++)
        if (!strcmp(patterns.items->text, key->choices[mode]))
            *recompute = (Recompute){.mode = (RecomputeMode)mode};
    return true;
}

/* Without `chosen_among`, the stages are the user's, and what else `auto` chose would go unheeded. */
static bool needs_chosen_among(Reader *reader, Term term, void *target)
{
    const Placement *placement = target;
    if (placement->chosen_among.count)
        return true;
    term_error(reader, term, "'%s' is a record of `auto`, and holds only beside 'chosen_among'", term.key);
    error_add_line(
        reader->error,
        "for a placement of your own, write 'tensor_parallel', 'strategy: sharded' or 'train.microbatches'");
    return false;
}

static const Key placement_keys[] = {
    {FIELD(Placement, devices, field_devices)},
    {FIELD(Placement, strategy, field_choice), .choices = strategy_names},
    {FIELD(Placement, tensor_parallel, field_int), .bounds = {1, MAX_DEVICE_INDEX + 1}},
    {FIELD(Placement, recompute, field_recompute), .choices = recompute_words},
    {"pin", .read = field_pins},
    {FIELD(Placement, ranks, field_int), .bounds = {1, MAX_RANKS}},
    {FIELD(Placement, stages, field_stages)},
    {FIELD(Placement, chosen_among, field_devices)},
    {FIELD(Placement, chosen_tensor_parallel, field_int), .bounds = {1, MAX_DEVICE_INDEX + 1},
     .rule = needs_chosen_among},
    {FIELD(Placement, chosen_microbatches, field_int), .bounds = {1, INT32_MAX}, .rule = needs_chosen_among},
    {"chosen_sharded", field_boolean, .offset = offsetof(Placement, shards_state),
     .rule = needs_chosen_among},
    {FIELD(Placement, memory_limit, field_bytes)},
    {FIELD(Placement, cluster, field_cluster)},
};
const Section placement_section = {"placement", KEYS(placement_keys), take_devices_from_cluster};
