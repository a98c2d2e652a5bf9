/* Which callers are threads of the kernel's NFS server. Every change asks, so the answers are
 * remembered for a moment. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

struct nfsd_threads {
    struct {
        pid_t thread;
        bool is_nfsd;
        uint64_t expiry;
    } seen[256]; /* by thread */
};

bool thread_is_nfsd(struct nfsd_threads *threads, pid_t thread, uint64_t now);
