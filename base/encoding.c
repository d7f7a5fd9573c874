#include "base/encoding.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unistr.h>

#include "base/lazy_library.h"

#define FUNCTIONS(X)                                                                                         \
    X(ucsdet_open)                                                                                           \
    X(ucsdet_setText)                                                                                        \
    X(ucsdet_detectAll)                                                                                      \
    X(ucsdet_getName) X(ucsdet_getConfidence) X(ucsdet_close) X(ucnv_open) X(ucnv_convertEx) X(ucnv_close)
LAZY_LIBRARY(icu, "libicui18n.so." U_ICU_VERSION_SHORT, FUNCTIONS);

enum { FIRST_TWO_UNITS = 4, DETECTED_BYTES = 4096, CHUNK_BYTES = 4 << 20, PIVOT_UNITS = 1024 };

/* ICU gives UTF-16 a confidence of 10, and 10 more for each Latin character at the start. */
enum { UTF16_CONFIDENCE = 30 };

static const char *const icu_names[] = {
    [ENCODING_UTF8] = "UTF-8",
    [ENCODING_UTF16_LE] = "UTF-16LE",
    [ENCODING_UTF16_BE] = "UTF-16BE",
    [ENCODING_WINDOWS_1252] = "windows-1252",
};

static bool load_icu(const char *path, Error *error)
{
    return lazy_library_load(&icu_library) ||
           fail(error, STATUS_DEVICE,
                "%s is not UTF-8, so it needs the library %s, which cannot be loaded (%s); install it, or "
                "save the text as UTF-8",
                path, icu_library.soname, dlerror());
}

static bool lack_memory(const char *path, Error *error)
{
    return fail(error, STATUS_DEVICE, "not enough memory to convert %s; save it as UTF-8", path);
}

static void release_chunk(FileContent content, const void *chunk, size_t size)
{
    if (content.mapping)
        mapping_release_pages(chunk, (const char *)chunk + size);
}

size_t byte_order_mark_size(const void *bytes, size_t size)
{
    return size >= 3 && !memcmp(bytes, "\xEF\xBB\xBF", 3) ? 3 : 0;
}

bool is_utf8(FileContent content)
{
    for (size_t done = 0; done < content.size;) {
        const uint8_t *chunk = content.bytes + done;
        size_t size = min_i64(content.size - done, CHUNK_BYTES);
        const uint8_t *invalid = u8_check(chunk, size);
        if (invalid == chunk)
            return false;
        /* The chunk's end may have cut a character, so the next starts there. */
        done += invalid ? (size_t)(invalid - chunk) : size;
        release_chunk(content, chunk, size);
    }
    return true;
}

/* Sets `encoding` only if ICU finds UTF-16. */
static bool detect_utf16(const uint8_t *bytes, size_t size, Encoding *encoding)
{
    UErrorCode status = U_ZERO_ERROR;
    UCharsetDetector *detector = icu.ucsdet_open(&status);
    icu.ucsdet_setText(detector, (const char *)bytes, (int32_t)size, &status);
    int32_t count = 0;
    const UCharsetMatch **matches = icu.ucsdet_detectAll(detector, &count, &status);
    /* The likeliest match is the first, so it is applied last. */
    for (int k = count - 1; k >= 0; k--)
        for (Encoding order = ENCODING_UTF16_LE; order <= ENCODING_UTF16_BE; order++)
            if (!strcmp(icu.ucsdet_getName(matches[k], &status), icu_names[order]) &&
                icu.ucsdet_getConfidence(matches[k], &status) >= UTF16_CONFIDENCE)
                *encoding = order;
    icu.ucsdet_close(detector);
    return status != U_MEMORY_ALLOCATION_ERROR;
}

bool encoding_detect(FileContent content, const char *path, Encoding *encoding, Error *error)
{
    *encoding = is_utf8(content) ? ENCODING_UTF8 : ENCODING_WINDOWS_1252;
    /* ASCII in UTF-16 is valid UTF-8 too, but for its zeros. */
    size_t size = min_i64(content.size, DETECTED_BYTES);
    if (!size || (*encoding == ENCODING_UTF8 && !memchr(content.bytes, 0, size)))
        return true;
    if (!load_icu(path, error))
        return false;
    /* The very start has the last word. It holds the mark, and further on a CJK character such as U+3000
     * looks Latin in the other byte order. */
    bool ok = detect_utf16(content.bytes, size, encoding) &&
              detect_utf16(content.bytes, min_i64(size, FIRST_TWO_UNITS), encoding);
    return ok || lack_memory(path, error);
}

/* In chunks, since ICU takes at most 2 GiB in a call. False if memory runs out. */
static bool convert_chunks(UConverter *from, UConverter *to, FileContent content, FileContent *text)
{
    UChar pivot[PIVOT_UNITS], *pivot_source = pivot, *pivot_target = pivot;
    UErrorCode status = U_ZERO_ERROR;
    size_t done = 0;
    do {
        size_t size = min_i64(content.size - done, CHUNK_BYTES);
        size_t room = 3 * (size + PIVOT_UNITS); /* a byte, or a unit of the pivot, gives at most three */
        char *bytes = realloc((void *)text->bytes, text->size + room);
        if (!bytes)
            return false;
        const char *source = (const char *)content.bytes + done;
        char *target = bytes + text->size;
        done += size;
        icu.ucnv_convertEx(to, from, &target, target + room, &source, source + size, pivot, &pivot_source,
                           &pivot_target, pivot + PIVOT_UNITS, false, (UBool)(done == content.size), &status);
        *text = (FileContent){.bytes = (const uint8_t *)bytes, .size = (size_t)(target - bytes)};
        release_chunk(content, content.bytes + done - size, size);
    } while (done < content.size && U_SUCCESS(status));
    return U_SUCCESS(status);
}

bool encoding_to_utf8(FileContent content, Encoding encoding, const char *path, FileContent *text,
                      Error *error)
{
    *text = (FileContent){0};
    if (!load_icu(path, error))
        return false;
    if (encoding == ENCODING_UTF16_LE || encoding == ENCODING_UTF16_BE)
        content.size -= content.size % 2;
    UErrorCode status = U_ZERO_ERROR;
    UConverter *from = icu.ucnv_open(icu_names[encoding], &status);
    UConverter *to = icu.ucnv_open(icu_names[ENCODING_UTF8], &status);
    bool ok = U_SUCCESS(status) && convert_chunks(from, to, content, text);
    icu.ucnv_close(from);
    icu.ucnv_close(to);
    if (ok)
        return true;
    file_release(text);
    return lack_memory(path, error);
}
