#include "tests/sim/quotas.h"

#include <dirent.h>
#include <string.h>

#include "fs/admin/quota_count.h"
#include "tests/support/sim_quota.h"
#include "tests/support/sim_tree.h"

enum scope {
    NO_QUOTAS,
    OWNERS,
    ROOT_TREE, /* and owners. No name can leave that tree, so no move may fail. */
    ANY_TREE,
    SCOPES,
};

enum {
    PROBE_BLOCKS = 64, /* a tree that has more left is not filled */
    MOST_EXCESS = 4,   /* tree nodes */
};

struct job {
    struct fs_quota_change change;
    struct host *host;
    struct timer timer;
    bool running, cancelled;
};

static struct {
    enum scope scope;
    bool roused;
    struct job jobs[SIM_MAX_NODES];
} state;

uint64_t quotas_choose(uint64_t seed)
{
    memset(&state, 0, sizeof(state));
    state.scope = seed % 3 ? NO_QUOTAS : MIN(1 + seed / 3 % SCOPES, ANY_TREE);
    return state.scope ? FEATURE_QUOTA | FEATURE_INODE_FLAGS : 0;
}

bool quotas_make_trees(void)
{
    return state.scope >= ROOT_TREE;
}

bool quotas_explain(const struct call *call, int result)
{
    if (result == -EXDEV)
        return state.scope == ANY_TREE && (call->kind == CALL_RENAME || call->kind == CALL_LINK);
    return result == -EDQUOT && state.scope;
}

/* ---- Requests */

static struct job *job_of(struct fs_request *request)
{
    return container_of(request, struct job, change.request);
}

static bool may_fail_with(const struct job *job, int err)
{
    const struct host *host = job->host;

    return err == -ESRCH || err == -ENOENT || err == -EAGAIN ||
           (err == -ECANCELED && (job->cancelled || host->state != HOST_UP)) ||
           (err == -EROFS && host->read_only) || (err == -ENOSPC && host->world->temper.tight) ||
           host->state == HOST_DOWN || host->dead || host_is_impaired(host) ||
           fs_store(host->node->fs)->stopped;
}

static void on_done(struct fs_request *request, int err)
{
    struct job *job = job_of(request);

    job->running = false;
    trace("node %u: quota: %s", job->host->node->id, err ? request->cause : "done");
    digest(job->host->world, err);
    REQUIRE(!err || may_fail_with(job, err), "quotas: node %u cannot change one: %s",
            job->host->node->id, request->cause);
}

static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    struct job *job = job_of(request);

    job->cancelled |= job->host->state != HOST_UP || one_in(job->host->world, 50);
    return !job->cancelled;
}

static const struct object *some_object(struct world *world, mode_t type)
{
    const struct model *model = &world->model;

    for (unsigned tries = 0; tries < 64; tries++) {
        const struct object *object = model->objects[draw(world, model->object_count)];
        if (object && object->born && object->links && (!type || object->type == type))
            return object;
    }
    return model_root(&world->model);
}

/* Root's own files, which the other workloads use, must not meet a limit. */
static void choose_change(struct world *world, struct fs_quota_change *change)
{
    const struct object *top = some_object(world, S_IFDIR);
    bool spares = false;

    change->kind = draw(world, quotas_make_trees() ? 4 * QUOTA_KINDS : QUOTA_PROJECT);
    change->kind = MIN(change->kind, QUOTA_PROJECT);
    if (change->kind == QUOTA_USER)
        change->number = some_object(world, 0)->uid;
    if (change->kind == QUOTA_PROJECT) {
        top = state.scope == ROOT_TREE ? model_root(&world->model) : top;
        change->top = top->ref;
        spares = top == model_root(&world->model);
    } else {
        spares = !change->number;
    }
    if (one_in(world, 4))
        return;

    uint64_t base = spares ? GIB : 1;
    change->most[QUOTA_BLOCKS] = base + draw_scaled(world, 2048, 6);
    change->most[QUOTA_INODES] = one_in(world, 2) ? base + draw_scaled(world, 256, 4) : 0;
}

static void start_job(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, timer);
    struct host *host = job->host;

    if (host->state != HOST_UP || host->world->calm)
        return;
    job->change = (struct fs_quota_change){.request = {.done = on_done, .go_on = go_on}};
    choose_change(host->world, &job->change);
    job->running = true;
    job->cancelled = false;
    trace("node %u: is told to limit kind %u, number %u, inode %" PRIu64 " to %" PRIu64 " blocks",
          host->node->id, job->change.kind, job->change.number, job->change.top.ino,
          job->change.most[QUOTA_BLOCKS]);
    fs_change_quota(host->node->fs, &job->change);
}

void quotas_begin(struct world *world)
{
    for (unsigned i = 0; i < world->host_count; i++)
        state.jobs[i] = (struct job){.host = &world->hosts[i], .timer.fire = start_job};
}

/* As with maintenance, a request starts while a fault is about to strike. */
void quotas_after_step(struct world *world)
{
    if (state.scope && world->ambush.set && !state.roused) {
        struct job *job = &state.jobs[draw(world, world->host_count)];
        if (job->host->state == HOST_UP && !job->running)
            timer_start(&job->host->node->clock.clock, &job->timer,
                        draw_scaled(world, 20 * MILLISECOND, 8));
    }
    state.roused = world->ambush.set;
}

bool quotas_are_idle(const struct host *host)
{
    return !state.jobs[host->node->id - 1].running &&
           !(host->node->fs && host->node->fs->quota_counter->running);
}

/* ---- The end of a run */

/* The nodes take turns until each has been refused. */
static void fill(struct world *world, struct fs_ref top, struct fs_quota before, bool nested)
{
    struct sim_node *first = world->hosts[0].node;
    uint64_t offset = 0, most = before.most[QUOTA_BLOCKS];
    struct fs_ref file;
    int err = sim_try_create(first, top, "probe", S_IFREG, &file);

    REQUIRE(!err || err == -EDQUOT, "quotas: cannot make a file: %s", strerror(-err));
    if (err)
        return;
    for (unsigned turn = 0, refused = 0; refused < world->host_count; turn++) {
        struct sim_node *node = world->hosts[turn / 8 % world->host_count].node;
        err = sim_fill(node, file, offset, BLOCK_BYTES);
        REQUIRE(!err || err == -EDQUOT, "quotas: cannot write: %s", strerror(-err));
        offset += err ? 0 : BLOCK_BYTES;
        refused = err ? refused + (turn % 8 == 7) : 0;
        REQUIRE(offset / BLOCK_BYTES <= most - MIN(most, before.used[QUOTA_BLOCKS]),
                "quotas: writers pass the limit of project %u", before.number);
    }

    uint64_t used = sim_quota(first, QUOTA_PROJECT, before.number).used[QUOTA_BLOCKS];
    bool others_may_refuse = nested || sim_quota(first, QUOTA_USER, 0).most[QUOTA_BLOCKS] ||
                             sim_quota(first, QUOTA_GROUP, 0).most[QUOTA_BLOCKS];
    REQUIRE((used >= most || others_may_refuse) &&
                used <= MAX(most, before.used[QUOTA_BLOCKS]) + MOST_EXCESS,
            "quotas: writers stop at %" PRIu64 " of %" PRIu64 " blocks", used, most);
    REQUIRE(!sim_unlink(first, top, "probe"), "quotas: cannot remove a file");
    sim_free_blocks(first);
}

struct descent {
    struct world *world;
    uint32_t project; /* of the directory above */
};

static sim_visitor check_entry;

static void check_directory(struct sim_node *node, struct fs_ref ref, struct descent descent)
{
    struct call call = {.kind = CALL_GETATTR, .ref = ref};

    REQUIRE(!call_run(node, &call), "quotas: a directory has gone");
    struct fs_quota quota = sim_quota(node, QUOTA_PROJECT, call.attr.project);
    REQUIRE(!quota.counting, "quotas: project %u is still being counted", quota.number);
    REQUIRE(quota.top == ref.ino || call.attr.project == descent.project,
            "quotas: directory %" PRIu64 " has project %u in a tree of project %u", ref.ino,
            call.attr.project, descent.project);
    if (quota.top == ref.ino &&
        quota.most[QUOTA_BLOCKS] < quota.used[QUOTA_BLOCKS] + PROBE_BLOCKS &&
        !descent.world->temper.tight)
        fill(descent.world, ref, quota, descent.project);
    REQUIRE(quota.top != ref.ino || quota.outer == descent.project,
            "quotas: project %u counts towards %u, not %u", quota.number, quota.outer,
            descent.project);
    descent.project = call.attr.project;
    sim_list(node, ref, check_entry, &descent);
}

static void check_entry(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                        void *descent)
{
    if (entry->type == DT_DIR)
        check_directory(node, (struct fs_ref){entry->ino, 0}, *(struct descent *)descent);
}

void quotas_check(struct world *world)
{
    struct sim_node *node = world->hosts[0].node;

    for (unsigned i = 0; i < world->host_count; i++)
        if (world->temper.tight && world->hosts[i].node->fs->quota_counter->err == -ENOSPC)
            return; /* a count is waiting for space */
    if (quotas_make_trees())
        check_directory(node, fs_root(node->fs), (struct descent){world, 0});
    if (state.scope)
        REQUIRE(!sim_quota(node, QUOTA_GROUP, 0).counting,
                "quotas: owners are still being counted");
}
