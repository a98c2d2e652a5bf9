/* A SCSI disk as the reservation protocol sees it, through libiscsi or through the kernel. */
#pragma once

#include "disk/open.h"
#include "disk/scsi.h"

struct lun;

/* Whoever has attached to the LUN. Neither function may close it. */
struct lun_guard {
    void (*answered)(struct lun_guard *guard);

    /* The registration may be gone, or `err` has been set. Reads and writes wait for `admit`. */
    void (*alarm)(struct lun_guard *guard);
};

struct lun_ops {
    /* Runs `command`, once there is a session, and calls `answered` from the loop. */
    void (*send)(struct lun *lun);

    /* The guard's verdict: 0 lets reads and writes go on, and an error fails them for good. */
    void (*admit)(struct lun *lun, int err);

    void (*release)(struct lun *lun);
};

enum {
    LUN_MOST_KEYS = 1023
};

struct lun {
    const struct lun_ops *ops;
    const char *name;
    struct lun_guard *guard;
    bool enrolled;    /* kept by the guard: a conflict now means that this node is fenced */
    unsigned session; /* changes when one is lost: a registration belongs to its session */
    int err;          /* nothing can be sent any more */

    /* One command at a time. It lives here so that a guard may leave without waiting for it. */
    bool busy;
    struct scsi_command command;
    struct pr_parameters parameters;
    uint8_t keys[8 + 8 * LUN_MOST_KEYS];
    uint8_t reservation[24];
};

/* NULL unless the device is an iSCSI LUN with persistent reservations. */
struct lun *iscsi_device_lun(struct device *device);

/* -EOPNOTSUPP, which is not logged, unless the device is a whole SCSI disk that has them. */
int kernel_lun_open(struct loop *loop, struct device *device, struct lun **lun);

/* Both of these release the LUN when they have finished with it. */
struct fence *reservation_fence_open(struct loop *loop, struct lun *lun);
int reservation_clear(struct loop *loop, struct lun *lun);
