/* The slot's redo journal.
 *
 * A commit copies every dirty record at one instant, between transactions, when no write of file
 * data is unfinished: so the mapping of a write that fails can be taken back before any commit
 * holds it. It flushes the file data, and writes the copies to the journal durably. One commit
 * runs at a time; all who ask meanwhile share the next.
 *
 * A checkpoint starts as a commit that also copies the records that earlier commits logged.
 * Once that is durable it writes the copies home, flushes, and moves the journal's tail past
 * them. Nothing but moving the tail takes an image out of the journal, so there are no revoke
 * records: a lock is given up, and a freed block reused, only after a checkpoint. A lock may be
 * shared as soon as the copies are at home, since a replay would write the same bytes there.
 *
 * Neither a commit nor a checkpoint needs a lock or an allocation, so anything may wait for them.
 */
#pragma once

#include "device/batch.h"
#include "store/cache.h"

struct txn;

struct journal {
    struct disk_journal *header; /* an I/O buffer; NULL until opened */
    uint64_t size;
    uint64_t head, used; /* bytes: where the next commit goes, and how much is live */
    uint64_t limit;      /* in bytes, of dirty records and of those that await a checkpoint */

    uint64_t sequence;         /* of the next commit to begin */
    uint64_t durable_sequence; /* of the first commit that is not yet durable */
    uint64_t home_sequence;    /* of the first commit whose records are not yet at home */
    uint64_t tail_sequence;    /* of the oldest commit that is not yet checkpointed */

    unsigned data_in_flight;
    bool awaits_data; /* a commit is due once those writes are over, so no others may begin */
    bool data_unflushed;

    /* `changed`: a record has changed since the last commit began. `active_*`: more than an access
     * time has changed since the last commit or checkpoint began. */
    bool changed, active_since_commit, active_since_checkpoint;

    bool want_commit, want_checkpoint;
    struct timer start_timer;
    struct list waiters, data_waiters;

    struct {
        bool running, leads_checkpoint;
        char *buffer;
        uint64_t offset, bytes;
        struct batch batch;
    } commit;

    struct {
        bool running;
        char *buffer;
        uint64_t tail, sequence, used; /* as its commit left the journal */
        struct batch batch;
    } checkpoint;

    uint64_t commits, checkpoints;
};

void journal_init(struct store *store);
void journal_destroy(struct store *store);

/* Takes over an empty journal, whose header block is in `header` and is already durable with this
 * mount as its owner. */
void journal_open(struct store *store, const struct disk_journal *header);

/* Each asks for that, soon. */
void journal_commit(struct store *store);
void journal_checkpoint(struct store *store);

/* The last commit, begun or not, that holds a change made so far. */
uint64_t journal_last_change(const struct store *store);

/* The last commit that holds a change under those sub-locks; 0 if all are checkpointed. */
uint64_t journal_last_change_of(const struct store *store, struct lock *lock,
                                const struct lock_set *sublocks);

/* Each returns 0 if the commit has got that far; otherwise it hastens the commit and waits. */
int journal_await_durable(struct txn *txn, uint64_t sequence);
int journal_await_home(struct txn *txn, uint64_t sequence); /* where other nodes can read it */
int journal_await_checkpointed(struct txn *txn, uint64_t sequence);

/* Waits while a checkpoint is due or running, unless more than `checkpoints` have ended. */
int journal_give_way(struct txn *txn, uint64_t checkpoints);

/* Waits while a commit is waiting for the writes of file data to be over. */
int journal_admit_data(struct txn *txn);

/* These bracket a write of file data, which a transaction begins that also changes the inode. */
void journal_begin_data(struct store *store);
void journal_end_data(struct store *store); /* not within a run */

/* Waits until no such write is in flight, and those that failed have been reverted. */
int journal_await_data(struct txn *txn);

/* A write of file data that no commit waits for has completed. The next commit flushes it. */
void journal_note_data(struct store *store);

/* Whether the writes of file data that the commit must follow have all ended. */
bool journal_data_is_over(const struct store *store, uint64_t sequence);

/* For txn.c. */
bool journal_is_crowded(const struct store *store);
bool journal_can_hold(const struct store *store, uint64_t more_bytes);
int journal_wait_for_room(struct txn *txn);
void journal_touch(struct store *store, const struct record *record);
void journal_note_change(struct store *store, bool passive);

/* For journal.c and checkpoint.c. */
void checkpoint_prepare(struct store *store);
void checkpoint_write(struct store *store);
bool journal_cannot_go_on(struct store *store, int err);

/* Wakes every operation that waits for the journal. */
void journal_progressed(struct store *store);
