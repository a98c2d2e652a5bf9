/* Changes that programs have been told of but that may not be durable, and what becomes of them
 * when the volume is lost. Nothing is lost in silence:
 *
 * 1. A change is noted, in the saved state, before its reply is sent. It stays noted until it is
 *    known to be durable. So a loss may be reported where there was none, but never the reverse.
 * 2. A handle through which a lost change was made gives EIO for good.
 * 3. The inode's next fsync gives EIO too, through any handle, and so does the next sync of the
 *    whole volume. A program may well close a file, and leave the fsync to another process.
 * 4. Until that fsync, a file that stays open for updating cannot be read through O_RDWR handles.
 *    One process of a database would otherwise build on a page that lacks another's write.
 * 5. The log and `shoalctl status` name the inode.
 */
#pragma once

#include "daemon/fuse/request/handles.h"
#include "daemon/kcache/kcache.h"

struct changes {
    struct kcache *kcache;
    struct handles *handles;
    struct saved_state *saved;
    struct hash by_ino;
    struct list undurable; /* in order of their last changes */
    struct list unmerged;
    uint64_t serial;       /* of the latest change */
    uint64_t error_cursor; /* the volume's write errors before this have been noted */
    unsigned named;        /* losses since the volume was last bound */
};

void changes_init(struct changes *changes, struct kcache *kcache, struct handles *handles);
void changes_close(struct changes *changes);

/* Call once the change has been made, in its run or after it. `flags` is of enum change_flag. */
void changes_note(struct changes *changes, struct fs_ref ref, unsigned flags);
void changes_note_handle(struct changes *changes, struct handle *handle);

/* A sync that began when `serial` was the latest has succeeded, of one inode or of all. */
void changes_synced(struct changes *changes, uint64_t ino, uint64_t serial);
void changes_all_synced(struct changes *changes, uint64_t serial);

/* Forgets what has become durable. Call after each step of the loop. */
void changes_review(struct changes *changes);

/* The volume has been mounted, or has made everything durable and parked. */
void changes_bind(struct changes *changes);
void changes_parked(struct changes *changes);

/* The volume has gone, so whatever is still noted is lost, but for saved pages that were kept. */
void changes_lose(struct changes *changes);

/* The handle has lost its CHANGE_LOCKS or its CHANGE_FILE. */
void changes_lose_handle(struct changes *changes, struct handle *handle, unsigned flags);

/* The kernel has written back a page of that handle's file, and the page has to be refused. */
void changes_lose_mapping(struct changes *changes, struct handle *handle);

/* The pages that were saved from mappings are about to be discarded. */
void changes_lose_unmerged(struct changes *changes);

/* Whether the next sync of the inode, or of the whole volume, has to fail. */
bool changes_owe_error(const struct changes *changes, struct fs_ref ref);
bool changes_owe_volume_error(const struct changes *changes);

/* Call once the kernel has that error, and no sooner, or a failure could swallow it. */
void changes_clear_error(struct changes *changes, struct fs_ref ref);
void changes_clear_volume_error(struct changes *changes);

/* Takes over a predecessor's changes and losses. changes_lose follows. */
int changes_inherit(struct changes *changes, const struct saved_view *view);
