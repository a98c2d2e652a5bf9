/* Each kind of damage to directories, names and orphans: it must be found, and repaired at the
 * least cost. */
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/surgery.h"
#include "tests/support/unit.h"

static void point_entry(struct spot spot, uint64_t ino, uint8_t type)
{
    struct disk_entry *entry = value_at(&spot);

    entry->ino = to_le64(ino);
    entry->type = type;
    sample_return(&volume, &spot.leaf);
}

static void a_directory_s_own_counts(void)
{
    begin();
    CHANGE("/dir", size, 1);
    CHECK_EQUAL(find_and_repair("entries, but has"), 0);
    CHANGE("/dir", directory.next_cookie, -1);
    CHECK_EQUAL(find_and_repair("next cookie"), 0);
}

static void an_index_is_rebuilt(void)
{
    begin();
    remove_item(spot_of("/many", KEY_HASH, 0));
    CHECK_EQUAL(find_and_repair("index does not match"), 0);

    struct spot spot = spot_of("/many", KEY_HASH, 0);
    add64(value_at(&spot), 1);
    sample_return(&volume, &spot.leaf);
    CHECK_EQUAL(find_and_repair("index does not match"), 0);

    uint32_t flags = get32(inode_of("/many").inode.flags);
    CHECK(flags & INODE_INDEXED);
    CHANGE("/many", flags, -INODE_INDEXED);
    CHECK_EQUAL(find_and_repair("index does not match"), 0);
    CHECK_EQUAL(get32(inode_of("/many").inode.flags), flags);
}

static void a_name_twice(void)
{
    begin();
    uint64_t second = ino_of("/many/1");
    struct spot spot = entry_for("/many", "/many/1");
    ((struct disk_entry *)value_at(&spot))->name[0] = '0';
    sample_return(&volume, &spot.leaf);
    CHECK_EQUAL(find_and_repair("'0' twice"), 0);
    CHECK(is_in_lost_and_found(second));
}

static void an_entry_for_nothing(void)
{
    begin();
    uint64_t ino = ino_of("/tiny");
    point_entry(entry_for("/", "/tiny"), inode_number(volume.geometry.blocks - 9, 5), DT_REG);
    CHECK_EQUAL(find_and_repair("'tiny' names inode"), 0);
    CHECK(!ino_of("/tiny") && is_in_lost_and_found(ino));
}

static void an_entry_of_the_wrong_type(void)
{
    begin();
    point_entry(entry_for("/", "/tiny"), ino_of("/tiny"), DT_DIR);
    CHECK_EQUAL(find_and_repair("of another type"), 0);
    CHECK(ino_of("/tiny"));
}

static void a_directory_keeps_the_name_in_its_parent(void)
{
    begin();
    point_entry(entry_for("/", "/hard"), ino_of("/dir/sub"), DT_DIR);
    CHECK_EQUAL(find_and_repair("has another name"), 0);
    CHECK(!ino_of("/hard") && ino_of("/dir/sub/file"));
}

static void the_root_has_no_name(void)
{
    begin();
    point_entry(entry_for("/dir", "/dir/hard"), ino_of("/"), DT_DIR);
    CHECK_EQUAL(find_and_repair("is the root"), 0);
}

static void a_loop_of_directories_is_cut(void)
{
    begin();
    uint64_t top = ino_of("/dir"), sub = ino_of("/dir/sub");
    struct spot inner = entry_for("/dir/sub", "/dir/sub/file"), outer = entry_for("/", "/dir");
    point_entry(inner, top, DT_DIR);
    remove_item(outer);
    CHECK_EQUAL(find_and_repair("a directory above it"), 0);
    CHECK(is_in_lost_and_found(top) || is_in_lost_and_found(sub));
}

static void a_wrong_parent(void)
{
    begin();
    CHANGE("/dir/sub", directory.parent, 1);
    CHECK_EQUAL(find_and_repair("as its parent"), 0);
    CHECK(ino_of("/dir/sub/file"));
}

static void wrong_link_counts(void)
{
    static const char *const paths[] = {"/tiny", "/hard", "/dir"};

    begin();
    for (size_t i = 0; i < 2 * ARRAY_SIZE(paths); i++) {
        CHANGE(paths[i / 2], nlink, i % 2 ? 1 : -1);
        CHECK_EQUAL(find_and_repair("links, but has"), 0);
    }
}

static void lost_and_found_is_used_again(void)
{
    begin();
    uint64_t tiny = ino_of("/tiny"), plain = ino_of("/plain");
    remove_item(entry_for("/", "/tiny"));
    CHECK_EQUAL(find_and_repair("in no directory"), 0);

    /* The name that the next one wants is taken. */
    char path[64];
    snprintf(path, sizeof(path), "/lost+found/#%" PRIu64, tiny);
    point_entry(entry_for("/lost+found", path), plain, DT_REG);
    CHECK_EQUAL(find_and_repair("in no directory"), 0);
    CHECK_EQUAL(ino_of(path), plain);
    snprintf(path, sizeof(path), "/lost+found/#%" PRIu64 ".1", tiny);
    CHECK_EQUAL(ino_of(path), tiny);
}

/* ---- Orphans */

static void list_orphan(unsigned slot, uint64_t ino)
{
    struct sample list = sample_area(&volume, slot, AREA_ORPHANS);

    node_insert(record_node(list.bytes), record_node_size(list.bytes, BLOCK_BYTES), 0,
                (struct item){make_key(KEY_ORPHAN, ino), "", 0});
    sample_return(&volume, &list);
    flag_for_cleanup(slot);
}

static void orphans(void)
{
    begin();
    uint64_t ino = ino_of("/plain");
    CHANGE("/plain", nlink, -1);
    remove_item(entry_for("/", "/plain"));
    CHANGE("/", size, -1);
    CHECK_EQUAL(find_and_repair("no slot lists it"), 1);
    CHECK(strstr(run_checker(false, -1).findings, "yet to be freed"));

    list_orphan(1, ino);
    CHECK_EQUAL(find_and_repair("by another slot too"), 1);
    list_orphan(1, ino_of("/other"));
    CHECK_EQUAL(find_and_repair("has links"), 1);
    list_orphan(1, inode_number(volume.geometry.blocks - 9, 5));
    CHECK_EQUAL(find_and_repair("does not exist"), 1);
    list_orphan(1, inode_number(volume.geometry.blocks - 9, 0)); /* a group to review */
    CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
}

static void an_orphan_directory_with_entries(void)
{
    begin();
    uint64_t file = ino_of("/dir/sub/file");
    list_orphan(1, ino_of("/dir/sub"));
    CHANGE("/dir/sub", nlink, -2);
    remove_item(entry_for("/dir", "/dir/sub"));
    CHECK_EQUAL(find_and_repair("is deleted, but has an entry"), 0);
    CHECK(is_in_lost_and_found(file));
}

UNIT_MAIN(TEST(a_directory_s_own_counts), TEST(an_index_is_rebuilt), TEST(a_name_twice),
          TEST(an_entry_for_nothing), TEST(an_entry_of_the_wrong_type),
          TEST(a_directory_keeps_the_name_in_its_parent), TEST(the_root_has_no_name),
          TEST(a_loop_of_directories_is_cut), TEST(a_wrong_parent), TEST(wrong_link_counts),
          TEST(lost_and_found_is_used_again), TEST(orphans), TEST(an_orphan_directory_with_entries))
