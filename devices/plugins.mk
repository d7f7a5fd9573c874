# The GPU back ends: devices/gpu/ and one driver each, built where their toolkits are found.

has_headers = $(shell printf '\043include <%s>\n' $(1) | $(CC) $(CPPFLAGS) -E -x c - >/dev/null 2>&1 && echo yes)

KERNEL_FILES := $(wildcard devices/gpu/*job*.h devices/gpu/kernels/*.h)
plugin_objects = $(patsubst %.c,$(BUILD)/%.o,$(call sources_in,devices/gpu devices/$(1))) \
                 $(BUILD)/generated/formula_prelude.embedded.o
LINK_PLUGIN = $(CC) $(CFLAGS) $(LDFLAGS) -shared -pthread $(filter %.o,$^) -lm -o $@

$(patsubst %,$(BUILD)/%.o,$(filter devices/%,$(PLUGIN_SOURCES))): FILE_FLAGS += -fPIC -fvisibility=hidden

# An object whose symbol, named after the file's stem, holds the file and a final zero.
$(BUILD)/generated/%.embedded.o: $(BUILD)/generated/%.bin
	printf '.section .rodata\n.globl $*\n.hidden $*\n.balign 64\n$*: .incbin "$<"\n.byte 0\n' | \
	    $(CC) -c -Wa,--noexecstack -x assembler - -o $@

$(BUILD)/generated/kernel_source.bin: $(KERNEL_FILES)
	@mkdir -p $(@D)
	$(CC) -E -P -w -undef -nostdinc -DDFRUN_OPENCL_C -I. -x c devices/gpu/kernels/all.h -o $@

# What generated sources begin with. It keeps its macros, so it is joined and not preprocessed.
$(BUILD)/generated/formula_prelude.bin: $(addprefix devices/gpu/,job_types.h formula_job.h kernels/dialect.h kernels/formula.h)
	@mkdir -p $(@D)
	grep -hv -e '^.pragma once' -e '^.include "' $^ >$@

$(BUILD)/libdfrun-opencl.so: $(call plugin_objects,opencl) $(BUILD)/generated/kernel_source.embedded.o
	$(LINK_PLUGIN) -lclblast -lOpenCL

PLUGINS := $(if $(call has_headers,CL/cl.h clblast_c.h),$(BUILD)/libdfrun-opencl.so)
include devices/cuda/cuda.mk
all test-devices test-cli: $(PLUGINS)
