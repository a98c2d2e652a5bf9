/* The control protocol: libqb IPC on a socket named as in the registry.
 *
 * A request is libqb's header alone, with a command as its id. The response has 0 or a negative
 * errno in its header, and then a JSON object.
 *
 * Only root may connect, because libqb shares a mapped file with each client, who could crash
 * the daemon by truncating it. Other users read the statistics as an extended attribute, which
 * every file of the mount has and none lists.
 */
#pragma once

#define CONTROL_STATS_XATTR "system.shoal.stats"

enum {
    CONTROL_LONGEST_MESSAGE = 16384
};

enum control_command {
    CONTROL_STATS = 1,
    CONTROL_CONFIRM_FENCE,
};
