# The CUDA back end. It links to none of NVIDIA's libraries: it loads them when it runs.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME:%=%/bin/nvcc) /usr/local/cuda/bin/nvcc))
# Machine code for each of these, and PTX for the last, which the driver compiles for later GPUs.
CUDA_ARCHITECTURES ?= 80 90

CUDA_ROOT := $(if $(NVCC),$(realpath $(dir $(realpath $(shell command -v $(NVCC))))..))
CUDA_INCLUDE := $(if $(NVCC),$(addprefix -isystem ,$(filter-out /usr/include,$(realpath $(CUDA_ROOT)/include))))
NVRTC_FOLDER := $(if $(NVCC),$(dir $(firstword $(wildcard $(CUDA_ROOT)/lib*/libnvrtc.so.* $(CUDA_ROOT)/lib/*/libnvrtc.so.*))))
has_cuda_header = $(if $(NVCC),$(shell $(CC) $(CPPFLAGS) $(CUDA_INCLUDE) -include $(1) -E -x c /dev/null >/dev/null 2>&1 && echo yes))
CUDA_BUILDS := $(BUILD)/devices/cuda/% $(BUILD)/tests/cuda/%

.PHONY: skip-cuda skip-cudnn

ifeq ($(call has_cuda_header,cublasLt.h)$(call has_cuda_header,nvrtc.h),yesyes)

$(CUDA_BUILDS): LANGUAGE += $(CUDA_INCLUDE)

NVCC_FLAGS = -I. -O3 $(foreach number,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(number),code=sm_$(number)) \
             $(foreach number,$(lastword $(CUDA_ARCHITECTURES)),-gencode arch=compute_$(number),code=compute_$(number))
CUDA_MODULE_FILES := devices/cuda/module.cu devices/cuda/tiles.h $(KERNEL_FILES)

$(BUILD)/generated/cuda_module.bin: $(CUDA_MODULE_FILES)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -fatbin $< -o $@

$(BUILD)/devices/cuda/module.linted: $(CUDA_MODULE_FILES) .clang-format
	@mkdir -p $(@D)
	clang-format --dry-run -Werror $<
	$(NVCC) $(NVCC_FLAGS) -Werror all-warnings -fatbin $< -o $@
lint: $(BUILD)/devices/cuda/module.linted

# cudnn_graph.h came with version 9.
ifneq ($(call has_cuda_header,cudnn_graph.h),)
CUDA_UNUSED := %/dnn_absent.o
else
CUDA_UNUSED := %/dnn.o %/rnn.o
C_FILES := $(filter-out devices/cuda/dnn.c devices/cuda/rnn.c tests/cuda/double_dnn.c tests/cuda/double_rnn.c,$(C_FILES))
$(BUILD)/devices/cuda/dnn_absent.o lint: | skip-cudnn
skip-cudnn:
	@echo "skipping cuDNN: its headers, of version 9, were not found"
endif

$(BUILD)/libdfrun-cuda.so: $(filter-out $(CUDA_UNUSED),$(call plugin_objects,cuda)) $(BUILD)/generated/cuda_module.embedded.o
	$(LINK_PLUGIN) -ldl
PLUGINS += $(BUILD)/libdfrun-cuda.so

# The test double for NVIDIA's libraries, under each of their names.
CUDA_DOUBLE := $(BUILD)/tests/cuda/libcuda.so.1
$(BUILD)/tests/cuda/%.o: FILE_FLAGS += -fPIC

$(BUILD)/tests/cuda/double_kernels.o: tests/cuda/double_kernels.cpp tests/cuda/double.h tests/cuda/host_cuda.h $(CUDA_MODULE_FILES)
	@mkdir -p $(@D)
	$(CXX) -I. $(CUDA_INCLUDE) -O2 -g -fPIC -fno-exceptions -fcf-protection=none -Wall -c $< -o $@

# The double's NVRTC compiles these at run time. What it compiled with earlier ones is removed below.
HOST_MODULE := $(addprefix $(BUILD)/tests/cuda/,host_module.cpp host_cuda.h)
$(HOST_MODULE): $(BUILD)/%: %
	install -D -m 644 $< $@
$(addprefix $(BUILD)/tests/cuda/double_nvrtc,.o .linted): FILE_FLAGS += -DHOST_COMPILER='"$(CXX)"'

$(CUDA_DOUBLE): $(HOST_MODULE)
$(CUDA_DOUBLE): $(patsubst %.c,$(BUILD)/%.o,$(filter tests/cuda/%,$(C_FILES))) $(BUILD)/tests/cuda/double_kernels.o
	$(LINK_PLUGIN) -Wl,-soname,$(@F) -ldl
	rm -rf $(@D)/cache
	ln -sfn $(or $(NVRTC_FOLDER),$(CUDA_ROOT)) $(@D)/toolkit
	ln -sf $(@F) $(@D)/libnvrtc.so.13
	ln -sf $(@F) $(@D)/libnvrtc.so.12
	ln -sf $(@F) $(@D)/libcublasLt.so.13
	ln -sf $(@F) $(@D)/libcudnn.so.9
test-cli: $(CUDA_DOUBLE)

else

C_FILES := $(filter-out devices/cuda/% tests/cuda/%,$(C_FILES))
all lint: skip-cuda
skip-cuda:
	@echo "skipping the CUDA back end: no toolkit with cuBLAS and NVRTC was found on PATH, under CUDA_HOME or in /usr/local/cuda"

endif
