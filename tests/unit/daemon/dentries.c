/* The limits on the names that the kernel may cache. */
#include "daemon/kcache/dentries.h"

#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

static struct dentries dentries;
static struct vnode dir;

static unsigned missing_names_cached(uint32_t account, unsigned asked)
{
    unsigned cached = 0;

    for (uint64_t i = 0; i < asked; i++) {
        struct numbered name = numbered((uint64_t)account << 32 | i);
        cached += dentry_add_negative(&dentries, (struct kernel_name){&dir, name.name}, account);
    }
    return cached;
}

static void a_user_gets_a_share_of_the_missing_names(void)
{
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 1});
    const struct fs_attr file = {.st = {.st_ino = 1, .st_mode = S_IFREG}};
    struct kcache_env env = {.clock = &cluster->nodes->clock.clock};

    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    dentries_init(&dentries, &env, NULL);
    CHECK_EQUAL(missing_names_cached(5001, 200000), 32768);
    CHECK_EQUAL(missing_names_cached(5002, 200000), 16384);
    CHECK_EQUAL(missing_names_cached(5003, 100), 100);
    for (unsigned i = 0; i < 128 * 1024; i++)
        CHECK(dentry_add(&dentries, (struct kernel_name){&dir, numbered(i).name}, &file));

    sim_time_run(&cluster->time, 2 * REPLY_LIFE);
    CHECK_EQUAL(dentries.names.count + dentries.accounts.count, 0);
    CHECK_EQUAL(missing_names_cached(5001, 200000), 32768);
    dentries_close(&dentries);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(a_user_gets_a_share_of_the_missing_names))
