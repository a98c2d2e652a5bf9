/* A whole run: seeing that nobody has the volume, and the rounds of checking and repair.
 *
 * Repair begins with a silent check, so that a sound volume is not written to and other nodes may
 * mount it meanwhile. If there is work, repair fences the mounts that crashed and keeps a heartbeat
 * in slot 0, so that to everyone else the volume is in use. Each repair is followed by another
 * round, since fixing one thing can bring another under the rules. */
#include "fsck/fsck.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "format/superblock.h"
#include "fsck/check.h"
#include "volume/recognise.h"

enum {
    MAX_REPAIRS = 4
};

struct run_state {
    struct offline *offline;
    struct fsck_result *result;
    struct disk_super super;
    struct survey survey;
    struct disk_slot_entry freed[MAX_SLOTS]; /* for the volume as the last round found it */

    struct disk_slot_entry entry; /* of the heartbeat */
    void *block;
    struct batch batch;
    struct timer timer;
};

static int survey(struct run_state *state)
{
    TRY(super_find(state->offline, &state->super));
    struct geometry geometry = super_geometry(&state->super);
    return offline_survey(state->offline, &geometry, &state->survey);
}

/* A freed entry keeps the name of its last node, so that the node gets the same slot again. */
static struct disk_slot_entry freed_entry(const struct run_state *state, unsigned number,
                                          const struct slot *slot)
{
    const struct slot_view *view = &state->survey.slots[number];
    struct disk_slot_entry entry = view->entry;
    bool fenced = slot_is_mounted(view) || get32(entry.flags) & SLOT_FENCED;

    entry.status = to_le32(SLOT_FREE);
    entry.flags = to_le32((slot->needs_cleanup ? SLOT_NEEDS_CLEANUP : 0) |
                          (fenced ? SLOT_FENCED : 0) | (get32(entry.flags) & SLOT_BANNED));
    if (slot->needs_cleanup && !get64(entry.incarnation)) /* mounts track cleanups by it */
        entry.incarnation = to_le64(state->offline->incarnation);
    entry.blocks_used = slot->state.blocks_used;
    entry.inodes_used = slot->state.inodes_used;
    return entry;
}

static int run_round(struct run_state *state, const struct fsck_options *options,
                     const struct survey *slots, bool repair)
{
    struct fsck_result *result = state->result;
    struct check *check = check_create(state->offline, options, &state->super, slots);

    check_volume(check);
    result->problems += check->problems;
    result->remaining = check->problems;
    result->inodes = check->inodes;
    result->directories = check->directories;
    result->blocks = check->geometry.blocks - check->fixed_blocks;
    result->blocks_used = check->used.count - check->fixed_blocks;
    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++)
        state->freed[slot] = freed_entry(state, slot, &check->slots[slot]);
    if (repair && check->problems && !check->err)
        repair_volume(check);
    int err = check->err;
    check_destroy(check);
    return err;
}

static int check_only(struct run_state *state, const struct fsck_options *options)
{
    TRY(run_round(state, options, &state->survey, false));
    return offline_recheck(state->offline, &state->survey);
}

/* ---- Keeping mounts out */

static void beat_written(struct batch *batch, int err)
{
    /* A device's error is final, so the repair will meet it too. */
    struct run_state *state = container_of(batch, struct run_state, batch);
    timer_start(state->offline->clock, &state->timer, HEARTBEAT_SECONDS * SECOND);
}

static void beat(struct timer *timer)
{
    struct run_state *state = container_of(timer, struct run_state, timer);

    add64(&state->entry.beat, 1);
    slot_entry_write(&state->batch, &state->survey.geometry, 0, &state->entry, state->block);
    batch_run(&state->batch, beat_written);
}

static int start_heartbeat(struct run_state *state)
{
    struct offline *offline = state->offline;

    state->entry = (struct disk_slot_entry){
        .status = to_le32(SLOT_MOUNTED),
        .incarnation = to_le64(offline->incarnation),
        .mounted = to_le64(clock_wall(offline->clock).tv_sec),
        .host = "fsck.shoal",
        .cluster = "fsck.shoal",
    };
    slot_entry_write(&offline->batch, &state->survey.geometry, 0, &state->entry, state->block);
    TRY(offline_run(offline));
    TRY(offline_recheck(state->offline, &state->survey));
    batch_init(&state->batch, offline->device, IO_HEARTBEAT);
    state->timer.fire = beat;
    timer_start(offline->clock, &state->timer, HEARTBEAT_SECONDS * SECOND);
    return 0;
}

static void stop_heartbeat(struct run_state *state)
{
    while (batch_running(&state->batch))
        state->offline->step(state->offline->context);
    timer_stop(&state->timer);
}

/* Slot 0 goes last, since its heartbeat keeps mounts out. */
static int free_slots(struct run_state *state)
{
    for (unsigned slot = state->survey.geometry.slot_count; slot--;) {
        slot_entry_write(&state->offline->batch, &state->survey.geometry, slot, &state->freed[slot],
                         state->block);
        TRY(offline_run(state->offline));
    }
    return offline_flush(state->offline);
}

/* ---- Repair */

static int repair_in_rounds(struct run_state *state, const struct fsck_options *options)
{
    TRY(run_round(state, options, &state->survey, true));
    for (unsigned repairs = 1; state->result->remaining && repairs <= MAX_REPAIRS; repairs++)
        TRY(run_round(state, options, NULL, repairs < MAX_REPAIRS));
    return 0;
}

static bool has_crashed(const struct survey *survey)
{
    for (unsigned slot = 0; slot < survey->geometry.slot_count; slot++)
        if (survey->slots[slot].fault || slot_is_mounted(&survey->slots[slot]))
            return true;
    return false;
}

/* A mount that only a reservation keeps from writing may still be running. */
static bool needs_reservation(const struct survey *survey)
{
    for (unsigned slot = 0; slot < survey->geometry.slot_count; slot++) {
        const struct slot_view *view = &survey->slots[slot];
        if (view->fault ||
            (slot_is_mounted(view) && get32(view->entry.fence_method) == FENCE_RESERVATIONS))
            return true;
    }
    return slots_have_fenced_mount(survey->slots, survey->geometry.slot_count);
}

static int repair_alone(struct run_state *state, const struct fsck_options *options)
{
    struct offline *offline = state->offline;

    if (offline->fence && !options->fenced)
        TRY(slots_check_reach(state->survey.slots, state->survey.geometry.slot_count,
                              offline->fence->method, offline->device->name));
    TRY(offline_take_over(offline, &state->survey));
    if (offline->fence)
        offline->fence->keep_reservation = needs_reservation(&state->survey);
    TRY(start_heartbeat(state));
    int err = repair_in_rounds(state, options);
    stop_heartbeat(state);
    return err ? err : free_slots(state);
}

static int repair(struct run_state *state, const struct fsck_options *options)
{
    uint64_t unknown = get64(state->super.ro_compat) & ~KNOWN_RO_COMPAT;
    struct fsck_options silent = {.progress = options->progress, .context = options->context};

    if (unknown)
        return fail(-EPROTONOSUPPORT,
                    "%s has unknown ro-compat features (%#" PRIx64 "): repair needs a later shoal",
                    state->offline->device->name, unknown);
    if (!has_crashed(&state->survey)) {
        TRY(check_only(state, &silent));
        if (!state->result->problems)
            return 0;
        state->result->problems = 0;
    }
    state->block = xalloc_io(BLOCK_BYTES);
    int err = repair_alone(state, options);
    int unregister_err = offline_unregister(state->offline);
    free(state->block);
    return err ? err : unregister_err;
}

int fsck_run(struct offline *offline, const struct fsck_options *options,
             struct fsck_result *result)
{
    struct run_state *state = xalloc(sizeof(*state));

    *result = (struct fsck_result){0};
    state->offline = offline;
    state->result = result;
    int err = survey(state);
    if (!err)
        err = options->repair ? repair(state, options) : check_only(state, options);
    memcpy(result->user, state->survey.user, sizeof(result->user));
    free(state);
    return err;
}
