#include "daemon/fuse/handlers/races.h"

#include <stdlib.h>
#include <string.h>

struct lost_race {
    struct list link;
    struct kcache *kcache;
    struct timer expiry; /* the second walk may fail before it gets to the name */
    uint32_t thread;
    uint64_t dir;
    struct vnode *winner;
    char name[MAX_NAME_BYTES + 1];
};

static struct lost_race *find_race(const struct create_races *races, uint32_t thread)
{
    list_for_each (race, &races->lost, struct lost_race, link)
        if (race->thread == thread)
            return race;
    return NULL;
}

static void forget_race(struct timer *timer)
{
    struct lost_race *race = container_of(timer, struct lost_race, expiry);

    timer_stop(timer);
    list_remove(&race->link);
    vnode_release(race->kcache, race->winner, 1);
    free(race);
}

/* The second walk may be waiting for the volume to come back. */
static void race_expired(struct timer *timer)
{
    const struct kcache_env *env = &container_of(timer, struct lost_race, expiry)->kcache->env;

    if (env->fs || env->failed)
        forget_race(timer);
    else
        timer_start(env->clock, timer, REPLY_LIFE);
}

void race_lost(struct create_races *races, uint32_t thread, struct fs_name name,
               const struct fs_attr *attr)
{
    if (!thread)
        return; /* every thread outside our PID namespace is 0 */
    race_settled(races, thread);

    struct lost_race *race = xalloc(sizeof(*race));
    race->kcache = races->kcache;
    race->expiry.fire = race_expired;
    race->thread = thread;
    race->dir = name.dir.ino;
    race->winner = vnode_hand_out(races->kcache, NULL, attr, false).vnode;
    memcpy(race->name, name.name, strlen(name.name));
    list_append(&races->lost, &race->link);
    timer_start(races->kcache->env.clock, &race->expiry, REPLY_LIFE);
}

struct vnode *race_winner(const struct create_races *races, uint32_t thread, struct fs_name name)
{
    const struct lost_race *race = find_race(races, thread);

    return race && race->dir == name.dir.ino && !strcmp(race->name, name.name) ? race->winner
                                                                               : NULL;
}

void race_settled(struct create_races *races, uint32_t thread)
{
    struct lost_race *race = find_race(races, thread);

    if (race)
        forget_race(&race->expiry);
}

void races_init(struct create_races *races, struct kcache *kcache)
{
    races->kcache = kcache;
    list_init(&races->lost);
}

void races_close(struct create_races *races)
{
    list_for_each (race, &races->lost, struct lost_race, link)
        forget_race(&race->expiry);
}
