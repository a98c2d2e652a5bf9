/* What the filesystem, the checker and the tools all know of quotas. */
#pragma once

#include "format/format.h"

/* Stores the ids that the inode counts towards, and returns how many there are. */
static inline unsigned quota_ids(const struct disk_inode *inode, uint64_t ids[QUOTA_KINDS])
{
    ids[QUOTA_USER] = quota_id(QUOTA_USER, get32(inode->uid));
    ids[QUOTA_GROUP] = quota_id(QUOTA_GROUP, get32(inode->gid));
    ids[QUOTA_PROJECT] = quota_id(QUOTA_PROJECT, get32(inode->project));
    if (!(get32(inode->flags) & INODE_COUNTED))
        return 0;
    return get32(inode->project) ? QUOTA_KINDS : QUOTA_PROJECT;
}

static inline bool limit_is_set(const struct disk_limit *limit)
{
    return get64(limit->most[QUOTA_BLOCKS]) || get64(limit->most[QUOTA_INODES]);
}

/* Moves `*id` on to the project around it. False if there is none. */
static inline bool limit_step_out(const struct disk_limit *limit, uint64_t *id)
{
    *id = quota_id(QUOTA_PROJECT, get32(limit->outer));
    return get32(limit->outer);
}

/* The item of a slot that has charged nothing and has no allowance. */
static inline struct disk_quota blank_quota(struct disk_limit limit)
{
    return (struct disk_quota){.ceiling = {to_le64(NO_CEILING), to_le64(NO_CEILING)},
                               .limit = limit};
}

static inline const char *quota_kind_name(enum quota_kind kind)
{
    return kind == QUOTA_USER ? "user" : kind == QUOTA_GROUP ? "group" : "project";
}

/* As users know them: a project that has a limit is a tree. */
static inline const char *quota_kind_word(enum quota_kind kind)
{
    return kind == QUOTA_PROJECT ? "tree" : quota_kind_name(kind);
}
