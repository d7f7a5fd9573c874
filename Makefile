# make          build/dfrun; installs nothing
# make install, uninstall, deb, dist, test-deb, test-toolchains   see docs/install.md
# make test-slurm   see docs/clusters.md
# make gpu-check, gpu-bundle, install-header, example-plugin   see docs/devices.md
# make test-spills   see docs/cuda.md
# make test-address, test-thread, fuzz, soak   see docs/testing.md
# make bench    the figures of docs/performance.md; downloads PyTorch
# make bench-tables TABLES=FOLDER   the comparison of docs/tables.md; downloads scikit-learn
# make bench-forecasts   the table of docs/forecasts.md; downloads its data
# make demo     trains the CNN on Fashion-MNIST
# make test     every test, and many again under sanitizers; `make test-FOLDER` runs one folder's
# make test-quick   the tests that take under a minute together, once built
# make test-interop   against PyTorch, transformers, llama.cpp and others; downloads them and some models
# make lint     format, clang-tidy, strict warnings, include direction, shell scripts, man pages, Python
# bench, demo, test, test-interop and lint first install what scripts/packages.txt lists and this machine lacks.

BUILD ?= build
CFLAGS ?= -O2 -g
JOBS ?= $(shell nproc)

# In include order: a folder may include only those before it.
FOLDERS := base hub text graph devices engine parser rewrite data formats report rpc run cli
# These become shared objects, and no part of the program.
PLUGIN_SOURCES := devices/gpu/driver/% devices/opencl/% devices/cuda/% rpc/mpi/plugin.c

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wundef \
            -Wformat=2 -Wwrite-strings -Wpointer-arith -Wno-missing-field-initializers
# clang's version of this one also objects to asking whether a double is zero.
WARNINGS += $(if $(findstring clang,$(shell $(CC) --version 2>/dev/null)),,-Wfloat-conversion)
LANGUAGE := -std=c11 -D_GNU_SOURCE -I. -Iinclude -isystem $(BUILD)/generated
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) -pthread $(CPPFLAGS) $(CFLAGS) $(FILE_FLAGS) -MMD -MP
LIBRARIES := -Wl,--as-needed -lnng -lprotobuf-c -lmbedx509 -lmbedcrypto -ldnnl -lyaml -ljansson -ljpeg -lspng -lutf8proc -lunistring -lisal -ldeflate -lz -ldl -lm -fopenmp -pthread

WIRE := $(BUILD)/generated/wire.pb-c
ONNX := $(BUILD)/generated/onnx.pb-c
EVENT := $(BUILD)/generated/event.pb-c
SHIPPED := $(BUILD)/generated/shipped_blocks
vpath %.proto rpc formats/onnx report

files_in = $(sort $(wildcard $(foreach folder,$(1),$(folder)/$(2) $(folder)/*/$(2) $(folder)/*/*/$(2))))
sources_in = $(call files_in,$(1),*.c)
objects_in = $(patsubst %.c,$(BUILD)/%.o,$(filter-out cli/main.c $(PLUGIN_SOURCES),$(call sources_in,$(1)))) \
             $(if $(filter rpc,$(1)),$(WIRE).o) $(if $(filter formats,$(1)),$(ONNX).o) \
             $(if $(filter report,$(1)),$(EVENT).o) $(if $(filter parser,$(1)),$(SHIPPED).embedded.o) \
             $(if $(filter devices,$(1)),$(addprefix $(BUILD)/generated/,kernel_files.embedded.o driver_interface.embedded.o))
helpers_in = $(filter-out %_test.o,$(call objects_in,$(1)))
C_FILES := $(call sources_in,$(FOLDERS) tests bench examples)
H_FILES := $(call files_in,$(FOLDERS) tests bench include,*.h)

.PHONY: all demo bench bench-tables bench-forecasts test test-interop lint format clean
.DELETE_ON_ERROR:
.SECONDARY:
all: $(BUILD)/dfrun

-include devices/cpu/flags.mk
include devices/plugins.mk
include devices/checks.mk
-include rpc/mpi/mpi.mk
-include tests/checks.mk
-include packaging/install.mk

# The warnings are kept, so that lint need not compile the file again.
$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@ 2>$@.warnings; status=$$?; cat $@.warnings >&2; exit $$status

$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $(<F)

$(WIRE).o $(ONNX).o $(EVENT).o: %.o: %.c
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

# For parser/shipped.c. The folder is a prerequisite so that a removed file is noticed.
$(SHIPPED).bin: configs/blocks $(call files_in,configs/blocks,*.yaml)
	@mkdir -p $(@D)
	for file in $(filter %.yaml,$^); do printf '%s\0' $$(basename $$file .yaml); cat $$file; printf '\0'; done >$@

# -MMD leaves out system headers, as which the generated ones count.
$(foreach stem,$(basename $(call sources_in,rpc tests/rpc bench)),$(BUILD)/$(stem).o): $(WIRE).h
$(foreach stem,$(basename $(call sources_in,formats/onnx tests/formats/onnx) tests/cli/commands/export_test.c),$(BUILD)/$(stem).o): $(ONNX).h
$(BUILD)/report/tensorboard.o: $(EVENT).h

$(BUILD)/dfrun: $(BUILD)/cli/main.o $(call objects_in,$(FOLDERS))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBRARIES) -o $@

demo:
	@scripts/install-packages build demo
	@$(MAKE) -s -j$(JOBS) all
	$(BUILD)/dfrun train configs/cnn.yaml

# One test program for each folder, linked with only the folders that its tests need.
NEEDS_base := base
NEEDS_hub := base hub
NEEDS_text := base hub text
NEEDS_graph := base graph
NEEDS_parser := base hub graph parser
NEEDS_rewrite := base hub graph devices parser rewrite tests/plans
NEEDS_devices := base hub graph parser rewrite devices
NEEDS_data := base hub text graph parser data tests/pictures
NEEDS_formats := base hub text graph data formats
NEEDS_report := base report
NEEDS_engine := base hub text graph parser rewrite devices engine data tests/plans
NEEDS_rpc := $(filter-out run cli,$(FOLDERS)) tests/plans tests/relay
NEEDS_run := $(filter-out cli,$(FOLDERS))
NEEDS_cli := base hub text graph data formats report tests/relay
TEST_FLAGS ?= -j$(JOBS) --timeout 300

# Criterion takes symbols from nanomsg that nng also exports, so nanomsg must come first.
CRITERION := $(TEST_OBJECTS) -lcriterion -Wl,--push-state,--no-as-needed -l:libnanomsg.so.5 -Wl,--pop-state

# For tests/pictures. The program itself loads a format's library when it meets such a file.
$(BUILD)/test-data $(BUILD)/test-fuzz $(BUILD)/fuzzer: LIBRARIES += -lwebp -lwebpmux -lgif -ltiff

$(BUILD)/test-formats: $(call helpers_in,tests/data)

.SECONDEXPANSION:
$(BUILD)/test-%: $$(call objects_in,tests/$$* tests/support $$(NEEDS_$$*))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(CRITERION) $(LIBRARIES) -o $@

test-cli: $(BUILD)/dfrun
$(FOLDERS:%=test-%): test-%: $(BUILD)/test-%
	DFRUN=$(abspath $(BUILD)/dfrun) $< $(TEST_FLAGS)

test:
	@scripts/install-packages build test
	@$(MAKE) -s -j1 -k all-tests test-packaging test-address test-thread

# PYTHON may name an interpreter that has interop/requirements.txt already.
test-interop:
	@scripts/install-packages build interop
	@$(MAKE) -s -j$(JOBS) all
	$(if $(PYTHON),,@scripts/make-venv $(BUILD)/venv-interop interop/requirements.txt)
	DFRUN=$(abspath $(BUILD)/dfrun) $(or $(PYTHON),$(BUILD)/venv-interop/bin/python) -B -m unittest discover -s interop $(INTEROP_FLAGS)

# A program for each file in bench/.
$(BUILD)/bench-%: $(BUILD)/bench/%.o $(call objects_in,$(filter-out cli,$(FOLDERS)))
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $(LIBRARIES) -o $@

$(BUILD)/bench/peak.o: FILE_FLAGS := -ffp-contract=fast

bench:
	@scripts/install-packages build demo interop
	@$(MAKE) -s -j$(JOBS) all $(patsubst bench/%.c,$(BUILD)/bench-%,$(wildcard bench/*.c))
	$(if $(PYTHON),,@scripts/make-venv $(BUILD)/venv-interop interop/requirements.txt)
	$(BUILD)/bench-engine
	$(BUILD)/bench-csv
	$(BUILD)/bench-link
	$(BUILD)/bench-auto $(BUILD)/dfrun $(foreach net,mlp cnn gpt resnet50,configs/$(net).yaml) --batch-size 16
	$(BUILD)/bench-plan
	$(or $(PYTHON),$(BUILD)/venv-interop/bin/python) -B interop/time_training.py --build $(BUILD)
	$(or $(PYTHON),$(BUILD)/venv-interop/bin/python) -B interop/compare_speed.py --build $(BUILD)
	$(or $(PYTHON),$(BUILD)/venv-interop/bin/python) -B interop/time_tokenizers.py --build $(BUILD)
	$(or $(PYTHON),$(BUILD)/venv-interop/bin/python) -B interop/compare_language_models.py --build $(BUILD)

# With huge pages and fewer system calls for its heap, clang-tidy is a sixth faster.
LARGE_HEAP := GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.trim_threshold=268435456

bench-tables:
	$(if $(TABLES),,$(error name the folder of the public tables, as in `make bench-tables TABLES=FOLDER`))
	@scripts/install-packages build interop
	@$(MAKE) -s -j$(JOBS) all
	$(if $(PYTHON),,@scripts/make-venv $(BUILD)/venv-tables bench/tables/requirements.txt)
	$(or $(PYTHON),$(BUILD)/venv-tables/bin/python) -B bench/tables/compare.py --dfrun $(BUILD)/dfrun "$(TABLES)"

bench-forecasts:
	@scripts/install-packages build interop
	@$(MAKE) -s -j$(JOBS) all
	$(if $(PYTHON),,@scripts/make-venv $(BUILD)/venv-forecasts bench/forecasts/requirements.txt)
	$(or $(PYTHON),$(BUILD)/venv-forecasts/bin/python) -B bench/forecasts/score.py --dfrun $(BUILD)/dfrun

# A stamp for each file, so that only what changed is checked again.
$(BUILD)/%.linted: %.c $(BUILD)/%.o .clang-tidy .clang-format
	clang-format --dry-run -Werror $<
	diff /dev/null $(BUILD)/$*.o.warnings
	$(LARGE_HEAP) clang-tidy --quiet $< -- $(LANGUAGE) $(filter -m% -D%,$(FILE_FLAGS)) >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@

stamps_in = $(patsubst %.c,$(BUILD)/%.linted,$(call sources_in,$(1)))
$(FOLDERS:%=lint-%): lint-%: $$(call stamps_in,$$* tests/$$*)

PYTHON_FOLDERS := bench/forecasts bench/tables interop tests/packaging
.PHONY: lint-python
lint-python:
	@scripts/make-venv $(BUILD)/venv-lint interop/requirements-lint.txt
	$(BUILD)/venv-lint/bin/ruff check --quiet --no-cache $(PYTHON_FOLDERS)
	$(BUILD)/venv-lint/bin/ruff format --quiet --no-cache --diff $(PYTHON_FOLDERS)
	for folder in $(PYTHON_FOLDERS); do \
	    $(BUILD)/venv-lint/bin/mypy --config-file $$folder/pyproject.toml --cache-dir $(BUILD)/mypy/$$folder $$folder || exit; \
	done

lint: lint-python
	@scripts/install-packages build test lint
	clang-format --dry-run -Werror $(H_FILES)
	scripts/check-structure $(FOLDERS)
	shellcheck .ci/run $(filter-out %.txt,$(wildcard scripts/*)) packaging/*-files packaging/make-deb \
	    packaging/completions/*.bash examples/ci/check-model examples/chat/make-chats
	mandoc -T lint -W warning man/*
	! mandoc -T lint man/* | grep -v 'referenced manual not found' # which depends on what is installed
	@$(MAKE) -s -k -j$(JOBS) $(C_FILES:%.c=$(BUILD)/%.linted)

format:
	clang-format -i $(C_FILES) $(H_FILES)

clean:
	rm -rf $(BUILD)

-include $(wildcard $(C_FILES:%.c=$(BUILD)/%.d))
