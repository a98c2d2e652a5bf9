#include "daemon/fuse/callers/nfsd.h"

#include "base/clock.h"
#include "daemon/fuse/callers/procfs.h"

#define MEMORY SECOND /* too short for a thread's number to be used again */

bool thread_is_nfsd(struct nfsd_threads *threads, pid_t thread, uint64_t now)
{
    typeof(*threads->seen) *seen = &threads->seen[(unsigned)thread % ARRAY_SIZE(threads->seen)];

    if (seen->thread != thread || now >= seen->expiry) {
        struct thread_status status;
        seen->thread = thread;
        seen->is_nfsd = thread_status_read(thread, &status, NULL) && status.is_nfsd;
        seen->expiry = now + MEMORY;
    }
    return seen->is_nfsd;
}
