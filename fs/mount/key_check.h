/* Proving that fencing by reservations works.
 *
 * To fence a mount is to see its key gone. That proves something only if the key would otherwise be
 * there, which it is not if two nodes reach one disk through targets that keep their reservations
 * apart. So before its first write, a mount must see the key of each older member on every path,
 * and each of those must say that it sees the new key. Members of protocol 1 cannot be asked.
 *
 * The check is repeated every few seconds, and when a member joins. A mount whose heartbeat goes on
 * without its key is told to stop. It never counts as fenced, and nor does one whose key was never
 * seen.
 *
 * A mount that dies before it joins leaves a key that no recovery removes. That key would let its
 * host write whichever mount was fenced there later, so the coordinator removes it in the end.
 */
#pragma once

#include "fs/mount/follow.h"

/* A broadcast. The first byte keeps it apart from those that are text. */
struct key_message {
    uint8_t zero;
    uint8_t kind;
    uint8_t unused[6];
    le64 subject, witness; /* incarnations; a question has no witness */
};

enum {
    KEY_ASKED = 1,
    KEY_SEEN,
    KEY_UNSEEN,
};

void key_check_init(struct fs *fs);
void key_check_destroy(struct fs *fs);

/* For a step of mounting to return, before registering and with the slot table read: refuses a disk
 * whose keys another program manages. */
int key_check_owners(struct task *task, struct slot_reader *reader, task_step *next);

/* Likewise, after joining and before the first write. The checks go on from then. */
int key_check_prove(struct task *task, task_step *next);

/* Whether the absence of a member's key would show that it has been fenced. */
bool key_check_can_fence(struct fs *fs, uint64_t incarnation);

/* Why fencing cannot be relied on, or NULL. */
const char *key_check_trouble(const struct fs *fs);
