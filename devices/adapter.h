/* Drives a plugin as a Backend. A plugin gets one plain op at a time; this side aliases the operands of ops
 * that keep their bytes, such as reshape, and falls back to the CPU for whatever the plugin declines. */
#pragma once

#include "devices/backend.h"

/* For a device whose options name a plugin. */
extern const Backend plugin_adapter;
