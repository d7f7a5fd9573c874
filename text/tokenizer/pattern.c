#include "text/tokenizer/pattern.h"

#include <string.h>

#include "text/tokenizer/outline.h"

Pattern regex_pattern(Loader *loader, Slice source)
{
    const Regex *regex = regex_compile(loader, source);
    return (Pattern){.regex = regex, .outline = regex ? outline_make(loader, source) : NULL};
}

Pattern load_pattern(Loader *loader, const Json *component)
{
    const Json *pattern = json_member(component, "pattern");
    if (json_member(pattern, "Regex"))
        return regex_pattern(loader, load_text(loader, pattern, "Regex", NULL));
    Slice text = load_text(loader, pattern, "String", NULL);
    return text.size ? (Pattern){.text = text} : regex_pattern(loader, text);
}

static bool find_in_class(CharacterClass *class, Slice text, size_t from, ByteRange *match)
{
    for (size_t at = from; at < text.size;) {
        size_t begin = at;
        if (class(utf8_next(text.bytes, &at))) {
            *match = (ByteRange){begin, at};
            return true;
        }
    }
    return false;
}

static bool find(const Search *search, ByteRange *match)
{
    const Pattern *pattern = search->pattern;
    Slice text = search->text;
    if (pattern->class)
        return find_in_class(pattern->class, text, search->at, match);
    if (pattern->regex)
        return regex_find(pattern->regex, search->matcher, text, search->at, match);
    const char *found =
        memmem(text.bytes + search->at, text.size - search->at, pattern->text.bytes, pattern->text.size);
    if (found)
        *match = (ByteRange){(size_t)(found - text.bytes), (size_t)(found - text.bytes) + pattern->text.size};
    return found != NULL;
}

bool search_next(Search *search, ByteRange *match)
{
    if (search->at == search->text.size || !find(search, match))
        return false;
    if (search->has_matched && match->end == search->at) {
        utf8_next(search->text.bytes, &search->at);
        if (!find(search, match))
            return false;
    }
    search->at = match->end;
    search->has_matched = true;
    return true;
}
