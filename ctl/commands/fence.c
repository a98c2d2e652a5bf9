#include <stdio.h>

#include "base/log.h"
#include "ctl/command.h"

static void print_confirmed(json_t *answer)
{
    puts("confirmed: recovery goes ahead");
}

static int run(const struct invocation *invocation)
{
    if (!option_value(invocation, "confirm"))
        return fail(MISUSE, "fence needs --confirm");
    return ask_and_print(invocation, NULL, print_confirmed);
}

const struct command fence_command = {
    .name = "fence",
    .operands = "DIR",
    .summary = "with fence=manual: let the recovery of a failed node go ahead",
    .options = {{"confirm", NULL, "vouch that the node can no longer write to the disk"}},
    .run = run,
};
