#include "devices/share.h"

static int own_index, sharers = 1;

void share_accelerators(int index, int count)
{
    own_index = index;
    sharers = count;
}

int accelerator_sharers(void)
{
    return sharers;
}

DeviceRange own_accelerators(int visible)
{
    int each = visible / sharers;
    if (each)
        return (DeviceRange){own_index * each, each};
    return visible > 0 ? (DeviceRange){own_index % visible, 1} : (DeviceRange){0, 0};
}
