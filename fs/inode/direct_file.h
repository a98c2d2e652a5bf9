/* What the rest of the filesystem has to know of a file's direct I/O (fs/direct.h).
 *
 * 1. A transfer uses blocks that were looked up when it began. So no transaction gets the inode
 *    exclusively, and no demotion ends, until the file's transfers are over.
 * 2. A node may overwrite a file under the shared lock while it has an open lock on the file's
 *    sub-lock of LOCK_OVERWRITERS. It takes that open lock only while it holds the inode
 *    exclusively, so every other node hears of it before it can cache anything.
 * 3. While another node has such an open lock, only the exclusive lock allows caching the file's
 *    data.
 * 4. Such overwrites set no times, and happen only while the mtime equals the ctime. So while both
 *    that and the open lock last, the times are taken to be the present. A time that a program has
 *    set differs from the ctime, and so stands until the next write.
 */
#pragma once

#include "base/hash.h"
#include "fs/state.h"

/* A file that has had direct I/O lately, or is open for direct writes. */
struct direct_file {
    struct hash_link by_ino;
    struct fs *fs;
    struct fs_ref ref;
    bool used; /* since the last review */

    struct list transfers;
    struct list drainers; /* operations that wait for all transfers, so that no more may begin */
    struct list held; /* operations that wait for the drainers, or for an overlapping transfer */
    uint64_t excluded_in; /* the last run that had the file to itself */
    uint64_t waits_with;  /* an inode whose drainer needs this file too, or 0 */

    /* direct_queue.c */
    struct list queued, turn;

    /* What fs_sync_data has to wait for. `sequence` means nothing while `changed` is set. */
    uint64_t flush_ticket, sequence;
    bool changed;

    /* overwriters.c */
    bool open;      /* for direct writes */
    bool announced; /* in LOCK_DIRECT_WRITERS */
    bool demoted;   /* since it was last `sharing` */
    bool sharing;   /* it has the open lock of rule 2 */
    bool written;   /* since the last review */
    bool untimed;   /* the last write has not set the times */
    bool inherited; /* an earlier mount may have left such a write */
    struct op timekeeper;
};

/* Whether this node has to set the file's times once more. Takes NULL. */
static inline bool direct_file_owes_times(const struct direct_file *file)
{
    return file && (file->sharing || file->inherited);
}

struct direct_file *direct_file_find(const struct fs *fs, uint64_t ino);
struct direct_file *direct_file_obtain(struct fs *fs, struct fs_ref ref);
void direct_file_free(struct direct_file *file);

/* Waits until no transfer is in flight. Takes NULL. */
int direct_file_drain(struct txn *txn, struct direct_file *file);

/* The file whose drainers a new transfer of this one has to wait for, or NULL. */
struct direct_file *direct_file_obstacle(struct direct_file *file);

/* The transaction has locked the inode exclusively, and may change anything. */
int direct_file_exclude(struct txn *txn, uint64_t ino);

/* The inodes of a group that rule 3 applies to. */
struct lock_set overwritten_elsewhere(const struct fs *fs, uint64_t group);
bool is_overwritten_elsewhere(const struct fs *fs, uint64_t ino);

/* Whether another node has the file open for direct writes. Nothing depends on this but speed. */
bool has_direct_writer_elsewhere(const struct fs *fs, uint64_t ino);
