#include "text/tokenizer/regex.h"

#include <dlfcn.h>
#include <oniguruma.h>
#include <pthread.h>
#include <time.h>

#include "base/lazy_library.h"

#define ONIG_FUNCTIONS(X)                                                                                    \
    X(onig_initialize)                                                                                       \
    X(onig_new)                                                                                              \
    X(onig_free)                                                                                             \
    X(onig_match_with_param)                                                                                 \
    X(onig_error_code_to_str)                                                                                \
    X(onig_new_match_param)                                                                                  \
    X(onig_free_match_param)                                                                                 \
    X(onig_set_retry_limit_in_match_of_match_param)                                                          \
    X(onig_set_match_stack_limit_size_of_match_param) X(OnigEncodingUTF8) X(OnigSyntaxOniguruma)
LAZY_LIBRARY(onig, "libonig.so.5", ONIG_FUNCTIONS);

/* The limit on retries ends one attempt that takes exponential time. Oniguruma cannot count over many
 * attempts, so the clock ends those that take quadratic time together. Real patterns stay far below
 * both. */
enum {
    BASE_RETRIES = 1000000,
    RETRIES_PER_BYTE = 32,
    WORK_BETWEEN_CHECKS = 1 << 29,
    STACK_ENTRIES = 1 << 26, /* a repetition takes one for each character */
    LONGEST_SOURCE = 1 << 14,
};
static const double base_seconds = 2, seconds_per_byte = 2e-5;

struct Regex {
    OnigRegex program;
    const char *source;
    Regex *next;
};

static void initialize(void)
{
    onig.onig_initialize((OnigEncoding[]){onig.OnigEncodingUTF8}, 1);
}

static bool load_oniguruma(Loader *loader)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (lazy_library_load(&onig_library))
        return pthread_once(&once, initialize) == 0;
    loader_fail(loader, "its pattern needs the library %s, which cannot be loaded (%s); install Oniguruma",
                onig_library.soname, dlerror());
    loader->error->status = STATUS_DEVICE;
    return false;
}

/* regex_find makes one attempt at a time, which cannot honour \G and \K. */
static void refuse_constructs(Loader *loader, Slice source)
{
    for (size_t k = 0; k + 1 < source.size; k++) {
        const char pair[] = {source.bytes[k], source.bytes[k + 1], '\0'};
        if (pair[0] == '\\' && (pair[1] == 'G' || pair[1] == 'K'))
            loader_refuse(loader, "pattern's escape", pair);
        k += pair[0] == '\\';
    }
    if (source.size > LONGEST_SOURCE)
        loader_fail(loader, "a pattern is longer than %d bytes, which is the limit", LONGEST_SOURCE);
}

const Regex *regex_compile(Loader *loader, Slice source)
{
    refuse_constructs(loader, source);
    if (loader->has_failed || !load_oniguruma(loader))
        return NULL;
    Regex *regex = arena_new(loader->arena, Regex, 1);
    regex->source = arena_copy(loader->arena, source.bytes, source.size);
    const OnigUChar *begin = (const OnigUChar *)regex->source;
    OnigErrorInfo info;
    int status = onig.onig_new(&regex->program, begin, begin + source.size, ONIG_OPTION_NONE,
                               onig.OnigEncodingUTF8, onig.OnigSyntaxOniguruma, &info);
    if (status != ONIG_NORMAL) {
        OnigUChar reason[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig.onig_error_code_to_str(reason, status, &info);
        loader_fail(loader, "the pattern '%s' is not valid: %s", regex->source, (const char *)reason);
        return NULL;
    }
    regex->next = *loader->regexes;
    *loader->regexes = regex;
    return regex;
}

void regexes_free(Regex *list)
{
    for (; list; list = list->next)
        onig.onig_free(list->program);
}

void matcher_start(Matcher *matcher, size_t size)
{
    *matcher = (Matcher){matcher->limits, .allowance = base_seconds + seconds_per_byte * (double)size};
}

bool matcher_check(const Matcher *matcher, Error *error)
{
    return !matcher->culprit ||
           fail(error, STATUS_FILE,
                "the tokenizer's pattern '%s' passes its limit on time or memory in this text; break up the "
                "text's longest runs of like characters, or mend the pattern",
                matcher->culprit->source);
}

void matcher_free(Matcher *matcher)
{
    if (matcher->limits)
        onig.onig_free_match_param(matcher->limits);
}

/* Reads the clock only when the attempts since the last reading might have taken seconds. */
static bool has_time(Matcher *matcher, size_t most_work)
{
    matcher->unchecked_work += most_work;
    if (matcher->unchecked_work < WORK_BETWEEN_CHECKS)
        return true;
    matcher->unchecked_work = 0;
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (matcher->deadline == 0)
        matcher->deadline = now + matcher->allowance;
    return now < matcher->deadline;
}

bool regex_find(const Regex *regex, Matcher *matcher, Slice text, size_t from, ByteRange *match)
{
    if (!matcher->limits) {
        if (!(matcher->limits = onig.onig_new_match_param()))
            out_of_memory(0);
        onig.onig_set_match_stack_limit_size_of_match_param(matcher->limits, STACK_ENTRIES);
    }
    size_t rest = text.size - from;
    onig.onig_set_retry_limit_in_match_of_match_param(matcher->limits,
                                                      BASE_RETRIES + RETRIES_PER_BYTE * rest);
    const OnigUChar *bytes = (const OnigUChar *)text.bytes;
    for (size_t at = from; !matcher->culprit; utf8_next(text.bytes, &at)) {
        int size = onig.onig_match_with_param(regex->program, bytes, bytes + text.size, bytes + at, NULL,
                                              ONIG_OPTION_NONE, matcher->limits);
        if (size < ONIG_MISMATCH || !has_time(matcher, BASE_RETRIES + rest)) {
            matcher->culprit = regex;
        } else if (size != ONIG_MISMATCH) {
            *match = (ByteRange){at, at + (size_t)size};
            return true;
        }
        if (at == text.size)
            break;
    }
    return false;
}
