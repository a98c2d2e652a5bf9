/* The reservation protocol's own simulator: the shipped fence of a few hosts, on a model of a
 * target, in virtual time. */
#pragma once

#include "device/scsi/reserve.h"
#include "fence/reservation.h"
#include "tests/sim/reservations/target.h"
#include "tests/support/sim_clock.h"

#define DRAIN_TIME (3 * SECOND)

enum {
    MOST_PATHS = 3,
    MOST_MOUNTS = 400,
};

/* A host reaches the LUN either by URL, and then sees each session end, or through its kernel,
 * which hides that and sends each write down any path that is up. */
struct host {
    unsigned number;
    bool by_url;
    unsigned path_count;
    struct link {
        struct initiator initiator;
        struct target *target;
        bool present, up;
        bool refuses; /* it answers every command with an error until the faults end */
        uint64_t heals_at;
    } links[MOST_PATHS];
    struct mount *mount; /* NULL if none runs */
    uint64_t thaws_at;
};

enum mount_phase {
    MOUNT_REGISTERING,
    MOUNT_RUNNING,
    MOUNT_FENCING,
    MOUNT_UNREGISTERING,
    MOUNT_CLEARING,
    MOUNT_OVER,
};

struct mount {
    struct world *world;
    struct host *host;
    unsigned number;
    uint64_t incarnation;
    enum mount_phase phase;
    struct sim_clock clock;
    struct fence *fence;
    struct mount *victim;
    struct timer list, write;
    unsigned writes;        /* that were accepted */
    uint64_t last_write_at; /* when the latest of those lands */
    bool targeted;          /* somebody has begun to fence it */
    bool blocked;           /* and has been told that it can start no more writes */
    const struct mount *blocked_by;

    /* lun.c */
    struct device device;
    struct lun lun;
    unsigned seen_ports[MOST_PATHS];
    struct scsi_exchange exchange;
    struct nvme_exchange nvme_exchange;
    struct timer execute, answer, execute_write,
        answer_write; /* the first and third: the world's */
    bool held, writing, write_refused;
};

struct world {
    struct sim_time time;
    struct sim_clock clock; /* of the kernels and the target, which never freeze */
    struct random random;
    uint64_t seed;
    bool trace, calm;
    uint64_t flush_time;
    struct target target;
    unsigned host_count, mount_count, next_id;
    struct host hosts[MOST_HOSTS];
    struct mount *mounts[MOST_MOUNTS];
};

static inline uint64_t draw(struct world *world, uint64_t limit)
{
    return random_below(&world->random, limit);
}

/* main.c */
__attribute__((format(printf, 2, 3))) void trace(const struct world *world, const char *format,
                                                 ...);
__attribute__((format(printf, 2, 3))) _Noreturn void violation(const struct world *world,
                                                               const char *format, ...);

/* lun.c */
void mount_attach_lun(struct mount *mount);
void mount_submit_write(struct mount *mount); /* unless one is out, or they are held back */
void link_lose_session(struct world *world, struct host *host, struct link *link);

/* world.c */
void world_run(struct world *world);
bool world_maybe_fence(struct mount *victim); /* returns whether another mount has begun to */
void world_check_write(struct mount *mount);
void world_check_target(const struct world *world);
