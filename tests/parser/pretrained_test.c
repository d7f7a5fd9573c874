/* The key `pretrained`. */
#include <string.h>

#include "parser/resolved.h"
#include "tests/parser/models.h"

static Pretrained read_key(const char *value, OverrideVec overrides)
{
    return good_model_with(framed(SMALL_MODEL "pretrained: @", value), overrides).model->pretrained;
}

static const Model *read_beside_folder(const char *value)
{
    scratch_text("models/owner/tiny/config.json", "{}");
    Reading reading = read_model_file(
        scratch_text("models/m.yaml", framed(SMALL_MODEL "pretrained: @", value)), NO_OVERRIDES);
    cr_assert(reading.net, "%s", reading.error);
    return reading.model;
}

Test(pretrained, is_a_name_or_a_mapping)
{
    cr_assert_null(good_model(SMALL_MODEL).model->pretrained.source);
    Pretrained name = read_key("owner/model", NO_OVERRIDES);
    cr_assert(!name.is_folder && !name.revision && !name.reinit.count);
    cr_assert_str_eq(name.source, "owner/model");
    Pretrained whole = read_key("{from: owner/model, revision: v2, reinit: [fc]}", NO_OVERRIDES);
    cr_assert_str_eq(whole.revision, "v2");
    cr_assert_str_eq(whole.reinit.items[0].text, "fc");
}

Test(pretrained, a_folder_starts_from_the_model_file_and_comes_before_a_name)
{
    Pretrained found = read_beside_folder("owner/tiny")->pretrained;
    cr_assert(found.is_folder);
    cr_assert_str_eq(found.source, scratch_path("models/owner/tiny"));
    cr_assert(!read_beside_folder("owner/other")->pretrained.is_folder);
    cr_assert(read_beside_folder("./owner/other")->pretrained.is_folder);
}

Test(pretrained, flags_set_all_of_it_or_a_part)
{
    cr_assert_str_eq(read_key("a/b", OVERRIDES(SET("pretrained=c/d"))).source, "c/d");
    Pretrained part = read_key("a/b", OVERRIDES(SET("pretrained.revision=v2")));
    cr_assert_str_eq(part.source, "a/b");
    cr_assert_str_eq(part.revision, "v2");
    const Model *model =
        good_model_with(SMALL_MODEL "vars: {pretrained: a/b}\npretrained: {from: $pretrained, reinit: fc}",
                        OVERRIDES(SET("pretrained=c/d"), SET("train={batch_size: 3}")))
            .model;
    cr_assert_str_eq(model->pretrained.source, "c/d");
    cr_assert(model->pretrained.reinit.count == 1 && model->recipe.batch_size == 3);
}

Test(pretrained, mistakes_are_named)
{
    static const Case cases[] = {
        {"{reinit: fc}", "'pretrained' needs 'from'"},
        {"{form: a/b}", "did you mean 'from'?"},
        {"{from: ./folder, revision: v2}", "only a model on the hub has revisions"},
        {"{from: a/b, reinit: fcc}",
         "the pattern 'fcc' of 'reinit' matches no parameter; did you mean 'fc'?"},
        {"''", "is empty"},
    };
    check_errors(SMALL_MODEL "pretrained: @", cases, COUNT_OF(cases));
}

Test(pretrained, the_resolved_model_has_it_and_the_recorded_net_does_not)
{
    Error error;
    Text resolved = {0}, net = {0};
    Model *model = (Model *)read_beside_folder("{from: owner/tiny, reinit: fc}");
    cr_assert(model_write_resolved(model, (ResolvedPlacement){.ranks = 1}, &resolved, &error));
    cr_assert(model_write_net(model, &net, &error));
    cr_assert_null(strstr(text_string(&net), "tiny"));
    Pretrained again = good_model(text_string(&resolved)).model->pretrained;
    assert_contains(again.source, "/models/owner/tiny");
    cr_assert(*again.source == '/' && again.reinit.count == 1);
    text_free(&resolved);
    text_free(&net);
}
