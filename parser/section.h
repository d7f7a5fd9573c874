/* A section is a mapping with fixed keys, described by a table: adding a key is adding a row. */
#pragma once

#include "parser/values/values.h"

typedef struct Key Key;
typedef struct Section Section;

/* Reads a followed term that is not null into the key's field. */
typedef bool ReadField(Reader *reader, const Key *key, Term term, void *field);
/* A rule that involves several keys. `target` is the section's whole struct. */
typedef bool Rule(Reader *reader, Term term, void *target);

struct Key {
    const char *name;
    ReadField *read; /* NULL: the section's owner reads it */
    size_t offset;   /* of the field in the section's struct */
    Bounds bounds;
    const char *const *choices;
    const Section *section;
    const Section *item_section; /* of each item of a list; `read` applies it */
    Rule *rule; /* if the key is given, once it and the keys above it in the table are read */
};

struct Section {
    const char *title; /* "train.optimizer", "an input" */
    const Key *keys;
    int key_count;
    Rule *finish; /* last, even if the section is absent; may be NULL */
};

#define KEYS(table) .keys = (table), .key_count = COUNT_OF(table)
/* A key that is named like its field. */
#define FIELD(type, member, reader) .name = #member, .read = (reader), .offset = offsetof(type, member)

ReadField field_number;   /* double */
ReadField field_numbers;  /* NumberVec, not empty */
ReadField field_int;      /* int */
ReadField field_int64;    /* int64_t or uint64_t */
ReadField field_boolean;  /* bool */
ReadField field_text;     /* const char * */
ReadField field_texts;    /* StringVec */
ReadField field_choice;   /* an enum, in the order of `choices` */
ReadField field_patterns; /* PatternVec */
ReadField field_devices;  /* DeviceNameVec */
ReadField field_section;  /* the struct of `section` */

/* Fields whose keys are absent or null keep their values. */
bool section_read(Reader *reader, const Section *section, Term term, void *target);

bool section_has_key(const Section *section, const char *name);
/* Fails at the first key that the section lacks. */
bool section_check_keys(Reader *reader, const Section *section, Term mapping);

/* The section that has a key of this name, or NULL. */
const Section *section_with_key(const char *name);

/* "`owner` has no `noun` 'key'", with the nearest of `known`, or the section that the key belongs in.
 * Returns false. */
bool fail_on_unknown_key(Reader *reader, Entry entry, const char *owner, const char *noun, StringVec known);

/* Every section of the language. */
extern const Section model_section, input_section, augment_section, data_section, source_section,
    block_section, requirement_section, node_section, train_section, optimizer_section, schedule_section,
    early_stopping_section, lora_section, placement_section, cluster_section, machine_section,
    cluster_device_section, link_section, pretrained_section;
extern const Section *const all_sections[];
extern const int section_count;
