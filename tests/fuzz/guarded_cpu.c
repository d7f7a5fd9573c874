/* The engine keeps all buffers in one block, where a kernel that leaves its own would go unnoticed. The
 * linker's --wrap puts this back end in the CPU's place. It runs each kernel on copies of the buffers that
 * the kernel has declared, with a gap on either side. A sanitizer watches the gaps; and they must come back
 * unchanged, which holds oneDNN's generated code to account too. */
#include <string.h>

#include "base/sanitizer.h"
#include "devices/program.h"
#include "tests/fuzz/targets.h"

enum { GAP = 4 * BUFFER_ALIGNMENT, GAP_BYTE = 0xA5 };

extern const Backend __real_cpu_backend;
extern Backend __wrap_cpu_backend;
Backend __wrap_cpu_backend;
static const Backend *const cpu = &__real_cpu_backend;
static Backend *const guarded = &__wrap_cpu_backend;

/* What Kernel.code points to. */
typedef struct {
    Kernel kernel; /* as the CPU made it */
    const Program *program;
    IntVec buffers;
    Region *copies; /* by BufferId; the program's kernels share the list */
} Guarded;

static bool compile(Context *context, Program *program, Error *error)
{
    if (!cpu->compile(context, program, error))
        return false;
    Region *copies = arena_new(program->arena, Region, program->buffers.count);
    vec_each (Kernel, kernel, program->kernels) {
        Guarded code = {*kernel, program, ints_copy(program->arena, kernel->reads.items, kernel->reads.count),
                        copies};
        vec_each (const int, buffer, kernel->writes)
            ints_add_once(program->arena, &code.buffers, *buffer);
        kernel->code = arena_copy(program->arena, &code, sizeof code);
    }
    return true;
}

static size_t size_of(const Guarded *code, BufferId buffer)
{
    return buffer_bytes(&code->program->buffers.items[buffer]);
}

/* Returns the bytes that the copies and their gaps take. */
static size_t place_copies(const Guarded *code)
{
    size_t end = GAP;
    vec_each (const int, buffer, code->buffers) {
        code->copies[*buffer].offset = end;
        end += (size_t)round_up((int64_t)size_of(code, *buffer), BUFFER_ALIGNMENT) + GAP;
    }
    return end;
}

static void copy_back(const Guarded *code, BufferId buffer, void *original)
{
    const uint8_t *copy = cpu->host_address(code->copies[buffer]);
    size_t size = size_of(code, buffer);
    for (size_t k = 0; k < GAP; k++)
        REQUIRE(copy[size + k] == GAP_BYTE && *(copy - 1 - k) == GAP_BYTE, NULL);
    if (ints_find(code->kernel.writes, buffer) != NONE)
        memcpy(original, copy, size);
}

static bool launch(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    const Guarded *code = kernel->code;
    size_t bytes = place_copies(code);
    Memory *memory = cpu->allocate(context, bytes, error);
    REQUIRE(memory, error);
    void *block = memset(cpu->host_address((Region){memory, 0}), GAP_BYTE, bytes);
    forbid_memory(block, bytes);
    vec_each (const int, buffer, code->buffers) {
        code->copies[*buffer].memory = memory;
        void *copy = cpu->host_address(code->copies[*buffer]);
        permit_memory(copy, size_of(code, *buffer));
        memcpy(copy, cpu->host_address(regions[*buffer]), size_of(code, *buffer));
    }
    bool ok = cpu->launch(context, &code->kernel, code->copies, error);
    permit_memory(block, bytes);
    /* Before any result goes back, since one may take the place of an operand. */
    vec_each (const int, buffer, kernel->reads)
        REQUIRE(ints_find(kernel->writes, *buffer) != NONE ||
                    !memcmp(cpu->host_address(code->copies[*buffer]), cpu->host_address(regions[*buffer]),
                            size_of(code, *buffer)),
                NULL);
    vec_each (const int, buffer, code->buffers)
        copy_back(code, *buffer, cpu->host_address(regions[*buffer]));
    cpu->release(context, memory);
    return ok;
}

__attribute__((constructor)) static void wrap_cpu(void)
{
    *guarded = *cpu;
    guarded->compile = compile;
    guarded->launch = launch;
}
