/* Drives a plugin as a Backend. A plugin gets one plain op at a time; this side lets renamings share memory,
 * and has the CPU stand in for whatever the plugin declines. */
#pragma once

#include "devices/backend.h"

/* For a device whose options name a plugin. */
extern const Backend plugin_adapter;
