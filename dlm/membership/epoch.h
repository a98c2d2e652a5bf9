/* Epochs: from one round to the next, all members apply the same batches of changes.
 *
 * Receiving a batch does not show that any other member has. So each batch also acknowledges the
 * position that its sender has reached. A grant is used only once it is stable: every member that
 * may still be running has acknowledged it. An empty batch is sent only if a member waits for one.
 *
 * An acknowledgement carries a digest of all the batches that it acknowledges. If the transport
 * ever delivers different histories without a new view, nothing becomes stable until a round has
 * fixed that. From protocol version 2 on it also carries a fingerprint of the tables: see
 * compare.h.
 */
#pragma once

#include "dlm/membership/membership.h"
#include "dlm/membership/peers.h"

enum {
    HISTORY = 4096 /* how far an acknowledgement may lag and still count */
};

struct epoch {
    struct endpoint *endpoint;
    struct peers *peers;

    uint64_t id;      /* random; 0 during a round */
    uint64_t last_id; /* the same, but kept during a round */
    struct membership membership;
    uint64_t old_epochs;            /* see dlm_old_epochs */
    unsigned self;                  /* our member index */
    uint64_t position;              /* 1 for the snapshot, and one more for each batch */
    uint32_t digests[HISTORY];      /* of all batches up to each recent position */
    uint32_t fingerprints[HISTORY]; /* of what those batches did to the tables */

    struct writer changes; /* of the next batch */
    uint64_t piggyback;    /* see dlm_set_piggyback */
    bool owes_batch;       /* another member waits for our acknowledgement */
    bool owes_ack;         /* for a burst of heartbeats */
};

void epoch_begin(struct epoch *epoch, uint64_t id, const struct membership *membership,
                 unsigned self);
void epoch_end(struct epoch *epoch);

/* The position that every member that may be running has reached; 0 without quorum. */
uint64_t epoch_stable(const struct epoch *epoch);

/* Where to write the change. During a round it is lost, so each part's `resume` repeats it. */
struct writer *epoch_change(struct epoch *epoch, enum change change);

void epoch_owe_batch(struct epoch *epoch);
void epoch_owe_ack(struct epoch *epoch);

/* Sends what is owed, and a heartbeat if asked. All acknowledge an `urgent` heartbeat at once. */
void epoch_flush(struct epoch *epoch, bool heartbeat, bool urgent);

/* Reads the header of a batch of this epoch. If that returns true, the caller applies the changes
 * and then passes the state of the tables to epoch_take_fingerprint. */
bool epoch_accept(struct epoch *epoch, struct member *sender, struct reader *reader);
void epoch_take_fingerprint(struct epoch *epoch, uint64_t locks, uint64_t answers, uint64_t files);
