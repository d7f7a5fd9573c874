#include "run/expectation.h"

#include <criterion/criterion.h>
#include <math.h>

#include "tests/support/scratch.h"

TestSuite(expectation, .timeout = 60);

static bool holds(const char *text, double value)
{
    Error error;
    Expectation expectation;
    cr_assert(expectation_parse(test_arena(), text, &expectation, &error), "%s", error.message);
    Json *record = record_new(SPLIT_EVAL);
    json_put(record, "top.1", json_new_number(value));
    bool ok = expectations_check((ExpectationVec){&expectation, 1, 1}, record, &error);
    cr_assert(ok || error.status == STATUS_UNMET);
    json_free(record);
    return ok;
}

Test(expectation, each_sign_holds_on_its_own_sides_of_the_bound)
{
    static const struct {
        const char *text;
        bool below, at, above;
    } cases[] = {{"top.1<2", true, false, false},  {"top.1<=2", true, true, false},
                 {"top.1==2", false, true, false}, {"top.1!=2", true, false, true},
                 {"top.1>=2", false, true, true},  {" top.1 > 2e0 ", false, false, true}};
    for (int k = 0; k < COUNT_OF(cases); k++) {
        cr_assert_eq(holds(cases[k].text, 1), cases[k].below, "%s", cases[k].text);
        cr_assert_eq(holds(cases[k].text, 2), cases[k].at, "%s", cases[k].text);
        cr_assert_eq(holds(cases[k].text, 3), cases[k].above, "%s", cases[k].text);
        cr_assert(!holds(cases[k].text, NAN), "%s", cases[k].text);
    }
}

Test(expectation, a_figure_is_compared_as_it_is_printed)
{
    cr_assert(holds("top.1>=0.666666667", 2.0 / 3));
    cr_assert(!holds("top.1>=0.666666668", 2.0 / 3));
}

Test(expectation, what_is_no_condition_is_refused)
{
    static const char *const texts[] = {"",      "loss",    "loss=1",   "<1",
                                        "loss<", "loss<1x", "loss<nan", "loss=>1"};
    for (int k = 0; k < COUNT_OF(texts); k++) {
        Error error;
        Expectation expectation;
        cr_assert(!expectation_parse(test_arena(), texts[k], &expectation, &error), "%s", texts[k]);
        cr_assert_eq(error.status, STATUS_USAGE);
    }
}
