/* The member `post_processor`: the tokens around a sequence, or a pair. */
#pragma once

#include "base/vec.h"
#include "text/tokenizer/loader.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    int sequence; /* 0 or 1; NONE for the token `id` */
    int32_t id, type;
} TemplateItem;

typedef VEC(TemplateItem) WrapTemplate;

typedef struct {
    WrapTemplate single, pair;
} PostProcessor;

PostProcessor load_post_processor(Loader *loader, const Json *json);
void post_process(const PostProcessor *processor, const Tokens *first, const Tokens *second, Tokens *tokens,
                  Tokens *types);
