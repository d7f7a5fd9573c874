/* The plugins that `make test-cli` builds, in folders beside the program. */
#pragma once

/* Such as "example-plugin/libdfrun-fpga.so". */
const char *built_path(const char *name);

/* For a suite's `.init`: programs find the example and the faulty plugins, and two OpenCL devices. */
void offer_devices(void);
