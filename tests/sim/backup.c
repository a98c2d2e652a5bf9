#include "tests/sim/backup.h"

#include <string.h>

#include "fs/state.h"
#include "tests/sim/maintenance.h"
#include "tests/support/sim_backup.h"

enum {
    MOST_COPIES = 2 /* in a run, since each is read twice */
};

/* One node's request. */
struct job {
    union {
        struct fs_request request;
        struct fs_freezing freezing;
        struct fs_thawing thawing;
    };
    struct host *host;
    struct timer timer;
    bool running;
    struct freeze {
        uint64_t id;
        bool written; /* the disk has changed since it began */
    } seen;           /* the latest, as a thaw began */
};

static struct {
    bool freezes, roused;
    struct job jobs[SIM_MAX_NODES];
    struct freeze latest;
    unsigned copies_left;
    bool copies_frozen; /* the volume has just been frozen, and is to be copied */
} state;

/* ---- Copies */

/* A snapshot mount has to show what a recovery would. The cluster stands still meanwhile, so the
 * copy is what a crash of every node would leave. */
static void judge_copy(struct world *world, bool frozen)
{
    struct sim_cluster *cluster = world->cluster;
    struct sim_clock *running = cluster->time.running;
    struct sim_snapshot snapshot;

    trace("a copy of the disk is mounted");
    state.copies_left--;
    cluster->time.running = NULL;
    maintenance_check_superblock(world);
    struct sim_cluster *copy = sim_cluster_create(&(struct sim_cluster_options){
        .seed = 1 + draw(world, UINT32_MAX),
        .disk_bytes = get64(cluster->config.super.blocks) * BLOCK_BYTES,
        .base = cluster->disk,
    });
    watch_log();
    copy->config.cache_bytes = FS_MIN_CACHE_BYTES;
    copy->config.read_only = true;

    /* Without a budget, a snapshot mount is refused unless every journal is empty. */
    REQUIRE(!sim_snapshot_mount(&snapshot, copy->nodes, frozen ? 0 : FS_MIN_CACHE_BYTES),
            "backup: a copy of the %s volume has no snapshot mount", frozen ? "frozen" : "running");
    uint32_t shown = sim_digest_tree(copy->nodes);
    REQUIRE(!sim_snapshot_end(&snapshot), "backup: a snapshot mount has written to the disk");
    REQUIRE(!sim_mount(copy->nodes), "backup: a copy cannot be mounted");
    REQUIRE(sim_digest_tree(copy->nodes) == shown,
            "backup: a snapshot mount shows other files than a recovery does");
    sim_cluster_destroy(copy);
    cluster->time.running = running;
}

/* ---- Freezes */

void backup_note_write(struct world *world, uint64_t offset)
{
    const struct disk_super *super = &world->cluster->config.super;
    uint64_t block = offset / BLOCK_BYTES;

    if (!state.latest.id || state.latest.written ||
        (block >= SLOT_TABLE_BLOCK && block < SLOT_TABLE_BLOCK + MAX_SLOTS + MOUNT_INTENTS))
        return;
    for (unsigned slot = 0; slot < get32(super->slot_count); slot++)
        if (block == get64(super->slot_start[slot]) + AREA_JOURNAL)
            return;
    trace("block %" PRIu64 " is the first to change since the freeze began", block);
    state.latest.written = true;
}

static struct job *end_job(struct fs_request *request, const char *deed, int err)
{
    struct job *job = container_of(request, struct job, request);

    job->running = false;
    trace("node %u: %s: %s", job->host->node->id, deed, err ? request->cause : "done");
    digest(job->host->world, err);
    return job;
}

static void start_soon(struct host *host, void (*start)(struct timer *timer), uint64_t limit)
{
    struct job *job = &state.jobs[host->node->id - 1];

    if (host->state != HOST_UP || job->running)
        return;
    job->timer.fire = start;
    timer_start(&host->node->clock.clock, &job->timer, draw_scaled(host->world, limit, 10));
}

static struct host *any_host(struct world *world)
{
    return &world->hosts[draw(world, world->host_count)];
}

static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    return container_of(request, struct job, request)->host->state == HOST_UP;
}

static void thawed(struct fs_request *request, int err)
{
    const struct job *job = end_job(request, "thaw", err);

    if (err || job->host->dead)
        return;
    REQUIRE(job->thawing.id == job->seen.id || job->thawing.id == state.latest.id,
            "backup: a thaw succeeds although another freeze has begun since");
    REQUIRE(job->thawing.id != job->seen.id || !job->seen.written,
            "backup: a thaw succeeds although the disk has changed during the freeze");
}

static void start_thaw(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, timer);

    if (job->host->state != HOST_UP)
        return;
    job->seen = state.latest;
    job->thawing = (struct fs_thawing){.request = {.done = thawed, .go_on = go_on},
                                       .id = one_in(job->host->world, 2) ? job->seen.id : 0};
    job->running = true;
    fs_thaw(job->host->node->fs, &job->thawing);
}

static void frozen(struct fs_request *request, int err)
{
    const struct job *job = end_job(request, "freeze", err);
    struct world *world = job->host->world;

    if (err || job->host->dead)
        return;
    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        REQUIRE(host->state != HOST_UP || host->dead ||
                    fs_lease_end(host->node->fs) <= world->cluster->time.now ||
                    !fs_stats(host->node->fs).dirty_data_bytes,
                "backup: the volume is frozen, but node %u has data to write", host->node->id);
    state.latest = (struct freeze){.id = job->freezing.id};
    state.copies_frozen = one_in(world, 8);
    start_soon(any_host(world), start_thaw, 20 * SECOND);
}

static void start_freeze(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, timer);
    struct world *world = job->host->world;

    if (job->host->state != HOST_UP || world->calm)
        return;
    job->freezing = (struct fs_freezing){.request = {.done = frozen, .go_on = go_on},
                                         .limit = 1 + draw_scaled(world, 30 * SECOND, 4)};
    job->running = true;
    fs_freeze(job->host->node->fs, &job->freezing);
}

/* ---- When */

void backup_begin(struct world *world)
{
    memset(&state, 0, sizeof(state));
    state.freezes = one_in(world, 3);

    /* Where nothing may be lost, an ordinary mount of a copy would wait an hour for parked mounts.
     */
    state.copies_left = one_in(world, 2) && !world->temper.only_blips ? MOST_COPIES : 0;
    for (unsigned i = 0; i < world->host_count; i++)
        state.jobs[i].host = &world->hosts[i];
}

/* As with maintenance, work starts while a fault is about to strike. */
void backup_after_step(struct world *world)
{
    bool rouses = world->ambush.set && !state.roused;

    state.roused = world->ambush.set;
    if (state.copies_left && (state.copies_frozen || (rouses && one_in(world, 32))))
        judge_copy(world, state.copies_frozen);
    state.copies_frozen = false;
    for (unsigned count = rouses && state.freezes ? draw(world, 3) : 0; count; count--)
        start_soon(any_host(world), start_freeze, 20 * MILLISECOND);
}

bool backup_is_idle(const struct host *host)
{
    return !state.jobs[host->node->id - 1].running;
}
