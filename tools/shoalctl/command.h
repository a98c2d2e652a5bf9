/* The commands of shoalctl. Each has a file in commands/ and a line in commands/list.h.
 * A command that needs a mount's daemon calls its namesake in daemon/control/commands/handlers.c. A
 * command that takes a DEVICE opens the device itself. */
#pragma once

#include "base/text.h"
#include "control/client.h"
#include "control/values.h"

#define ERASE_LINE "\r\033[K" /* before progress, on a terminal */

enum {
    MOST_OPTIONS = 12,
    MISUSE = 2,  /* the exit code for a bad command line */
    DAMAGED = 4, /* the command did its work and found damage; as with fsck */
};

struct command_option {
    const char *name;     /* without its dashes */
    const char *argument; /* as help shows it; NULL if it takes none */
    const char *help;
};

struct invocation {
    const struct command *command;
    bool json;
    char **operands;                  /* as many as the command allows, and then NULL */
    const char *values[MOST_OPTIONS]; /* see option_value */
};

struct command {
    const char *name;
    const char *operands; /* as in "DIR [SIZE]" or "PATH...": shown by help, and counted */
    const char *summary;
    struct command_option options[MOST_OPTIONS]; /* beside --json and --help */
    bool for_anyone;                             /* or else for root only */

    /* Returns 0; or, having logged why, a negative errno, MISUSE or DAMAGED. */
    int (*run)(const struct invocation *invocation);
};

/* NULL if the option was not given, and "" if it was and takes no argument. */
const char *option_value(const struct invocation *invocation, const char *name);

/* Prints an answer, which is consumed: as JSON if that was asked for, or else with `print`. */
int print_answer(const struct invocation *invocation, json_t *answer,
                 void (*print)(json_t *answer));

/* Asks the daemon of the operand called DIR, or else of the first, showing call_progress on a
 * terminal. `arguments` is consumed, and may be NULL. */
int ask_daemon(const struct invocation *invocation, json_t *arguments, json_t **answer);

/* ask_daemon and then print_answer, which is all that most commands do. */
int ask_and_print(const struct invocation *invocation, json_t *arguments,
                  void (*print)(json_t *answer));
