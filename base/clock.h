/* Monotonic time. */
#pragma once

#include <time.h>

static inline double now_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* For waits on CLOCK_MONOTONIC. */
static inline struct timespec deadline_after(double seconds)
{
    double then = now_seconds() + seconds;
    return (struct timespec){(time_t)then, (long)(1e9 * (then - (double)(time_t)then))};
}
