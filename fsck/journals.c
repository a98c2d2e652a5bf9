/* The slots' journals: replaying them, and accounting for their blocks. */
#include "fsck/check.h"
#include "volume/replay.h"

static void keep_image(const struct replay_piece *piece, void *context)
{
    struct check *check = context;

    vector_add(&check->images, (struct image){piece->address, piece->size, piece->source});
}

static void replay_slot(struct check *check, unsigned slot)
{
    struct offline_replay journal;
    struct replay *replay = &journal.replay;
    int err = offline_replay_read(check->offline, &journal, &check->geometry, slot,
                                  check->slots[slot].start);

    if (err == -EUCLEAN)
        problem(check, "slot %u: the journal is damaged, and all after commit %" PRIu64 " is lost",
                slot, replay->commits);
    else
        check->err = err;
    note(check, "slot %u was not unmounted: replaying %" PRIu64 " commits%s", slot, replay->commits,
         check->options->repair ? "" : " in memory");
    if (!check->options->repair)
        replay_visit_pieces(replay, keep_image, check);
    else if (!check->err)
        check->err = offline_replay_apply(&journal);
    replay_destroy(replay);
}

/* Commits in a free slot are not replayed: other nodes may have changed their records since. */
static void check_empty(struct check *check, unsigned slot)
{
    const struct disk_journal *journal = &check->slots[slot].journal;
    const struct disk_commit *commit = (const void *)check->buffer;
    struct record_id id = {get64(journal->tail), slot, MAGIC_COMMIT, 0};

    journal_transfer(&check->offline->batch, IO_READ, journal, id.address, check->buffer,
                     BLOCK_BYTES);
    volume_run(check);
    if (!check->err && !record_verify(&check->geometry, commit, &id) &&
        get64(commit->owner) == get64(journal->owner) &&
        get64(commit->sequence) == get64(journal->sequence))
        problem(check, "slot %u is free, but its journal is not empty", slot);
}

static bool read_header(struct check *check, unsigned slot)
{
    struct record_id id = area_id(slot, check->slots[slot].start, AREA_JOURNAL);

    volume_read(check, id.address, check->buffer, BLOCK_BYTES);
    const char *fault = record_verify(&check->geometry, check->buffer, &id);
    if (fault)
        problem(check, "slot %u: the journal header is damaged: %s", slot, fault);
    check->slots[slot].journal =
        fault ? (struct disk_journal){0} : *(struct disk_journal *)check->buffer;
    return !fault;
}

static void check_journal(struct check *check, unsigned slot)
{
    const struct slot_view *view = check->survey ? &check->survey->slots[slot] : NULL;

    if (view && view->fault)
        problem(check, "slot %u: its entry in the slot table is damaged: %s", slot, view->fault);
    if (!read_header(check, slot))
        return;
    if (view && (view->fault || slot_is_mounted(view))) {
        replay_slot(check, slot);
        if (check->options->repair)
            read_header(check, slot);
    } else {
        check_empty(check, slot);
    }
}

void check_journals(struct check *check)
{
    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        progress(check, "journals", slot, check->geometry.slot_count);
        check_journal(check, slot);
    }
    vector_sort(&check->images, by_first_field);
    for (size_t i = 1; i < check->images.count; i++) {
        const struct image *before = &check->images.at[i - 1], *image = before + 1;
        if (before->address + before->size > image->address)
            problem(check, "the journals hold two live images of byte %" PRIu64, image->address);
    }
}

static struct run journal_run(const struct disk_journal *journal, unsigned extent)
{
    return (struct run){get64(journal->extents[extent].start),
                        get64(journal->extents[extent].blocks)};
}

static bool claim_journal(struct check *check, const struct disk_journal *journal)
{
    unsigned claimed = 0;

    while (claimed < get32(journal->extent_count) &&
           claim_rigid(check, journal_run(journal, claimed)))
        claimed++;
    if (claimed == get32(journal->extent_count))
        return true;
    while (claimed--) {
        blockset_assign(&check->rigid, journal_run(journal, claimed), false);
        blockset_assign(&check->used, journal_run(journal, claimed), false);
    }
    return false;
}

/* This comes after the groups, since a journal that is in their way can be made anew. */
void claim_journals(struct check *check)
{
    bool all_known = true;

    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        struct disk_journal *journal = &check->slots[slot].journal;
        if (!claim_journal(check, journal)) {
            problem(check, "slot %u: the journal overlaps other metadata", slot);
            *journal = (struct disk_journal){0};
        }
        all_known &= get32(journal->extent_count) > 0;
        check->fixed_blocks += journal_bytes(journal) / BLOCK_BYTES;
    }
    if (all_known && check->fixed_blocks != get64(check->super->fixed_blocks))
        problem(check, "the superblock counts %" PRIu64 " fixed blocks, but there are %" PRIu64,
                get64(check->super->fixed_blocks), check->fixed_blocks);
}
