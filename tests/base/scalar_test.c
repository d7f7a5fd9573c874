#include "base/scalar.h"

#include <criterion/criterion.h>
#include <math.h>

static float from_f16(uint16_t bits)
{
    float number;
    scalars_to_floats((Scalars){SCALAR_F16, (const uint8_t *)&bits}, 0, 1, &number);
    return number;
}

Test(scalar, every_float16_comes_back_and_ties_go_to_the_even_one)
{
    enum { LARGEST = 0x7BFF, SIGN = 0x8000 };
    for (int bits = 0; bits < LARGEST; bits++) {
        float low = from_f16((uint16_t)bits), high = from_f16((uint16_t)(bits + 1)),
              middle = (low + high) / 2;
        bool is_right = f16_from_float(low) == bits && f16_from_float(-high) == ((bits + 1) | SIGN) &&
                        f16_from_float(middle) == bits + bits % 2 &&
                        f16_from_float(nextafterf(middle, 0)) == bits &&
                        f16_from_float(nextafterf(middle, INFINITY)) == bits + 1;
        if (!is_right)
            cr_assert_fail("0x%04x", bits);
    }
}
