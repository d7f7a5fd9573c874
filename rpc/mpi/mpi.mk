# The plugin for --transport mpi, built where MPICC, the MPI's compiler wrapper, is found.

MPICC ?= mpicc
MPI_PLUGIN := $(BUILD)/libdfrun-transport-mpi.so
# Open MPI's and MPICH's wrappers both answer -show with the command that they would run.
MPI_COMMAND := $(shell $(MPICC) -show 2>/dev/null)
MPI_INCLUDES := $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_COMMAND)))
# Some wrappers do not record where their library is. The system's own needs no record.
MPI_RUN_PATHS := $(patsubst -L%,-Xlinker -rpath=%,$(filter-out -L/usr/lib%,$(filter -L%,$(MPI_COMMAND))))

$(BUILD)/rpc/mpi/plugin.%: LANGUAGE += $(MPI_INCLUDES)
$(BUILD)/rpc/mpi/plugin.o: FILE_FLAGS += -fPIC -fvisibility=hidden

$(MPI_PLUGIN): $(BUILD)/rpc/mpi/plugin.o
	$(MPICC) $(CFLAGS) $(LDFLAGS) -shared $(MPI_RUN_PATHS) $^ -o $@

ifneq ($(and $(MPI_COMMAND),$(shell printf '\043include <mpi.h>\n' | $(CC) $(MPI_INCLUDES) -E -x c - >/dev/null 2>&1 && echo yes)),)
PLUGINS += $(MPI_PLUGIN)
all test-rpc test-cli: $(MPI_PLUGIN)
endif
