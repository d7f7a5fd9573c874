#include "graph/optimizer.h"

#include <criterion/criterion.h>

static Label described(Optimizer optimizer)
{
    Text text = {0};
    optimizer_describe(&text, &optimizer);
    Label label = label_printf("%s", text_string(&text));
    text_free(&text);
    return label;
}

Test(optimizer, each_descriptor_fits_its_op)
{
    for (int k = 0; all_optimizers[k]; k++) {
        const OptimizerType *type = all_optimizers[k];
        cr_expect_str_eq(type->name, optimizer_names[k]);
        cr_expect(!type->variant || op_attribute_index(type->update, type->variant) != NONE, "%s",
                  type->name);
        for (int option = 0; option < type->option_count; option++) {
            const char *const *attributes = type->options[option].attributes;
            for (int n = 0; n < MAX_OPTION_NUMBERS && attributes[n]; n++)
                cr_expect_neq(op_attribute_index(type->update, attributes[n]), NONE, "%s", attributes[n]);
        }
    }
}

/* Checkpoints hold these texts, and resume only where they are the same. */
Test(optimizer, is_described_as_checkpoints_have_it)
{
    Optimizer optimizer = {&optimizer_sgd, .lr = 0.1, .betas = {0.9, 0.999}};
    cr_expect_str_eq(described(optimizer).text, "sgd lr=0.1");
    cr_expect_eq(optimizer_moment_count(&optimizer), 0);

    optimizer.momentum = 0.5;
    optimizer.nesterov = true;
    cr_expect_str_eq(described(optimizer).text, "sgd lr=0.1 momentum=0.5 nesterov=1");
    cr_expect_eq(optimizer_moment_count(&optimizer), 1);

    optimizer.type = &optimizer_adamw;
    optimizer.weight_decay = 0.25;
    cr_expect_str_eq(described(optimizer).text, "adamw lr=0.1 weight_decay=0.25 betas=0.9,0.999 eps=0");
    cr_expect_eq(optimizer_moment_count(&optimizer), 2);
}
