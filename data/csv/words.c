#include "data/csv/words.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <utf8proc.h>

typedef enum { BETWEEN_WORDS, WITHIN_WORD, WHOLE_WORD } CharacterRole;

static CharacterRole role_of(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    /* Scripts of wide letters put no spaces between words, but for Hangul. */
    bool is_unspaced = category == UTF8PROC_CATEGORY_LO && utf8proc_charwidth(character) == 2 &&
                       (character < 0xAC00 || character > 0xD7A3);
    if (is_unspaced || category == UTF8PROC_CATEGORY_SO)
        return WHOLE_WORD;
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO ? WITHIN_WORD : BETWEEN_WORDS;
}

/* Moves past the character if it has this role. */
static bool take(const uint8_t **at, CharacterRole role)
{
    int32_t character;
    utf8proc_ssize_t size = utf8proc_iterate(*at, -1, &character);
    if (!**at || (size > 0 ? role_of(character) : BETWEEN_WORDS) != role)
        return false;
    *at += size > 0 ? size : 1;
    return true;
}

int64_t hash_words(const char *text, int64_t classes, int32_t *words, int64_t room)
{
    uint8_t *folded = utf8proc_NFKC_Casefold((const uint8_t *)text);
    int64_t count = 0;
    for (const uint8_t *at = folded ? folded : (const uint8_t *)text; *at;) {
        const uint8_t *start = at;
        if (take(&at, BETWEEN_WORDS))
            continue;
        if (!take(&at, WHOLE_WORD))
            while (take(&at, WITHIN_WORD))
                ;
        if (count < room)
            words[count] = (int32_t)(1 + libdeflate_crc32(0, start, (size_t)(at - start)) % (classes - 1));
        count++;
    }
    free(folded);
    return count;
}
