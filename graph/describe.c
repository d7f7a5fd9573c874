#include "graph/describe.h"

#include <stdlib.h>

Label format_exact(double number)
{
    Label label = label_printf("%.15g", number);
    return strtod(label.text, NULL) == number ? label : label_printf("%.17g", number);
}

void describe_numbers(Text *text, const char *name, const double *numbers, int count)
{
    text_printf(text, " %s=", name);
    for (int k = 0; k < count; k++)
        text_printf(text, "%s%s", k ? "," : "", format_exact(numbers[k]).text);
}

void describe_unless(Text *text, const char *name, double number, double default_value)
{
    if (number != default_value)
        describe_numbers(text, name, &number, 1);
}
