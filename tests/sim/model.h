/* What the volume should hold.
 *
 * The cluster acts as one filesystem, in which each step of a call happens at one instant. A
 * crash takes back the dead mount's last changes, from some commit on. Which commit that is, the
 * model reads from the journal's header after the replay; and it requires that this spare all
 * that fsync acknowledged and all that another mount has seen.
 *
 * A mount that has been replayed may still be running, and answering under its lease. So its lost
 * changes are taken back only when another mount first comes across one of them.
 */
#pragma once

#include "tests/sim/content.h"
#include "tests/support/sim_cluster.h"

enum {
    XATTRS = 3
};

struct field_change {
    uint64_t sequence;
    struct object *object;
    uint64_t *field, before;
};

/* One mount of one node. */
struct life {
    struct list link;
    unsigned node;        /* its index */
    uint64_t incarnation; /* 0 until it is mounted */
    unsigned slot;
    bool running; /* has a kernel that may be answering from its caches */

    uint64_t promised;   /* the last commit that must survive */
    uint64_t first_lost; /* the first that did not; NEVER until its slot is free */
    bool clean;          /* it was unmounted */
    bool buried;         /* its lost changes have been taken back, so it must be silent */

    uint64_t errors_noted; /* the mount's failed writes before this one */

    struct field_change *changes;
    size_t change_count, change_capacity;
};

/* An inode. Every uint64_t down to `entries` changes through model_set alone. */
struct object {
    uint64_t id; /* its index among the model's objects; 0 is none */
    mode_t type;
    struct fs_ref ref;

    uint64_t born; /* 0 if a crash took its creation back */
    uint64_t links, uid, flags;
    uint64_t xattrs[XATTRS]; /* patterns, or 0 */
    uint64_t parent, entry_count;
    uint64_t *entries; /* of a directory: an id for each name */
    uint64_t target;   /* of a symlink: a pattern */

    struct content content;
    struct version renamed; /* durable if commit `renamed_sequence` of the changer is */
    uint64_t renamed_sequence;

    struct life *changer; /* whose changes no other mount has seen yet */
    uint64_t sequence;    /* of the commit that has the last of them */

    struct life *loser;                 /* the mount that last lost data of the file */
    struct life *untold[SIM_MAX_NODES]; /* each node's that did, until a client has been told */

    /* By node: a kernel could be answering from what it was last told. */
    struct copy {
        struct life *life;
        uint64_t until;
    } copies[SIM_MAX_NODES];
};

struct model {
    struct object **objects;
    size_t object_count, object_capacity;
    unsigned names; /* that a directory can hold */
    struct list lives;
};

/* A step of a call. */
struct moment {
    struct life *life;
    uint64_t now, sequence;
};

void model_init(struct model *model, unsigned names, struct fs_ref root);
void model_destroy(struct model *model);

static inline struct object *model_root(const struct model *model)
{
    return model->objects[1];
}

struct object *model_add(struct model *model, mode_t type, struct fs_ref ref);
struct life *model_begin_life(struct model *model, unsigned node);

/* The mount's slot is free, and its journal's header says which commit would have come next. */
void model_slot_freed(struct life *life, uint64_t next_sequence);
void model_unmounted(struct life *life);

/* The step has locked the object. Comes before any look at it. */
void model_observe(const struct moment *moment, struct object *object);

/* Whether the file's content will be doubtful once that mount has observed it. */
bool model_doubts(const struct life *life, const struct object *file);

/* Both are for an object that the step has observed. */
void model_change_content(const struct moment *moment, struct object *file);
void model_set(const struct moment *moment, struct object *object, uint64_t *field, uint64_t value);

/* The mount's commits up to this one must survive. */
void model_promise(struct life *life, uint64_t sequence);
