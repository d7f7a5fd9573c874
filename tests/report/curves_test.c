#include "report/curves.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "report/curves_axis.h"
#include "report/curves_series.h"
#include "tests/support/scratch.h"

#define REPLACED "\uFFFD"

/* A record with the loss, and one more value if it has a `name`. */
static void add(Curves *curves, const char *split, int64_t step, double loss, const char *name, double value)
{
    Json *record = json_new_object();
    json_put(record, "split", json_new_text(split));
    json_put(record, "step", json_new_int(step));
    json_put(record, "epoch", json_new_int(1));
    json_put(record, strcmp(split, "train") ? "samples" : "lr", json_new_number(0.125));
    json_put(record, "loss", json_new_number(loss));
    if (name)
        json_put(record, name, json_new_number(value));
    curves_add(curves, record);
    json_free(record);
}

static const char *draw_with_kept(Curves *curves, const char *title, int64_t kept_step)
{
    Text text = {0};
    curves_draw(curves, title, kept_step, &text);
    const char *svg = arena_string(test_arena(), text_string(&text));
    text_free(&text);
    curves_free(curves);
    cr_assert(!strstr(svg, "nan") && !strstr(svg, "inf"), "%s", svg);
    assert_contains(svg, "</svg>\n");
    return svg;
}

static const char *draw_and_free(Curves *curves, const char *title)
{
    return draw_with_kept(curves, title, NONE);
}

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

static int panel_count(const char *svg)
{
    return occurrences(svg, "translate(");
}

static const char *labels_of(PlotAxis axis)
{
    const char *labels = "";
    for (int k = 0; k < axis.tick_count; k++)
        labels = arena_printf(test_arena(), "%s%s%s", labels, k ? " " : "", axis.ticks[k].label.text);
    return labels;
}

Test(curves, draws_a_panel_for_each_name_with_its_final_values)
{
    Curves *curves = curves_new();
    add(curves, "train", 1, 2.5, "accuracy", 0.25);
    add(curves, "eval", 1, 2.25, "accuracy", 0.375);
    add(curves, "train", 2, 1.234, "accuracy", 0.5678);
    add(curves, "eval", 2, 1.432, "accuracy", 0.8765);
    add(curves, "eval", 1, 2.25, "accuracy", 0.375);
    const char *svg = draw_and_free(curves, "run");
    cr_assert_eq(panel_count(svg), 3);
    const char *in_order[] = {"2 steps · 1 epoch<", ">loss<",   ">1.234<", ">1.432<", ">accuracy<",
                              ">0.5678<",           ">0.8765<", ">lr<",    ">0.125<"};
    for (int k = 0; k < COUNT_OF(in_order); k++) {
        assert_contains(svg, in_order[k]);
        svg = strstr(svg, in_order[k]);
    }
}

Test(curves, drops_a_panel_only_if_it_always_equals_the_loss)
{
    for (int difference = 0; difference <= 1; difference++) {
        Curves *curves = curves_new();
        add(curves, "train", 1, 2, "cross_entropy", 2 + difference);
        add(curves, "train", 2, NAN, "cross_entropy", NAN);
        add(curves, "eval", 2, 1, "cross_entropy", 1);
        const char *svg = draw_and_free(curves, "run");
        cr_assert_eq(panel_count(svg), 2 + difference);
        assert_contains(svg, difference ? ">cross_entropy<" : ">= cross_entropy<");
    }
}

Test(curves, draws_no_record_and_one_record)
{
    assert_contains(draw_and_free(curves_new(), "run"), "no records yet");
    Curves *curves = curves_new();
    add(curves, "train", 1, 2, NULL, 0);
    cr_assert_eq(occurrences(draw_and_free(curves, "run"), "<circle"), 2);
}

Test(curves, marks_what_is_not_finite_and_draws_any_range)
{
    const double values[] = {NAN, 0, 5e-324, 1e-30, 1, -1, 1e30, 1.7e308, -1.7e308};
    for (int first = 0; first < COUNT_OF(values); first++) {
        for (int second = 0; second < COUNT_OF(values); second++) {
            Curves *curves = curves_new();
            for (int step = 1; step <= 50; step++)
                add(curves, "train", step, values[step % 2 ? first : second], NULL, 0);
            const char *svg = draw_and_free(curves, "run");
            cr_assert_eq(occurrences(svg, "<title>not finite"), !first || !second);
        }
    }
}

Test(curves, escapes_titles_and_names)
{
    Curves *curves = curves_new();
    add(curves, "train", 1, 2, "a<b\n", 1);
    const char *svg = draw_and_free(curves, "<&\"> é😀 \x01 \xFF \xC0\x80 \xED\xA0\x80 \xEF\xBF\xBF \xE2\x82");
    assert_contains(svg, ">a&lt;b" REPLACED "<");
    assert_contains(svg, ">&lt;&amp;&quot;&gt; é😀 " REPLACED " " REPLACED " " REPLACED);
    for (const char *byte = "\x01\xFF\xC0\xED\xE2"; *byte; byte++)
        cr_assert_null(strchr(svg, *byte));
    cr_assert_null(strstr(svg, "\xEF\xBF\xBF"));
}

Test(curves, cuts_long_text_between_characters)
{
    const char *title = "";
    for (int k = 0; k < 200; k++)
        title = arena_printf(test_arena(), "%sé", title);
    assert_contains(draw_and_free(curves_new(), title), "éé…<");
}

Test(curves, smooths_a_long_noisy_run_into_a_small_file)
{
    Curves *curves = curves_new();
    for (int step = 1; step <= 50000; step++)
        add(curves, "train", step, 5 + 0.02 * random_normal(1, step), NULL, 0);
    const char *svg = draw_and_free(curves, "run");
    assert_contains(svg, ">≈ 5<");
    cr_assert_lt(strlen(svg), 30000);
}

Test(curves, thinning_keeps_means_and_the_last_value)
{
    Series series = {0};
    for (int step = 1; step <= 3000001; step++)
        series_add(&series, step, 2.0 * step);
    cr_assert(series.count > SERIES_CAPACITY / 2 && series.count <= SERIES_CAPACITY);
    int64_t before = 0;
    for (const SeriesPoint *point = series.points; point < series.points + series.count; point++) {
        cr_assert_float_eq(point->value, (double)(2 * before + point->records + 1), 1e-3);
        cr_assert_float_eq(point->step, point->value / 2, 1e-3);
        before += point->records;
    }
    cr_assert(before == 3000001 && series.last == 6000002);
    cr_assert_not(series_is_noisy(&series));
}

Test(curves, labels_ticks_with_round_numbers)
{
    cr_assert_str_eq(labels_of(axis_for_steps(1)), "0 1");
    cr_assert_str_eq(labels_of(axis_for_steps(4680)), "0 1000 2000 3000 4000");
    cr_assert_str_eq(labels_of(axis_for_steps(23400)), "0 5k 10k 15k 20k");
    cr_assert_str_eq(labels_of(axis_for_steps(2000000)), "0 0.5M 1M 1.5M 2M");
    cr_assert_str_eq(labels_of(axis_for_values((double[]){0.11, 0.8, 0.93}, 3)), "0.0 0.2 0.4 0.6 0.8 1.0");
    cr_assert_str_eq(labels_of(axis_for_values((double[]){3, 3}, 2)), "2.5 3.0 3.5");
    cr_assert_str_eq(labels_of(axis_for_values((double[]){2.3, 0.2, 0.09}, 3)), "0.1 0.2 0.5 1 2");
    cr_assert_str_eq(labels_of(axis_for_values((double[]){1e-6, 1, 1e6}, 3)),
                     "1e-6 0.0001 0.01 1 100 1e4 1e6");
}

Test(curves, marks_the_kept_step_and_gives_its_evaluation)
{
    for (int kept = 20; kept <= 25; kept += 5) {
        Curves *curves = curves_new();
        for (int step = 10; step <= 40; step += 10)
            add(curves, "eval", step, step == 20 ? 0.4321 : 1, NULL, 0);
        const char *svg = draw_with_kept(curves, "run", kept);
        assert_contains(svg, label_printf("weights kept: step %d<", kept).text);
        cr_expect_eq(occurrences(svg, "stroke-dasharray"), 1);
        cr_expect_eq(occurrences(svg, ">0.4321<"), kept == 20, "only an evaluated step has a value");
    }
}
