/* Keeps man/dfrun.5 in step with the tables. Runs from the root of the repository. */
#include <string.h>

#include "parser/section.h"
#include "tests/parser/models.h"

/* The list item whose head holds the word, up to the next item; NULL if there is none. */
static const char *find_item(const char *from, const char *word)
{
    for (const char *item = from; (item = strstr(item, "\n.It ")); item++) {
        const char *head = item + strlen(!strncmp(item, "\n.It Xo\n", 8) ? "\n.It Xo\n" : "\n");
        const char *words = arena_printf(test_arena(), "%.*s ", (int)strcspn(head, "\n"), head);
        const char *next = strstr(head, "\n.It ");
        if (strstr(words, label_printf(" %s ", word).text))
            return arena_copy(test_arena(), head, next ? (size_t)(next - head) : strlen(head));
    }
    return NULL;
}

Test(manual, has_every_op_with_its_attributes)
{
    const char *ops = strstr(read_whole("man/dfrun.5", NULL), ".Sh OPS");
    for (int k = 0; k < op_count; k++) {
        const Op *op = all_ops[k];
        if (!op_is_public(op))
            continue;
        const char *item = find_item(ops, op->name);
        cr_assert(item, "%s is missing", op->name);
        for (int j = 0; j < op->attribute_count; j++)
            if (!op->attributes[j].is_internal)
                assert_contains(item, op->attributes[j].name);
    }
}

Test(manual, has_every_key)
{
    const char *manual = read_whole("man/dfrun.5", NULL);
    for (int k = 0; k < section_count; k++)
        for (const Key *key = all_sections[k]->keys; key < all_sections[k]->keys + all_sections[k]->key_count;
             key++)
            cr_expect(find_item(manual, key->name), "'%s' of %s is missing", key->name,
                      all_sections[k]->title);
}

Test(manual, has_an_example_that_reads_without_warnings)
{
    const char *example = strstr(strstr(read_whole("man/dfrun.5", NULL), ".Sh EXAMPLES"), "vars:");
    Reading reading =
        good_model(arena_copy(test_arena(), example, (size_t)(strstr(example, ".Ed") - example)));
    cr_assert_str_eq(reading.notes, "");
}
