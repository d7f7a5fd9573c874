/* Characters, as the components of a tokenizer class and change them. */
#pragma once

#include "base/text.h"

/* Borrowed bytes, which may hold zeros. */
typedef struct {
    const char *bytes;
    size_t size;
} Slice;

static inline Slice slice_part(Slice slice, size_t begin, size_t end)
{
    return (Slice){slice.bytes + begin, end - begin};
}

static inline Slice text_slice(const Text *text)
{
    return (Slice){text->bytes ? text->bytes : "", text->size};
}

Slice string_slice(const char *string);
bool slice_starts_with(Slice slice, Slice start);

static inline bool utf8_continues(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* The character at `*at` of valid UTF-8; moves past it. */
static inline int32_t utf8_next(const char *bytes, size_t *at)
{
    int32_t c = (uint8_t)bytes[(*at)++];
    if (c < 0x80)
        return c;
    int more = 1 + (c >= 0xE0) + (c >= 0xF0);
    for (c &= 0x3F >> more; more; more--)
        c = c << 6 | (bytes[(*at)++] & 0x3F);
    return c;
}

/* The character that ends at `*at`; moves before it. */
static inline int32_t utf8_previous(const char *bytes, size_t *at)
{
    while (utf8_continues(bytes[--*at]))
        continue;
    return utf8_next(bytes, &(size_t){*at});
}

static inline int32_t first_character(Slice text)
{
    return utf8_next(text.bytes, &(size_t){0});
}

static inline int32_t last_character(Slice text)
{
    return utf8_previous(text.bytes, &text.size);
}

/* The slice points into `room`. */
Slice utf8_spell(int32_t c, char room[4]);
void utf8_append(Text *text, int32_t c);
/* How many of the first bytes are whole characters. */
size_t utf8_valid_size(Slice bytes);
/* Each maximal subpart of a broken character becomes U+FFFD. */
void utf8_append_mended(Text *text, Slice bytes);

typedef bool CharacterClass(int32_t c);
CharacterClass is_whitespace, is_numeric, is_punctuation, is_mark, is_nonspacing_mark;
CharacterClass is_word_character; /* \w */
CharacterClass is_invisible;      /* controls, format characters and those for private use */
CharacterClass is_ideograph;      /* what BERT counts as Chinese */

/* Returns how many characters that is. */
int to_lowercase(int32_t c, int32_t lower[2]);

typedef struct {
    bool is_compatible, is_composed; /* the K and the C of NFKC */
} NormalForm;

/* Whether every normal form may be made apart of the text before this character, and the text from it on. */
bool starts_segment(int32_t c);
/* n log n in the segment, however many marks it has. */
void append_normalized(Text *text, Slice segment, NormalForm form);

/* GPT-2's alphabet, which has a printable character for each byte. NONE for a character outside it. */
int32_t byte_to_character(uint8_t byte);
int character_to_byte(int32_t c);
