/* What an administrator wants to know of a mount. Nothing here waits, for it is wanted most when
 * everything else does. */
#pragma once

#include "dlm/members.h"

struct fs;

enum node_state {
    NODE_MOUNTING,
    NODE_MOUNTED,
    NODE_UNMOUNTING,
    NODE_STALLED,     /* its heartbeat does not reach the disk */
    NODE_SILENT,      /* its daemon does not answer */
    NODE_UNREACHABLE, /* it may yet come back */
    NODE_RECOVERING,
    NODE_PARKED, /* only its file locks are kept */
};

enum recovery_step {
    RECOVERY_NONE,
    RECOVERY_ELSEWHERE, /* only `by` knows the step */
    RECOVERY_FENCING,
    RECOVERY_REPLAYING,
    RECOVERY_EXPIRING, /* the dead node's lease has to run out */
};

/* Its texts last until the loop runs again. */
struct fs_status {
    const uint8_t *uuid;
    const char *label;
    uint32_t node_id;
    bool quorate;
    unsigned slots;
    uint64_t features;
    enum dlm_protocol protocol; /* in use */
    uint64_t bytes, free_bytes;
    uint64_t available_bytes; /* as df has it */
    bool read_only;
    const char *fencing_error; /* why fencing cannot be relied on, or NULL */

    size_t member_count;
    struct fs_member {
        uint64_t incarnation;
        uint32_t node_id;
        enum node_state state;
        int slot;            /* -1 if it has none */
        const char *host;    /* NULL if unknown */
        const char *release; /* likewise */
        unsigned protocol;   /* the newest that it speaks; 0 if unknown */
    } members[DLM_MEMBERS_MAX];

    struct {
        enum recovery_step step;
        uint32_t node_id, by;
        const char *obstacle; /* why the last try failed, or NULL */
    } recovery;
};

/* Returns false if the mount has not come so far as to have one. */
bool fs_status(struct fs *fs, struct fs_status *status);

/* Whether the slot table has been read since the first call. `progress` starts at 0. */
bool fs_status_refreshed(struct fs *fs, uint64_t *progress);
