#include "graph/field.h"

#include <assert.h>
#include <string.h>

#include "graph/describe.h"

int64_t field_get_integer(const Field *field, const void *owner)
{
    const void *member = field_in(field, owner);
    switch (field->type) {
    case FIELD_FLAG: return *(const bool *)member;
    case FIELD_CHARACTER: return *(const unsigned char *)member;
    case FIELD_CHOICE: return *(const int *)member;
    default: assert(field->type == FIELD_WHOLE); return *(const int64_t *)member;
    }
}

void field_set_integer(const Field *field, void *owner, int64_t value)
{
    void *member = (char *)owner + field->offset;
    switch (field->type) {
    case FIELD_FLAG: *(bool *)member = value; break;
    case FIELD_CHARACTER: *(char *)member = (char)value; break;
    case FIELD_CHOICE: *(int *)member = (int)value; break;
    default: assert(field->type == FIELD_WHOLE); *(int64_t *)member = value;
    }
}

int64_t field_highest(const Field *field)
{
    if (field->type == FIELD_FLAG)
        return 1;
    return field->highest ? field->highest : INT32_MAX;
}

static void describe_texts(Text *text, const char *name, const char *const *texts, int count)
{
    if (count)
        text_printf(text, " %s=", name);
    for (int k = 0; k < count; k++)
        text_printf(text, "%s'%s'", k ? "," : "", texts[k]);
}

void field_describe(Text *text, const Field *field, const void *owner)
{
    if (field->describe) {
        field->describe(text, field, owner);
        return;
    }
    const char *dot = strrchr(field->name, '.'), *name = dot ? dot + 1 : field->name;
    const void *member = field_in(field, owner);
    switch (field->type) {
    case FIELD_FLAG:
    case FIELD_CHARACTER:
    case FIELD_CHOICE:
    case FIELD_WHOLE: describe_unless(text, name, (double)field_get_integer(field, owner), 0); break;
    case FIELD_NUMBER: describe_unless(text, name, *(const double *)member, field->default_value); break;
    case FIELD_TEXT: {
        const char *const *given = member;
        describe_texts(text, name, given, *given ? 1 : 0);
        break;
    }
    case FIELD_TEXTS: {
        const StringVec *texts = member;
        describe_texts(text, name, texts->items, texts->count);
        break;
    }
    case FIELD_NUMBERS: {
        const NumberVec *numbers = member;
        if (numbers->count)
            describe_numbers(text, name, numbers->items, numbers->count);
        break;
    }
    case FIELD_SHAPE: text_printf(text, " %s=%s", name, format_shape(*(const Shape *)member).text); break;
    }
}
