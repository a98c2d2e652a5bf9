/* What a later mount needs to take this node's file locks over, and what other nodes need to know
 * of them meanwhile. */
#include <stdlib.h>
#include <string.h>

#include "dlm/posix/filelocks.h"

/* A summary's first byte. */
enum summary_form {
    SUMMARY_FILTER, /* the other bytes are a Bloom filter of files, each with a mode */
    SUMMARY_RANGES, /* a list of files follows, each with its locked ranges */
};

enum {
    FILTER_BITS = 8 * (sizeof(struct filelock_summary) - 1),
    FILTER_HASHES = 3,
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

/* ---- Making a summary */

static unsigned filter_bit(const struct filelock *name, enum lock_mode mode, unsigned hash)
{
    return 8 + FINGERPRINT(name->file, name->generation, name->family, mode, hash) % FILTER_BITS;
}

static void make_filter(const struct filetable *own, struct filelock_summary *summary)
{
    summary->bits[0] = SUMMARY_FILTER;
    list_for_each (range, &own->held[OWN], struct file_entry, link)
        for (unsigned hash = 0; hash < FILTER_HASHES; hash++)
            bit_assign(summary->bits, filter_bit(&range->lock, range->lock.mode, hash), true);
}

static void put_range(const struct file_entry *range, void *writer)
{
    put_number(writer, range->lock.mode);
    if (range->lock.family == FILELOCK_RANGE) {
        put_number(writer, range->lock.first);
        put_number(writer, range->lock.last - range->lock.first);
    }
}

/* Other nodes need not tell our owners apart, so all their ranges are merged. */
static void put_ranges(struct writer *writer, const struct filetable *own)
{
    struct filetable *merged = xalloc(sizeof(*merged));
    const struct file_entry *next;

    filetable_init(merged);
    for (enum lock_mode mode = LOCK_SHARED; mode <= LOCK_EXCLUSIVE; mode++) {
        list_for_each (range, &own->held[OWN], struct file_entry, link) {
            struct filelock lock = range->lock;
            lock.owner = 0;
            if (lock.mode == mode)
                filetable_assign(merged, OWN, &lock);
        }
    }
    put_number(writer, SUMMARY_RANGES);
    while ((next = list_first(&merged->held[OWN], struct file_entry, link))) {
        struct filelock name = next->lock;
        put_number(writer, true);
        put_file_name(writer, &name);
        filetable_visit(merged, &name, put_range, writer);
        put_number(writer, LOCK_NONE);
        filetable_withdraw(merged, OWN, &name);
    }
    put_number(writer, false);
    free(merged);
}

void filelock_summarize(const struct dlm *dlm, struct filelock_summary *summary)
{
    struct writer ranges = {0};

    *summary = (struct filelock_summary){0};
    put_ranges(&ranges, &dlm->filelocks->own);
    if (ranges.length <= sizeof(summary->bits))
        memcpy(summary->bits, ranges.data, ranges.length);
    else
        make_filter(&dlm->filelocks->own, summary);
    writer_free(&ranges);
}

/* ---- Acting on a summary */

static bool filter_has(const struct filelock_summary *summary, const struct filelock *name,
                       enum lock_mode mode)
{
    for (unsigned hash = 0; hash < FILTER_HASHES; hash++)
        if (!bit_test(summary->bits, filter_bit(name, mode, hash)))
            return false;
    return true;
}

static enum lock_mode strongest_in_filter(const void *summary, const struct filelock *name)
{
    if (filter_has(summary, name, LOCK_EXCLUSIVE))
        return LOCK_EXCLUSIVE;
    return filter_has(summary, name, LOCK_SHARED) ? LOCK_SHARED : LOCK_NONE;
}

static enum lock_mode same_for_all(const void *mode, const struct filelock *name)
{
    return *(const enum lock_mode *)mode;
}

/* Publishes the ranges that the member's delegations stand for. Returns false if the summary is
 * malformed. */
static bool publish_ranges(struct filelocks *files, unsigned member,
                           const struct filelock_summary *summary)
{
    struct reader reader = {.next = summary->bits + 1, .left = sizeof(summary->bits) - 1};

    reader_expect(&reader, summary->bits[0] == SUMMARY_RANGES);
    while (take_another(&reader)) {
        struct filelock lock = take_file_name(&reader);
        while ((lock.mode = take_number(&reader, LOCK_EXCLUSIVE))) {
            if (lock.family == FILELOCK_RANGE) {
                lock.first = take_number(&reader, UINT64_MAX);
                lock.last = lock.first + take_number(&reader, UINT64_MAX - lock.first);
            }
            if (!reader.bad &&
                delegated_to(delegated_file_find(&files->delegations, &lock), member))
                filetable_assign(&files->table, member, &lock);
        }
    }
    return !reader.bad;
}

void filelocks_park_member(struct filelocks *files, unsigned member,
                           const struct filelock_summary *summary)
{
    files->table.now = endpoint_now(files->endpoint);
    if (summary->bits[0] == SUMMARY_FILTER) {
        delegations_park_member(&files->delegations, member, strongest_in_filter, summary);
        return;
    }

    enum lock_mode kept = publish_ranges(files, member, summary) ? LOCK_NONE : LOCK_EXCLUSIVE;
    delegations_park_member(&files->delegations, member, same_for_all, &kept);
}
