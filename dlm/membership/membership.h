/* The membership: the mounts that the replicated tables refer to, and the rules by which the peers
 * in a round agree on one membership. Nothing here has a side effect. */
#pragma once

#include "dlm/members.h"
#include "dlm/transport/wire.h"

static_assert(DLM_MEMBERS_MAX == 2 * VIEW_MEMBERS_MAX, "each peer may have a dead predecessor");

/* A member's state only ever moves down this list. */
enum member_state {
    MEMBER_LIVE,      /* though perhaps unreachable */
    MEMBER_EVICTED,   /* never to be taken back, but it may be running */
    MEMBER_STOPPED,   /* ended or fenced: it acts on nothing more */
    MEMBER_RECOVERED, /* fenced and replayed; its lease may yet have to run out */
};

struct member {
    uint64_t incarnation;
    struct address address;
    char host[DLM_HOST_BYTES];
    unsigned index; /* the member index, which names it in the tables */

    /* Kept by failover.c. */
    enum member_state state;
    bool present;  /* takes part in the epoch */
    bool removing; /* we have sent its CHANGE_REMOVE */
    uint64_t dead_since;
    uint64_t succeeded_at; /* when we heard that it has a successor, or 0 */

    /* Kept by parking.c. */
    uint64_t parked_at; /* a position in the epoch; 0 unless it is parked */
    bool parking;       /* we have sent its CHANGE_PARK */

    /* Kept by epoch.c and compare.c, from the member's batches. */
    uint64_t acknowledged; /* a position in the epoch */
    uint64_t piggyback;
    uint64_t fingerprint; /* from its report in this round, if it has applied what we have */
    bool diverged;        /* its tables have differed from ours */
};

struct membership {
    uint64_t founder; /* the incarnation of the first member */
    enum dlm_protocol protocol;
    bool interim; /* a mount of version 1 waits to join: see round.h */
    size_t count;
    struct member members[DLM_MEMBERS_MAX]; /* oldest first */
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared, not evaluated
#define membership_for_each(each, membership)                                                      \
    for (__auto_type each = &(membership)->members[0];                                             \
         each < (membership)->members + (membership)->count; each++)
// NOLINTEND(bugprone-macro-parentheses)

struct member *membership_find(const struct membership *membership, uint64_t incarnation);
struct member *membership_find_present(const struct membership *membership, struct address address);
const struct member *membership_at(const struct membership *membership, unsigned index);
const struct member *membership_coordinator(const struct membership *membership);
void membership_remove(struct membership *membership, struct member *member);

/* Copies from the last epoch's membership what this node knows and a snapshot lacks. */
void membership_inherit(struct membership *membership, const struct membership *old);

void membership_write(const struct membership *membership, struct writer *writer);
void membership_read(struct membership *membership, struct reader *reader);

/* The start of a snapshot: the epoch's protocol version, its id, and its membership. */
void membership_write_snapshot(const struct membership *membership, uint64_t id,
                               struct writer *writer);
uint64_t membership_read_snapshot(struct membership *membership, enum dlm_protocol newest,
                                  struct reader *reader);

/* What a peer has said in a round, and the verdict on it. */
struct hello {
    struct address address;
    uint64_t incarnation;
    char host[DLM_HOST_BYTES];
    bool established; /* has joined; otherwise it holds nothing, and its membership is empty */
    struct membership membership;

    enum {
        HELLO_ACCEPTED,
        HELLO_EVICTED,
        HELLO_SECOND_MOUNT
    } verdict;
    const struct hello *source; /* whose tables it adopts if it is accepted; perhaps itself */
};

/* Gives each hello its verdict and its state source. A mount is out if a mount that it takes for
 * live has evicted it. Mounts that have evicted each other get different sources: each side is
 * fencing the other, and only the disk knows which has won. */
void membership_judge(struct hello *const *hellos, size_t count);

/* Turns the source's membership into the next epoch's. Every death that one of its followers knows
 * of stands, and newcomers are added while there is room. */
void membership_renew(struct membership *membership, const struct hello *source,
                      struct hello *const *hellos, size_t count);
