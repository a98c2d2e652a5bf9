/* What a later mount needs to take this node's file locks over, and what other nodes need to know
 * of them meanwhile. */
#include <stdlib.h>

#include "dlm/posix/filelocks.h"

enum {
    SUMMARY_BITS = 8 * sizeof(struct filelock_summary),
    SUMMARY_HASHES = 3,
};

static void make_shared(struct filetable *own, const struct filelock *range)
{
    for (const struct file_entry *held; (held = filetable_own(own, OWN, range, LOCK_EXCLUSIVE));) {
        struct filelock part = *range;
        part.first = MAX(range->first, held->lock.first);
        part.last = MIN(range->last, held->lock.last);
        filetable_assign(own, OWN, &part);
    }
}

void filelocks_presume_granted(struct filetable *own, const struct filelock_request *request)
{
    struct filelock lock = request->lock;
    bool was_sent = request->stage == FILELOCK_IN_FLIGHT || request->stage == FILELOCK_ASKED ||
                    request->stage == FILELOCK_ANSWERED;

    if (request->is_test ||
        !(was_sent || (request->stage == FILELOCK_BACKLOGGED && lock.mode == LOCK_NONE)))
        return;
    if (lock.mode == LOCK_SHARED) {
        make_shared(own, &lock);
    } else if (lock.mode == LOCK_NONE ||
               (lock.family == FILELOCK_FLOCK && !filetable_own(own, OWN, &lock, LOCK_EXCLUSIVE))) {
        lock.mode = LOCK_NONE;
        filetable_assign(own, OWN, &lock);
    }
}

void filelock_list(const struct dlm *dlm,
                   void (*visit)(const struct filelock *lock, uint32_t user, void *context),
                   void *context)
{
    const struct filelocks *files = dlm->filelocks;
    struct filetable *held = xalloc(sizeof(*held));

    filetable_init(held);
    list_for_each (range, &files->own.held[OWN], struct file_entry, link)
        filetable_assign(held, OWN, &range->lock);
    list_for_each (request, &files->requests, struct filelock_request, link)
        filelocks_presume_granted(held, request);
    list_for_each (range, &held->held[OWN], struct file_entry, link)
        visit(&range->lock, usage_find(&files->users, &range->lock)->user->id, context);
    filetable_clear(held);
    free(held);
}

/* ---- Summaries */

static unsigned summary_bit(const struct filelock *name, enum lock_mode mode, unsigned hash)
{
    return FINGERPRINT(name->file, name->generation, name->family, mode, hash) % SUMMARY_BITS;
}

void filelock_summarize(const struct dlm *dlm, struct filelock_summary *summary)
{
    *summary = (struct filelock_summary){0};
    list_for_each (range, &dlm->filelocks->own.held[OWN], struct file_entry, link)
        for (unsigned hash = 0; hash < SUMMARY_HASHES; hash++)
            bit_assign(summary->bits, summary_bit(&range->lock, range->lock.mode, hash), true);
}

static bool summary_has(const struct filelock_summary *summary, const struct filelock *name,
                        enum lock_mode mode)
{
    for (unsigned hash = 0; hash < SUMMARY_HASHES; hash++)
        if (!bit_test(summary->bits, summary_bit(name, mode, hash)))
            return false;
    return true;
}

static enum lock_mode strongest_in_summary(const void *summary, const struct filelock *name)
{
    if (summary_has(summary, name, LOCK_EXCLUSIVE))
        return LOCK_EXCLUSIVE;
    return summary_has(summary, name, LOCK_SHARED) ? LOCK_SHARED : LOCK_NONE;
}

void filelocks_park_member(struct filelocks *files, unsigned member,
                           const struct filelock_summary *summary)
{
    files->table.now = endpoint_now(files->endpoint);
    delegations_park_member(&files->delegations, member, strongest_in_summary, summary);
}
