/* Which accelerators are this process's own, when a launcher has started several that see the same ones.
 * Each numbers its own from 0, so that one command line suits them all. */
#pragma once

typedef struct {
    int first, count;
} DeviceRange;

/* This process is number `index` of `count`. For the whole process, and before it uses a device. */
void share_accelerators(int index, int count);
int accelerator_sharers(void);

/* Its own among `visible` devices of a kind: an equal part, or one round-robin where there are too few. */
DeviceRange own_accelerators(int visible);
