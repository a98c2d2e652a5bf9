/* Open files, and the kernel's copies of their pages.
 *
 * Stale pages of a file that nobody can read are left for the next open to drop. Otherwise a worker
 * has the kernel drop them, as pagecache.h directs.
 */
#pragma once

#include "daemon/kcache/env.h"
#include "daemon/kcache/open_table.h"
#include "daemon/kcache/pagecache.h"

struct open_files {
    const struct kcache_env *env;
    struct workers *workers;
    struct open_table *table; /* shared with the watchdog */
    struct pagecache pagecache;
    struct hash by_vnode;
    unsigned jobs, page_holds;

    /* A file's revocation is over; a vnode's open_file has gone, and has left a reference. */
    void (*revoked)(struct open_files *files);
    void (*closed)(struct open_files *files, struct vnode *vnode);
};

/* A file or directory that is open, or whose pages a worker is busy with. */
struct open_file {
    struct hash_link link;
    struct open_files *files;
    struct vnode *vnode;
    uint64_t node_id; /* for workers, which may not read the table of vnodes */
    unsigned holds;
    unsigned opens, readers, updaters; /* all; those that are not O_WRONLY; those that are O_RDWR */
    uint32_t table_index;              /* while a regular file has readers */
    unsigned lost_handles;
    unsigned direct_writers; /* handles that have made a direct write */
    bool hides_loss; /* it has lost writes that no sync has reported, and has had updaters since */
    struct file_pages pages;

    /* The volume has gone, and the kernel may still have pages from before. What it writes back
     * from those could undo other nodes' changes. */
    bool has_outdated_pages;

    /* sizes.c */
    uint64_t known_size;  /* the kernel is taken to know that the file is this long */
    uint64_t likely_size; /* as the kernel has it, if it has ignored no answer */
};

void files_init(struct open_files *files, const struct kcache_env *env, struct workers *workers);
void files_bind(struct open_files *files, struct fs *fs);
void files_set_table(struct open_files *files, struct open_table *table);
void files_close(struct open_files *files); /* once none is open */

struct open_file *open_file_find(const struct open_files *files, const struct vnode *vnode);

/* An inode has an open_file for each alias that is open. These give the first, and the next. */
struct open_file *open_file_of_inode(const struct open_files *files, uint64_t ino);
struct open_file *open_file_next_alias(const struct open_file *file);

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared, not evaluated
#define open_file_for_each(each, files, ino)                                                       \
    for (struct open_file *each = open_file_of_inode(files, ino); each;                            \
         each = open_file_next_alias(each))
// NOLINTEND(bugprone-macro-parentheses)

/* Each counts one open(2), whose `access` is O_RDONLY, O_WRONLY or O_RDWR. */
struct open_file *open_file_add(struct open_files *files, struct vnode *vnode, int access,
                                const struct fs_attr *attr);
void open_file_remove(struct open_file *file, int access);

/* Runs a job that keeps the file until its `done` calls open_file_finish_job. */
void open_file_submit_job(struct open_file *file, struct job *job);
void open_file_finish_job(struct open_file *file);

/* Whether a new open may keep the pages that the kernel has. */
bool open_file_keeps_pages(const struct open_file *file);

/* A READ has been answered, or a WRITE has come from the kernel's pages. */
void open_file_was_read(struct open_file *file, bool into_pages);
void open_file_has_pages(struct open_file *file);

/* What the kernel has cached of the file's data is out of date, or may be dirty. */
void open_file_invalidate(struct open_file *file);
void files_invalidate(struct open_files *files, struct vnode *vnode); /* which need not be open */
void files_invalidate_all(struct open_files *files);

/* The lock or the lease is going: see pages_revoke. The vnode need not be open. */
void files_revoke(struct open_files *files, struct vnode *vnode);

/* Revokes the pages of every file that can be read. */
void files_revoke_all(struct open_files *files);

/* Whether a revocation is under way. */
bool files_revoking(const struct open_files *files);

/* For an operation on that inode: waits for what was stored to its mappings to be merged. */
int files_await_merge(struct open_files *files, struct txn *txn, const struct vnode *vnode);

/* Returns an array of the vnodes of all open files, ended by NULL; to be freed. For callers whose
 * work on one file may close others. */
struct vnode **files_list(const struct open_files *files);
