#include "bench/reported.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

static double sum(double a, double b)
{
    return a + b;
}

static const struct rule {
    const char *name;
    double (*combine)(double a, double b);
} rules[] = {
    {"files", sum},
    {"groups", sum},
    {"bytes_per_second", sum},
    {"requests_per_second", sum},
    {"file_bytes", fmax},
    {"extent_bytes", fmin},
    {"slowest_write_seconds", fmax},
    {"percent_full", fmax},
    {"directory_groups", fmax},
};

static bool parse_line(const char *line, json_t *values)
{
    size_t length = strcspn(line, " \n");
    char *end;
    double value = strtod(line + length, &end);

    if (end == line + length || *end != '\n' || !isfinite(value))
        return false;
    for (const struct rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++) {
        if (strlen(rule->name) != length || strncmp(rule->name, line, length) != 0)
            continue;
        const json_t *earlier = json_object_get(values, rule->name);
        if (earlier)
            value = rule->combine(json_real_value(earlier), value);
        json_object_set_new(values, rule->name, json_real(value));
        return true;
    }
    return false;
}

int reported_parse(const struct shell *shells, size_t count, json_t *values)
{
    static const char mark[] = "figure ";

    for (const struct shell *shell = shells; shell < shells + count; shell++) {
        for (const char *line = shell->output, *end; (end = strchr(line, '\n')); line = end + 1) {
            if (strncmp(line, mark, strlen(mark)) == 0 && !parse_line(line + strlen(mark), values))
                return fail(-EINVAL, "%s: bad figure: '%.*s'", shell->name,
                            (int)MIN(end - line, 80), line);
        }
    }
    return 0;
}
