/* Verifying every record as the disk has it.
 *
 * Records that are written in place are simply read. For the rest, this node writes home what it
 * has changed, empties its cache, and then visits each under its lock, as any operation would. So
 * each has been read from the disk and verified since the scrub began, or else written since.
 *
 * A step changes no record, so it keeps its progress even when it has to wait.
 */
#include <inttypes.h>

#include "alloc/bitmap.h"
#include "alloc/refcount.h"
#include "alloc/suballoc.h"
#include "base/log.h"
#include "format/superblock.h"
#include "fs/admin/request.h"

/* A read may catch another node's write halfway. */
#define REREAD_DELAY (10 * MILLISECOND)

enum {
    MOST_REREADS = 3,
    VISITS_PER_STEP = 128,
};

struct scrubber {
    struct admin_task admin;
    struct fs_scrubbing *scrubbing;
    uint64_t sequence;
    unsigned rereads;

    uint64_t index; /* of the record, among those of the stage */
    bool in_tree;   /* that record is good, and its tree is being visited from `key` on */
    uint64_t key;
    unsigned slot;
    uint64_t group;
};

/* The steps, in order. */
static task_step empty_cache, read_in_place, verify_in_place, visit_bitmap, visit_area, next_group,
    visit_inodes;

static struct scrubber *scrubber_of(struct task *task)
{
    return container_of(task, struct scrubber, admin.task);
}

static void report(struct scrubber *scrubber, const struct record_id *id, const char *fault)
{
    struct fs_scrubbing *scrubbing = scrubber->scrubbing;

    scrubbing->damaged++;
    fs_store(scrubber->admin.fs)->damage++;
    scrubbing->found(scrubbing, &(struct fs_damage){id->magic, id->address, id->owner, fault});
}

/* Counts a record by the result of reading it. Returns that result, but for damage. */
static int tally(struct scrubber *scrubber, const struct record_id *id, int err)
{
    if (err && err != -EUCLEAN)
        return err;
    scrubber->scrubbing->records++;
    if (err) {
        const struct record *record = cache_find(fs_store(scrubber->admin.fs), id->address);
        const struct bad_record *bad =
            record && record->state == RECORD_BAD ? record_data(record) : NULL;
        report(scrubber, id, bad ? bad->fault : "it does not fit what refers to it");
    }
    return 0;
}

static int move_to(struct scrubber *scrubber, task_step *next, uint64_t index)
{
    scrubber->index = index;
    scrubber->in_tree = false;
    return task_next(&scrubber->admin.task, next);
}

static int empty_cache(struct task *task, struct txn *txn)
{
    TRY(journal_await_checkpointed(txn, scrubber_of(task)->sequence));
    cache_drop_clean(txn->store);
    return task_next(task, read_in_place);
}

/* ---- Records that are written in place: slot entries, journal headers and superblocks */

static bool in_place_id(const struct scrubber *scrubber, struct record_id *id)
{
    const struct disk_super *super = &scrubber->admin.fs->config.super;
    unsigned index = scrubber->index % MAX_SLOTS;

    switch (scrubber->index / MAX_SLOTS) {
    case 0:
        *id = slot_entry_id(index);
        return index < get32(super->slot_count);
    case 1:
        *id = area_id(index, get64(super->slot_start[index]), AREA_JOURNAL);
        return index < get32(super->slot_count);
    default:
        *id = super_id(index);
        return super_block(index) < get64(super->blocks);
    }
}

static int read_in_place(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    struct record_id id;

    while (!in_place_id(scrubber, &id)) {
        if (id.magic == MAGIC_SUPER)
            return move_to(scrubber, visit_bitmap, 0);
        scrubber->index = round_up(scrubber->index, MAX_SLOTS);
    }
    batch_read(&task->batch, id.address, task->buffer, BLOCK_BYTES);
    return task_after_io(task, verify_in_place);
}

static const char *in_place_fault(const struct scrubber *scrubber, const struct record_id *id)
{
    const struct task *task = &scrubber->admin.task;
    struct geometry geometry = fs_store(scrubber->admin.fs)->geometry;

    if (task->io_err)
        return "the disk cannot read it";
    if (id->magic == MAGIC_SUPER) { /* it may be of a later revision */
        uint64_t volume = geometry.volume;
        geometry = super_geometry(task->buffer);
        geometry.volume = volume;
        if (get32(((const struct record_header *)task->buffer)->magic) != MAGIC_SUPER)
            return "wrong magic number";
    }
    return record_verify(&geometry, task->buffer, id);
}

static int verify_in_place(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    struct record_id id;

    in_place_id(scrubber, &id);
    const char *fault = in_place_fault(scrubber, &id);
    if (fault && scrubber->rereads++ < MOST_REREADS)
        return task_after_pause(task, REREAD_DELAY, read_in_place);
    if (fault) {
        log_error("damaged %s at byte %" PRIu64 ": %s; run fsck.shoal", record_kind(id.magic),
                  id.address, fault);
        report(scrubber, &id, fault);
    }
    scrubber->rereads = 0;
    scrubber->scrubbing->records++;
    return move_to(scrubber, read_in_place, scrubber->index + 1);
}

/* ---- Trees */

/* Goes down to the leaf of `key`, or to a damaged node on the way, and moves `key` past it. */
static int visit_path(struct scrubber *scrubber, struct tree *tree)
{
    struct tree_cursor cursor = {.tree = tree, .reads_ahead = true};
    struct tree_step *step = cursor.path;
    uint64_t key = scrubber->key, first_visits = 0;
    struct record_id id;
    int err = 0;

    *step = (struct tree_step){.record = tree->root, .high = UINT64_MAX};
    for (; !err && node_level(step_node(step)); step++) {
        const struct node *node = step_node(step);
        unsigned index = node_rank(node, key);
        if (index && (index == node_count(node) || node_key(node, index) > key))
            index--;
        id = node_id(node_child(node, index), record_owner(tree->root), 0);
        err = tree_read_child(&cursor, step - cursor.path, index, step + 1);
        first_visits += !err && step[1].low == key;
    }
    if (err)
        TRY(tally(scrubber, &id, err));
    scrubber->scrubbing->records += first_visits;
    scrubber->key = step->high + 1;
    scrubber->in_tree = step->high != UINT64_MAX;
    return 0;
}

/* One visit to the record at `index`, whose reading gave `err`, or to its tree. Moves on to the
 * next record once it has seen all of this one. */
static int visit(struct scrubber *scrubber, struct txn *txn, const struct record_id *id, int err,
                 struct record *record)
{
    if (err || !scrubber->in_tree) {
        TRY(tally(scrubber, id, err));
        scrubber->scrubbing->inodes += id->magic == MAGIC_INODE;
        scrubber->in_tree =
            !err && record_is_root(id->magic) && node_level(record_node(record_data(record)));
        scrubber->key = 0;
    } else {
        TRY(visit_path(scrubber, &(struct tree){.txn = txn, .root = record}));
    }
    scrubber->index += !scrubber->in_tree;
    return 0;
}

/* ---- Records under locks */

static int visit_refcounts(struct scrubber *scrubber, struct txn *txn)
{
    struct record_id last;
    unsigned good;
    int err = refcount_verify(txn, scrubber->index, &good, &last);

    if (err)
        TRY(tally(scrubber, &last, err));
    scrubber->scrubbing->records += good;
    return 0;
}

static int visit_bitmap(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    uint64_t chunks = chunk_count(&txn->store->geometry);
    struct record_id id = bitmap_id(scrubber->index);
    struct record *record = NULL;

    if (scrubber->index == chunks)
        return move_to(scrubber, visit_area, AREA_STATE);
    TRY(admin_progress(task, "bitmaps", scrubber->index, chunks));
    int err = bitmap_read_shared(txn, scrubber->index, &record);
    if (!err)
        TRY(visit_refcounts(scrubber, txn));
    TRY(visit(scrubber, txn, &id, err, record));
    return OP_MORE;
}

static int visit_area(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    uint64_t start = get64(allocator_of(txn)->super->slot_start[scrubber->slot]);

    for (unsigned count = 0; count < VISITS_PER_STEP; count++) {
        if (scrubber->index == AREA_BLOCKS) {
            scrubber->group = 0;
            return task_next(task, next_group);
        }
        struct record_id id = area_id(scrubber->slot, start, scrubber->index);
        struct record *record = NULL;
        int err = area_read(txn, scrubber->slot, scrubber->index, &record);
        TRY(visit(scrubber, txn, &id, err, record));
    }
    return OP_MORE;
}

static int next_group(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    const struct allocator *alloc = allocator_of(txn);
    struct record *header;
    uint64_t start;

    TRY(admin_progress(task, "inodes", scrubber->scrubbing->inodes,
                       alloc->inodes_used + alloc->others_inodes_used));
    TRY(suballoc_next_group(txn, scrubber->slot, scrubber->group, &start));
    if (!start)
        return ++scrubber->slot < txn->store->geometry.slot_count
                   ? move_to(scrubber, visit_area, AREA_STATE)
                   : 0;

    struct record_id id = group_id(start);
    TRY(txn_lock(txn, lock_of(txn, LOCK_GROUP, start), 0, LOCK_SHARED, NULL));
    int err = group_read(txn, start, LOCK_SHARED, KNOWN_TO_EXIST, &header);
    TRY(tally(scrubber, &id, err));
    scrubber->group = start;
    return move_to(scrubber, err ? next_group : visit_inodes, 1);
}

static int visit_inodes(struct task *task, struct txn *txn)
{
    struct scrubber *scrubber = scrubber_of(task);
    struct record *header;
    int err = suballoc_find_group(txn, scrubber->group, &header);

    if (err)
        return err == -ESTALE ? task_next(task, next_group) : err;
    for (unsigned count = 0; count < VISITS_PER_STEP; count++) {
        uint64_t index = bits_find(group_data(header)->used, scrubber->index, GROUP_RECORDS, true);
        if (index == GROUP_RECORDS)
            return task_next(task, next_group);
        scrubber->in_tree &= index == scrubber->index; /* or else it has been freed */
        scrubber->index = index;

        uint64_t ino = inode_number(scrubber->group, index);
        struct record_id id = inode_id(&txn->store->geometry, ino, 0);
        struct record *inode = NULL;
        err = group_read_inode(txn, ino, LOCK_SHARED, KNOWN_TO_EXIST, &inode);
        TRY(visit(scrubber, txn, &id, err, inode));
    }
    return OP_MORE;
}

void fs_scrub(struct fs *fs, struct fs_scrubbing *scrubbing)
{
    struct scrubber *scrubber =
        admin_start(fs, &scrubbing->request, sizeof(*scrubber), BLOCK_BYTES, empty_cache, NULL);

    scrubber->scrubbing = scrubbing;
    scrubber->sequence = journal_last_change(fs_store(fs));
}
