/* Calls that wait for a request of fs/maintenance.h. */
#pragma once

#include "daemon/control/commands/handlers.h"
#include "fs/freeze.h"
#include "fs/quotas.h"

struct maintenance {
    union {
        struct fs_request request;
        struct fs_tuning tuning;
        struct fs_trimming trimming;
        struct fs_scrubbing scrubbing;
        struct fs_defragmenting defragmenting;
        struct fs_freezing freezing;
        struct fs_thawing thawing;
        struct fs_quota_change quota;
    };
    struct call *call;
    json_t *(*answer)(struct maintenance *work);
    json_t *findings; /* an array, for the handler's use */
    uint64_t next_report;
};

/* The handler then fills in the rest of the request, and submits it. The result is freed when the
 * request is done. */
struct maintenance *maintenance_begin(struct call *call,
                                      json_t *(*answer)(struct maintenance *work));
