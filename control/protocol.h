/* The control protocol. A call reaches the daemon by one of two channels.
 *
 * Root uses libqb's IPC, on a socket named as in the registry. A connection carries one call.
 * CONTROL_START has a JSON object behind its header: {"command": NAME, "arguments": {...}}. The
 * daemon responds to every request at once, with the next piece of its output, which may be empty,
 * and the client sends CONTROL_FETCH until it has the last line. So a call may take hours and its
 * answer be of any size, yet a daemon that is stuck shows within seconds. The output is lines of
 * JSON: any number of {"progress": ...}, and then {"answer": ...} or {"error": ERRNO, "message":
 * TEXT}. A client that hangs up abandons its call.
 *
 * Other users may not connect, because libqb shares a mapped file with each client, who could crash
 * the daemon by truncating it. They read an extended attribute, which every file of the mount has
 * and none lists: its name ends in a public command, and its value is that last line. An ioctl
 * could not replace the attribute. It needs an open file, and an open has the kernel check
 * permissions against fresh attributes, which waits in a stall and fails on a stopped mount: just
 * when `status` is wanted. The kernel checks nothing for an attribute in "system.". So
 * CONTROL_CALL_IOCTL (ioctl.h) is only for a volume that has no extended attributes.
 */
#pragma once

#define CONTROL_XATTR_PREFIX "system.shoal."

enum {
    CONTROL_LONGEST_MESSAGE = 16384
};

enum control_request {
    CONTROL_START = 1,
    CONTROL_FETCH,
};
