/* Telling a text's encoding, and converting it to UTF-8. ICU does both, and is loaded only for text that is
 * not UTF-8. Failures name `path`. Any thread may call these. */
#pragma once

#include "base/file.h"

typedef enum { ENCODING_UTF8, ENCODING_UTF16_LE, ENCODING_UTF16_BE, ENCODING_WINDOWS_1252 } Encoding;

/* Of a mapped file, only a few pages are resident at a time. */
bool is_utf8(FileContent content);

/* Of UTF-8's, at the start of some bytes: 3 or 0. */
size_t byte_order_mark_size(const void *bytes, size_t size);

/* Valid UTF-8 is that. UTF-16 needs its byte-order mark, or two Latin characters among its first fifteen. All
 * else is Windows-1252: a guess among code pages is often wrong on a few names, and would change them. */
bool encoding_detect(FileContent content, const char *path, Encoding *encoding, Error *error);

/* `text` is on the heap; release it with file_release. A byte-order mark stays. A lone surrogate becomes
 * U+FFFD, an odd last byte of UTF-16 is dropped, and the bytes that Windows-1252 leaves undefined become C1
 * controls, as on Windows. */
bool encoding_to_utf8(FileContent content, Encoding encoding, const char *path, FileContent *text,
                      Error *error);
