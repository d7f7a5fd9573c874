# Sanitizers, fuzzers and the soak. See docs/testing.md.

FUZZ_TARGETS := model npy idx csv safetensors checkpoint frames plan
FUZZ_SECONDS ?= 300
FUZZ_CC ?= clang

ADDRESS_FLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

TARGET_OBJECTS = $(filter-out %/libfuzzer.o %/mutators.o %_test.o,$(call objects_in,tests/fuzz)) \
                 $(BUILD)/tests/engine/switchboard.o $(call objects_in,$(filter-out cli,$(FOLDERS)))
$(foreach stem,$(basename $(wildcard tests/fuzz/*.c)),$(BUILD)/$(stem).o $(BUILD)/$(stem).linted): $(BUILD)/generated/wire.pb-c.h
GUARD_CPU := -Wl,--wrap=cpu_backend

$(BUILD)/test-fuzz: $(BUILD)/tests/fuzz/replay_test.o $(TARGET_OBJECTS) $(call objects_in,tests/support)
	$(CC) $(CFLAGS) $(LDFLAGS) $(GUARD_CPU) $^ $(CRITERION) $(LIBRARIES) -o $@

$(BUILD)/fuzzer: $(BUILD)/tests/fuzz/libfuzzer.o $(BUILD)/tests/fuzz/mutators.o $(TARGET_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $(GUARD_CPU) $^ $(LIBRARIES) -o $@

.PHONY: test-fuzz fuzzer fuzz $(FUZZ_TARGETS:%=fuzz-%)
test-fuzz: $(BUILD)/test-fuzz
	$< $(TEST_FLAGS)

fuzzer:
	@scripts/install-packages build fuzz
	@$(MAKE) -s -j$(JOBS) BUILD=$(BUILD)/fuzz CC=$(FUZZ_CC) CFLAGS='$(ADDRESS_FLAGS) -fsanitize=fuzzer-no-link' \
	    LOOP_FLAGS=-fno-sanitize=fuzzer-no-link $(BUILD)/fuzz/fuzzer

fuzz: $(FUZZ_TARGETS:%=fuzz-%)
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: fuzzer
	tests/fuzz/run $(BUILD)/fuzz/fuzzer $* -max_total_time=$(FUZZ_SECONDS) $(FUZZ_FLAGS)

.PHONY: all-tests lint-test-scripts
all-tests:
	@$(MAKE) -s -j$(JOBS) all $(sort $(TESTED:%=$(BUILD)/test-%)) $(BUILD)/test-fuzz
	@$(MAKE) -s -k $(sort $(TESTED:%=test-%)) test-fuzz

lint: lint-test-scripts
lint-test-scripts:
	@scripts/install-packages lint
	shellcheck tests/fuzz/run tests/support/fixed-addresses
