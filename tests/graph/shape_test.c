#include "graph/shape.h"

#include <criterion/criterion.h>

Test(shape, products_stop_just_past_the_limit)
{
    cr_assert_eq(shape_elements((Shape){0}), 1);
    cr_assert_eq(shape_product(SHAPE(2, 3, 5, 7), 1, 3), 15);
    cr_assert_eq(shape_elements(SHAPE(1 << 22, 1 << 22)), MAX_ELEMENTS);
    cr_assert_eq(shape_elements(SHAPE(1 << 22, 1 << 22, 2)), MAX_ELEMENTS + 1);
    cr_assert_eq(shape_elements(SHAPE(MAX_ELEMENTS, MAX_ELEMENTS)), MAX_ELEMENTS + 1);
}

Test(shape, equality_looks_at_the_rank_and_no_further)
{
    Shape cut = SHAPE(2, 3, 4);
    cut.rank = 2;
    cr_assert(shape_equal(cut, SHAPE(2, 3)));
    cr_assert(!shape_equal(SHAPE(2, 3), SHAPE(2, 3, 1)) && !shape_equal(SHAPE(2, 3), SHAPE(3, 2)));
}

Test(shape, gains_and_loses_leading_dimensions)
{
    cr_assert_str_eq(format_shape(shape_with_rows(8, SHAPE(2, 3))).text, "[8, 2, 3]");
    cr_assert_str_eq(format_shape(shape_of_sample(SHAPE(8, 2, 3))).text, "[2, 3]");
    cr_assert_str_eq(format_shape(shape_of_sample(SHAPE(8))).text, "[]");
    cr_assert_str_eq(format_shape(shape_padded(SHAPE(5), 3)).text, "[1, 1, 5]");
}
