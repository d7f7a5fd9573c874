/* An assignment as a worker gets it, for rank 1 of 2. What the verifier accepts is bound and run, under the
 * watch of guarded_layout.c and guarded_cpu.c. */
#include "rpc/assignment.h"
#include "rpc/plan_wire.h"
#include "tests/fuzz/lone_rank.h"
#include "tests/fuzz/targets.h"

enum { MOST_ROWS = 1000 };

bool fuzz_plan(Input input)
{
    Arena arena = {0};
    Duty duty = {0};
    Error error = {0};
    const Wire__Assignment *assignment =
        unpack_into(&arena, &wire__assignment__descriptor, input.bytes, input.size);
    bool ok = assignment && verdict(duty_open(&duty, assignment, 1, 2, target_folder, &error), &error) &&
              plans_are_light(&duty.options) && duty.recipe.batch_size <= MOST_ROWS &&
              verdict(run_alone(duty.options, &error), &error);
    duty_close(&duty);
    arena_free(&arena);
    return ok;
}
