/* Outliving trouble, as the front end sees it. fs/mount/park.h has the protocol.
 *
 * A mount that loses the cluster but still has the disk *parks*: it makes everything durable, says
 * so in its slot entry, and ends with the `parked` event. The front end then saves the mount's
 * incarnation and file locks (filelock_list), destroys it, and mounts again with those as the
 * `predecessor`, as often as it takes. A successor that comes within the grace time gets the file
 * locks back, and finds every open file. Other nodes may have changed anything meanwhile.
 *
 * A successor may itself report `parked` in place of `mounted`, and is then the next predecessor.
 * After `failed` in place of `mounted`, the predecessor stays the same.
 *
 * A mount that has failed can have a successor too, which gets no file lock back.
 */
#pragma once

#include "dlm/filelock.h"
#include "fs/fs.h"

#define FS_DEFAULT_GRACE (30 * SECOND)

struct fs_held_lock {
    struct filelock lock;
    uint32_t user;
};

uint64_t fs_incarnation(const struct fs *fs);

/* False while a member speaks a lock protocol that knows no parking. */
bool fs_can_park(const struct fs *fs);

/* Parks a mount that is mounted, and ends with `parked` or `failed`. No operation or file lock
 * request may be under way, and nothing may answer from what the mount has reported, because other
 * nodes take its locks at once. A mount with no `grace` gets FS_DEFAULT_GRACE. */
void fs_park(struct fs *fs);

/* Whether the predecessor's file locks and open files were kept throughout. If not, this mount
 * holds none of those locks. Valid from `mounted` or `parked` on. */
bool fs_resumed(const struct fs *fs);

/* Evicts another node's mount for good, as an administrator asks. */
void fs_evict(struct fs *fs, uint64_t incarnation, uint32_t node_id);

/* After `failed`: false if an administrator has evicted the mount, or may have. A mount that has
 * not heard of that fails its successor with -EPERM. */
bool fs_may_rejoin(const struct fs *fs);
