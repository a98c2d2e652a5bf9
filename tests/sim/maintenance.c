#include "tests/sim/maintenance.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/blank.h"
#include "format/superblock.h"
#include "fs/maintenance.h"
#include "fs/state.h"

enum job_kind {
    JOB_GROW,
    JOB_ADD_SLOT,
    JOB_LABEL,
    JOB_TRIM,
    JOB_SCRUB,
    JOB_DEFRAG,
    JOB_KINDS,
};

enum {
    MOST_GROWTHS = 4, /* in a run, since each makes the checker slower */
    MOST_NEW_SLOTS = 4,
};

static const char *const job_names[JOB_KINDS] = {"grow", "add a slot", "set the label",
                                                 "trim", "scrub",      "defragment"};

/* One node's request. */
struct job {
    union {
        struct fs_request request;
        struct fs_tuning tuning;
        struct fs_trimming trimming;
        struct fs_scrubbing scrubbing;
        struct fs_defragmenting defragmenting;
    };
    struct host *host;
    struct timer timer;
    enum job_kind kind;
    bool running, cancelled;
    char label[24];
    size_t objects; /* that the model had when the request began */
};

static struct {
    bool enabled, roused;
    unsigned weights[JOB_KINDS];
    struct job jobs[SIM_MAX_NODES];
    uint64_t power_cuts;

    /* The most that anybody has asked for. A label is a number that grows with each request. */
    uint64_t disk_bytes, last_label;
    unsigned slots, growths, new_slots;

    struct disk_super promised; /* as of the last request that succeeded */
} state;

/* ---- The model */

static uint64_t label_of(const struct disk_super *super)
{
    return strtoull(super->label, NULL, 10);
}

void maintenance_check_superblock(struct world *world)
{
    struct disk_super *super = &world->cluster->config.super;
    const struct disk_super *promised = &state.promised;
    const char *fault = "wrong magic number";
    uint64_t block[BLOCK_BYTES / sizeof(uint64_t)];

    sim_disk_peek(world->cluster->disk, 0, block, sizeof(block));
    REQUIRE(!super_check(block, 0, &fault), "maintenance: the superblock is damaged: %s", fault);
    memcpy(super, block, sizeof(*super));
    REQUIRE(get64(super->revision) >= get64(promised->revision) &&
                get64(super->blocks) >= get64(promised->blocks) &&
                get32(super->slot_count) >= get32(promised->slot_count) &&
                (get64(super->revision) > get64(promised->revision) ||
                 label_of(super) == label_of(promised)),
            "maintenance: a change that was reported done is lost");
    REQUIRE(get64(super->blocks) * BLOCK_BYTES <= state.disk_bytes &&
                get32(super->slot_count) <= state.slots && label_of(super) <= state.last_label,
            "maintenance: the superblock has a change that nobody asked for");
}

static void judge_tuning(const struct job *job)
{
    struct world *world = job->host->world;
    const struct disk_super *super = fs_super(job->host->node->fs);
    const struct fs_tuning *tuning = &job->tuning;

    REQUIRE(get64(super->blocks) >= volume_blocks_within(tuning->bytes / BLOCK_BYTES) &&
                get32(super->slot_count) >= tuning->slots &&
                !strcmp(super->label, tuning->label ? tuning->label : tuning->before.label),
            "maintenance: node %u reports a change that it has not made", job->host->node->id);
    if (get64(super->revision) > get64(state.promised.revision))
        state.promised = *super;
    maintenance_check_superblock(world);

    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        REQUIRE(
            host->state != HOST_UP || host_is_impaired(host) ||
                (get64(fs_super(host->node->fs)->revision) >= get64(super->revision) &&
                 (host->read_only || host->node->fs->alloc.open_blocks >= get64(super->blocks))),
            "maintenance: node %u does not work by a change that was reported done",
            host->node->id);
}

/* An inode whose last change no other mount has seen may have been lost in a crash. */
static void judge_scrub(const struct job *job)
{
    const struct model *model = &job->host->world->model;
    uint64_t lasting = 0;

    for (size_t id = 1; id < job->objects; id++) {
        const struct object *object = model->objects[id];
        lasting += object->born && object->links && !object->changer;
    }
    REQUIRE(job->scrubbing.inodes >= lasting,
            "maintenance: a scrub visits %" PRIu64 " inodes, and %" PRIu64 " existed throughout",
            job->scrubbing.inodes, lasting);
}

static bool may_fail_with(const struct job *job, int err)
{
    const struct fs_tuning *tuning = &job->tuning;

    switch (err) {
    case -EROFS:
        return job->host->read_only && job->kind != JOB_SCRUB;
    case -ECANCELED:
        return job->cancelled;
    case -ETIMEDOUT: /* a node does not answer */
        return job->kind <= JOB_LABEL;
    case -EAGAIN: /* a mount speaks only lock protocol 1 */
        return job->kind == JOB_LABEL && tuning->enable;
    case -ESTALE: /* the inode has gone */
        return job->kind == JOB_DEFRAG;
    case -ENOSPC:
        return job->kind == JOB_ADD_SLOT;
    case -EINVAL: /* another node has gone further meanwhile */
        return job->kind == JOB_DEFRAG /* or the inode has no data */ ||
               (job->kind == JOB_GROW && tuning->bytes < state.disk_bytes) ||
               (job->kind == JOB_ADD_SLOT && tuning->slots < state.slots);
    default:
        return false;
    }
}

/* ---- Requests */

static struct job *job_of(struct fs_request *request)
{
    return container_of(request, struct job, request);
}

static bool is_sound(const struct host *host)
{
    return host->state != HOST_DOWN && !host->dead && !host_is_impaired(host) &&
           !fs_store(host->node->fs)->stopped;
}

static void on_done(struct fs_request *request, int err)
{
    struct job *job = job_of(request);
    struct host *host = job->host;

    job->running = false;
    trace("node %u: %s: %s", host->node->id, job_names[job->kind], err ? request->cause : "done");
    digest(host->world, err);
    if (!is_sound(host))
        return;
    REQUIRE(!err || may_fail_with(job, err), "maintenance: node %u cannot %s: %s", host->node->id,
            job_names[job->kind], request->cause);
    if (!err && job->kind <= JOB_LABEL)
        judge_tuning(job);
    if (!err && job->kind == JOB_SCRUB)
        judge_scrub(job);
    if (job->kind == JOB_TRIM)
        REQUIRE(!job->trimming.damaged_bitmaps, "maintenance: a trim finds a damaged bitmap");
    if (job->kind == JOB_DEFRAG) {
        trace("node %u: has moved %" PRIu64 " bytes", host->node->id,
              job->defragmenting.moved_bytes);
        REQUIRE(!job->defragmenting.damaged, "maintenance: a defragmentation finds damage");
    }
}

/* An unmount cancels the request, as does an administrator now and then. */
static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    struct job *job = job_of(request);

    job->cancelled |= job->host->state != HOST_UP ||
                      one_in(job->host->world, job->kind == JOB_DEFRAG ? 2000 : 200);
    return !job->cancelled;
}

static void on_damage(struct fs_scrubbing *scrubbing, const struct fs_damage *damage)
{
    const struct host *host = job_of(&scrubbing->request)->host;

    REQUIRE(!is_sound(host), "maintenance: node %u's scrub finds damage at byte %" PRIu64 ": %s",
            host->node->id, damage->address, damage->fault);
}

static void plan_tuning(struct job *job)
{
    struct world *world = job->host->world;
    struct fs_tuning *tuning = &job->tuning;

    if (job->kind == JOB_GROW && state.growths++ < MOST_GROWTHS) {
        uint64_t most = world->temper.tight && !one_in(world, 4) ? 2 * MIB : 200 * MIB;
        state.disk_bytes += round_up(1 + draw(world, most), BLOCK_BYTES);
        sim_disk_grow(world->cluster->disk, state.disk_bytes);
    }
    if (job->kind == JOB_ADD_SLOT && state.new_slots++ < MOST_NEW_SLOTS)
        state.slots++;

    tuning->grow = job->kind == JOB_GROW;
    tuning->bytes = tuning->grow ? state.disk_bytes : 0;
    tuning->slots = job->kind == JOB_ADD_SLOT ? state.slots : 0;
    if (job->kind == JOB_LABEL) {
        snprintf(job->label, sizeof(job->label), "%" PRIu64, ++state.last_label);
        tuning->label = job->label;
        tuning->expected_files = 1 + draw(world, 200);
        tuning->enable = one_in(world, 2) ? FEATURE_REFLINK | FEATURE_INODE_FLAGS : 0;
    }
}

/* The model has nothing to learn from it: every file must go on reading as it did. */
static void plan_defragmenting(struct job *job)
{
    struct world *world = job->host->world;
    const struct object *top = world->model.objects[1 + draw(world, job->objects - 1)];

    job->defragmenting.ino = one_in(world, 4) ? top->ref.ino : fs_root(job->host->node->fs).ino;
    job->defragmenting.rate = one_in(world, 4) ? MIB : 0;
}

static void start_job(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, timer);
    struct host *host = job->host;
    struct world *world = host->world;

    if (host->state != HOST_UP || world->calm)
        return;
    memset(job, 0, offsetof(struct job, host));
    job->request = (struct fs_request){.done = on_done, .go_on = go_on};
    job->kind = draw_weighted(world, state.weights, JOB_KINDS);
    job->running = true;
    job->cancelled = false;
    job->objects = world->model.object_count;
    trace("node %u: is told to %s", host->node->id, job_names[job->kind]);
    if (job->kind == JOB_TRIM) {
        job->trimming.minimum = one_in(world, 4) ? draw_scaled(world, MIB, 8) : 0;
        job->trimming.only_freed = one_in(world, 4);
        fs_trim(host->node->fs, &job->trimming);
    } else if (job->kind == JOB_SCRUB) {
        job->scrubbing.found = on_damage;
        fs_scrub(host->node->fs, &job->scrubbing);
    } else if (job->kind == JOB_DEFRAG) {
        plan_defragmenting(job);
        fs_defragment(host->node->fs, &job->defragmenting);
    } else {
        plan_tuning(job);
        fs_tune(host->node->fs, &job->tuning);
    }
}

void maintenance_begin(struct world *world)
{
    const struct disk_super *super = &world->cluster->config.super;

    memset(&state, 0, sizeof(state));
    state.enabled = one_in(world, 3);
    for (unsigned kind = 0; kind < JOB_KINDS; kind++)
        state.weights[kind] = 1 << draw(world, 5);
    for (unsigned i = 0; i < world->host_count; i++)
        state.jobs[i] = (struct job){.host = &world->hosts[i], .timer.fire = start_job};
    state.power_cuts = world->tally->power_cuts;
    state.disk_bytes = get64(super->blocks) * BLOCK_BYTES;
    state.slots = get32(super->slot_count);
    state.promised = *super;
}

static bool knows_a_later_superblock(const struct host *host)
{
    return host && host->node->fs &&
           get64(fs_super(host->node->fs)->revision) >
               get64(host->world->cluster->config.super.revision);
}

/* A request starts only while a fault is about to strike, which keeps the cost low. */
void maintenance_after_step(struct world *world)
{
    if (!state.enabled)
        return;
    if (state.power_cuts != world->tally->power_cuts ||
        knows_a_later_superblock(running_host(world)))
        maintenance_check_superblock(world);
    state.power_cuts = world->tally->power_cuts;

    if (world->ambush.set && !state.roused) {
        struct job *job = &state.jobs[draw(world, world->host_count)];
        if (job->host->state == HOST_UP && !job->running)
            timer_start(&job->host->node->clock.clock, &job->timer,
                        draw_scaled(world, 20 * MILLISECOND, 8));
    }
    state.roused = world->ambush.set;
}

bool maintenance_is_idle(const struct host *host)
{
    return !state.jobs[host->node->id - 1].running;
}
