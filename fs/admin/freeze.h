/* The mount that freezes the volume keeps the freeze lock (fs/mount/hold.h). It alone can vouch for
 * the freeze: while it has that lock and a lease, no other mount has had the lock.
 *
 * So a thaw is a broadcast to that mount, which answers with how the freeze has ended. If either
 * message is lost, the thaw fails. */
#pragma once

#include "fs/state.h"

/* A broadcast. The first byte keeps it apart from those that are text. */
struct freeze_message {
    uint8_t zero;
    uint8_t kind;
    uint8_t unused[6];
    le64 freeze;   /* its id; in FREEZE_THAW, 0 stands for any */
    le64 thaw;     /* a random number that names the thaw; 0 if there is none */
    le64 duration; /* of a freeze that has ended, in nanoseconds */
};

enum freeze_kind {
    FREEZE_THAW = 1,
    FREEZE_MISMATCH, /* the thaw has named another freeze than the one that goes on */

    /* The ways in which a freeze ends. */
    FREEZE_THAWED,
    FREEZE_EXPIRED,
    FREEZE_UNMOUNTED,
    FREEZE_OLD_MOUNT,
    FREEZE_KINDS,
};

void freezer_init(struct fs *fs);
void freezer_destroy(struct fs *fs);
