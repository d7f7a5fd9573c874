# The CUDA driver. It needs only the toolkit's headers: it loads NVIDIA's libraries when it runs.

# The toolkit is the one around NVCC, which is never run. With CUDA_ROOT empty, the driver is not built.
NVCC ?= $(shell command -v nvcc)
CUDA_ROOT ?= $(patsubst %/include/cuda.h,%,$(firstword $(wildcard $(addsuffix /include/cuda.h, \
    $(if $(NVCC),$(realpath $(dir $(realpath $(shell command -v $(NVCC))))..)) $(CUDA_HOME) /usr/local/cuda /usr))))
CUDA_INCLUDE := $(if $(CUDA_ROOT),$(addprefix -isystem ,$(filter-out /usr/include,$(realpath $(CUDA_ROOT)/include))))
NVRTC_FOLDER := $(if $(CUDA_ROOT),$(dir $(firstword $(wildcard $(CUDA_ROOT)/lib*/libnvrtc.so.* $(CUDA_ROOT)/lib/*/libnvrtc.so.*))))
has_cuda_header = $(if $(CUDA_ROOT),$(shell $(CC) $(CPPFLAGS) $(CUDA_INCLUDE) -include $(1) -E -x c /dev/null >/dev/null 2>&1 && echo yes))
CUDA_BUILDS := $(BUILD)/devices/cuda/% $(BUILD)/tests/cuda/% $(BUILD)/tests/cudnn/% $(BUILD)/tests/spills/%

.PHONY: skip-cuda skip-cudnn test-spills lint-spills

ifeq ($(call has_cuda_header,cublasLt.h)$(call has_cuda_header,nvrtc.h),yesyes)

$(CUDA_BUILDS): LANGUAGE += $(CUDA_INCLUDE)

# cudnn_graph.h came with version 9.
ifneq ($(call has_cuda_header,cudnn_graph.h),)
CUDA_UNUSED := %/dnn_absent.o

# For tests: the real cuDNN, made to plan for an H100.
$(BUILD)/tests/cudnn/%.o: FILE_FLAGS += -fPIC
REAL_CUDNN := $(firstword $(wildcard $(CUDA_ROOT)/lib*/libcudnn.so.9 /usr/lib*/libcudnn.so.9 /usr/lib/*/libcudnn.so.9))
$(addprefix $(BUILD)/tests/cudnn/h100,.o .linted): FILE_FLAGS += -DREAL_CUDNN='"$(REAL_CUDNN)"' -DNVRTC_FOLDER='"$(NVRTC_FOLDER)"'
$(BUILD)/tests/cudnn/libcudnn.so.9: $(BUILD)/tests/cudnn/h100.o
	$(LINK_PLUGIN) -ldl
	ln -sf $(wildcard $(dir $(REAL_CUDNN))libcudnn_*.so.9) $(@D)
test-cli: $(if $(REAL_CUDNN),$(BUILD)/tests/cudnn/libcudnn.so.9)
else
CUDNN_FILES := $(filter-out %/dnn_absent.c,$(wildcard devices/cuda/[dr]nn*.c tests/cuda/double_[dr]nn*.c tests/cudnn/*.c))
CUDA_UNUSED := $(CUDNN_FILES:%.c=$(BUILD)/%.o)
C_FILES := $(filter-out $(CUDNN_FILES),$(C_FILES))
$(BUILD)/devices/cuda/dnn_absent.o lint: | skip-cudnn
skip-cudnn:
	@echo "skipping cuDNN: its headers, of version 9, were not found"
endif

$(BUILD)/libdfrun-cuda.so: $(filter-out $(CUDA_UNUSED),$(call plugin_objects,cuda))
	$(LINK_PLUGIN) -ldl
PLUGINS += $(BUILD)/libdfrun-cuda.so

# The test double for NVIDIA's libraries, under each of their names.
CUDA_DOUBLE := $(BUILD)/tests/cuda/libcuda.so.1
$(BUILD)/tests/cuda/%.o: FILE_FLAGS += -fPIC
# It switches stacks by itself.
$(BUILD)/tests/cuda/double_threads.o: FILE_FLAGS += -fcf-protection=none -fno-sanitize=all

# The double's NVRTC compiles these at run time. What it compiled with earlier ones is removed below.
HOST_MODULE := $(addprefix $(BUILD)/tests/cuda/,host_module.cpp host_cuda.h)
$(HOST_MODULE): $(BUILD)/%: %
	install -D -m 644 $< $@
$(addprefix $(BUILD)/tests/cuda/double_nvrtc,.o .linted): FILE_FLAGS += -DHOST_COMPILER='"$(CXX)"'

$(CUDA_DOUBLE): $(HOST_MODULE)
$(CUDA_DOUBLE): $(patsubst %.c,$(BUILD)/%.o,$(filter tests/cuda/%,$(C_FILES)))
	$(LINK_PLUGIN) -Wl,-soname,$(@F) -ldl
	rm -rf $(@D)/cache
	ln -sfn $(or $(NVRTC_FOLDER),$(CUDA_ROOT)) $(@D)/toolkit
	ln -sf $(@F) $(@D)/libnvrtc.so.13
	ln -sf $(@F) $(@D)/libnvrtc.so.12
	ln -sf $(@F) $(@D)/libcublasLt.so.13
	ln -sf $(@F) $(@D)/libcudnn.so.9
	ln -sf $(@F) $(@D)/libnccl.so.2

SPILL_REPORT := $(BUILD)/tests/spills/report
$(SPILL_REPORT): $(SPILL_REPORT).o
	$(CC) $(CFLAGS) $(LDFLAGS) $< $(firstword $(wildcard $(NVRTC_FOLDER)libnvrtc.so.*) -lnvrtc) -o $@
test-cli: $(CUDA_DOUBLE) $(SPILL_REPORT)

# SPILLS may name a model and its flags instead; see the script.
SPILLS ?= all
test-spills: $(BUILD)/dfrun $(BUILD)/libdfrun-cuda.so $(CUDA_DOUBLE) $(SPILL_REPORT)
	tests/spills/check $(BUILD) $(SPILLS)

else

C_FILES := $(filter-out devices/cuda/% tests/cuda/% tests/cudnn/% tests/spills/%,$(C_FILES))
all lint test-spills: skip-cuda
skip-cuda:
	@echo "skipping the CUDA back end: no toolkit with cuBLAS and NVRTC was found around nvcc, under CUDA_HOME or in /usr/local/cuda"

endif

lint: lint-spills
lint-spills:
	@scripts/install-packages lint
	shellcheck tests/spills/check
