/* The linker's --wrap puts this back end in the CPU's place. It runs each kernel on copies of the buffers
 * that the kernel has declared, each in a guarded buffer. So a kernel can neither leave a view, nor touch
 * another buffer, nor change what it only claims to read. */
#include <string.h>

#include "devices/program.h"
#include "tests/fuzz/guarded_buffer.h"
#include "tests/fuzz/targets.h"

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

static bool launch(Context *context, const Kernel *kernel, const Region *regions, Error *error)
{
    const Guarded *code = kernel->code;
    vec_each (const int, buffer, code->buffers) {
        code->copies[*buffer] = guarded_buffer_open(context, size_of(code, *buffer)).region;
        memcpy(cpu->host_address(code->copies[*buffer]), cpu->host_address(regions[*buffer]),
               size_of(code, *buffer));
    }
    bool ok = cpu->bind(context, &code->kernel, code->copies, error) &&
              cpu->launch(context, &code->kernel, code->copies, error);
    /* Before any result goes back, since one may take the place of an operand. */
    vec_each (const int, buffer, kernel->reads)
        REQUIRE(ints_find(kernel->writes, *buffer) != NONE ||
                    !memcmp(cpu->host_address(code->copies[*buffer]), cpu->host_address(regions[*buffer]),
                            size_of(code, *buffer)),
                NULL);
    vec_each (const int, buffer, code->buffers) {
        GuardedBuffer copy = {code->copies[*buffer], size_of(code, *buffer)};
        if (ints_find(kernel->writes, *buffer) != NONE)
            memcpy(cpu->host_address(regions[*buffer]), cpu->host_address(copy.region), copy.bytes);
        guarded_buffer_close(copy);
        code->copies[*buffer] = (Region){0};
    }
    return ok;
}

__attribute__((constructor)) static void wrap_cpu(void)
{
    *guarded = *cpu;
    guarded->compile = compile;
    guarded->bind = NULL;
    guarded->launch = launch;
}
