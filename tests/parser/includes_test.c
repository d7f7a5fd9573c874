/* Including the shipped blocks by name. Tests start in the repository's root. */
#include <glob.h>
#include <string.h>

#include "parser/resolved.h"
#include "parser/shipped.h"
#include "tests/parser/models.h"

static const char frame[] = "inputs: {x: {shape: [2, 4, 4]}}\n"
                            "net: [{op: shortcut, name: s, channels: 3, stride: 2}]\n"
                            "include: @";

static Reading read_including(const char *files, OverrideVec overrides)
{
    return read_model_file(scratch_text("main.yaml", framed(frame, files)), overrides);
}

static const char *nodes_including(const char *files, OverrideVec overrides)
{
    Reading reading = read_including(files, overrides);
    cr_assert(reading.net, "%s", reading.error);
    return describe_nodes(reading.net);
}

#define SHIPPED_NODES "s.0(x)[3, 2, 2] s.1(s.0)[3, 2, 2]"

Test(shipped, are_the_files_of_configs_and_go_together)
{
    ShippedFileVec files = shipped_files(test_arena());
    glob_t found;
    cr_assert(!glob("configs/blocks/*.yaml", 0, NULL, &found));
    cr_assert_eq(files.count, (int)found.gl_pathc);
    globfree(&found);
    const char *names = "resnet";
    vec_each (const ShippedFile, file, files) {
        cr_assert_str_eq(file->text,
                         read_whole(arena_printf(test_arena(), "configs/blocks/%s.yaml", file->name), NULL));
        names = arena_printf(test_arena(), "%s, %s", names, file->name);
    }
    cr_assert_str_eq(nodes_including(arena_printf(test_arena(), "[%s]", names), NO_OVERRIDES), SHIPPED_NODES);
}

Test(shipped, give_way_to_a_file_but_not_to_a_folder)
{
    scratch_text("resnet/weights", "");
    scratch_text("resnet.yaml", "blocks: {shortcut: {args: {channels: 0, stride: 0}, net: tanh}}");
    cr_assert_str_eq(nodes_including("resnet", NO_OVERRIDES), SHIPPED_NODES);
    cr_assert_str_eq(nodes_including("resnet.yaml", NO_OVERRIDES), "s.tanh(x)[2, 4, 4]");
    scratch_text("gpt", "blocks: {shortcut: {args: {channels: 0, stride: 0}, net: relu}}");
    cr_assert_str_eq(nodes_including("gpt", NO_OVERRIDES), "s.relu(x)[2, 4, 4]");
}

Test(shipped, are_read_once_beside_a_copy)
{
    scratch_text("copy.yaml", read_whole("configs/blocks/resnet.yaml", NULL));
    cr_assert_str_eq(nodes_including("[copy.yaml, resnet, copy.yaml]", NO_OVERRIDES), SHIPPED_NODES);
}

Test(shipped, errors_name_the_nearest_or_point_inside)
{
    static const Case cases[] = {
        {"restnet", "main.yaml:3:10: dfrun comes with no blocks called 'restnet'"},
        {"restnet", "; did you mean 'resnet'?"},
        {"absent", " gpt, "},
        {"blocks/resnet.yaml", "write just 'resnet'"},
        {"resnet\nblocks: {basic: {net: relu}}",
         "defined twice, first at <dfrun>/configs/blocks/resnet.yaml:"},
    };
    for (int k = 0; k < COUNT_OF(cases); k++)
        assert_contains(read_including(cases[k].text, NO_OVERRIDES).error, cases[k].expected);
    const char *error = read_including("resnet", OVERRIDES(SET("inputs.x.shape=[4]"))).error;
    cr_assert(strstr(error, "<dfrun>/configs/blocks/resnet.yaml:") == error, "%s", error);
    assert_contains(error, "out_channels: $channels");
    assert_contains(error, "in block 'shortcut', called as 's' at ");
}

Test(includes, take_overrides_and_are_written_into_the_resolved_model)
{
    scratch_text("mine.yaml", "include: resnet\nblocks: {own: {net: [relu]}}");
    OverrideVec overrides = OVERRIDES(SET("blocks.shortcut.net.0.stride=1"), SET("blocks.shortcut.net.1=own"),
                                      SET("blocks.own.net.relu.op=new"), SET("blocks.new.net=tanh"));
    static const char expected[] = "s.0(x)[3, 4, 4] s.own.new.tanh(s.0)[3, 4, 4]";
    cr_assert_str_eq(nodes_including("mine.yaml", overrides), expected);

    Text text = {0};
    Error error;
    cr_assert(model_write_resolved((Model *)read_including("mine.yaml", overrides).model,
                                   (ResolvedPlacement){0}, &text, &error));
    cr_assert_null(strstr(text_string(&text), "include"));
    cr_assert_str_eq(describe_nodes(good_model(text_string(&text)).net), expected);
    text_free(&text);
    assert_contains(read_including("resnet", OVERRIDES(SET("blocks.basik.net.bn1.eps=1"))).error,
                    "no block 'basik'; did you mean 'basic'?");
}
