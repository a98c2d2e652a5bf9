#include "tools/shoalctl/command.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

const char *option_value(const struct invocation *invocation, const char *name)
{
    for (unsigned i = 0;; i++) {
        assert(i < MOST_OPTIONS && invocation->command->options[i].name);
        if (!strcmp(name, invocation->command->options[i].name))
            return invocation->values[i];
    }
}

int print_answer(const struct invocation *invocation, json_t *answer, void (*print)(json_t *answer))
{
    int err = 0;

    if (invocation->json)
        err = print_json(answer);
    else
        print(answer);
    json_decref(answer);
    return err;
}

static const char *directory_of(const struct invocation *invocation)
{
    const char *names = invocation->command->operands, *name = strstr(names, "DIR");
    unsigned index = 0;

    while (name && names < name)
        index += *names++ == ' ';
    return invocation->operands[index];
}

static void show_progress(json_t *progress)
{
    if (json_is_null(progress))
        fputs(ERASE_LINE, stderr);
    else
        fprintf(stderr, ERASE_LINE "%s: %.1f%%", text_at(progress, "step"),
                100.0 * (double)number_at(progress, "done") /
                    (double)MAX(number_at(progress, "total"), 1));
}

int ask_daemon(const struct invocation *invocation, json_t *arguments, json_t **answer)
{
    struct question question = {
        .path = directory_of(invocation),
        .command = invocation->command->name,
        .arguments = arguments,
        .progress = isatty(STDERR_FILENO) ? show_progress : NULL,
    };

    return control_ask(&question, answer);
}

int ask_and_print(const struct invocation *invocation, json_t *arguments,
                  void (*print)(json_t *answer))
{
    json_t *answer;

    TRY(ask_daemon(invocation, arguments, &answer));
    return print_answer(invocation, answer, print);
}
