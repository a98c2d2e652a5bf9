/* Starting another daemon, which takes the FUSE connection over (daemon/fuse/takeover.h).
 *
 * The successor is run with the mount's own arguments after TAKE_OVER_FLAG, and is given three
 * descriptors. On the socket among them it reports twice: when it has found that it could take
 * over, and, once it has been told to, when it has done so. A report is a string, which is empty
 * or gives the cause of a failure. Daemons of different releases rely on all this.
 */
#pragma once

#include <sys/types.h>

#include "base/log.h"
#include "base/util.h"

#define TAKE_OVER_FLAG "--take-over"

enum inherited_descriptor {
    INHERITED_SOCKET = 3,
    INHERITED_FUSE,
    INHERITED_STATE,
    INHERITED_END
};

/* ---- For a daemon or its watchdog. After a failure the successor is gone, and `cause` says why.
 */

struct successor {
    pid_t pid;
    int socket;
    char cause[LOG_LONGEST_LINE];
};

/* `arguments` are those after the program's name. */
int successor_start(struct successor *successor, const char *program, char *const *arguments,
                    int fuse_fd, int state_fd);

/* Waits for the first report. Returns -EAGAIN, which is no failure, if none has come in time. */
int successor_await(struct successor *successor, uint64_t timeout);

/* Tells the successor to take over, and waits until it has. */
int successor_hand_over(struct successor *successor);

void successor_dismiss(struct successor *successor);

/* ---- For the successor */

/* Reports success, or the error that was logged last. Returns `err`. */
int predecessor_report(int err);

/* Returns 0 once this process has been told to take over. */
int predecessor_await(void);
