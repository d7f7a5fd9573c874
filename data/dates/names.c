#include "data/dates/names.h"

#include <string.h>
#include <strings.h>

enum { SHORTEST_NAME = 3 };

bool date_word_is(DateWord word, const char *lower_case)
{
    return strlen(lower_case) == word.size && !strncasecmp(word.text, lower_case, word.size);
}

/* A space follows each name. */
static bool starts_one_of(DateWord word, const char *names)
{
    for (const char *name = names; *name; name = strchr(name, ' ') + 1)
        if ((*word.text | ' ') == *name && !strncasecmp(word.text, name, word.size))
            return true;
    return false;
}

/* A word that starts the names of two, as the French "jui" does, names neither. */
static int find_name(DateWord word, const char *const *lists, int count)
{
    int found = NONE;
    for (int k = 0; word.size >= SHORTEST_NAME && k < count; k++) {
        if (!starts_one_of(word, lists[k]))
            continue;
        if (found != NONE)
            return NONE;
        found = k;
    }
    return found;
}

int month_named(DateWord word)
{
    /* English, German, French, Spanish, Italian, Portuguese and Dutch, as spreadsheets write them there. */
    static const char *const months[] = {
        "january jänner janvier enero gennaio janeiro januari ",
        "february février fevrier febrero febbraio fevereiro februari ",
        "march märz mrz mars marzo março maart mrt ",
        "april avril abril aprile ",
        "mayo maio maggio mei ",
        "june juni juin junio giugno junho ",
        "july juli juillet julio luglio julho ",
        "augustus août aout agosto ",
        "september septembre septiembre settembre setembro ",
        "october oktober octobre octubre ottobre outubro ",
        "november novembre noviembre novembro ",
        "december dezember décembre decembre diciembre dicembre dezembro ",
    };
    int index = find_name(word, months, COUNT_OF(months));
    return index == NONE ? NONE : index + 1;
}

int weekday_named(DateWord word)
{
    static const char *const weekdays[] = {
        "monday montag ",  "tuesday dienstag ", "wednesday weds mittwoch ", "thursday donnerstag ",
        "friday freitag ", "saturday samstag ", "sunday sonntag "};
    return find_name(word, weekdays, COUNT_OF(weekdays));
}

bool zone_named(DateWord word, int *offset)
{
    static const struct {
        const char *name;
        int hours;
    } zones[] = {{"z", 0},    {"utc", 0},  {"gmt", 0},  {"wet", 0}, {"west", 1}, {"cet", 1},
                 {"cest", 2}, {"eet", 2},  {"eest", 3}, {"jst", 9}, {"edt", -4}, {"est", -5},
                 {"mdt", -6}, {"mst", -7}, {"pdt", -7}, {"pst", -8}};
    for (int k = 0; k < COUNT_OF(zones); k++) {
        if (date_word_is(word, zones[k].name)) {
            *offset = 3600 * zones[k].hours;
            return true;
        }
    }
    return false;
}
