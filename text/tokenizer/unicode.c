#include "text/tokenizer/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/arena.h"

Slice string_slice(const char *string)
{
    return (Slice){string, strlen(string)};
}

bool slice_starts_with(Slice slice, Slice start)
{
    return slice.size >= start.size && !memcmp(slice.bytes, start.bytes, start.size);
}

Slice utf8_spell(int32_t c, char room[4])
{
    return (Slice){room, (size_t)utf8proc_encode_char(c, (uint8_t *)room)};
}

void utf8_append(Text *text, int32_t c)
{
    char room[4];
    text_append(text, room, utf8_spell(c, room).size);
}

static bool within(int32_t c, int32_t first, int32_t last)
{
    return c >= first && c <= last;
}

/* The size of the first character, or of as much of one as is there. Table 3-7 of the Unicode standard. */
static size_t measure_character(Slice bytes, bool *is_whole)
{
    const uint8_t *byte = (const uint8_t *)bytes.bytes, lead = *byte;
    size_t size = 1, wanted = 2U + (lead >= 0xE0) + (lead >= 0xF0);
    if (within(lead, 0xC2, 0xF4)) {
        int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
        int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
        for (; size < wanted && size < bytes.size && within(byte[size], low, high); size++)
            low = 0x80, high = 0xBF;
    }
    *is_whole = size == wanted;
    return size;
}

size_t utf8_valid_size(Slice bytes)
{
    size_t at = 0;
    while (at < bytes.size) {
        bool is_whole = (uint8_t)bytes.bytes[at] < 0x80;
        size_t size = is_whole ? 1 : measure_character(slice_part(bytes, at, bytes.size), &is_whole);
        if (!is_whole)
            break;
        at += size;
    }
    return at;
}

void utf8_append_mended(Text *text, Slice bytes)
{
    while (bytes.size) {
        size_t at = utf8_valid_size(bytes);
        text_append(text, bytes.bytes, at);
        if (at < bytes.size) {
            at += measure_character(slice_part(bytes, at, bytes.size), &(bool){false});
            utf8_append(text, 0xFFFD);
        }
        bytes = slice_part(bytes, at, bytes.size);
    }
}

static bool in_categories(int32_t c, utf8proc_category_t first, utf8proc_category_t last)
{
    return within((int32_t)utf8proc_category(c), (int32_t)first, (int32_t)last);
}

bool is_whitespace(int32_t c)
{
    if (c < 0x80)
        return c == ' ' || within(c, '\t', '\r');
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeric(int32_t c)
{
    return c < 0x80 ? within(c, '0', '9') : in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_punctuation(int32_t c)
{
    if (c < 0x80)
        return within(c, '!', '~') && !within(c, '0', '9') && !within(c | 0x20, 'a', 'z');
    return in_categories(c, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_mark(int32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_nonspacing_mark(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_MN;
}

bool is_word_character(int32_t c)
{
    bool is_joiner = within(c, 0x200C, 0x200D);
    bool is_enclosed_letter = within(c, 0x24B6, 0x24E9) || within(c, 0x1F130, 0x1F149) ||
                              within(c, 0x1F150, 0x1F169) || within(c, 0x1F170, 0x1F189);
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(c) == UTF8PROC_CATEGORY_PC || is_joiner || is_enclosed_letter;
}

bool is_invisible(int32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_ideograph(int32_t c)
{
    return within(c, 0x3400, 0x4DBF) || within(c, 0x4E00, 0x9FFF) || within(c, 0xF900, 0xFAFF) ||
           within(c, 0x20000, 0x2A6DF) || within(c, 0x2A700, 0x2B81F) || within(c, 0x2B920, 0x2CEAF) ||
           within(c, 0x2F800, 0x2FA1F);
}

int to_lowercase(int32_t c, int32_t lower[2])
{
    lower[0] = utf8proc_tolower(c);
    lower[1] = 0x307; /* İ keeps its dot */
    return c == 0x130 ? 2 : 1;
}

enum { LONGEST_DECOMPOSITION = 18 };

static size_t decompose(int32_t c, bool is_compatible, int32_t parts[LONGEST_DECOMPOSITION])
{
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0);
    return (size_t)utf8proc_decompose_char(c, parts, LONGEST_DECOMPOSITION, options, NULL);
}

/* Only marks, and the vowels and finals of Hangul, join what is before them. U+11A7, just before the finals,
 * must start a segment: utf8proc 2.8 would drop it after a syllable. */
bool starts_segment(int32_t c)
{
    if (c < 0xA0)
        return true;
    int32_t parts[LONGEST_DECOMPOSITION];
    decompose(c, true, parts);
    return !is_mark(parts[0]) && !within(parts[0], 0x1161, 0x1175) && !within(parts[0], 0x11A8, 0x11C2);
}

static int combining_class(int32_t c)
{
    return utf8proc_get_property(c)->combining_class;
}

/* A stable merge sort, where utf8proc's own would take quadratic time. */
static void sort_marks(int32_t *marks, size_t count, int32_t *spare)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_marks(marks, half, spare);
    sort_marks(marks + half, count - half, spare);
    if (combining_class(marks[half - 1]) <= combining_class(marks[half]))
        return;
    memcpy(spare, marks, half * sizeof *marks);
    for (size_t left = 0, right = half; left < half; marks++, count--, right--) {
        bool takes_right = right < count && combining_class(marks[right]) < combining_class(spare[left]);
        *marks = takes_right ? marks[right++] : spare[left++];
    }
}

static void order_canonically(int32_t *characters, size_t count, int32_t *spare)
{
    for (size_t begin = 0, end = 0; begin < count; begin = ++end) {
        while (end < count && combining_class(characters[end]))
            end++;
        sort_marks(characters + begin, end - begin, spare);
    }
}

void append_normalized(Text *text, Slice segment, NormalForm form)
{
    int32_t room[8 * LONGEST_DECOMPOSITION], *characters = room;
    size_t count = 0;
    for (size_t at = 0; at < segment.size;)
        count += decompose(utf8_next(segment.bytes, &at), form.is_compatible, room);
    if (2 * count + LONGEST_DECOMPOSITION > COUNT_OF(room))
        characters = allocate(2 * count + LONGEST_DECOMPOSITION, sizeof *characters);
    for (size_t at = 0, k = 0; at < segment.size;)
        k += decompose(utf8_next(segment.bytes, &at), form.is_compatible, characters + k);
    order_canonically(characters, count, characters + count);
    if (form.is_composed)
        count = (size_t)utf8proc_normalize_utf32(characters, (utf8proc_ssize_t)count,
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t k = 0; k < count; k++)
        utf8_append(text, characters[k]);
    if (characters != room)
        free(characters);
}

/* Bytes 0 … 32, 127 … 160 and 173 are not printable, and stand in that order from U+0100 on. */
int32_t byte_to_character(uint8_t byte)
{
    if (byte <= 32)
        return 0x100 + byte;
    if (within(byte, 127, 160))
        return 0x121 + byte - 127;
    return byte == 173 ? 0x143 : byte;
}

int character_to_byte(int32_t c)
{
    int byte = c < 0x100 ? c : c < 0x121 ? c - 0x100 : c < 0x143 ? c - 0x121 + 127 : 173;
    return byte_to_character((uint8_t)byte) == c ? byte : NONE;
}
