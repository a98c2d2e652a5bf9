/* Defragmenting a file, a tree or the volume.
 *
 * A walk gathers extents into spans. Each span that lies in too many runs is moved to long free
 * runs, right after the span before it. The blocks that this frees join up as their neighbours go
 * too, so defragmenting the whole volume also leaves its free space in long runs.
 *
 * An aged volume may have no long free run to begin with, or run out of them. Then some segments
 * are evacuated (segments.h). Only the extents that the walk has yet to reach are moved for that,
 * so each is put in order afterwards, and none that is in order is scattered again.
 *
 * Every move is a transaction of its own, which looks at the file afresh. All else is a hint.
 */
#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "alloc/window.h"
#include "fs/admin/request.h"
#include "fs/admin/segments.h"
#include "fs/admin/span.h"
#include "fs/file/writeback.h"

#define LONGEST_PAUSE (100 * MILLISECOND)
#define LEAST_RATE (64 * KIB) /* so that any request ends */

enum {
    VISITS_PER_STEP = 256,
    SHORTEST_RUN = 64, /* that a span is moved to, if there is none longer */

    /* Each evacuation walks the rest of the volume. */
    MOST_EVACUATIONS = 50,
    MOST_IN_VAIN = 3, /* in a row */
};

/* A walk, and what it has found and is being worked on. */
struct pass {
    struct extent_walk walk;
    struct span span;
};

struct defragmenter {
    struct admin_task admin;
    struct fs_defragmenting *job;
    struct fs_ref top;

    struct pass main, evacuation;
    bool evacuating, has_ordered;
    uint64_t runs, last_end; /* of the walk that measures */
    uint64_t passed_blocks;  /* of the walk that moves */

    struct run space;    /* where the next blocks go; if it is empty, where the last ones ended */
    uint64_t run_blocks; /* that are sought for this span */
    uint64_t due;        /* when the rate allows the next move */

    bool unsettled;         /* blocks have been freed that are not in the global bitmap yet */
    task_step *after_space; /* follows settle_frees, and its steps up to survey_space */
    uint64_t ticket, sequence;
    unsigned slot;

    struct segments segments;
    unsigned evacuations, in_vain;
};

static task_step await_data, note_space, measure, next_span, find_space, move, commit_span,
    begin_evacuation, next_evacuees, find_hole, settle_frees, drain_frees, return_windows,
    survey_space;

static struct defragmenter *defragmenter_of(struct task *task)
{
    return container_of(task, struct defragmenter, admin.task);
}

static struct span *span_of(struct defragmenter *defrag)
{
    return defrag->evacuating ? &defrag->evacuation.span : &defrag->main.span;
}

static void add_evacuee(struct defragmenter *defrag, const struct file_extent *found)
{
    struct run run = {found->extent.start, found->extent.blocks};

    if (extent_is_movable(found->extent) && segments_are_chosen(&defrag->segments, run))
        span_add(&defrag->evacuation.span, found);
}

/* Walks on until the span is full, in steps. */
static int fill_span(struct defragmenter *defrag, struct txn *txn, struct pass *pass)
{
    for (unsigned visits = 0; !span_is_full(&pass->span) && !extent_walk_has_ended(&pass->walk);) {
        struct file_extent found;
        if (visits++ == VISITS_PER_STEP)
            return OP_MORE;
        TRY(extent_walk_next(txn, &pass->walk, &found));
        if (found.extent.blocks && defrag->evacuating)
            add_evacuee(defrag, &found);
        else if (found.extent.blocks)
            span_add(&pass->span, &found);
    }
    return 0;
}

static int begin_walk(struct defragmenter *defrag, task_step *step)
{
    extent_walk_destroy(&defrag->main.walk);
    extent_walk_start(&defrag->main.walk, defrag->top);
    span_clear(&defrag->main.span);
    defrag->runs = defrag->last_end = 0;
    return task_next(&defrag->admin.task, step);
}

/* ---- Bringing freed blocks back */

static int settle_then(struct defragmenter *defrag, task_step *next)
{
    defrag->after_space = next;
    defrag->unsettled = false;
    defrag->slot = 0;
    defrag->ticket = writeback_all(defrag->admin.fs);
    defrag->sequence = 0;
    return task_next(&defrag->admin.task, settle_frees);
}

static int settle_frees(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(writeback_await(txn, defrag->ticket));
    if (!defrag->sequence)
        defrag->sequence = journal_last_change(txn->store);
    TRY(journal_await_checkpointed(txn, defrag->sequence));
    return task_next(task, drain_frees);
}

static int drain_frees(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(freelog_drain(txn, allocator_of(txn)->slot));
    return task_next(task, defrag->job->whole_volume ? return_windows : defrag->after_space);
}

/* The scraps in a window would keep the free blocks around them from joining up. This node keeps
 * its own window while write-back, or the reverting of a failed write, may need it. */
static int return_windows(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    const struct fs *fs = fs_of(txn);
    const size_t *pages = fs->page_cache->counts;

    if (defrag->slot == txn->store->geometry.slot_count) {
        bitmap_forget_hints(allocator_of(txn));
        return task_next(task, survey_space);
    }
    if (defrag->slot != fs->alloc.slot || !(pages[PAGE_DIRTY] || pages[PAGE_WRITING]))
        TRY(space_reclaim(txn, defrag->slot));
    defrag->slot++;
    return OP_MORE;
}

static int survey_space(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(admin_progress(task, "free space", defrag->segments.next_chunk,
                       chunk_count(&txn->store->geometry)));
    TRY(segments_survey(txn, &defrag->segments));
    return task_next(task, defrag->after_space);
}

/* ---- Measuring, before and after */

static int note_space(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    struct fs_defragmenting *job = defrag->job;

    job->scattered_after = defrag->segments.scattered_blocks * BLOCK_BYTES;
    if (!defrag->has_ordered)
        job->scattered_before = job->scattered_after;
    return begin_walk(defrag, measure);
}

static void tally_first(struct fs_defragmenting *job, const struct span *span)
{
    uint64_t gain = span_gain(span, LONG_EXTENT);

    for (const struct file_extent *found = span->extents; found < span->extents + span->count;
         found++) {
        job->bytes += found->extent.blocks * BLOCK_BYTES;
        job->shared_bytes += found->extent.shared ? found->extent.blocks * BLOCK_BYTES : 0;
    }
    job->runs_after -= gain;
    job->moved_bytes += gain ? span->blocks * BLOCK_BYTES : 0;
}

static int measure(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    struct fs_defragmenting *job = defrag->job;
    const struct allocator *alloc = allocator_of(txn);
    const struct extent_walk *walk = &defrag->main.walk;
    struct span *span = &defrag->main.span;

    TRY(admin_progress(task, "measuring", walk->files,
                       defrag->has_ordered ? job->files
                                           : alloc->inodes_used + alloc->others_inodes_used));
    TRY(fill_span(defrag, txn, &defrag->main));
    if (span->count) {
        struct extent last = span->extents[span->count - 1].extent;
        defrag->runs += span_runs(span) - (span->extents[0].extent.start == defrag->last_end);
        defrag->last_end = last.start + last.blocks;
        if (!defrag->has_ordered)
            tally_first(job, span);
        span_clear(span);
        return OP_MORE;
    }
    if (defrag->has_ordered) {
        job->runs_after = defrag->runs;
        return 0;
    }
    job->files = walk->files;
    job->damaged = walk->damaged;
    job->runs_before = defrag->runs;
    job->runs_after += defrag->runs;
    if (job->dry_run || !job->moved_bytes)
        return 0;
    job->moved_bytes = 0;
    return begin_walk(defrag, next_span);
}

/* ---- Moving */

static int report(struct defragmenter *defrag)
{
    uint64_t left = defrag->main.span.blocks;

    return admin_progress(&defrag->admin.task, defrag->evacuating ? "making room" : "moving",
                          defrag->passed_blocks - MIN(left, defrag->passed_blocks),
                          defrag->job->bytes / BLOCK_BYTES);
}

static int next_span(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    struct span *span = &defrag->main.span;

    TRY(report(defrag));
    TRY(fill_span(defrag, txn, &defrag->main));
    if (!span->count) {
        defrag->has_ordered = true;
        return settle_then(defrag, note_space);
    }
    for (size_t i = 0; i < span->count; i++)
        defrag->passed_blocks += span->extents[i].extent.blocks;
    defrag->run_blocks = LONG_EXTENT;
    if (span_gain(span, defrag->run_blocks))
        return task_next(task, move);
    span_clear(span);
    return OP_MORE;
}

static int give_up_span(struct defragmenter *defrag)
{
    struct span *span = span_of(defrag);

    if (!defrag->evacuating)
        defrag->job->unplaced_bytes += span->blocks * BLOCK_BYTES;
    while (span->next < span->count)
        span_skip(span);
    return task_next(&defrag->admin.task, move);
}

/* The remedies for a lack of long runs, from the cheapest on. */
static int lack_space(struct defragmenter *defrag)
{
    if (defrag->unsettled)
        return settle_then(defrag, find_space);
    if (defrag->job->whole_volume && defrag->evacuations < MOST_EVACUATIONS &&
        defrag->in_vain < MOST_IN_VAIN) {
        defrag->evacuations++;
        defrag->in_vain++;
        return settle_then(defrag, begin_evacuation);
    }
    defrag->run_blocks /= 4;
    if (defrag->run_blocks >= SHORTEST_RUN && span_gain(&defrag->main.span, defrag->run_blocks))
        return OP_MORE;
    return give_up_span(defrag);
}

/* A run is used to its end, or its rest would be lost to this. But a short span stays whole. */
static int find_space(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    const struct span *span = &defrag->main.span;
    uint64_t goal = defrag->space.start, blocks = MIN(span->blocks, defrag->run_blocks);
    struct run run;
    int err = -ENOSPC;

    if (goal && (span->next || span->blocks > blocks))
        err = window_find_at(txn, goal, blocks, &run);
    if (err == -ENOSPC) {
        err = window_find_run(txn, goal, blocks, &run);
        if (err == -ENOSPC)
            return lack_space(defrag);
        if (!err && defrag->run_blocks == LONG_EXTENT)
            defrag->in_vain = 0;
    }
    TRY(err);
    defrag->space = run;
    return task_next(task, move);
}

/* Goes on after a failed move, whose transaction is rolled back by waiting. */
static int survive(struct defragmenter *defrag, struct txn *txn, int err)
{
    struct task *task = &defrag->admin.task;

    if (err == -ENOSPC) {
        defrag->space.blocks = 0;
        give_up_span(defrag);
    } else if (err == -ENOENT || err == -ESTALE || err == -EIO || err == -EUCLEAN) {
        defrag->job->damaged += err == -EIO || err == -EUCLEAN;
        span_skip(span_of(defrag));
    } else {
        return err;
    }
    task_after_pause(task, 0, move);
    return txn_sleep(txn, &task->waiters);
}

static int move(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    struct span *span = span_of(defrag);
    uint64_t now = clock_now(txn->store->clock), left = span_left(span);

    TRY(report(defrag));
    if (now < defrag->due)
        return task_after_pause(task, MIN(defrag->due - now, LONGEST_PAUSE), move);
    if (!left) {
        defrag->sequence = journal_last_change(txn->store);
        return task_next(task, commit_span);
    }
    if (!defrag->space.blocks)
        return task_next(task, defrag->evacuating ? find_hole : find_space);

    int err = span_move(txn, span, &defrag->space);
    if (err)
        return err < 0 ? survive(defrag, txn, err) : err;
    uint64_t bytes = (left - span->blocks) * BLOCK_BYTES;
    defrag->job->moved_bytes += bytes;
    defrag->unsettled |= bytes > 0;
    if (defrag->job->rate)
        defrag->due = MAX(defrag->due + LONGEST_PAUSE, now) - LONGEST_PAUSE +
                      bytes * SECOND / MAX(defrag->job->rate, LEAST_RATE);
    return OP_MORE;
}

/* A handover would otherwise have to wait for the flush of all that has been moved. */
static int commit_span(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(journal_await_durable(txn, defrag->sequence));
    span_clear(span_of(defrag));
    return task_next(task, defrag->evacuating ? next_evacuees : next_span);
}

/* ---- Evacuating segments */

static int begin_evacuation(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    const struct span *span = &defrag->main.span;

    if (!segments_choose(&defrag->segments)) {
        defrag->evacuations = MOST_EVACUATIONS;
        return task_next(task, find_space);
    }
    defrag->evacuating = true;
    span_clear(&defrag->evacuation.span);
    for (size_t i = span->next; i < span->count; i++)
        add_evacuee(defrag, &span->extents[i]);
    extent_walk_fork(&defrag->evacuation.walk, &defrag->main.walk);
    return task_next(task, next_evacuees);
}

static int end_evacuation(struct defragmenter *defrag)
{
    extent_walk_destroy(&defrag->evacuation.walk);
    defrag->evacuating = false;
    defrag->space = (struct run){0};
    defrag->main.span.fetched = 0;
    return settle_then(defrag, find_space);
}

static int next_evacuees(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(report(defrag));
    TRY(fill_span(defrag, txn, &defrag->evacuation));
    return defrag->evacuation.span.count ? task_next(task, move) : end_evacuation(defrag);
}

static int find_hole(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    int err = segments_take_hole(txn, &defrag->segments, LONG_EXTENT, &defrag->space);

    if (err)
        return err == -ENOSPC ? end_evacuation(defrag) : err;
    return task_next(task, move);
}

/* ---- The request */

static void end(struct task *task)
{
    struct defragmenter *defrag = defragmenter_of(task);

    extent_walk_destroy(&defrag->main.walk);
    extent_walk_destroy(&defrag->evacuation.walk);
    segments_destroy(&defrag->segments);
}

static bool another_is_moving(struct defragmenter *defrag)
{
    list_for_each (other, &defrag->admin.fs->admin_tasks, struct admin_task, link) {
        if (other == &defrag->admin)
            break;
        if (other->end == end && other->request && !defragmenter_of(&other->task)->job->dry_run)
            return true;
    }
    return false;
}

static int begin(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);
    struct fs_defragmenting *job = defrag->job;
    struct fs *fs = fs_of(txn);
    struct inode top;

    if (!job->dry_run && fs_is_read_only(fs))
        return admin_fail(task, -EROFS, "this mount is read-only");
    if (!job->dry_run && another_is_moving(defrag))
        return admin_fail(task, -EBUSY, "this node is defragmenting already");
    TRY(inode_get(txn, (struct fs_ref){job->ino, 0}, LOCK_SHARED, &top));
    if (!S_ISDIR(inode_mode(&top)) && !S_ISREG(inode_mode(&top)))
        return admin_fail(task, -EINVAL, "only a regular file or a directory has data to move");
    defrag->top = (struct fs_ref){top.ino, get32(top.disk->generation)};
    job->whole_volume = top.ino == fs_root(fs).ino;
    if (job->whole_volume && !job->dry_run)
        return settle_then(defrag, note_space);
    defrag->ticket = writeback_all(fs);
    return task_next(task, await_data);
}

static int await_data(struct task *task, struct txn *txn)
{
    struct defragmenter *defrag = defragmenter_of(task);

    TRY(writeback_await(txn, defrag->ticket));
    defrag->after_space = note_space;
    return task_next(task, defrag->job->whole_volume ? survey_space : note_space);
}

void fs_defragment(struct fs *fs, struct fs_defragmenting *defragmenting)
{
    struct defragmenter *defrag =
        admin_start(fs, &defragmenting->request, sizeof(*defrag), 0, begin, end);

    defrag->job = defragmenting;
}
