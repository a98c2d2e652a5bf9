#include "daemon/kcache/expiry.h"

/* Without a lease the daemon tells the watchdog this often that it is seeing to the pages. */
#define REASSURE_INTERVAL (100 * MILLISECOND)
#define WATCHDOG_DELAY (300 * MILLISECOND)

static void check_lease(struct timer *timer)
{
    struct lease_expiry *expiry = container_of(timer, struct lease_expiry, timer);
    const struct kcache_env *env = expiry->files->env;
    struct open_table *table = expiry->files->table;

    if (!volume_is_usable(env)) {
        expiry->lease_end = NEVER;
        open_table_set_deadline(table, NEVER);
        return;
    }

    uint64_t end = fs_lease_end(env->fs), now = clock_now(env->clock);
    expiry->expired &= end == expiry->lease_end;
    expiry->lease_end = end;
    open_table_set_deadline(table, end == NEVER ? NEVER : MAX(end, now) + WATCHDOG_DELAY);
    if (end != NEVER)
        timer_start(env->clock, timer, now < end ? end - now : REASSURE_INTERVAL);
    if (now >= end && !expiry->expired) {
        expiry->expired = true;
        files_revoke_all(expiry->files);
    }
}

void expiry_watch(struct lease_expiry *expiry)
{
    const struct kcache_env *env = expiry->files->env;

    expiry->timer.fire = check_lease;
    if (env->connected && (env->fs ? fs_lease_end(env->fs) : NEVER) != expiry->lease_end)
        check_lease(&expiry->timer);
}

void expiry_close(struct lease_expiry *expiry)
{
    timer_stop(&expiry->timer);
}
