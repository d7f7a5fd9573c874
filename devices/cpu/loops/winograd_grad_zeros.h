/* Exact zeros in the weight's gradient; see winograd_zeros.h. A weight is `unproven` until some position
 * gives it a nonzero term, and is cleared if none does. The batch's first lines usually prove them all.
 * After that, dy is read only where an unproven weight meets a nonzero x.
 *
 * A task has the weights between a bundle of x's channels, one for each bit of a word, and a block of dy's,
 * one for each lane. So one vector holds those of a tap. */
#pragma once

#include "devices/cpu/loops/winograd_zeros.h"

enum { BUNDLE_BLOCKS = BUNDLE_CHANNELS / LANES, LEADS_AT_ONCE = 16 };

INLINE Stretch blocks_in_bundle(const WinogradJob *job, int64_t bundle)
{
    return (Stretch){bundle * BUNDLE_BLOCKS, min_i64(BUNDLE_BLOCKS, job->in.blocks - bundle * BUNDLE_BLOCKS)};
}

/* Gives each position of the padded x its nonzero channels, in the blocks that have a `wanted` one. */
static void mark_bundle(const WinogradJob *job, int64_t row, Stretch blocks, uint32_t wanted, uint32_t *marks)
{
    const Planes x = job->in;
    int64_t pitch = job->out.width + 2;
    memset(marks, 0, (size_t)job->mark_count * sizeof *marks);
    for (int64_t k = 0; k < blocks.count; k++) {
        const Pixel *pixel = pixel_at(&x, row, blocks.first + k, 0, 0);
        bool is_wanted = wanted >> k * LANES & ((1U << LANES) - 1);
        for (int64_t down = 0; down < x.height && is_wanted; down++) {
            uint32_t *line = marks + (down + x.padding[0]) * pitch + x.padding[1];
            for (int64_t across = 0; across < x.width; across++, pixel += LANES)
                line[across] |= (uint32_t)nonzero_lanes(pixel) << k * LANES;
        }
    }
}

/* Lists the positions of dy where a tap meets a channel that it wants, and returns their count. It reads up
 * to a vector past the marks. */
static int64_t find_leads(const Planes *dy, const uint32_t *marks, const uint32_t wanted[9], Lead *leads)
{
    int64_t pitch = dy->width + 2, count = 0;
    for (int64_t down = 0; down < dy->height; down++) {
        for (int64_t left = 0; left < dy->width; left += LANES) {
            int64_t position = down * dy->width + left, corner = down * pitch + left;
            Words found = {0};
            UNROLLED
            for (int tap = 0; tap < 9; tap++)
                found |= (Words)load((const float *)marks + corner + tap / 3 * pitch + tap % 3) & wanted[tap];
            for (unsigned bits = bits_of((found != 0) & first_lanes(dy->width - left)); bits;
                 bits &= bits - 1) {
                int lane = __builtin_ctz(bits);
                leads[count++] = (Lead){(int32_t)(position + lane), (int32_t)(corner + lane)};
            }
        }
    }
    return count;
}

INLINE bool has_unproven(const Words taps[9])
{
    Words any = {0};
    UNROLLED
    for (int tap = 0; tap < 9; tap++)
        any |= taps[tap];
    return bits_of(any != 0);
}

/* Drops from `unproven` the weights that get a nonzero term from this plane of dy. */
static void prove_terms(const Pixel *plane, const Lead *leads, int64_t count, const uint32_t *marks,
                        int64_t pitch, Words unproven[9])
{
    Words taps[9];
    memcpy(taps, unproven, sizeof taps);
    for (int64_t first = 0; first < count && has_unproven(taps); first += LEADS_AT_ONCE) {
        for (int64_t k = first; k < min_i64(first + LEADS_AT_ONCE, count); k++) {
            Words nonzero = (Words)(load(plane + leads[k].position * LANES) != 0);
            const uint32_t *window = marks + leads[k].corner;
            UNROLLED
            for (int tap = 0; tap < 9; tap++)
                taps[tap] &= ~(nonzero & window[tap / 3 * pitch + tap % 3]);
        }
    }
    memcpy(unproven, taps, sizeof taps);
}

/* Gives each tap the channels of x for which it has an unproven weight, and returns those of all taps. */
static uint32_t find_wanted(Words (*unproven)[9], Tasks blocks, uint32_t wanted[9])
{
    uint32_t all = 0;
    for (int tap = 0; tap < 9; tap++) {
        Words any = {0};
        for (int64_t out = blocks.begin; out < blocks.end; out++)
            any |= unproven[out][tap];
        wanted[tap] = 0;
        for (int lane = 0; lane < LANES; lane++)
            wanted[tap] |= any[lane];
        all |= wanted[tap];
    }
    return all;
}

static void clear_unproven(const WinogradJob *job, Stretch in, int64_t out, const Words unproven[9])
{
    for (int64_t tap = 0; tap < 9; tap++) {
        for (int64_t bit = 0; bit < in.count * LANES && bits_of(unproven[tap] >> bit != 0); bit++) {
            float *tile = job->weight + (out * job->in.blocks + in.first + bit / LANES) * FILTER_TILE;
            float *at = tile + (tap * LANES + bit % LANES) * LANES;
            Mask lanes = (unproven[tap] >> bit & 1) != 0;
            if (bits_of(lanes))
                store(at, cleared(lanes, load(at), splat(0)));
        }
    }
}

/* The blocks of dy are the tasks, and share the marks and the leads. */
static void clear_bundle(const WinogradJob *job, int64_t bundle, Tasks blocks)
{
    Words(*unproven)[9] = (Words(*)[9])job->unproven + blocks.thread * job->out.blocks;
    uint32_t *marks = job->marks + blocks.thread * job->mark_count;
    Lead *leads = job->leads + blocks.thread * job->mark_count;
    int64_t channels = min_i64(BUNDLE_CHANNELS, job->in.channels - bundle * BUNDLE_CHANNELS);
    for (int64_t out = blocks.begin; out < blocks.end; out++)
        for (int tap = 0; tap < 9; tap++)
            unproven[out][tap] =
                (Words)first_lanes(job->out.channels - out * LANES) >> (BUNDLE_CHANNELS - channels);
    for (int64_t row = 0; row < job->rows; row++) {
        uint32_t wanted[9], all_wanted = find_wanted(unproven, blocks, wanted);
        if (!all_wanted)
            break;
        mark_bundle(job, row, blocks_in_bundle(job, bundle), all_wanted, marks);
        int64_t count = find_leads(&job->out, marks, wanted, leads);
        for (int64_t out = blocks.begin; out < blocks.end; out++)
            prove_terms(pixel_at(&job->out, row, out, 0, 0), leads, count, marks, job->out.width + 2,
                        unproven[out]);
    }
    for (int64_t out = blocks.begin; out < blocks.end; out++)
        clear_unproven(job, blocks_in_bundle(job, bundle), out, unproven[out]);
}

/* Tasks are [bundles of x, blocks of dy]. */
static void loop_winograd_grad_zeros(const void *data, Tasks tasks)
{
    const WinogradJob *job = data;
    for (int64_t bundle = 0; bundle * BUNDLE_BLOCKS < job->in.blocks; bundle++)
        clear_bundle(job, bundle, inner_tasks(tasks, bundle, job->out.blocks));
}
