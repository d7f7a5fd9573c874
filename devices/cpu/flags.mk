# Only the isa_ files get more than the baseline instruction set, so the program runs on any processor.
built_from = $(BUILD)/devices/cpu/$(1).o $(BUILD)/devices/cpu/$(1).linted

# Neither of the last two changes what becomes of a NaN or an infinity.
LOOP_FLAGS := -O3 -ffp-contract=fast -fno-math-errno

$(call built_from,threads): FILE_FLAGS := -fopenmp
$(call built_from,loops/isa_baseline): FILE_FLAGS := $(LOOP_FLAGS)

ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),)
$(call built_from,loops/isa_avx2): FILE_FLAGS := $(LOOP_FLAGS) -mavx2 -mfma -mf16c
AVX512_FLAGS := -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mprefer-vector-width=512
$(call built_from,loops/isa_avx512): FILE_FLAGS := $(LOOP_FLAGS) $(AVX512_FLAGS)
$(call built_from,loops/isa_avx512_bf16): FILE_FLAGS := $(LOOP_FLAGS) $(AVX512_FLAGS) -mavx512bf16
endif
