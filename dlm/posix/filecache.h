/* What this node knows of the files that its programs have lately locked: which delegations it
 * holds, and when it is worth asking for one. Nothing here sends a message. */
#pragma once

#include "dlm/posix/delegations.h"

enum {
    /* Past this many, the least recently used files are forgotten, and their delegations returned.
     * Files with open requests come on top. */
    CACHED_FILES_MAX = DELEGATIONS_PER_MEMBER / 2
};

enum delegation_state {
    DELEGATION_NONE,    /* or its return has been sent */
    DELEGATION_GRANTED, /* but not yet stable, so requests wait */
    DELEGATION_HELD,
};

/* One family of locks on one file. */
struct cached_file {
    struct treap_node node;
    struct filelock name;
    struct list requests; /* that have left their user's backlog, in that order */
    struct list idle_link;

    enum delegation_state state;
    struct list state_link;
    struct delegation_terms terms;
    uint64_t granted_at; /* a position in the epoch */
    bool recalled;

    uint64_t uses;                     /* of the latest delegation */
    uint64_t backoff, ask_after;       /* since one was lost */
    uint64_t vacant_start, vacant_end; /* to ask for */
};

struct file_cache {
    struct treap files;
    size_t count, most;
    struct list idle;    /* the files that could be forgotten, least recently used first */
    struct list granted; /* in order of `granted_at` */
    struct list held, recalled;
    uint64_t paid_at; /* when pauses will have made up for the locks that we have published */
};

void file_cache_init(struct file_cache *cache);
void file_cache_clear(struct file_cache *cache);

struct cached_file *cached_file_find(const struct file_cache *cache, const struct filelock *name);
struct cached_file *cached_file_get(struct file_cache *cache, const struct filelock *name);
void cached_file_free(struct file_cache *cache, struct cached_file *file);

/* The next file to forget, or NULL if there are not too many. */
struct cached_file *file_cache_excess(const struct file_cache *cache);

/* A request joins its file's list once, and leaves it when it ends. */
void cached_file_attach(struct file_cache *cache, struct filelock_request *request);
void cached_file_detach(struct file_cache *cache, struct filelock_request *request);

void cached_file_set_state(struct file_cache *cache, struct cached_file *file,
                           enum delegation_state state);
void cached_file_recall(struct file_cache *cache, struct cached_file *file);

/* ---- When to ask */

/* Whether to ask for a delegation along with a request. `has_locks` says that this node holds
 * some on the file, which the grant would move. */
bool cached_file_may_ask(const struct file_cache *cache, const struct cached_file *file,
                         bool has_locks, uint64_t now);
struct delegation_terms cached_file_terms_for(const struct cached_file *file,
                                              const struct filelock *lock);

/* A request, of any node, has been beyond the delegation's terms. */
void cached_file_learn(struct cached_file *file, const struct filelock *lock, bool is_test);

/* The delegation is being given up although it was in use. */
void cached_file_back_off(struct cached_file *file, uint64_t now);

/* A return has published so many locks and waiters. */
void file_cache_charge(struct file_cache *cache, size_t published, uint64_t now);
