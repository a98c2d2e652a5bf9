/* Limits on what a user, a group or a tree may use. docs/quotas.md says what counts, and
 * fs/quota/allowance.h how the nodes share a limit. The requests are as in fs/maintenance.h. */
#pragma once

#include "fs/maintenance.h"

#define FS_QUOTA_UNCHANGED UINT64_MAX

struct fs_quota {
    enum quota_kind kind;
    uint32_t number;
    uint64_t most[QUOTA_RESOURCES]; /* 0 for no limit */
    uint64_t used[QUOTA_RESOURCES];
    bool counting; /* `used` lacks some of the files that are older than the limit */

    /* Of a tree. */
    uint64_t top;
    uint32_t outer; /* the project of the tree around it, or 0 */
    uid_t owner;
    const char *path; /* from the volume's root; NULL if it is too long */
};

struct fs_quota_change {
    struct fs_request request;
    enum quota_kind kind;
    uint32_t number;   /* of a user or a group; for a tree, a result */
    struct fs_ref top; /* of a tree */

    /* Each may be FS_QUOTA_UNCHANGED. A quota with no limit left is removed. */
    uint64_t most[QUOTA_RESOURCES];
};

/* Ends once the existing files have been counted. The counting goes on if the request is
 * cancelled, and any mount finishes it if this one ends. */
void fs_change_quota(struct fs *fs, struct fs_quota_change *change);

struct fs_quota_report {
    struct fs_request request;

    bool only_one; /* of this kind and number */
    enum quota_kind kind;
    uint32_t number;

    /* Optional. It sees neither usage nor a path, and a quota that it rejects costs no more. */
    bool (*wanted)(struct fs_quota_report *report, const struct fs_quota *quota);
    void (*found)(struct fs_quota_report *report, const struct fs_quota *quota);
};

/* Usage is exact, so other nodes first give blocks to their dirty pages. */
void fs_report_quotas(struct fs *fs, struct fs_quota_report *report);

/* Like fs_statfs, but within a tree that has limits it shows those. */
int fs_statfs_at(struct txn *txn, struct fs_ref ref, uint64_t *progress, struct statvfs *out);

/* Calls that have failed with -EDQUOT. */
uint64_t fs_quota_refusals(const struct fs *fs);
