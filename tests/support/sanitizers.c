/* Makes sanitizer findings fail the test that caused them, with nothing to set in the environment.
 * Each one aborts: Criterion fails for a crash, but overlooks a report that only changes the exit status. */
#include <stdlib.h>

const char *__asan_default_options(void);
const char *__tsan_default_options(void);
const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
    return "abort_on_error=1";
}

const char *__tsan_default_options(void)
{
    return "halt_on_error=1:abort_on_error=1";
}

const char *__ubsan_default_options(void)
{
    return "halt_on_error=1:abort_on_error=1:print_stacktrace=1";
}

#ifdef __SANITIZE_THREAD__
/* Criterion maps its arena at an address that it takes from rand_r, and ThreadSanitizer leaves most
 * addresses unusable. These values fall in a range that it allows. */
int rand_r(unsigned *seed)
{
    *seed = *seed * 1103515245 + 12345;
    return 0x350000 + (int)(*seed >> 16 & 0xFFF);
}
#endif
