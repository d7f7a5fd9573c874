#include "base/encoding.h"

#include <criterion/criterion.h>
#include <link.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/scratch.h"

#define BYTES(literal) literal, sizeof(literal) - 1

static const char *decode(const void *bytes, size_t size)
{
    Error error;
    Encoding encoding;
    FileContent content, text;
    cr_assert(file_read(scratch_bytes("text", bytes, size), SIZE_MAX, &content, &error));
    cr_assert(encoding_detect(content, "text", &encoding, &error), "%s", error.message);
    cr_assert(encoding_to_utf8(content, encoding, "text", &text, &error), "%s", error.message);
    const char *result = arena_copy(test_arena(), text.bytes, text.size);
    file_release(&text);
    file_release(&content);
    return result;
}

Test(encoding, tells_utf16_with_or_without_a_mark_however_short)
{
    cr_expect_str_eq(decode(BYTES("a\0\n\0")), "a\n");
    cr_expect_str_eq(decode(BYTES("\0a\0\n")), "a\n");
    cr_expect_str_eq(decode(BYTES("x\0,\0\x1C\x04\x3E\x04\x41\x04\x3A\x04\x32\x04\x30\x04")), "x,Москва");
    cr_expect_str_eq(decode(BYTES("\xFF\xFE\x51\x7F")), "\uFEFF网");
    cr_expect_str_eq(decode(BYTES("\xFE\xFF\x7F\x51")), "\uFEFF网");
}

/* U+3000 in one byte order is the digit 0 in the other. */
Test(encoding, the_start_decides_the_byte_order)
{
#define SPACES "\u3000\u3000\u3000\u3000\u3000\u3000\u3000\u3000\u3000\u3000"
    static const uint16_t marked[] = u"\uFEFF" SPACES, unmarked[] = u"#1" SPACES;
    cr_expect_str_eq(decode(marked, sizeof marked - sizeof *marked), "\uFEFF" SPACES);
    cr_expect_str_eq(decode(unmarked, sizeof unmarked - sizeof *unmarked), "#1" SPACES);
}

Test(encoding, marks_a_lone_surrogate_and_drops_half_a_unit)
{
    cr_expect_str_eq(decode(BYTES("a\0b\0\x3D\xD8z\0\x01\xDEz\0\n")), "ab\uFFFDz\uFFFDz");
}

Test(encoding, keeps_the_bytes_that_windows_1252_leaves_undefined)
{
    cr_expect_str_eq(decode(BYTES("\x80\x81\x8D\x8F\x90\x9D\x9F")),
                     "€\xC2\x81\xC2\x8D\xC2\x8F\xC2\x90\xC2\x9DŸ");
}

Test(encoding, the_last_byte_of_a_large_text_decides)
{
    enum { SIZE = 9 << 20 };
    char *bytes = memset(arena_new(test_arena(), char, SIZE), 'a', SIZE);
    bytes[SIZE - 1] = '\xF1';
    cr_expect_str_eq(decode(bytes, SIZE) + SIZE - 2, "añ");
}

Test(encoding, characters_may_straddle_the_chunks)
{
    static const uint16_t units[] = u"😀";
    Text narrow = {0}, wide = {0};
    text_append(&narrow, BYTES("\uFEFF"));
    text_append(&wide, BYTES("\xFF\xFE"));
    while (wide.size < 9 << 20) {
        text_append(&narrow, BYTES("😀"));
        text_append(&wide, units, sizeof units - sizeof *units);
    }
    cr_expect(!strcmp(decode(narrow.bytes, narrow.size), narrow.bytes));
    cr_expect(!strcmp(decode(wide.bytes, wide.size), narrow.bytes));
    text_free(&narrow);
    text_free(&wide);
}

static int is_icu(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    (void)context;
    return strstr(library->dlpi_name, "libicui18n") != NULL;
}

Test(encoding, utf8_does_not_load_icu)
{
    Error error;
    Encoding encoding;
    cr_assert(encoding_detect((FileContent){(const uint8_t *)BYTES("größe")}, "text", &encoding, &error));
    cr_expect_eq(encoding, ENCODING_UTF8);
    cr_expect_not(dl_iterate_phdr(is_icu, NULL));
}
