#include <stdio.h>

#include "base/log.h"
#include "tools/shoalctl/command.h"

static void print_thawed(json_t *answer)
{
    printf("the freeze held for %s\n", time_text(seconds_at(answer)).text);
}

static int run(const struct invocation *invocation)
{
    const char *text = option_value(invocation, "id");
    uint64_t id = 0;

    if (text && !parse_number(text, 1, INT64_MAX, &id))
        return fail(MISUSE, "--id takes the number that 'shoalctl freeze' printed, not '%s'", text);
    return ask_and_print(invocation, json_pack("{sI}", "id", (json_int_t)id), print_thawed);
}

const struct command thaw_command = {
    .name = "thaw",
    .operands = "DIR",
    .summary = "end a freeze, and fail unless it has held without a break",
    .options = {{"id", "ID", "end only that freeze"}},
    .run = run,
};
