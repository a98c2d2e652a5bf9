#include "base/log.h"
#include "tools/shoalctl/device.h"
#include "tools/shoalctl/retune.h"

static int run(const struct invocation *invocation)
{
    const char *size = invocation->operands[1];
    bool relative = size && *size == '+';
    uint64_t bytes = 0;

    if (size && (!parse_size(size + relative, &bytes) || !bytes || bytes > INT64_MAX))
        return fail(MISUSE, "bad size '%s': give one such as 500G or +100G", size);
    return retune(invocation,
                  json_pack("{sI so*}", "bytes", (json_int_t)bytes, "relative",
                            relative ? json_true() : NULL),
                  NULL);
}

const struct command grow_command = {
    .name = "grow",
    .operands = "DIR|DEVICE [SIZE]",
    .summary = "grow the volume to SIZE, by +SIZE, or to all of its device",
    .options = {DEVICE_OPTIONS},
    .run = run,
};
