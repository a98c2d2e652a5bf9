/* Wrong reference counts: each must be found, and repaired with no loss of data. */
#include "base/bits.h"
#include "tests/support/surgery.h"
#include "tests/support/unit.h"

static uint64_t shared_block(void)
{
    struct spot spot = spot_of("/template", KEY_EXTENT, 0);
    return get64(((const struct disk_extent *)value_at(&spot))->start);
}

static struct sample bitmap(void)
{
    return sample_take(&volume, bitmap_id(shared_block() / CHUNK_BLOCKS));
}

static struct sample plane(unsigned number)
{
    uint64_t block = get64((number ? plane(number - 1).refcounts.next : bitmap().bitmap.refcounts));
    return sample_take(&volume, refcounts_id(block, shared_block() / CHUNK_BLOCKS));
}

static void repair_loses_nothing(const char *words)
{
    CHECK_EQUAL(find_and_repair(words), 0);
    specimen_use_up(&volume);
}

static void flip_count(unsigned number, uint64_t block)
{
    struct sample sample = plane(number);
    uint64_t bit = block % CHUNK_BLOCKS;

    bit_assign(sample.refcounts.bits, bit, !bit_test(sample.refcounts.bits, bit));
    sample_return(&volume, &sample);
}

static void a_count_is_too_low_or_too_high(void)
{
    for (unsigned number = 0; number < 2; number++) {
        begin();
        flip_count(number, shared_block());
        repair_loses_nothing("are wrong from block");
    }
}

static void a_free_block_has_a_count(void)
{
    begin();
    struct sample sample = bitmap();
    flip_count(0, bits_find(sample.bitmap.bits, 0, CHUNK_BLOCKS, true));
    repair_loses_nothing("are wrong from block");
}

static void a_plane_or_its_bitmap_is_wiped(void)
{
    begin();
    sample_wipe(&volume, plane(0).id);
    repair_loses_nothing("reference counts of chunk");
    begin();
    sample_wipe(&volume, bitmap().id);
    repair_loses_nothing("the bitmap of chunk");
}

static void the_planes_form_a_loop(void)
{
    begin();
    struct sample sample = plane(1);
    sample.refcounts.next = bitmap().bitmap.refcounts;
    sample_return(&volume, &sample);
    repair_loses_nothing("a plane is out of order");
}

static void an_extent_has_lost_its_flag(void)
{
    static const char *const paths[] = {"/template", "/clone"};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        begin();
        struct spot spot = spot_of(paths[i], KEY_EXTENT, 0);
        ((struct disk_extent *)value_at(&spot))->flags = to_le32(0);
        sample_return(&volume, &spot.leaf);
        repair_loses_nothing("have another use too");
    }
}

static void a_damaged_clone_keeps_its_shared_blocks(void)
{
    begin();
    CHANGE("/clone", blocks, 1);
    repair_loses_nothing("blocks, but has");
}

static void a_wiped_clone_is_lost_alone(void)
{
    begin();
    sample_wipe(&volume, inode_of("/clone").id);
    CHECK_EQUAL(find_and_repair("are wrong from block"), 1);
    specimen_use_up(&volume);
}

static void a_free_log_has_a_reference_too_many(void)
{
    begin();
    struct sample ring = sample_area(&volume, 1, AREA_FREE_RING);
    struct sample log = sample_area(&volume, 1, AREA_FREE_LOG);
    ring.ring.tail = to_le64(1);
    log.log.entries[0] =
        (struct disk_freed){to_le64(shared_block()), to_le32(2), to_le32(FREED_SHARED), to_le64(1)};
    sample_return(&volume, &ring);
    sample_return(&volume, &log);
    flag_for_cleanup(1);
    repair_loses_nothing("are wrong from block");
}

static void counts_are_repaired_on_a_full_volume(void)
{
    begin();
    specimen_fill(&volume);
    flip_count(1, shared_block());
    CHECK_EQUAL(find_and_repair("are wrong from block"), 0);
}

UNIT_MAIN(TEST(a_count_is_too_low_or_too_high), TEST(a_free_block_has_a_count),
          TEST(a_plane_or_its_bitmap_is_wiped), TEST(the_planes_form_a_loop),
          TEST(an_extent_has_lost_its_flag), TEST(a_damaged_clone_keeps_its_shared_blocks),
          TEST(a_wiped_clone_is_lost_alone), TEST(a_free_log_has_a_reference_too_many),
          TEST(counts_are_repaired_on_a_full_volume))
