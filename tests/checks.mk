# The tests as a whole, the fuzzers and the soak. See docs/testing.md.

.PHONY: all-tests test-quick test-fuzz fuzzer fuzz soak lint-test-scripts

all-tests:
	@$(MAKE) -s -j$(JOBS) all $(FOLDERS:%=$(BUILD)/test-%) $(BUILD)/test-fuzz
	@$(MAKE) -s -k $(FOLDERS:%=test-%) test-fuzz

# What `make test-quick` leaves out: tests that wait for a timeout, run the program on many devices or ranks, or
# load OpenCL, CUDA or MPI; and of the CPU's comparisons with the references, all but AVX2's.
SLOW_devices := opencl*/*|reference/*|bf16/stays_*|cpu/baseline_*|cpu/avx512_*|formulas/*baseline|formulas/*avx512|attention/baseline_*|attention/avx512_*|attention/the_decomposition*
SLOW_rpc := mpi/*|peer_links/*|handshake/silent_*
SLOW_cli := automatic/*|configs/*|cu*/*|devices*/*|generated_kernels/*|gpu_precision/*|queues/*|launch*/*|loops/*|memory/*gpu*|nccl/*|placement/*|ranks*/*|sharded/*|stored_types/*_on_*

test-quick:
	@$(MAKE) -s -j$(JOBS) all $(FOLDERS:%=$(BUILD)/test-%) $(BUILD)/test-fuzz
	@$(MAKE) -s -j$(JOBS) -O -k QUICK=1 $(FOLDERS:%=test-%) test-fuzz

ifdef QUICK
$(FOLDERS:%=test-%): TEST_FLAGS += $(if $(SLOW_$*),--filter '!($(SLOW_$*))')
endif

# As the program does for itself. OpenMP's default wastes a busy machine.
test-devices: export GOMP_SPINCOUNT := 10000

include tests/sanitizers.mk

# libFuzzer's targets, and the test that replays their stored inputs.
FUZZ_TARGETS := model config formula tokenizer jinja npy idx dates npz csv records workbook jsonl picture safetensors shard_index adapter_config checkpoint frames plan
FUZZ_SECONDS ?= 300
FUZZ_CC ?= clang

TARGET_OBJECTS = $(filter-out %/libfuzzer.o %/mutators.o %_test.o,$(call objects_in,tests/fuzz)) \
                 $(BUILD)/tests/engine/switchboard.o $(call objects_in,tests/pictures $(filter-out cli,$(FOLDERS)))
$(foreach stem,$(basename $(wildcard tests/fuzz/*.c)),$(BUILD)/$(stem).o): $(BUILD)/generated/wire.pb-c.h
GUARDS := -Wl,--wrap=cpu_backend,--wrap=attach_memory,--wrap=rank_close

$(BUILD)/test-fuzz: $(BUILD)/tests/fuzz/replay_test.o $(TARGET_OBJECTS) $(call objects_in,tests/support)
	$(CC) $(CFLAGS) $(LDFLAGS) $(GUARDS) $^ $(CRITERION) $(LIBRARIES) -o $@

$(BUILD)/fuzzer: $(BUILD)/tests/fuzz/libfuzzer.o $(BUILD)/tests/fuzz/mutators.o $(TARGET_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $(GUARDS) $^ $(LIBRARIES) -o $@

test-fuzz: $(BUILD)/test-fuzz
	$< $(TEST_FLAGS)

# clang takes minutes to optimize the unrolled loops with their checks.
fuzzer:
	@scripts/install-packages build fuzz
	@$(MAKE) -s -j$(JOBS) BUILD=$(BUILD)/fuzz CC=$(FUZZ_CC) CFLAGS='$(FLAGS_address) -fsanitize=fuzzer-no-link' \
	    LOOP_FLAGS='-O0 -fno-sanitize=fuzzer-no-link' $(BUILD)/fuzz/fuzzer

.PHONY: $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%)
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: fuzzer
	tests/fuzz/run $(BUILD)/fuzz/fuzzer $* -max_total_time=$(FUZZ_SECONDS) $(FUZZ_FLAGS)

$(BUILD)/test-soak: $(call helpers_in,tests/cli) $(call objects_in,base graph data formats report tests/relay)

soak:
	@scripts/install-packages build test
	@$(MAKE) -s -j$(JOBS) all $(BUILD)/test-soak
	DFRUN=$(abspath $(BUILD)/dfrun) $(BUILD)/test-soak -j1 $(SOAK_FLAGS)

lint: lint-test-scripts
lint-test-scripts:
	@scripts/install-packages lint
	shellcheck tests/fuzz/run tests/support/fixed-addresses
