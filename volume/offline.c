#include "volume/offline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "format/superblock.h"
#include "volume/key_owners.h"

void offline_init(struct offline *offline, struct device *device, struct clock *clock,
                  void (*step)(void *context), void *context)
{
    *offline = (struct offline){.device = device, .clock = clock, .step = step, .context = context};
    batch_init(&offline->batch, device, IO_METADATA);
}

int offline_wait(struct offline *offline)
{
    while (!offline->finished)
        offline->step(offline->context);
    offline->finished = false;
    return offline->err;
}

void offline_finish(struct offline *offline, int err)
{
    offline->finished = true;
    offline->err = err;
}

static void pause_ended(struct timer *timer)
{
    offline_finish(container_of(timer, struct offline, pause), 0);
}

void offline_pause(struct offline *offline, uint64_t duration)
{
    offline->pause.fire = pause_ended;
    timer_start(offline->clock, &offline->pause, duration);
    offline_wait(offline);
}

static void batch_finished(struct batch *batch, int err)
{
    offline_finish(container_of(batch, struct offline, batch), err);
}

int offline_run(struct offline *offline)
{
    batch_run(&offline->batch, batch_finished);
    int err = offline_wait(offline);
    return err ? fail(err, "cannot go on with %s: %s", offline->device->name, strerror(-err)) : 0;
}

int offline_read(struct offline *offline, uint64_t offset, void *buffer, size_t length)
{
    batch_read(&offline->batch, offset, buffer, length);
    return offline_run(offline);
}

int offline_write(struct offline *offline, uint64_t offset, const void *buffer, size_t length)
{
    batch_write(&offline->batch, offset, buffer, length);
    return offline_run(offline);
}

int offline_flush(struct offline *offline)
{
    batch_flush(&offline->batch);
    return offline_run(offline);
}

static int write_super(struct offline *offline, const struct disk_super *super, unsigned copy)
{
    void *block = xalloc_io(BLOCK_BYTES);

    super_make_copy(super, copy, block);
    int err = offline_write(offline, super_id(copy).address, block, BLOCK_BYTES);
    free(block);
    return err;
}

int offline_write_supers(struct offline *offline, const struct disk_super *super)
{
    TRY(offline_flush(offline));
    for (unsigned copy = 1; super_block(copy) < get64(super->blocks); copy++)
        TRY(write_super(offline, super, copy));
    TRY(offline_flush(offline));
    TRY(write_super(offline, super, 0));
    return offline_flush(offline);
}

/* ---- Who is using the volume */

static void replay_finished(struct replay *replay, int err)
{
    offline_finish(container_of(replay, struct offline_replay, replay)->offline, err);
}

int offline_replay_read(struct offline *offline, struct offline_replay *journal,
                        const struct geometry *geometry, unsigned slot, uint64_t slot_start)
{
    journal->offline = offline;
    replay_read(&journal->replay, offline->device, geometry, slot, slot_start, replay_finished);
    return offline_wait(offline);
}

int offline_replay_apply(struct offline_replay *journal)
{
    replay_apply(&journal->replay, replay_finished);
    return offline_wait(journal->offline);
}

struct slot_watcher {
    struct slot_table table;
    struct offline *offline;
};

static void table_finished(struct slot_table *table, int err)
{
    offline_finish(container_of(table, struct slot_watcher, table)->offline, err);
}

static int read_table(struct slot_watcher *watcher)
{
    slot_table_read(&watcher->table, table_finished);
    return offline_wait(watcher->offline);
}

/* A damaged entry may be that of a live mount, whose next heartbeat will rewrite it. */
static int outwait_damage(struct slot_watcher *watcher)
{
    for (unsigned slot = 0; slot < watcher->table.geometry->slot_count; slot++) {
        if (watcher->table.slots[slot].fault) {
            offline_pause(watcher->offline, HEARTBEAT_TIMEOUT);
            return read_table(watcher);
        }
    }
    return 0;
}

static bool may_be_alive(struct offline *offline, const struct slot_view *slot)
{
    struct fence *fence = offline->fence;
    struct fence_target target = slot_fence_target(slot);

    return slot_is_mounted(slot) &&
           !(fence && fence->ops->has_ended && fence->ops->has_ended(fence, &target));
}

/* `alive` receives a slot that showed life, or NULL. */
static int watch_table(struct slot_watcher *watcher, const struct slot_view **alive)
{
    struct slot_table *table = &watcher->table;
    bool doubt = false;

    *alive = NULL;
    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        doubt |= may_be_alive(watcher->offline, &table->slots[slot]);
        table->slots[slot].suspect = true;
    }
    if (!doubt)
        return 0;
    slot_table_watch(table, table_finished);
    TRY(offline_wait(watcher->offline));
    for (unsigned slot = 0; slot < table->geometry->slot_count && !*alive; slot++)
        if (table->slots[slot].alive)
            *alive = &table->slots[slot];
    return 0;
}

static int in_use(struct survey *survey, const struct slot_table *table,
                  const struct slot_view *slot)
{
    snprintf(survey->user, sizeof(survey->user), "%s (slot %td)", slot->entry.host,
             slot - table->slots);
    return -EBUSY;
}

static int await_quiet(struct slot_watcher *watcher, struct survey *survey)
{
    const struct slot_view *alive;

    TRY(read_table(watcher));
    TRY(outwait_damage(watcher));
    TRY(watch_table(watcher, &alive));
    if (alive) /* a daemon that has just lost its mount may not have said yet that it is leaving */
        TRY(watch_table(watcher, &alive));
    memcpy(survey->slots, watcher->table.slots, sizeof(survey->slots));
    return alive ? in_use(survey, &watcher->table, alive) : 0;
}

static int find_newcomer(struct slot_watcher *watcher, struct survey *survey)
{
    TRY(read_table(watcher));
    for (unsigned slot = 0; slot < survey->geometry.slot_count; slot++) {
        const struct slot_view *now = &watcher->table.slots[slot];
        bool ours =
            slot_is_mounted(now) && get64(now->entry.incarnation) == watcher->offline->incarnation;
        if (!ours && memcmp(&now->entry, &survey->slots[slot].entry, sizeof(now->entry)) != 0)
            return in_use(survey, &watcher->table, now);
    }
    return 0;
}

static int look(struct offline *offline, struct survey *survey,
                int (*how)(struct slot_watcher *watcher, struct survey *survey))
{
    struct slot_watcher watcher = {.offline = offline};

    if (!survey->geometry.slot_count)
        return 0;
    slot_table_init(&watcher.table, offline->clock, offline->device, &survey->geometry);
    int err = how(&watcher, survey);
    slot_table_destroy(&watcher.table);
    return err;
}

int offline_survey(struct offline *offline, const struct geometry *geometry, struct survey *survey)
{
    *survey = (struct survey){.geometry = *geometry};
    return look(offline, survey, await_quiet);
}

int offline_recheck(struct offline *offline, struct survey *survey)
{
    return look(offline, survey, find_newcomer);
}

void offline_log_user(const struct device *device, const char *user)
{
    if (*user)
        log_error("%s is in use by %s: unmount it everywhere first", device->name, user);
}

static void fence_finished(void *context, int err)
{
    offline_finish(context, err);
}

static int fence_crashed(struct offline *offline, const struct survey *survey)
{
    uint64_t crashed[MAX_SLOTS];
    size_t count = 0;

    for (unsigned slot = 0; slot < survey->geometry.slot_count; slot++)
        if (slot_is_mounted(&survey->slots[slot]))
            crashed[count++] = get64(survey->slots[slot].entry.incarnation);
    for (unsigned slot = survey->geometry.slot_count; slot--;) {
        if (!slot_is_mounted(&survey->slots[slot]))
            continue;
        struct fence_target target = slot_fence_target(&survey->slots[slot]);
        target.others = crashed;
        target.other_count = --count;
        offline->fence->ops->fence(offline->fence, &target, fence_finished, offline);
        int err = offline_wait(offline);
        if (err)
            return fail(err, "%s: cannot fence the mount that had slot %u", offline->device->name,
                        slot);
    }
    return 0;
}

static void outwait_discards(struct offline *offline, const struct survey *survey)
{
    unsigned seconds = 0;

    for (unsigned slot = 0; slot < survey->geometry.slot_count; slot++)
        seconds = MAX(seconds, slot_discard_drain(&survey->slots[slot], slot));
    if (seconds)
        offline_pause(offline, seconds * SECOND);
}

struct owner_check {
    struct offline *offline;
    const struct survey *survey;
};

static void keys_were_listed(void *context, int err, const struct key_list *keys)
{
    const struct owner_check *check = context;

    offline_finish(check->offline, err ? err
                                       : key_list_check_owners(keys, check->survey->slots,
                                                               check->survey->geometry.slot_count,
                                                               check->offline->device->name));
}

/* Clearing another program's keys would fence its nodes. */
static int check_key_owners(struct offline *offline, const struct survey *survey)
{
    struct fence *fence = offline->fence;
    struct owner_check check = {offline, survey};

    if (!fence || !fence->key_ops)
        return 0;
    fence->key_ops->list_keys(fence, keys_were_listed, &check);
    return offline_wait(offline);
}

int offline_take_over(struct offline *offline, struct survey *survey)
{
    TRY(offline_recheck(offline, survey));
    TRY(check_key_owners(offline, survey));
    if (offline->clear_way)
        TRY(offline->clear_way(offline));

    struct fence *fence = offline->fence;
    uint64_t incarnation = new_incarnation(offline->clock);
    if (fence) {
        fence->ops->register_mount(fence, incarnation, fence_finished, offline);
        TRY(offline_wait(offline));
    }
    offline->incarnation = incarnation;
    if (fence)
        TRY(fence_crashed(offline, survey));
    outwait_discards(offline, survey);
    return offline_recheck(offline, survey); /* fencing can take seconds */
}

int offline_unregister(struct offline *offline)
{
    bool registered = offline->incarnation && offline->fence;

    offline->incarnation = 0;
    if (!registered)
        return 0;
    offline->fence->ops->unregister(offline->fence, fence_finished, offline);
    return offline_wait(offline);
}
