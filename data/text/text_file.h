/* Files of text that go through a tokenizer. All of these block, and fail with STATUS_FILE. */
#pragma once

#include "base/file.h"
#include "data/text/spool.h"
#include "text/tokenizer/tokenizer.h"

/* Unpacks gzip, and converts UTF-16. All else is taken for UTF-8, and is checked by whoever reads it: a guess
 * at a code page would let one damaged byte change every accent of the file. */
bool text_file_read(const char *path, FileContent *content, Error *error);

/* How many threads should tokenize. */
int tokenizing_threads(void);

/* The ids of the whole file, as one sequence. It finishes the spool, whose `path` names the file. */
bool text_file_tokenize(const Tokenizer *tokenizer, const Notes *notes, TokenSpool *spool, Error *error);
