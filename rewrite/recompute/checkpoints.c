/* Gradient checkpointing. The forward pass is cut into segments, and only what crosses a cut is kept. The
 * backward pass then holds one segment, and the checkpoints before it. For each bound on a segment's size, a
 * shortest path gives the cuts with the smallest checkpoints, and the bound with the lowest peak wins. So
 * cuts fall where the net is narrow, and a plain chain of n layers gets about √n of them. */
#include <math.h>

#include "rewrite/recompute/activations.h"

/* Bounds the search where few values are dropped. */
enum { MOST_SEGMENT_NODES = 2048 };
/* From one bound on a segment to the next. */
static const double BOUND_STEP = 1.1;
/* These settle ties. A checkpoint may be held for several microbatches, and one that the backward pass does
 * not read anyway may lengthen a segment's work. */
static const double SAVED_PRICE = 1.01, UNSAVED_PRICE = 1.05;

typedef struct {
    const Activations *activations;
    const Fate *fates; /* as they would be without cuts */
    /* By the position of a cut, which is before that node; of the best way to reach it: */
    double *price; /* of the checkpoints so far */
    double *peak;  /* of the backward pass through the segments so far */
    NodeId *previous;
} Search;

static Fate fate_if_kept(const Activations *activations, ValueId id)
{
    const Activation *value = &activations->values[id];
    return value->kept_floats && value->is_saved ? FATE_RERUN : FATE_KEPT;
}

static bool is_chosen(const Activations *activations, const bool *layers, NodeId id)
{
    vec_each (const int, member, activations->kernels[id])
        if (!layers || layers[activations->block->nodes.items[*member].layer])
            return true;
    return false;
}

/* Whatever is not saved anyway is made again on the way to a chosen value, in whichever layer it is. */
static Fate *fates_without_cuts(Arena *arena, const Activations *activations, const bool *layers)
{
    Fate *fates = arena_new(arena, Fate, activations->block->values.count);
    for (ValueId id = 0; id < activations->block->values.count; id++) {
        const Activation *value = &activations->values[id];
        if (value->writer == NONE || value->storage != id || !activations->may_copy[value->writer] ||
            (value->is_saved && !is_chosen(activations, layers, value->writer)))
            continue;
        fates[id] = value->may_drop ? FATE_DROPPED : fate_if_kept(activations, id);
    }
    return fates;
}

typedef struct {
    double size, price;
    double widest; /* its largest value; about two gradients of that size are alive at once */
} Stretch;

/* Adds a node to the start of a segment that ends before `end`. */
static void add_to_segment(const Search *search, NodeId id, NodeId end, Stretch *segment)
{
    const Activations *activations = search->activations;
    vec_each (const int, output, activations->block->nodes.items[id].out) {
        const Activation *value = &activations->values[*output];
        Fate fate = search->fates[*output];
        if (fate == FATE_DROPPED)
            segment->widest = fmax(segment->widest, value->bytes);
        if (fate == FATE_DROPPED && value->last_forward_reader >= end) {
            segment->price += value->bytes * (value->is_saved ? SAVED_PRICE : UNSAVED_PRICE);
            fate = fate_if_kept(activations, *output);
        }
        segment->size += bytes_saved(activations, *output, fate);
    }
}

/* A segment of one node is allowed, whatever its size. Returns the peak of the best cuts. */
static double find_cuts(const Search *search, double bound)
{
    NodeId count = search->activations->forward_end;
    for (NodeId end = 1; end <= count; end++) {
        Stretch segment = {0};
        search->price[end] = INFINITY;
        for (NodeId start = end - 1; start >= 0 && end - start <= MOST_SEGMENT_NODES; start--) {
            add_to_segment(search, start, end, &segment);
            if (segment.size > bound && start < end - 1)
                break;
            double price = search->price[start] + segment.price;
            double peak = fmax(search->peak[start], price + segment.size + 2 * segment.widest);
            if (price > search->price[end] || (price == search->price[end] && peak >= search->peak[end]))
                continue;
            search->price[end] = price;
            search->peak[end] = peak;
            search->previous[end] = start;
        }
    }
    return search->peak[count];
}

static double best_bound(const Search *search)
{
    const Activations *activations = search->activations;
    double bound = 0, total = 0;
    for (ValueId id = 0; id < activations->block->values.count; id++) {
        double bytes = bytes_saved(activations, id, search->fates[id]);
        bound = fmax(bound, bytes);
        total += bytes;
    }
    double best = bound, least = INFINITY;
    while (bound < least) {
        double memory = find_cuts(search, bound);
        if (memory < least) {
            least = memory;
            best = bound;
        }
        if (bound >= total)
            break;
        bound *= BOUND_STEP;
    }
    return best;
}

static void keep_what_crosses(const Search *search, Fate *fates)
{
    const Activations *activations = search->activations;
    for (NodeId end = activations->forward_end; end > 0; end = search->previous[end])
        for (NodeId id = search->previous[end]; id < end; id++)
            vec_each (const int, output, activations->block->nodes.items[id].out)
                if (fates[*output] == FATE_DROPPED && activations->values[*output].last_forward_reader >= end)
                    fates[*output] = fate_if_kept(activations, *output);
}

/* A result within a kernel, of which only a mask is kept, goes with the kernel's input: the gradient's kernel
 * uses the mask only if both are of the same run. */
static void drop_masks_with_inputs(const Activations *activations, Fate *fates)
{
    const Node *nodes = activations->block->nodes.items;
    for (NodeId id = 0; id < activations->forward_end; id++) {
        IntVec kernel = activations->kernels[id];
        if (!nodes[id].op->mask_reader || vec_last(kernel) == id || !nodes[kernel.items[0]].in.count)
            continue;
        ValueId input = activations->values[nodes[kernel.items[0]].in.items[0]].storage;
        ValueId result = nodes[id].out.items[0];
        if (fates[input] == FATE_DROPPED && activations->values[result].may_drop)
            fates[result] = FATE_DROPPED;
    }
}

/* A choice of layers has the same bound on a segment as all would. */
Fate *choose_fates(Arena *arena, const Activations *activations, const bool *layers)
{
    int positions = activations->forward_end + 1;
    Search search = {activations, fates_without_cuts(arena, activations, NULL),
                     arena_new(arena, double, positions), arena_new(arena, double, positions),
                     arena_new(arena, NodeId, positions)};
    double bound = best_bound(&search);
    Fate *fates = fates_without_cuts(arena, activations, layers);
    search.fates = fates;
    find_cuts(&search, bound);
    keep_what_crosses(&search, fates);
    drop_masks_with_inputs(activations, fates);
    for (ValueId id = 0; id < activations->block->values.count; id++) {
        ValueId storage = activations->values[id].storage;
        if (activations->values[id].writer != NONE && fates[storage] == FATE_DROPPED)
            fates[id] = FATE_DROPPED;
    }
    return fates;
}
