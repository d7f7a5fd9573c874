# The tests again, under sanitizers. See docs/testing.md.

SANITIZERS := address thread

# -g1 is enough to give reports their lines.
FLAGS_address := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
FLAGS_thread := -O1 -g1 -fsanitize=thread -include tests/support/watched_copies.h

# A finding aborts: Criterion fails for a crash, but overlooks a report that only changes the exit status.
ENVIRONMENT_address := ASAN_OPTIONS=abort_on_error=1:intercept_tls_get_addr=0 GOMP_SPINCOUNT=10000 \
                       UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1:print_summary=1
# ThreadSanitizer cannot see how libgomp orders a team's threads, so a team has one.
ENVIRONMENT_thread := TSAN_OPTIONS=halt_on_error=1:abort_on_error=1:ignore_interceptors_accesses=1:atexit_sleep_ms=0 \
                      OMP_THREAD_LIMIT=1

FOLDERS_address := base hub text graph parser rewrite devices data formats report engine rpc run fuzz cli
FOLDERS_thread := base data engine rpc cli

# Where a folder has a filter, it leaves out the tests that take long, that wait for a timeout, or that load
# OpenCL or MPI.
ACROSS_RANKS := ranks/a_worker_serves_*|ranks/a_trace_*
FILTER_address_devices := !(opencl*/*|reference/*|bf16/stays_*|cpu/baseline_*|cpu/avx512_*|formulas/*baseline|formulas/*avx512|cpu/the_same_threads_*)
FILTER_address_rpc := !(mpi|peer_links)/*
PRETRAINED := pretrained/*|*_pretrained/*|text_data/*|tokenize/*|chat/!(gives_the_same_*)|lora/!(gives_the_same_*)
FILTER_address_cli := @(commands/*|export/*|format1/*|keeping/force*|output/*|provenance/*|scores/*|resolved/*|resume/*|slips/*|usage/*|$(ACROSS_RANKS)|$(PRETRAINED))
FILTER_thread_base := pool/*
FILTER_thread_data := loader/*
FILTER_thread_engine := !(rank/damaged_*|rank/so_do_damaged_*|rank/rewired_*|rank/many_*|rank/a_pipelines_*)
FILTER_thread_rpc := @(assignment|frames|handshake|link|seal)/*
FILTER_thread_cli := @($(ACROSS_RANKS)|resume/goes_on_*|keeping/force*|keeping/divergence*)

.PHONY: $(SANITIZERS:%=test-%)
# The command line's tests only start the program, so those of the plain build serve.
$(SANITIZERS:%=test-%): test-%:
	@$(MAKE) -s -j$(JOBS) $(BUILD)/test-cli
	@$(MAKE) -s -j$(JOBS) $(call sanitized,$*) $(BUILD)/$*/dfrun \
	    $(patsubst %,$(BUILD)/$*/test-%,$(filter-out cli,$(FOLDERS_$*)))
	@$(MAKE) -s -j1 -k $(call sanitized,$*) $(FOLDERS_$*:%=sanitized-%)

sanitized = SANITIZER=$(1) BUILD=$(BUILD)/$(1) CFLAGS='$(FLAGS_$(1))' LOOP_FLAGS=

ifdef SANITIZER
# Each instruction set takes long to compile with checks. AVX2 is the one that runs, whatever else a machine has.
$(foreach isa,baseline avx512 avx512_bf16,$(BUILD)/devices/cpu/loops/isa_$(isa).o): FILE_FLAGS += -O0
# The references are slow already, and no part of the program.
$(BUILD)/tests/devices/referenc%.o: FILE_FLAGS := -O2 -fno-sanitize=all

TEST_PROGRAM = $(BUILD)/$(if $(filter cli,$*),../)test-$*
SELECTION = --filter '$(or $(FILTER),$(FILTER_$(SANITIZER)_$*),*)'

sanitized-%:
	@echo "tests/$* under the $(SANITIZER) sanitizer"
	$(ENVIRONMENT_$(SANITIZER)) DFRUN_MAX_ISA=avx2 DFRUN_TEST_SEEDS=2 DFRUN=$(abspath $(BUILD)/dfrun) \
	    tests/support/fixed-addresses $(TEST_PROGRAM) $(TEST_FLAGS) $(SELECTION) --tap=$(BUILD)/$*.tap
	@grep '^ok' $(BUILD)/$*.tap | grep -qv SKIP || { echo 'the filter matches no test' >&2; false; }
endif
