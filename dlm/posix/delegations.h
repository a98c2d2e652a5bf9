/* The replicated table of delegations: rights to grant one family of locks on one file without a
 * message. One member may have an exclusive delegation, or several a shared one.
 *
 * Invariants between changes:
 *   1. A delegation stands for all its holder's locks and waiters on the file. They leave the table
 *      of locks with the grant, and the holder publishes them again before it returns it.
 *   2. The holder's requests for that file are ignored meanwhile, because it answers them itself.
 *   3. Another member's request that a holder's locks could affect is blocked, which recalls the
 *      file's delegations. Blocked requests run in order of arrival when the last has come back.
 *   4. Nothing is delegated while a request is blocked, or while another member waits.
 *
 * Snapshots leave blocked requests out, because their senders repeat them.
 */
#pragma once

#include "dlm/posix/filetable.h"

enum {
    DELEGATIONS_PER_MEMBER = 32768,

    /* A file's range locks are not delegated with more waiters. Each waiter costs a search for a
     * deadlock when it moves between tables, and they all move at once. */
    DELEGATED_WAITERS_MAX = 256,
};

/* A shared delegation may promise that some bytes are vacant: no member has any lock on them.
 * Readers that test for a writer's lock, as SQLite's do, then need not recall each other. */
struct delegation_terms {
    enum lock_mode mode;
    uint64_t vacant_start, vacant_end; /* half open */
};

/* Whether a holder can answer the request by itself. */
bool terms_cover(const struct delegation_terms *terms, const struct filelock *lock, bool is_test);

struct delegated_file {
    struct treap_node node;
    struct list link;
    struct filelock name;          /* only `file`, `generation` and `family` count */
    struct delegation_terms terms; /* the same for all holders */
    uint8_t holders[DLM_MEMBERS_MAX / 8];
    struct list blocked;
    uint64_t since; /* the latest grant; for display only */
};

struct member_request {
    unsigned member;
    uint64_t id;
    struct filelock lock;
    enum file_wait wait;
    bool is_test; /* is answered -EAGAIN, and its sender then looks at the table */
};

struct delegations {
    struct filetable *locks; /* which also gives the answers, and sums the fingerprint */
    struct treap files, blocked_by_id;
    struct list all;
    uint32_t counts[DLM_MEMBERS_MAX];
};

void delegations_init(struct delegations *table, struct filetable *locks);
void delegations_clear(struct delegations *table);

struct delegated_file *delegated_file_find(const struct delegations *table,
                                           const struct filelock *name);

static inline bool delegated_to(const struct delegated_file *file, unsigned member)
{
    return file && bit_test(file->holders, member);
}

/* The file's delegations, if they keep the table of locks from answering that request; or NULL. */
struct delegated_file *delegation_in_the_way(const struct delegations *table,
                                             const struct filelock *lock, bool is_test);

/* Returns NULL if it grants nothing. The file's terms may have other vacant bytes than `terms`. */
const struct delegated_file *delegation_grant(struct delegations *table, unsigned member,
                                              const struct filelock *name,
                                              struct delegation_terms terms);
void delegation_return(struct delegations *table, struct delegated_file *file, unsigned member);

/* These act on the table of locks too. The first returns true if the request is now blocked. */
bool delegations_submit(struct delegations *table, const struct member_request *request);
void delegations_cancel(struct delegations *table, unsigned member, uint64_t id);
void delegations_mark_ofd(struct delegations *table, unsigned member, uint64_t id);
void delegations_remove_member(struct delegations *table, unsigned member);

/* The member will publish nothing more. Drops its requests, and weakens each of its delegations to
 * the strongest lock that `held` says it may have on that file. */
void delegations_park_member(struct delegations *table, unsigned member,
                             enum lock_mode (*held)(const void *context,
                                                    const struct filelock *name),
                             const void *context);

void put_terms(struct writer *writer, const struct delegation_terms *terms);
struct delegation_terms take_terms(struct reader *reader);

/* From protocol version 2, these follow the table of locks in a snapshot. */
void delegations_write(const struct delegations *table, struct writer *writer);
void delegations_check(const struct membership *membership, struct reader *reader); /* only reads */
void delegations_read(struct delegations *table, const struct membership *membership,
                      struct reader *reader);
