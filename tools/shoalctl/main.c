/* shoalctl: examines and administers a volume. This file reads the command line. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/shoalctl/command.h"

enum {
    HELP_COLUMN = 26,
    SHARED_OPTIONS = 3,
};

#define COMMAND(name) extern const struct command name##_command;
#include "tools/shoalctl/commands/list.h"
#undef COMMAND

static const struct command *const commands[] = {
#define COMMAND(name) &name##_command,
#include "tools/shoalctl/commands/list.h"
#undef COMMAND
};

static void print_entry(const char *prefix, const char *name, const char *rest, const char *help)
{
    int width = printf("  %s%s %s", prefix, name, rest ? rest : "");
    printf("%*s %s\n", MAX(HELP_COLUMN - width, 0), "", help);
}

static void print_overview(void)
{
    puts("Usage: shoalctl COMMAND [--json] [OPTION...] OPERAND...\n"
         "Examine or administer a shoal volume. DIR is where it is mounted.\n");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        print_entry("", commands[i]->name, commands[i]->operands, commands[i]->summary);
    puts("\n'shoalctl COMMAND --help' gives a command's options.");
}

static void print_help(const struct command *command)
{
    printf("Usage: shoalctl %s [OPTION...] %s\n%s%s\n\n", command->name, command->operands,
           command->summary, command->for_anyone ? "" : " (root only)");
    for (unsigned i = 0; i < MOST_OPTIONS && command->options[i].name; i++)
        print_entry("--", command->options[i].name, command->options[i].argument,
                    command->options[i].help);
    print_entry("--", "json", NULL, "print JSON");
}

/* Reads options up to the command's name, or all of them once the command is known. */
static int parse_options(struct invocation *invocation, int argc, char **argv)
{
    const struct command *command = invocation->command;
    struct option names[SHARED_OPTIONS + MOST_OPTIONS + 1] = {
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
    };

    for (unsigned i = 0; command && i < MOST_OPTIONS; i++)
        names[SHARED_OPTIONS + i] = (struct option){
            .name = command->options[i].name,
            .has_arg = command->options[i].argument ? required_argument : no_argument,
        };
    optind = 0;
    for (int index, option;
         (option = getopt_long(argc, argv, command ? "hV" : "+hV", names, &index)) != -1;) {
        if (option == '?')
            return MISUSE;
        if (option == 'j')
            invocation->json = true;
        else if (!option)
            invocation->values[index - SHARED_OPTIONS] = optarg ? optarg : "";
        else if (option == 'V')
            puts("shoalctl " SHOAL_VERSION);
        else if (command)
            print_help(command);
        else
            print_overview();
        if (option == 'h' || option == 'V')
            exit(EXIT_SUCCESS);
    }
    return 0;
}

static bool operands_fit(const char *names, int count)
{
    int least = 0, most = 0;

    for (const char *name = names; *name; name += strspn(name, " ")) {
        least += *name != '[';
        most++;
        name += strcspn(name, " ");
    }
    return count >= least && (count <= most || strstr(names, "..."));
}

static int parse(struct invocation *invocation, int argc, char **argv)
{
    TRY(parse_options(invocation, argc, argv));
    if (optind == argc)
        return fail(MISUSE, "no command was given");
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (!strcmp(argv[optind], commands[i]->name))
            invocation->command = commands[i];

    const struct command *command = invocation->command;
    if (!command)
        return fail(MISUSE, "unknown command '%s'", argv[optind]);
    TRY(parse_options(invocation, argc, argv));
    invocation->operands = argv + optind + 1;
    if (!operands_fit(command->operands, argc - optind - 1))
        return fail(MISUSE, "%s takes %s", command->name, command->operands);
    return 0;
}

static int run(const struct invocation *invocation)
{
    if (geteuid() && !invocation->command->for_anyone)
        return fail(-EPERM, "only root may do that");
    TRY(invocation->command->run(invocation));
    return fflush(stdout) || ferror(stdout) ? fail(-EIO, "cannot write the output") : 0;
}

int main(int argc, char **argv)
{
    struct invocation invocation = {0};
    int result = parse(&invocation, argc, argv);

    if (!result)
        result = run(&invocation);
    if (result == MISUSE)
        fputs("Try 'shoalctl --help'.\n", stderr);
    return result < 0 ? EXIT_FAILURE : result;
}
