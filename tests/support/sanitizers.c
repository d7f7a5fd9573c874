/* What Criterion needs in order to run under the sanitizers. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <stdlib.h>

int __lsan_is_turned_off(void);

/* The process that starts the tests runs none of our code, and Criterion now and then leaks in it. */
static bool is_runner;

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
    (void)tests;
    is_runner = true;
}

int __lsan_is_turned_off(void)
{
    return is_runner;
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
