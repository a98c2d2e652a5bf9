/* Each local user's share of this node's file locks, and of the cluster's time for them. The
 * table knows nothing of users: these rules act before a request is sent, in any protocol version.
 */
#pragma once

#include "dlm/posix/filetable.h"

enum {
    /* Users other than root have this many locks in all. The rest are root's. */
    USERS_FILELOCKS = FILELOCKS_PER_MEMBER - 8192,

    /* Any user may have this many, within USERS_FILELOCKS. Beyond them, a user must leave
     * as many of USERS_BULK_FILELOCKS free as it has itself. */
    USER_FIRST_FILELOCKS = 64,
    USERS_BULK_FILELOCKS = USERS_FILELOCKS - 8192,

    USER_REQUESTS_IN_FLIGHT = 16, /* sent, and not yet applied to the table */
};

struct file_user {
    struct treap_node node;
    uint32_t id;
    uint32_t locks; /* its usages' `ranges` and its requests' `reserved` */
    size_t usages;

    struct list link;    /* among those with a backlog */
    struct list backlog; /* requests that have yet to be sent */
    unsigned in_flight;
    uint64_t paid_at; /* when its pauses will have made up for the work that it has caused */
};

/* What one owner has and asks for on one file. It exists while there is either. */
struct file_usage {
    struct treap_node node;
    struct file_user *user;     /* who last locked while no other request was open */
    uint32_t ranges;            /* held when its last request ended */
    uint32_t requests, locking; /* open requests, and those of them that are not unlocks */
};

struct file_users {
    struct treap users, usages;
    struct list backlogged;
    uint32_t locks; /* of all users but root */
    uint32_t all_locks;
};

struct file_usage *usage_find(const struct file_users *users, const struct filelock *lock);

/* Reserves what the request can add, and sets its `usage`. Returns false, and changes nothing, if
 * the user or the node has no room; a reclaim always has. `splits` says that the lock lies strictly
 * inside one of its owner's ranges. */
bool usage_begin(struct file_users *users, struct filelock_request *request, bool splits);

/* The request is over, and its owner now holds so many ranges of the file. */
void usage_end(struct file_users *users, struct filelock_request *request, uint32_t ranges);

/* Applying one of the user's requests has taken so many treap_steps. */
void user_charge(struct file_user *user, uint64_t steps, uint64_t now);

/* When the user may make another request that needs no message. */
uint64_t user_next_local_turn(const struct file_user *user);

/* When the user may send another request; NEVER until one has been applied. */
uint64_t user_next_turn(const struct file_user *user);

/* The pause that keeps work of so many treap_steps to a small part of a node's time. */
static inline uint64_t pause_for_steps(uint64_t steps)
{
    return steps * 200;
}

void file_users_clear(struct file_users *users);
