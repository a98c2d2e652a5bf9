#include "ctl/device.h"

int open_operand(const struct invocation *invocation, bool read_only, struct offline_host *host)
{
    struct device_options options = {
        .read_only = read_only,
        .initiator = option_value(invocation, "initiator"),
        .credentials = option_value(invocation, "credentials"),
    };

    return offline_open(host, invocation->operands[0], &options);
}
