/* Exact zeros in the weight's gradient; see winograd_zeros.h. A weight stays in `maybe_zero` until some
 * position gives its gradient a nonzero term, and is cleared if none does. The batch's first lines usually
 * rule them all out. After that, dy is read only where a remaining weight meets a nonzero x.
 *
 * A task has the weights between a bundle of x's channels, one for each bit of a word, and a block of dy's,
 * one for each lane. So one vector holds those of a tap. */
#pragma once

#include "devices/cpu/loops/winograd_zeros.h"

enum { BUNDLE_BLOCKS = BUNDLE_CHANNELS / LANES, CANDIDATES_AT_ONCE = 16 };

INLINE IndexRange blocks_in_bundle(const WinogradJob *job, int64_t bundle)
{
    return (IndexRange){bundle * BUNDLE_BLOCKS,
                        min_i64(BUNDLE_BLOCKS, job->in.blocks - bundle * BUNDLE_BLOCKS)};
}

/* Gives each position of the padded x its nonzero channels, in the blocks that have a `wanted` one. */
static void mask_nonzero_channels(const WinogradJob *job, int64_t row, IndexRange blocks, uint32_t wanted,
                                  uint32_t *x_masks)
{
    const PaddedImage x = job->in;
    int64_t pitch = job->out.width + 2;
    memset(x_masks, 0, (size_t)job->padded_positions * sizeof *x_masks);
    for (int64_t k = 0; k < blocks.count; k++) {
        const Pixel *pixel = pixel_at(&x, row, blocks.first + k, 0, 0);
        uint32_t wanted_lanes = (wanted >> (k * LANES)) & ((1U << LANES) - 1);
        if (!wanted_lanes)
            continue;
        for (int64_t down = 0; down < x.height; down++) {
            uint32_t *line = x_masks + (down + x.padding[0]) * pitch + x.padding[1];
            for (int64_t across = 0; across < x.width; across++, pixel += LANES)
                line[across] |= (uint32_t)nonzero_lanes(pixel) << k * LANES;
        }
    }
}

/* Lists the positions of dy where a tap meets a channel that it wants, and returns their count. It reads up
 * to a vector past x_masks. */
static int64_t find_candidates(const PaddedImage *dy, const uint32_t *x_masks, const uint32_t wanted[9],
                               TermPosition *candidates)
{
    int64_t pitch = dy->width + 2, count = 0;
    for (int64_t down = 0; down < dy->height; down++) {
        for (int64_t left = 0; left < dy->width; left += LANES) {
            int64_t position = down * dy->width + left, corner = down * pitch + left;
            Words found = {0};
            UNROLLED
            for (int tap = 0; tap < 9; tap++)
                found |=
                    (Words)load((const float *)x_masks + corner + tap / 3 * pitch + tap % 3) & wanted[tap];
            Mask is_candidate = (found != 0) & first_lanes(dy->width - left);
            for (unsigned bits = bits_of(is_candidate); bits; bits &= bits - 1) {
                int lane = __builtin_ctz(bits);
                candidates[count++] = (TermPosition){(int32_t)(position + lane), (int32_t)(corner + lane)};
            }
        }
    }
    return count;
}

INLINE bool any_maybe_zero(const Words taps[9])
{
    Words any = {0};
    UNROLLED
    for (int tap = 0; tap < 9; tap++)
        any |= taps[tap];
    return bits_of(any != 0);
}

/* Drops from `maybe_zero` the weights that get a nonzero term from this plane of dy. */
static void drop_weights_with_terms(const Pixel *plane, const TermPosition *candidates, int64_t count,
                                    const uint32_t *x_masks, int64_t pitch, Words maybe_zero[9])
{
    Words taps[9];
    memcpy(taps, maybe_zero, sizeof taps);
    for (int64_t first = 0; first < count && any_maybe_zero(taps); first += CANDIDATES_AT_ONCE) {
        for (int64_t k = first; k < min_i64(first + CANDIDATES_AT_ONCE, count); k++) {
            Words nonzero = (Words)(load(plane + candidates[k].position * LANES) != 0);
            const uint32_t *window = x_masks + candidates[k].corner;
            UNROLLED
            for (int tap = 0; tap < 9; tap++)
                taps[tap] &= ~(nonzero & window[tap / 3 * pitch + tap % 3]);
        }
    }
    memcpy(maybe_zero, taps, sizeof taps);
}

/* Gives each tap the channels of x for which it has a weight in `maybe_zero`, and returns those of all
 * taps. */
static uint32_t find_wanted(Words (*maybe_zero)[9], Tasks blocks, uint32_t wanted[9])
{
    uint32_t all = 0;
    for (int tap = 0; tap < 9; tap++) {
        Words any = {0};
        for (int64_t out = blocks.begin; out < blocks.end; out++)
            any |= maybe_zero[out][tap];
        wanted[tap] = 0;
        for (int lane = 0; lane < LANES; lane++)
            wanted[tap] |= any[lane];
        all |= wanted[tap];
    }
    return all;
}

static void clear_weights(const WinogradJob *job, IndexRange in, int64_t out, const Words maybe_zero[9])
{
    for (int64_t tap = 0; tap < 9; tap++) {
        for (int64_t bit = 0; bit < in.count * LANES && bits_of(maybe_zero[tap] >> bit != 0); bit++) {
            float *weights = job->weight + (out * job->in.blocks + in.first + bit / LANES) * FILTER_BLOCK;
            float *at = weights + (tap * LANES + bit % LANES) * LANES;
            Mask lanes = (maybe_zero[tap] >> bit & 1) != 0;
            if (bits_of(lanes))
                store(at, cleared(lanes, load(at), splat(0)));
        }
    }
}

/* The blocks of dy are the tasks, and share x_masks and the candidates. */
static void clear_bundle(const WinogradJob *job, int64_t bundle, Tasks blocks)
{
    Words(*maybe_zero)[9] = (Words(*)[9])job->maybe_zero + blocks.thread * job->out.blocks;
    uint32_t *x_masks = job->x_masks + blocks.thread * job->padded_positions;
    TermPosition *candidates = job->candidates + blocks.thread * job->padded_positions;
    int64_t channels = min_i64(BUNDLE_CHANNELS, job->in.channels - bundle * BUNDLE_CHANNELS);
    for (int64_t out = blocks.begin; out < blocks.end; out++)
        for (int tap = 0; tap < 9; tap++)
            maybe_zero[out][tap] =
                (Words)first_lanes(job->out.channels - out * LANES) >> (BUNDLE_CHANNELS - channels);
    for (int64_t row = 0; row < job->rows; row++) {
        uint32_t wanted[9], all_wanted = find_wanted(maybe_zero, blocks, wanted);
        if (!all_wanted)
            break;
        mask_nonzero_channels(job, row, blocks_in_bundle(job, bundle), all_wanted, x_masks);
        int64_t count = find_candidates(&job->out, x_masks, wanted, candidates);
        for (int64_t out = blocks.begin; out < blocks.end; out++)
            drop_weights_with_terms(pixel_at(&job->out, row, out, 0, 0), candidates, count, x_masks,
                                    job->out.width + 2, maybe_zero[out]);
    }
    for (int64_t out = blocks.begin; out < blocks.end; out++)
        clear_weights(job, blocks_in_bundle(job, bundle), out, maybe_zero[out]);
}

/* Tasks are [bundles of x, blocks of dy]. */
static void loop_winograd_grad_zeros(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    for (int64_t bundle = 0; bundle * BUNDLE_BLOCKS < job->in.blocks; bundle++)
        clear_bundle(job, bundle, inner_tasks(tasks, bundle, job->out.blocks));
}
