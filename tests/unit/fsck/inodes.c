/* Each kind of damage to inodes, trees and files: it must be found, and repaired at the least
 * cost. */
#include <string.h>
#include <sys/stat.h>

#include "tests/support/surgery.h"
#include "tests/support/unit.h"

/* ---- Records that do not verify */

static void a_wiped_small_file_is_lost_alone(void)
{
    begin();
    sample_wipe(&volume, inode_of("/plain").id);
    CHECK_EQUAL(find_and_repair("is damaged: wrong magic"), 1);
    CHECK(!ino_of("/plain") && !ino_of("/lost+found"));
}

static void a_flipped_bit_keeps_the_file_but_not_its_privilege(void)
{
    begin();
    struct sample sample = inode_of("/plain");
    add32(&sample.inode.mode, S_ISUID);
    sample_return_unsealed(&volume, &sample);
    CHECK_EQUAL(find_and_repair("wrong checksum"), 0);
    CHECK(!(get32(inode_of("/plain").inode.mode) & S_ISUID));
}

static void impossible_flags_go_and_the_file_stays(void)
{
    begin();
    struct sample sample = inode_of("/plain");
    sample.inode.flags = to_le32(INODE_APPEND | INODE_PROJECT_INHERIT);
    sample_return(&volume, &sample);
    CHECK_EQUAL(find_and_repair("unknown flags"), 0);
}

static void attributes_go_from_a_volume_without_any(void)
{
    begin();
    struct sample leaf = spot_of("/attrs", KEY_XATTR, 0).leaf;
    for (unsigned copy = 0; super_block(copy) < volume.geometry.blocks; copy++) {
        struct sample sample = sample_take(&volume, super_id(copy));
        struct disk_super *super = (void *)sample.bytes;
        super->incompat = to_le64(get64(super->incompat) | FEATURE_NO_XATTR);
        sample_return(&volume, &sample);
    }
    struct geometry geometry = volume.geometry;
    geometry.features |= FEATURE_NO_XATTR;
    CHECK(record_verify_content(&geometry, leaf.bytes));
    CHECK_EQUAL(find_and_repair("without the feature xattr"), 1); /* it is no longer intact */
    CHECK(ino_of("/attrs"));
}

static void a_rebuilt_directory_keeps_its_flags_and_project(void)
{
    begin();
    remove_item(spot_of("/many", KEY_HASH, 0));
    CHECK_EQUAL(find_and_repair("index"), 0);
    CHECK_EQUAL(get32(inode_of("/many").inode.flags),
                INODE_INDEXED | INODE_PROJECT_INHERIT | INODE_NODUMP | INODE_COUNTED);
    CHECK_EQUAL(get32(inode_of("/many").inode.project), 7);
}

static void a_misdirected_inode_is_not_believed(void)
{
    begin();
    struct sample sample = inode_of("/other");
    sample.id = inode_of("/plain").id;
    sample_return_unsealed(&volume, &sample);
    CHECK_EQUAL(find_and_repair("another address"), 1);
    CHECK(!ino_of("/plain"));
}

static void a_wiped_inode_is_made_again_from_its_leaves(void)
{
    begin();
    uint64_t last = ino_of("/many/1899"), size = get64(inode_of("/sparse").inode.size);
    struct record_id file = inode_of("/sparse").id, directory = inode_of("/many").id;
    sample_wipe(&volume, file);
    sample_wipe(&volume, directory);
    CHECK_EQUAL(find_and_repair("is damaged"), 0);
    CHECK_EQUAL(ino_of("/many/1899"), last);
    CHECK_EQUAL(get64(inode_of("/sparse").inode.size), size);
    CHECK(!ino_of("/lost+found"));
}

static void a_wiped_directory_leaves_its_children_in_lost_and_found(void)
{
    begin();
    uint64_t sub = ino_of("/dir/sub");
    sample_wipe(&volume, inode_of("/dir").id);
    CHECK_EQUAL(find_and_repair("is in no directory"), 0);
    CHECK(is_in_lost_and_found(sub));
    CHECK_EQUAL(get32(inode_of("/hard").inode.nlink), 1);
}

static void a_wiped_root_is_replaced(void)
{
    begin();
    uint64_t directory = ino_of("/dir");
    sample_wipe(&volume, inode_of("/").id);
    CHECK_EQUAL(find_and_repair("is damaged"), 0);
    CHECK(ino_of("/dir") == directory || is_in_lost_and_found(directory));
}

/* ---- Trees */

static void a_wiped_branch_loses_no_leaf(void)
{
    begin();
    struct sample root = inode_of("/many");
    CHECK(node_level(record_node(root.bytes)) > 1);
    sample_wipe(&volume, sample_child(&volume, &root, 0).id);
    CHECK_EQUAL(find_and_repair("tree node"), 0);
    CHECK(ino_of("/many/0") && !ino_of("/lost+found"));
}

static void a_wiped_leaf_of_entries_loses_only_names(void)
{
    begin();
    uint64_t last = ino_of("/many/1899");
    sample_wipe(&volume, entry_for("/many", "/many/1899").leaf.id);
    CHECK_EQUAL(find_and_repair("tree node"), 0);
    CHECK(is_in_lost_and_found(last) && ino_of("/many/0"));
}

static void a_wiped_leaf_of_extents_leaves_a_hole(void)
{
    begin();
    struct spot first = spot_of("/sparse", KEY_EXTENT, 0);
    uint64_t blocks = get64(inode_of("/sparse").inode.blocks);
    sample_wipe(&volume, first.leaf.id);
    CHECK_EQUAL(find_and_repair("tree node"), 1);
    CHECK(get64(inode_of("/sparse").inode.blocks) >=
          blocks - node_count(record_node(first.leaf.bytes)) - 2);
}

static void crossed_children_are_put_in_order(void)
{
    begin();
    struct sample root = inode_of("/sparse");
    le64 *first = (le64 *)node_item(record_node(root.bytes), 0).value, kept = *first;
    le64 *second = (le64 *)node_item(record_node(root.bytes), 1).value;
    *first = *second;
    *second = kept;
    sample_return(&volume, &root);
    CHECK_EQUAL(find_and_repair("do not fit its parent"), 0);
}

static void a_branch_that_holds_itself_ends(void)
{
    begin();
    struct sample root = inode_of("/many"), branch = sample_child(&volume, &root, 0);
    *(le64 *)node_item(record_node(branch.bytes), 1).value =
        to_le64(branch.id.address / BLOCK_BYTES);
    sample_return(&volume, &branch);
    CHECK_EQUAL(find_and_repair("do not fit its parent"), 0);
}

static void a_wrong_block_count(void)
{
    begin();
    CHANGE("/sparse", blocks, 1);
    CHECK_EQUAL(find_and_repair("blocks, but has"), 0);
}

/* ---- Files */

static void point_extent(const char *path, uint64_t start)
{
    struct spot spot = spot_of(path, KEY_EXTENT, 0);

    ((struct disk_extent *)value_at(&spot))->start = to_le64(start);
    sample_return(&volume, &spot.leaf);
}

static uint64_t first_block_of(const char *path)
{
    struct spot spot = spot_of(path, KEY_EXTENT, 0);
    return get64(((struct disk_extent *)value_at(&spot))->start);
}

static void shared_blocks_are_copied_whichever_file_is_right(void)
{
    begin();
    point_extent("/plain", first_block_of("/other"));
    CHECK_EQUAL(find_and_repair("another use"), 1);
    begin();
    point_extent("/other", first_block_of("/plain") + 1);
    CHECK_EQUAL(find_and_repair("another use"), 1);
}

static void an_extent_over_metadata_shows_none_of_it(void)
{
    static const char zeros[BLOCK_BYTES];
    char block[BLOCK_BYTES];

    begin();
    point_extent("/plain", inode_group(ino_of("/")));
    CHECK_EQUAL(find_and_repair("another use"), 1);
    sim_disk_peek(volume.disk, first_block_of("/plain") * BLOCK_BYTES, block, sizeof(block));
    CHECK(!memcmp(block, zeros, sizeof(block)));
}

static void an_extent_over_a_tree_node_spares_the_tree(void)
{
    begin();
    point_extent("/plain", spot_of("/sparse", KEY_EXTENT, 0).leaf.id.address / BLOCK_BYTES);
    CHECK_EQUAL(find_and_repair("another use"), 1);
}

static void an_overgrown_extent_is_cut_back(void)
{
    begin();
    struct spot spot = spot_of("/plain", KEY_EXTENT, 0);
    add32(&((struct disk_extent *)value_at(&spot))->blocks, 2000);
    sample_return(&volume, &spot.leaf);
    CHECK_EQUAL(find_and_repair("cannot be its own"), 0);
}

static void extents_that_map_one_block_twice(void)
{
    begin();
    struct spot spot = spot_of("/sparse", KEY_EXTENT, 0);
    add32(&((struct disk_extent *)value_at(&spot))->blocks, 2);
    sample_return(&volume, &spot.leaf);
    CHANGE("/sparse", blocks, 2);
    CHECK(find_and_repair("two extents map") <= 1);
}

static void data_past_the_size_is_kept(void)
{
    begin();
    CHANGE("/plain", size, -(int64_t)BLOCK_BYTES);
    CHECK_EQUAL(find_and_repair("but data up to"), 0);
    CHANGE("/tiny", size, -1);
    CHECK_EQUAL(find_and_repair("but data up to"), 0);
}

static void a_file_being_trimmed_may_have_data_past_its_size(void)
{
    begin();
    CHANGE("/plain", size, -(int64_t)BLOCK_BYTES);
    CHANGE("/plain", flags, INODE_TRUNCATING);
    CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
}

static void inline_data_beside_a_first_block(void)
{
    begin();
    struct sample file = inode_of("/plain");
    node_insert(record_node(file.bytes), record_node_size(file.bytes, 512), 0,
                (struct item){make_key(KEY_INLINE, 0), "body", 4});
    sample_return(&volume, &file);
    CHECK_EQUAL(find_and_repair("has inline data"), 0);
}

static void items_of_another_type_of_file(void)
{
    begin();
    struct sample file = inode_of("/sparse");
    file.inode.mode = to_le32(S_IFIFO | 0644);
    sample_return(&volume, &file);
    CHECK_EQUAL(find_and_repair("cannot have"), 1);
}

static void symlinks(void)
{
    begin();
    CHANGE("/link", size, 1);
    CHECK_EQUAL(find_and_repair("but a target of"), 0);
    remove_item(spot_of("/long-link", KEY_INLINE, 1));
    CHECK_EQUAL(find_and_repair("target is lost"), 1);
}

static void a_torn_attribute_goes_and_the_file_stays(void)
{
    begin();
    struct spot first = spot_of("/attrs", KEY_XATTR, 0);
    uint64_t key = node_key(record_node(first.leaf.bytes), first.index);
    remove_item(spot_of("/attrs", KEY_XATTR, key_number(key) + 1));
    CHECK_EQUAL(find_and_repair("extended attribute"), 1);
    CHECK(ino_of("/attrs"));
}

static void a_full_volume_can_be_repaired(void)
{
    begin();
    specimen_fill(&volume);
    struct record_id ids[] = {inode_of("/sparse").id, inode_of("/many").id, inode_of("/dir").id,
                              sample_area(&volume, 1, AREA_JOURNAL).id};
    for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
        sample_wipe(&volume, ids[i]);
    CHECK_EQUAL(find_and_repair("is damaged"), 0);
    point_extent("/plain", first_block_of("/other"));
    CHECK(find_and_repair("another use") <= 2);
}

UNIT_MAIN(
    TEST(a_wiped_small_file_is_lost_alone),
    TEST(a_flipped_bit_keeps_the_file_but_not_its_privilege),
    TEST(a_misdirected_inode_is_not_believed), TEST(a_wiped_inode_is_made_again_from_its_leaves),
    TEST(a_wiped_directory_leaves_its_children_in_lost_and_found), TEST(a_wiped_root_is_replaced),
    TEST(impossible_flags_go_and_the_file_stays), TEST(attributes_go_from_a_volume_without_any),
    TEST(a_rebuilt_directory_keeps_its_flags_and_project), TEST(a_wiped_branch_loses_no_leaf),
    TEST(a_wiped_leaf_of_entries_loses_only_names), TEST(a_wiped_leaf_of_extents_leaves_a_hole),
    TEST(crossed_children_are_put_in_order), TEST(a_branch_that_holds_itself_ends),
    TEST(a_wrong_block_count), TEST(shared_blocks_are_copied_whichever_file_is_right),
    TEST(an_extent_over_metadata_shows_none_of_it),
    TEST(an_extent_over_a_tree_node_spares_the_tree), TEST(an_overgrown_extent_is_cut_back),
    TEST(extents_that_map_one_block_twice), TEST(data_past_the_size_is_kept),
    TEST(a_file_being_trimmed_may_have_data_past_its_size), TEST(inline_data_beside_a_first_block),
    TEST(items_of_another_type_of_file), TEST(symlinks),
    TEST(a_torn_attribute_goes_and_the_file_stays), TEST(a_full_volume_can_be_repaired))
