#include "run/setup_notes.h"

#include "devices/backend.h"
#include "devices/plugins.h"

/* Microbatches come in at most two sizes, which the first and the last have. */
static void warn_of_idle_devices(const Setup *setup, bool is_generating)
{
    const Blueprint *blueprint = setup->blueprint;
    const Recipe *recipe = blueprint->recipe;
    const RowRange sizes[] = {microbatch_rows(recipe, 0), microbatch_rows(recipe, recipe->microbatches - 1)};
    Arena scratch = {0};
    bool *is_named = arena_new(&scratch, bool, blueprint->places.count);
    bool *has_rows = arena_new(&scratch, bool, blueprint->places.count);
    for (int layer = 0; layer < blueprint->net->layers.count; layer++) {
        ShareVec shares = blueprint->shares[layer];
        for (int size = 0; size < COUNT_OF(sizes); size++) {
            const RowRange *parts = divide_rows(&scratch, shares, sizes[size]);
            for (int k = 0; k < shares.count; k++) {
                is_named[shares.items[k].place] = true;
                has_rows[shares.items[k].place] |= parts[k].end > parts[k].begin;
            }
        }
    }
    int count = 0;
    PlaceId first = NONE;
    for (PlaceId place = 0; place < blueprint->places.count; place++) {
        if (!is_named[place] || has_rows[place])
            continue;
        if (first == NONE)
            first = place;
        count++;
    }
    arena_free(&scratch);
    /* Sharded weights are reason enough to generate on more devices. */
    if (!count || (is_generating && blueprint->shards_state))
        return;
    bool has_microbatches = recipe->microbatches > 1;
    Label reason = is_generating ? label_printf("a text is just one; use --tensor-parallel to share its work")
                                 : label_printf("a %s has only %s; raise batch_size%s",
                                                has_microbatches ? "microbatch" : "batch",
                                                format_count(sizes[0].end - sizes[0].begin).text,
                                                has_microbatches ? ", or lower train.microbatches" : "");
    add_note(setup->notes, NOTE_WARNING, "%s%s no samples, since %s",
             format_place(blueprint->places.items[first], blueprint->ranks).text,
             count > 1 ? label_printf(" and %d more get", count - 1).text : " gets", reason.text);
}

static void note_fp32_arithmetic(const Setup *setup)
{
    vec_each (const Place, place, setup->blueprint->places) {
        Label name = format_place(*place, setup->blueprint->ranks);
        if (place->kind == DEVICE_OPENCL)
            add_note(setup->notes, NOTE_INFO, "%s stores activations in bf16, but computes in fp32",
                     name.text);
        else if (place->kind == DEVICE_CPU && !place->rank && !cpu_has_bf16())
            add_note(setup->notes, NOTE_INFO, "%s has no bf16 arithmetic, so it computes in fp32", name.text);
    }
}

void add_placement_notes(const Setup *setup, bool is_generating)
{
    const Blueprint *blueprint = setup->blueprint;
    if (!blueprint->awaits_auto)
        warn_of_idle_devices(setup, is_generating);
    vec_each (const char *, text, blueprint->fallbacks)
        add_note(setup->notes, NOTE_INFO, "%s", *text);
    if (!setup->model->placement.devices.count && blueprint->places.count == 1 && gpu_seems_present())
        add_note(setup->notes, NOTE_INFO,
                 "this runs on the CPU, but the machine has a GPU; to use it, add --devices cuda:0");
    if (blueprint->recipe->precision == PRECISION_BF16)
        note_fp32_arithmetic(setup);
}

void warn_of_idle_parameters(const Setup *setup)
{
    enum { MOST_NAMED = 5 };
    int count = 0;
    for (int state = 0; state < setup->net->state.count; state++) {
        const StateTensor *tensor = &setup->net->state.items[state];
        bool is_idle = tensor->role == STATE_PARAMETER && !setup->blueprint->is_frozen[state] &&
                       !is_trained(setup->blueprint, state);
        if (!is_idle)
            continue;
        count++;
        if (count <= MOST_NAMED)
            add_note(
                setup->notes, NOTE_WARNING,
                "no gradient reaches '%s', so it stays as it is; if that is meant, list it in train.freeze",
                tensor->name);
    }
    if (count > MOST_NAMED)
        add_note(setup->notes, NOTE_WARNING, "no gradient reaches %d more parameter%s", count - MOST_NAMED,
                 plural(count - MOST_NAMED));
}
