#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "control/mounts.h"
#include "tools/shoalctl/command.h"
#include "tools/shoalctl/sample.h"

enum {
    FIGURE_COLUMN = 24
};

static void print_figure(const char *key, json_int_t value, int indent)
{
    printf("%*s%-*s %14" JSON_INTEGER_FORMAT, indent, "", FIGURE_COLUMN - indent, key, value);
    if (strstr(key, "bytes") && value >= (json_int_t)KIB)
        printf("  (%s)", size_text(value).text);
    putchar('\n');
}

/* `sparse` leaves out the figures that are zero. */
static void print_section(json_t *section, int indent, bool sparse)
{
    const char *key;
    json_t *value;

    json_object_foreach (section, key, value) {
        if (json_is_object(value)) {
            printf("%*s%s\n", indent, "", key);
            print_section(value, indent + 2, !strcmp(key, "operations"));
        } else if (!sparse || json_integer_value(value)) {
            print_figure(key, json_integer_value(value), indent);
        }
    }
}

static void print_stats(json_t *stats)
{
    print_section(stats, 0, false);
}

static int export(const char *path)
{
    struct place place;
    struct health health;

    health_take(path, &health);
    health_take_quotas(path, &health);
    int err = place_identify(path, &place);
    sample_export(&health, err ? path : place.path);
    if (!err && !health.up)
        err = fail(health.err, "%s", health.cause);
    health_free(&health);
    return err;
}

static int run(const struct invocation *invocation)
{
    if (!option_value(invocation, "prometheus"))
        return ask_and_print(invocation, NULL, print_stats);
    if (invocation->json)
        return fail(MISUSE, "give --json or --prometheus, not both");
    return export(invocation->operands[0]);
}

const struct command stats_command = {
    .name = "stats",
    .operands = "DIR",
    .summary = "this mount's disk commands, locks, cache and operations so far",
    .options = {{"prometheus", NULL, "print them, with latencies, in Prometheus's text format"}},
    .for_anyone = true,
    .run = run,
};
