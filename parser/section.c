#include "parser/section.h"

#include <string.h>

/* Where two have a key of one name, the first is the likelier meaning. */
const Section *const all_sections[] = {
    &train_section,     &optimizer_section,      &schedule_section, &early_stopping_section, &lora_section,
    &placement_section, &model_section,          &input_section,    &augment_section,        &data_section,
    &source_section,    &node_section,           &block_section,    &requirement_section,    &cluster_section,
    &machine_section,   &cluster_device_section, &link_section,     &pretrained_section,
};
const int section_count = COUNT_OF(all_sections);

bool field_number(Reader *reader, const Key *key, Term term, void *field)
{
    return read_number(reader, term, (NumberType){.bounds = key->bounds}, field);
}

bool field_numbers(Reader *reader, const Key *key, Term term, void *field)
{
    NumberVec *numbers = field;
    return read_numbers(reader, term, (NumberType){.bounds = key->bounds}, numbers) &&
           (numbers->count || fail_on(reader, term, "'%s' needs at least one number", term.key));
}

bool field_int64(Reader *reader, const Key *key, Term term, void *field)
{
    double number;
    if (!read_number(reader, term, (NumberType){key->bounds, .is_whole = true}, &number))
        return false;
    *(int64_t *)field = (int64_t)number;
    return true;
}

bool field_int(Reader *reader, const Key *key, Term term, void *field)
{
    int64_t number;
    if (!field_int64(reader, key, term, &number))
        return false;
    *(int *)field = (int)number;
    return true;
}

bool field_boolean(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_boolean(reader, term, field);
}

bool field_text(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_text(reader, term, field);
}

bool field_texts(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    for (int k = 0; k < list_length(term); k++) {
        const char *text;
        if (!read_text(reader, list_item(term, k), &text))
            return false;
        vec_push(reader->arena, (StringVec *)field, text);
    }
    return true;
}

bool field_choice(Reader *reader, const Key *key, Term term, void *field)
{
    return read_choice(reader, term, key->choices, field);
}

bool field_patterns(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_patterns(reader, term, field);
}

bool field_devices(Reader *reader, const Key *key, Term term, void *field)
{
    (void)key;
    return read_devices(reader, term, field);
}

bool field_section(Reader *reader, const Key *key, Term term, void *field)
{
    return section_read(reader, key->section, term, field);
}

bool section_has_key(const Section *section, const char *name)
{
    for (int k = 0; k < section->key_count; k++)
        if (!strcmp(section->keys[k].name, name))
            return true;
    return false;
}

const Section *section_with_key(const char *name)
{
    for (int k = 0; k < section_count; k++)
        if (section_has_key(all_sections[k], name))
            return all_sections[k];
    return NULL;
}

bool fail_on_unknown_key(Reader *reader, Entry entry, const char *owner, const char *noun, StringVec known)
{
    const char *name = entry.key->text;
    Suggestion suggestion = {.wrong = name};
    Label all = {""};
    for (int k = 0; k < known.count; k++) {
        suggest(&suggestion, known.items[k]);
        label_list_add(&all, known.items[k]);
    }
    const Section *home = section_with_key(name);
    bool has_no_value = entry.value->kind == TREE_NULL && !entry.value->size;
    Label advice = did_you_mean(&suggestion);
    if (has_no_value && strchr(name, ':'))
        advice = label_printf("; put a space after the colon, or quotes around a value that holds a comma");
    else if (home && !*advice.text)
        advice = label_printf("; it belongs in %s", home->title);
    else if (has_no_value && !*advice.text)
        advice = label_printf("; if it is part of the value before it, put brackets or quotes around that");
    error_set_at(reader->error, STATUS_USAGE, entry.key->span, "%s has no %s '%s'%s", owner, noun, name,
                 advice.text);
    if (known.count)
        error_add_line(reader->error, "%s takes: %s", owner, all.text);
    return false;
}

bool section_check_keys(Reader *reader, const Section *section, Term mapping)
{
    vec_each (const Entry, entry, mapping.tree->entries) {
        if (section_has_key(section, entry->key->text))
            continue;
        StringVec known = {0};
        for (int k = 0; k < section->key_count; k++)
            vec_push(reader->arena, &known, section->keys[k].name);
        return fail_on_unknown_key(reader, *entry, section->title, "key", known);
    }
    return true;
}

static bool read_key(Reader *reader, const Key *key, Term term, void *target)
{
    if (!term_follow(reader, &term))
        return false;
    /* An absent section is still read, for the defaults that its rules fill in. */
    if (term_is_null(term))
        return !key->section || key->read(reader, key, term, (char *)target + key->offset);
    return key->read(reader, key, term, (char *)target + key->offset) &&
           (!key->rule || key->rule(reader, term, target));
}

bool section_read(Reader *reader, const Section *section, Term term, void *target)
{
    if (!read_mapping(reader, &term)) {
        if (term.tree->kind == TREE_SCALAR && section->keys[0].choices)
            error_add_line(reader->error, "write {%s: %s}", section->keys[0].name, term.tree->text);
        return false;
    }
    if (!section_check_keys(reader, section, term))
        return false;
    for (const Key *key = section->keys; key < section->keys + section->key_count; key++)
        if (key->read && !read_key(reader, key, term_member(term, key->name), target))
            return false;
    return !section->finish || section->finish(reader, term, target);
}
