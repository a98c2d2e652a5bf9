/* For the commands that open a DEVICE themselves. */
#pragma once

#include "tools/shoalctl/command.h"
#include "volume/offline.h"

// clang-format off
#define DEVICE_OPTIONS                                                                             \
    {"initiator", "IQN", "for a URL: the iSCSI name to log in with"},                              \
    {"credentials", "FILE", "for a URL: CHAP secrets (default: from the environment)"}
// clang-format on

/* Whether the first operand, a DIR|DEVICE, is a DIR. */
bool operand_is_directory(const struct invocation *invocation);

struct device_options operand_options(const struct invocation *invocation, bool read_only);

/* Opens the first operand. offline_close follows a success. */
int open_operand(const struct invocation *invocation, bool read_only, struct offline_host *host);

/* The directory that the first operand names: itself, or else where this host has mounted that
 * device. To be freed. Logs that a device is not mounted. */
int operand_directory(const struct invocation *invocation, char **directory);

/* The device that the first operand names: itself, or else the one that is mounted on that
 * directory. To be freed. Logs that a directory is not on a mount. */
int operand_device(const struct invocation *invocation, char **device);
