/* A shared disk's persistent reservations, whichever way their commands travel: through libiscsi,
 * or down each path of a block device. */
#pragma once

#include "device/keys.h"
#include "device/open.h"

enum {
    LUN_MOST_KEYS = 1023,
    LUN_MOST_PATHS = 32,
};

enum lun_action {
    LUN_READ,              /* the keys, and then the reservation */
    LUN_READ_CAPABILITIES, /* for reports only */
    LUN_REGISTER,          /* replaces the path's `key` with `action_key`; 0 unregisters */
    LUN_REGISTER_ANEW,     /* gives the path `action_key`, whatever it had */
    LUN_RESERVE,           /* so that only registrants can write */
    LUN_PREEMPT,           /* removes `action_key`, and takes over a reservation that it held */
    LUN_PREEMPT_AND_ABORT, /* the same, and aborts that key's commands if the target can */
    LUN_CLEAR,
    LUN_FLUSH,
    LUN_RESET, /* ends once every host's commands have ended */
};

struct lun_request {
    enum lun_action action;
    unsigned path;
    uint64_t key, action_key;
};

enum lun_outcome {
    LUN_DONE,
    LUN_UNSAVED,   /* a registration was changed, but the target could not store the change */
    LUN_CONFLICT,  /* the path lacks `key`, or nobody has `action_key`, or another has reserved */
    LUN_ATTENTION, /* not run, in order to report an event */

    /* After these, another path may do better. */
    LUN_PATH_FAILED, /* or is busy; the request may have run, and may work later */
    LUN_UNSUPPORTED,
    LUN_FAILED,
};

struct lun_state {
    uint32_t generation; /* counts changes since the target started */
    size_t key_count;    /* a key is listed once for each registration */
    uint64_t keys[LUN_MOST_KEYS];

    unsigned type;     /* of the reservation, by the transport's numbers; 0 if there is none */
    bool foreign_type; /* LUN_RESERVE does not make that type */
    uint64_t holder;   /* 0 if all registrants hold it */

    /* A key that the target takes for this host's, preferably not the request's own; 0 if there is
     * none, or the target does not say. */
    uint64_t host_key;
};

struct lun_capabilities {
    bool lacks_type;  /* the target says that it lacks LUN_RESERVE's type */
    bool can_persist; /* it can keep keys through a loss of power */
    bool persists;    /* and does so now */
};

struct lun_answer {
    enum lun_outcome outcome;
    char cause[256];                      /* unless the outcome is LUN_DONE */
    struct lun_state state;               /* from LUN_READ */
    struct lun_capabilities capabilities; /* from LUN_READ_CAPABILITIES */
};

struct lun_path {
    char name[64]; /* empty if the entry is unused */
    bool usable;   /* worth a try */
    bool silent;   /* only for reports: it has no connection, or has stopped answering */

    /* Changes whenever the path may have lost its registration, or the entry is reused. */
    unsigned session;
};

/* The guard is the fence that has attached to the LUN, and decides whether reads and writes may go
 * on. None of these functions may release the LUN. */
struct lun_guard {
    void (*answered)(struct lun_guard *guard);

    /* A registration may be gone, or `err` has been set. Reads and writes wait for `admit`. */
    void (*alarm)(struct lun_guard *guard);

    /* The same, after a write has met a reservation conflict on one of the paths. */
    void (*conflict)(struct lun_guard *guard);
};

struct lun;

struct lun_ops {
    /* Brings `paths` up to date. A path keeps its entry for as long as it exists. */
    void (*scan)(struct lun *lun);

    /* Runs `request`, fills in `answer`, and calls lun_answered from the loop. */
    void (*send)(struct lun *lun);

    /* Makes reads and writes wait for `admit`. True once no write can still reach a path. */
    bool (*hold)(struct lun *lun);

    /* The guard's verdict: 0 lets reads and writes go on, and an error fails them for good. */
    void (*admit)(struct lun *lun, int err);

    void (*release)(struct lun *lun);
};

struct lun {
    const struct lun_ops *ops;
    const struct device *device;
    struct lun_guard *guard;
    bool registered; /* kept by the guard: a mount relies on its key */
    int err;         /* nothing can be sent any more */

    bool multipath;
    struct lun_path paths[LUN_MOST_PATHS];

    /* For reports only: the ways among which NVMe's native multipath chooses for the one path. */
    struct lun_path controllers[LUN_MOST_PATHS];

    /* Why no key may be registered from here, with advice; or empty. */
    char obstacle[512];

    /* One request at a time. The request is kept here so that a guard may leave without waiting for
     * the answer. */
    bool busy;
    struct lun_request request;
    struct lun_answer answer;
};

/* -EOPNOTSUPP, which is not logged, unless the device is a whole disk with reservations. */
int lun_open(struct loop *loop, struct device *device, struct lun **lun);

void lun_send(struct lun *lun, struct lun_request request);
void lun_answered(struct lun *lun);

/* For a LUN without a guard: runs the loop until the request has an answer other than
 * LUN_ATTENTION. */
const struct lun_answer *lun_ask(struct loop *loop, struct lun *lun, struct lun_request request);

/* How many registrations have that key. */
size_t lun_state_count(const struct lun_state *state, uint64_t key);

/* The first key of that mount, or 0. */
uint64_t lun_state_key_of(const struct lun_state *state, uint64_t incarnation);
