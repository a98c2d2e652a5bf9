/* Each kind of damage to superblocks, slots, journals, bitmaps and groups, and how a run as a
 * whole behaves. */
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "format/blank.h"
#include "fsck/blockset.h"
#include "tests/support/surgery.h"
#include "tests/support/unit.h"

static struct sample group_of(const char *path)
{
    return sample_take(&volume, group_id(inode_group(ino_of(path))));
}

static void wipe_blocks(uint64_t start, uint64_t blocks)
{
    void *zeros = xalloc(blocks * BLOCK_BYTES);

    sim_disk_poke(volume.disk, start * BLOCK_BYTES, zeros, blocks * BLOCK_BYTES);
    free(zeros);
}

static void a_sound_volume_is_left_alone(void)
{
    begin();
    struct verdict verdict = run_checker(true, -1);
    CHECK(!verdict.err && !verdict.result.problems && !verdict.writes);
    CHECK_EQUAL(verdict.result.directories, 4);
    CHECK_EQUAL(verdict.result.inodes, 4 + 14 + SPECIMEN_MANY);
}

/* ---- Superblocks */

static void either_superblock_restores_the_other(void)
{
    begin();
    sample_wipe(&volume, super_id(0));
    CHECK_EQUAL(find_and_repair("superblock 0 is damaged"), 0);
    sample_wipe(&volume, super_id(1));
    CHECK_EQUAL(find_and_repair("superblock 1 is damaged"), 0);

    struct sample copy = sample_take(&volume, super_id(1));
    copy.super.label[0] = 'x';
    sample_return(&volume, &copy);
    CHECK_EQUAL(find_and_repair("superblock 1 differs"), 0);
}

static void change_supers(size_t offset, int64_t change)
{
    for (unsigned copy = 0; copy < 2; copy++) {
        struct sample sample = {.id = super_id(copy)};
        sim_disk_peek(volume.disk, sample.id.address, sample.bytes, BLOCK_BYTES);
        add64((le64 *)(sample.bytes + offset), change);
        sample_return(&volume, &sample);
    }
}

static void a_wrong_count_of_fixed_blocks(void)
{
    begin();
    change_supers(offsetof(struct disk_super, fixed_blocks), 1);
    CHECK_EQUAL(find_and_repair("fixed blocks"), 0);
}

static void check_repair_is_refused(int err)
{
    struct verdict verdict = run_checker(true, -1);

    CHECK_EQUAL(verdict.err, err);
    CHECK_EQUAL(verdict.writes, 0);
}

static void what_it_cannot_understand_is_not_touched(void)
{
    begin();
    sample_wipe(&volume, bitmap_id(1));
    change_supers(offsetof(struct disk_super, ro_compat), 1);
    check_repair_is_refused(-EPROTONOSUPPORT);
    CHECK_EQUAL(run_checker(false, -1).result.problems, 1);
    change_supers(offsetof(struct disk_super, ro_compat), -1);

    change_supers(offsetof(struct disk_super, blocks), 1);
    check_repair_is_refused(-ENXIO);
    change_supers(offsetof(struct disk_super, incompat), 1);
    check_repair_is_refused(-EPROTONOSUPPORT);
    sample_wipe(&volume, super_id(0));
    check_repair_is_refused(-EPROTONOSUPPORT);
    sample_wipe(&volume, super_id(1));
    check_repair_is_refused(-EMEDIUMTYPE);
}

/* ---- Slots */

static void any_record_of_a_slot_may_be_lost(void)
{
    static const unsigned blocks[] = {AREA_JOURNAL, AREA_STATE,     AREA_GROUPS,
                                      AREA_ORPHANS, AREA_FREE_RING, AREA_LOCAL_BITMAPS,
                                      AREA_FREE_LOG};

    begin();
    struct sample before = sample_area(&volume, 0, AREA_JOURNAL);
    for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
        sample_wipe(&volume, sample_area(&volume, 0, blocks[i]).id);
        CHECK_EQUAL(find_and_repair("is damaged"), 0);
    }
    struct sample after = sample_area(&volume, 0, AREA_JOURNAL);
    CHECK(!memcmp(before.journal.extents, after.journal.extents, sizeof(after.journal.extents)));
    sample_wipe(&volume, slot_entry_id(1));
    CHECK_EQUAL(find_and_repair("slot table is damaged"), 0);
}

static void wrong_counts(void)
{
    begin();
    struct sample state = sample_area(&volume, 1, AREA_STATE);
    add64(&state.state.blocks_used, -5);
    sample_return(&volume, &state);
    CHECK_EQUAL(find_and_repair("used blocks, but"), 0);

    state = sample_area(&volume, 1, AREA_STATE);
    add64(&state.state.inodes_used, 1);
    sample_return(&volume, &state);
    CHECK_EQUAL(find_and_repair("inodes, but"), 0);

    struct sample entry = sample_take(&volume, slot_entry_id(0));
    add64(&entry.entry.inodes_used, 1);
    sample_return(&volume, &entry);
    CHECK_EQUAL(find_and_repair("does not repeat"), 0);
}

static void a_journal_in_a_group_s_way_is_made_anew(void)
{
    begin();
    struct sample journal = sample_area(&volume, 1, AREA_JOURNAL);
    journal.journal.extents[0].start = to_le64(inode_group(ino_of("/")));
    sample_return(&volume, &journal);
    CHECK_EQUAL(find_and_repair("journal overlaps"), 0);
}

/* ---- Space */

static void mark_free(struct record_id id, uint64_t block, bool free)
{
    struct sample sample = sample_take(&volume, id);

    sample.bitmap.chunk = to_le64(block / CHUNK_BLOCKS);
    bit_assign(sample.bitmap.bits, block % CHUNK_BLOCKS, free);
    seal_bitmap(&volume.geometry, &sample.bitmap);
    sample_return(&volume, &sample);
}

static void bitmaps_are_rebuilt(void)
{
    begin();
    uint64_t spare = volume.geometry.blocks - 1, taken = inode_group(ino_of("/"));
    sample_wipe(&volume, bitmap_id(0));
    CHECK_EQUAL(find_and_repair("bitmap of chunk 0"), 0);
    mark_free(bitmap_id(taken / CHUNK_BLOCKS), taken, true);
    CHECK_EQUAL(find_and_repair("in use but marked free"), 0);
    mark_free(bitmap_id(spare / CHUNK_BLOCKS), spare, false);
    CHECK_EQUAL(find_and_repair("neither in use nor free"), 0);
}

static void log_freed(uint64_t block)
{
    struct sample ring = sample_area(&volume, 1, AREA_FREE_RING);
    struct sample log = sample_area(&volume, 1, AREA_FREE_LOG);

    ring.ring.head = to_le64(FREE_LOG_ENTRIES);
    ring.ring.tail = to_le64(FREE_LOG_ENTRIES + 1);
    log.log.entries[0] = (struct disk_freed){to_le64(block), to_le32(1), to_le32(0), to_le64(1)};
    sample_return(&volume, &ring);
    sample_return(&volume, &log);
}

static void windows_and_free_logs_hold_blocks_like_the_bitmap(void)
{
    begin();
    uint64_t spare = volume.geometry.blocks - 1;
    struct record_id local_bitmap = sample_area(&volume, 1, AREA_LOCAL_BITMAPS).id;
    mark_free(local_bitmap, spare, true);
    CHECK_EQUAL(find_and_repair("window of slot 1 are marked free elsewhere"), 0);
    log_freed(spare);
    CHECK_EQUAL(find_and_repair("log of slot 1 are marked free elsewhere"), 0);
    log_freed(inode_group(ino_of("/")));
    CHECK_EQUAL(find_and_repair("in use but marked free"), 0);

    mark_free(local_bitmap, spare, true);
    log_freed(spare - 1);
    mark_free(bitmap_id(spare / CHUNK_BLOCKS), spare, false);
    mark_free(bitmap_id(spare / CHUNK_BLOCKS), spare - 1, false);
    CHECK(strstr(run_checker(false, -1).findings, "not flagged for cleanup"));
    flag_for_cleanup(1);
    struct verdict verdict = run_checker(false, -1);
    CHECK(!verdict.err && !verdict.result.problems);
    CHECK(strstr(verdict.findings, "in its window") && strstr(verdict.findings, "its free log"));
}

/* ---- Groups */

static void a_lost_header_brings_back_nothing_deleted(void)
{
    begin();
    struct sample header = sample_take(&volume, group_id(inode_group(volume.deleted)));
    sample_inode(&volume, volume.deleted); /* it verifies */
    sample_wipe(&volume, header.id);
    CHECK_EQUAL(find_and_repair("header is damaged"), 0);

    struct sample made = sample_take(&volume, header.id);
    CHECK(!memcmp(made.group.used, header.group.used, sizeof(made.group.used)));
    CHECK(!memcmp(made.group.dir_blocks_used, header.group.dir_blocks_used,
                  sizeof(made.group.dir_blocks_used)));
    CHECK(!ino_of("/lost+found"));
}

static void a_header_lost_with_its_directories(void)
{
    begin();
    struct record_id header = group_of("/dir/sub/file").id;
    struct record_id directory = inode_of("/dir/sub").id;
    sample_wipe(&volume, header);
    sample_wipe(&volume, directory);
    CHECK_EQUAL(find_and_repair("is in no directory"), 0);
}

static void a_header_with_another_generation(void)
{
    begin();
    struct sample header = group_of("/");
    add32(&header.group.generation, 1);
    sample_return(&volume, &header);
    CHECK_EQUAL(find_and_repair("wrong generation"), 0);
}

static void mark_used(uint64_t ino, bool used)
{
    struct sample header = sample_take(&volume, group_id(inode_group(ino)));

    bit_assign(header.group.used, inode_index(ino), used);
    add16(&header.group.free, used ? -1 : 1);
    sample_return(&volume, &header);
}

static void wrong_bits_in_a_header(void)
{
    begin();
    mark_used(ino_of("/sparse"), false);
    mark_used(ino_of("/dir"), false);
    CHECK_EQUAL(find_and_repair("is in use but marked free"), 0);
    CHECK(ino_of("/sparse") && ino_of("/dir/sub/file"));
    mark_used(volume.deleted, true);
    CHECK_EQUAL(find_and_repair("is in no directory"), 0);

    struct sample header = group_of("/many");
    header.group.dir_blocks_used[0] ^= 1;
    sample_return(&volume, &header);
    CHECK_EQUAL(find_and_repair("its directory blocks"), 0);
}

static void lists_follow_headers(void)
{
    begin();
    struct sample header = group_of("/");
    header.group.slot = to_le16(1);
    sample_return(&volume, &header);
    CHECK_EQUAL(find_and_repair("but names slot 1"), 0);

    struct sample from = sample_area(&volume, 0, AREA_GROUPS);
    struct sample to = sample_area(&volume, 1, AREA_GROUPS);
    struct node *list = record_node(to.bytes);
    struct item item = node_item(record_node(from.bytes), 0);
    unsigned size = record_node_size(to.bytes, BLOCK_BYTES);
    node_insert(list, size, node_rank(list, item.key), item);
    sample_return(&volume, &to);
    CHECK_EQUAL(find_and_repair("listed twice"), 0);

    node_remove(record_node(from.bytes), size, 0, 1);
    sample_return(&volume, &from);
    CHECK_EQUAL(find_and_repair("listed by no slot"), 0);

    to = sample_area(&volume, 1, AREA_GROUPS);
    add32((le32 *)node_item(list, 0).value, 1);
    sample_return(&volume, &to);
    CHECK_EQUAL(find_and_repair("another generation or size"), 0);
}

static void groups_are_found_without_lists_or_names(void)
{
    begin();
    struct record_id root = inode_of("/").id;
    sample_wipe(&volume, root);
    wipe_blocks(0, get64(volume.super.slot_start[0]) + AREA_BLOCKS);
    CHECK_EQUAL(find_and_repair("superblock 0"), 0);
    specimen_use_up(&volume);
}

static void a_volume_of_zeros_gets_a_new_root(void)
{
    begin();
    wipe_blocks(0, super_block(1));
    CHECK(find_and_repair("superblock 0") > 0);
    specimen_use_up(&volume);
}

/* ---- Crashes */

static void begin_crashed(void)
{
    begin();
    specimen_crash(&volume);
}

static void a_crash_is_no_problem(void)
{
    begin_crashed();
    CHECK(!ino_of("/new"));
    struct verdict verdict = run_checker(false, -1);
    CHECK(!verdict.err && !verdict.result.problems && !verdict.writes);
    CHECK(strstr(verdict.findings, "in memory") && strstr(verdict.findings, "yet to be freed"));
    uint64_t inodes = verdict.result.inodes;

    verdict = run_checker(true, -1);
    CHECK(!verdict.err && !verdict.result.problems && ino_of("/new/2"));
    CHECK_EQUAL(verdict.result.inodes, inodes);
    CHECK_EQUAL(get32(sample_take(&volume, slot_entry_id(0)).entry.status), SLOT_FREE);
    CHECK_EQUAL(run_checker(true, -1).writes, 0);
    specimen_use_up(&volume);
}

static void a_journal_is_replayed_without_its_slot_entry(void)
{
    begin_crashed();
    sample_wipe(&volume, slot_entry_id(0));
    CHECK_EQUAL(find_and_repair("slot table is damaged"), 0);
    CHECK(ino_of("/new/2"));
}

static void a_damaged_commit_ends_the_replay(void)
{
    begin_crashed();
    struct sample header = sample_area(&volume, 0, AREA_JOURNAL);
    wipe_blocks(get64(header.journal.extents[0].start) + get64(header.journal.tail) / BLOCK_BYTES,
                1);
    CHECK_EQUAL(find_and_repair("the journal is damaged"), 0);
    CHECK(!ino_of("/new"));
}

/* An emptied journal has no owner either, and must not take that commit for its own. */
static void a_commit_without_an_owner_is_damaged(void)
{
    _Alignas(struct disk_commit) char block[BLOCK_BYTES];

    begin_crashed();
    struct sample header = sample_area(&volume, 0, AREA_JOURNAL);
    uint64_t address =
        get64(header.journal.extents[0].start) * BLOCK_BYTES + get64(header.journal.tail);
    sim_disk_peek(volume.disk, address, block, sizeof(block));
    ((struct disk_commit *)block)->owner = to_le64(0);
    record_seal(&volume.geometry, block, 0);
    sim_disk_poke(volume.disk, address, block, sizeof(block));
    CHECK_EQUAL(find_and_repair("the journal is damaged"), 0);
}

static void a_free_slot_s_commits_are_dropped(void)
{
    begin();
    struct sample entry = sample_take(&volume, slot_entry_id(0));
    specimen_crash(&volume);
    sample_return(&volume, &entry);
    CHECK_EQUAL(find_and_repair("journal is not empty"), 0);
    CHECK(!ino_of("/new"));
}

static void a_repair_that_loses_power_can_be_run_again(void)
{
    for (int commands = 0, err = -EIO; err; commands += 1 + commands / 16) {
        begin();
        struct record_id ids[] = {
            inode_of("/sparse").id,
            inode_of("/many").id,
            inode_of("/dir").id,
            group_of("/many/1899").id,
            sample_area(&volume, 1, AREA_JOURNAL).id,
            super_id(0),
        };
        for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
            sample_wipe(&volume, ids[i]);
        err = run_checker(true, commands).err;

        struct verdict verdict = run_checker(true, -1);
        CHECK(!verdict.err && !verdict.result.remaining);
        CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
        CHECK_EQUAL(specimen_losses(&volume), 0);
    }
}

/* ---- Others at the same disk */

/* Comes once the repair is under way, and takes the time that it needs. */
static void try_to_format(void *result, enum fsck_finding finding, const char *line)
{
    struct disk_super super;

    *(int *)result =
        sim_mkfs(volume.time, volume.disk, &(struct mkfs_options){.force = true}, &super);
}

static void a_volume_under_repair_is_in_use(void)
{
    struct sim_offline sim;
    struct fsck_result result;
    int formatting = 0;
    struct fsck_options options = {.repair = true, .report = try_to_format, .context = &formatting};

    begin();
    sample_wipe(&volume, bitmap_id(1));
    sim_offline_open(&sim, volume.time, volume.disk);
    CHECK_EQUAL(fsck_run(&sim.offline, &options, &result), 0);
    sim_offline_close(&sim);
    CHECK_EQUAL(formatting, -EBUSY);
    CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
}

static int fail_one_read(void *reads_left, const struct io *io)
{
    return io->type == IO_READ && (*(int *)reads_left)-- == 0 ? -EIO : 0;
}

static void a_failed_read_is_not_taken_for_damage(void)
{
    begin();
    for (int reads = 0, left = -1; left < 0; reads++) {
        struct sim_offline sim;
        struct fsck_result result;

        sim_offline_open(&sim, volume.time, volume.disk);
        left = reads;
        sim.port->fault = fail_one_read;
        sim.port->fault_context = &left;
        int err = fsck_run(&sim.offline, &(struct fsck_options){.repair = true}, &result);
        CHECK_EQUAL(err, left < 0 ? -EIO : 0);
        CHECK(!result.problems && !sim_offline_writes(&sim));
        sim_offline_close(&sim);
    }
}

/* ---- The set of blocks, against a plain bitmap */

static void blocksets_match_a_model(void)
{
    enum {
        BLOCKS = 3 * CHUNK_BLOCKS + 64
    };
    static uint8_t model[BLOCKS / 8];
    struct random random = {unit_seed()};
    struct blockset set;

    blockset_init(&set, &(struct geometry){.blocks = BLOCKS});
    for (unsigned round = 0; round < 5000; round++) {
        uint64_t start = random_below(&random, BLOCKS), before = bits_count(model, BLOCKS);
        uint64_t most = UINT64_C(2) << random_below(&random, 17);
        struct run run = {start, 1 + random_below(&random, MIN(most, BLOCKS - start))};
        bool member = random_one_in(&random, 2);

        CHECK_EQUAL(blockset_find(&set, start, run_end(run), member),
                    bits_find(model, start, run_end(run), member));
        bits_assign(model, start, run_end(run), member);
        uint64_t after = bits_count(model, BLOCKS);
        CHECK_EQUAL(blockset_assign(&set, run, member),
                    run.blocks - (member ? after - before : before - after));
        CHECK_EQUAL(set.count, after);
    }
    blockset_destroy(&set);
}

UNIT_MAIN(TEST(a_sound_volume_is_left_alone), TEST(either_superblock_restores_the_other),
          TEST(a_wrong_count_of_fixed_blocks), TEST(what_it_cannot_understand_is_not_touched),
          TEST(any_record_of_a_slot_may_be_lost), TEST(wrong_counts),
          TEST(a_journal_in_a_group_s_way_is_made_anew), TEST(bitmaps_are_rebuilt),
          TEST(windows_and_free_logs_hold_blocks_like_the_bitmap),
          TEST(a_lost_header_brings_back_nothing_deleted), TEST(a_header_lost_with_its_directories),
          TEST(a_header_with_another_generation), TEST(wrong_bits_in_a_header),
          TEST(lists_follow_headers), TEST(groups_are_found_without_lists_or_names),
          TEST(a_volume_of_zeros_gets_a_new_root), TEST(a_crash_is_no_problem),
          TEST(a_journal_is_replayed_without_its_slot_entry),
          TEST(a_damaged_commit_ends_the_replay), TEST(a_commit_without_an_owner_is_damaged),
          TEST(a_free_slot_s_commits_are_dropped), TEST(a_repair_that_loses_power_can_be_run_again),
          TEST(a_volume_under_repair_is_in_use), TEST(a_failed_read_is_not_taken_for_damage),
          TEST(blocksets_match_a_model))
