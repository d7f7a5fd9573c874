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
    RankAssignment assigned = {0};
    Error error = {0};
    const Wire__Assignment *assignment =
        unpack_into(&arena, &wire__assignment__descriptor, input.bytes, input.size);
    bool ok = assignment &&
              verdict(rank_assignment_open(&assigned, assignment, 1, 2, target_folder, &error), &error) &&
              plans_are_light(&assigned.options) && assigned.recipe.batch_size <= MOST_ROWS &&
              verdict(run_alone(assigned.options, &error), &error);
    rank_assignment_close(&assigned);
    arena_free(&arena);
    return ok;
}
