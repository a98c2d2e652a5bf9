#include <stdio.h>

#include "base/log.h"
#include "fs/freeze.h"
#include "tools/shoalctl/command.h"

static void print_id(json_t *answer)
{
    puts(text_at(answer, "id"));
}

static int run(const struct invocation *invocation)
{
    const char *timeout = option_value(invocation, "timeout");
    uint64_t seconds = FS_DEFAULT_FREEZE_LIMIT / SECOND;

    if (timeout && !parse_number(timeout, 1, FS_LONGEST_FREEZE_LIMIT / SECOND, &seconds))
        return fail(MISUSE, "--timeout takes 1 to 86400 seconds, not '%s'", timeout);
    return ask_and_print(invocation, json_pack("{sI}", "timeout", (json_int_t)seconds), print_id);
}

const struct command freeze_command = {
    .name = "freeze",
    .operands = "DIR",
    .summary = "have every node write everything back and hold its changes; print the freeze's id",
    .options = {{"timeout", "SECONDS", "end the freeze after this long (default: 60)"}},
    .run = run,
};
