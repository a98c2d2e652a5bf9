/* shoalctl: looks at a mounted volume and steers it. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "ctl/client.h"

static const char usage[] =
    "Usage: shoalctl COMMAND [--json] DIR\n"
    "Look at the shoal volume that is mounted on DIR, or steer it.\n"
    "\n"
    "  stats            this mount's disk commands, locks, cache and operations so far\n"
    "  fence --confirm  with fence=manual: vouch that the node being fenced is dead (root only)\n"
    "\n"
    "      --json       print JSON\n"
    "      --help, --version\n";

enum {
    EXIT_USAGE = 2,
    FIGURE_COLUMN = 24,
};

struct invocation {
    const char *directory;
    int json, confirm;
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

static int show_stats(const struct invocation *invocation)
{
    json_t *stats;
    int err;

    TRY(control_call(invocation->directory, CONTROL_STATS, &err, &stats));
    if (err)
        log_error("the daemon gives no statistics: %s", strerror(-err));
    else if (invocation->json)
        err = print_json(stats);
    else
        print_section(stats, 0, false);
    json_decref(stats);
    return err;
}

static int confirm_fence(const struct invocation *invocation)
{
    json_t *answer;
    int err;

    TRY(control_call(invocation->directory, CONTROL_CONFIRM_FENCE, &err, &answer));
    if (err == -ENOENT)
        log_error("this node is not waiting to have a fence confirmed");
    else if (err == -EOPNOTSUPP)
        log_error("%s is not mounted with fence=manual", invocation->directory);
    else if (err)
        log_error("cannot confirm: %s", strerror(-err));
    else if (invocation->json)
        err = print_json(answer);
    else
        puts("confirmed: recovery goes ahead");
    json_decref(answer);
    return err;
}

static const struct command {
    const char *name;
    int (*run)(const struct invocation *invocation);
    bool takes_confirm;
} commands[] = {
    {"stats", show_stats, false},
    {"fence", confirm_fence, true},
};

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (!strcmp(name, commands[i].name))
            return &commands[i];
    return fail(NULL, "unknown command '%s'", name);
}

/* Returns NULL after saying what is wrong. */
static const struct command *parse(struct invocation *invocation, int argc, char **argv)
{
    const struct option names[] = {
        {"json", no_argument, &invocation->json, true},
        {"confirm", no_argument, &invocation->confirm, true},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "hV", names, NULL)) != -1;) {
        if (option == '?')
            return NULL;
        if (option) {
            fputs(option == 'h' ? usage : "shoalctl " SHOAL_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        }
    }
    if (optind == argc)
        return fail(NULL, "no command was given");

    const struct command *command = find_command(argv[optind]);
    if (!command)
        return NULL;
    if (argc - optind != 2)
        return fail(NULL, "%s takes one directory", command->name);
    if (command->takes_confirm != invocation->confirm)
        return fail(NULL, "%s %s --confirm", command->name,
                    command->takes_confirm ? "needs" : "does not take");
    invocation->directory = argv[optind + 1];
    return command;
}

int main(int argc, char **argv)
{
    struct invocation invocation = {0};
    const struct command *command = parse(&invocation, argc, argv);

    if (!command) {
        fputs("Try 'shoalctl --help'.\n", stderr);
        return EXIT_USAGE;
    }
    return command->run(&invocation) ? EXIT_FAILURE : EXIT_SUCCESS;
}
