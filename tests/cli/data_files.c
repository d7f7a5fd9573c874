#include "tests/cli/data_files.h"

#include "base/random.h"
#include "base/text.h"
#include "data/dates/calendar.h"
#include "tests/support/pictures.h"
#include "tests/support/scratch.h"

void write_penguins(const char *name, int rows, bool has_labels)
{
    static const char *const species[] = {"Adelie", "Chinstrap", "Gentoo"}, *const sexes[] = {"male",
                                                                                              "female", "NA"};
    Text text = {0};
    text_printf(&text, "%s,island,bill_length_mm,body_mass_g,sex\n", has_labels ? "species" : "id");
    for (int row = 0; row < rows; row++) {
        int kind = row % 3;
        text_printf(&text, "%s,%s,%s,%.0f,%s\n",
                    has_labels ? species[kind] : label_printf("bird %d", row).text,
                    row % 2 ? "Dream" : "Biscoe",
                    row == 7 ? "" : label_printf("%.1f", 35 + 8 * kind + random_normal(1, row)).text,
                    3000 + 1000 * kind + 50 * random_normal(2, row), sexes[row % 7 % 3]);
    }
    scratch_text(name, text_string(&text));
    text_free(&text);
}

void write_sales(const char *name, int days, int planned_days)
{
    static const char *const shops[] = {"harbour", "market", "station"};
    int64_t first_day = days_from_calendar((CalendarDay){2024, 1, 1});
    Text text = {0};
    text_printf(&text, "date,shop,promotion,sales\n");
    for (int row = 0; row < days * COUNT_OF(shops); row++) {
        int day = row / COUNT_OF(shops), shop = row % COUNT_OF(shops),
            promotion = random_uniform(1, row) < 0.1F;
        double sales = (40 << 2 * shop) * (1 + day / 500.0) * (day % 7 > 4 ? 1.5 : 1) *
                       (1 + 0.3 * promotion) * (1 + 0.04 * random_normal(2, row));
        text_printf(&text, "%s,%s,%d,%s\n",
                    format_time((double)(first_day + day) * SECONDS_PER_DAY, TIME_IN_DAYS).text, shops[shop],
                    promotion, day < days - planned_days ? label_printf("%.0f", sales).text : "");
    }
    scratch_text(name, text_string(&text));
    text_free(&text);
}

static uint8_t reddish(int x, int y, int channel)
{
    return (uint8_t)((channel == 0 ? 180 : 20) + random_bits(channel, 100 * y + x) % 64);
}

static uint8_t bluish(int x, int y, int channel)
{
    return reddish(x, y, 2 - channel);
}

void write_photos(const char *folder, int count)
{
    for (int k = 0; k < count / 2; k++) {
        scratch_png(label_printf("%s/cat/%d.png", folder, k).text, 12 + k, 12, reddish);
        scratch_jpeg(label_printf("%s/dog/%d.jpg", folder, k).text, 12, 12 + k, bluish, 0);
    }
}

static int box_number;

static bool is_in_box(int x, int y)
{
    int left = box_number % 5, top = box_number % 7;
    return x >= left && x < left + 10 && y >= top && y < top + 9;
}

uint8_t box_colour(bool is_box, int channel)
{
    return is_box == (channel == 0) ? 220 : 40;
}

static uint8_t paint_box(int x, int y, int channel)
{
    return box_colour(is_in_box(x, y), channel);
}

static uint8_t paint_box_mask(int x, int y, int channel)
{
    return is_in_box(x, y) && channel == 1 ? 200 : 0;
}

void write_boxes(const char *photos, const char *masks, int count)
{
    for (box_number = 0; box_number < count; box_number++) {
        int width = box_number % 2 ? 20 : 16;
        scratch_jpeg(arena_printf(test_arena(), "%s/%d.jpg", photos, box_number), width, 16, paint_box, 0);
        scratch_png(arena_printf(test_arena(), "%s/%d_mask.png", masks, box_number), width, 16,
                    paint_box_mask);
    }
}
