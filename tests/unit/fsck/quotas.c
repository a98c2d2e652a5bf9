/* Damage to the quota trees, and to what they count. */
#include "tests/support/sim_quota.h"
#include "tests/support/surgery.h"
#include "tests/support/unit.h"

/* The item of the specimen's limited user. */
static struct spot limit_in(unsigned slot)
{
    struct spot spot;

    spot.leaf = sample_leaf(&volume, sample_area(&volume, slot, AREA_STATE),
                            make_key(KEY_QUOTA, quota_id(QUOTA_USER, SPECIMEN_USER)), &spot.index);
    return spot;
}

/* The user has one file, and may have one more. */
static void repair_and_try(const char *words)
{
    struct sim_node *node = volume.cluster->nodes;
    struct call create = {.kind = CALL_CREATE, .new = {.mode = S_IFREG, .uid = SPECIMEN_USER}};

    CHECK_EQUAL(find_and_repair(words), 0);
    sim_disk_peek(volume.disk, 0, &volume.cluster->config.super, sizeof(struct disk_super));
    CHECK_EQUAL(sim_mount(node), 0);
    CHECK_EQUAL(sim_quota(node, QUOTA_USER, SPECIMEN_USER).used[QUOTA_INODES], 1);
    for (unsigned i = 0; i < 2; i++) {
        struct call call = create;
        call.name = (struct fs_name){fs_root(node->fs), i ? "third" : "second"};
        CHECK_EQUAL(call_run(node, &call), i ? -EDQUOT : 0);
    }
    CHECK_EQUAL(sim_unmount(node), 0);
    CHECK_EQUAL(sim_fsck(volume.time, volume.disk), 0);
}

static void change_item(unsigned slot, size_t offset, int64_t change)
{
    struct spot spot = limit_in(slot);

    add64((le64 *)((char *)value_at(&spot) + offset), change);
    sample_return(&volume, &spot.leaf);
}

static void wrong_counts(void)
{
    begin();
    change_item(1, offsetof(struct disk_quota, used[QUOTA_BLOCKS]), 3);
    repair_and_try("the quota of user 7 counts 3 blocks, but there are 0");
    begin();
    change_item(0, offsetof(struct disk_quota, used[QUOTA_INODES]), -1);
    repair_and_try("counts 0 inodes, but there are 1");
    begin();
    change_item(0, offsetof(struct disk_quota, orphans), 1);
    repair_and_try("counts 1 deleted inodes");
}

static void a_slot_with_another_limit_or_none(void)
{
    begin();
    change_item(1, offsetof(struct disk_quota, limit.most[QUOTA_INODES]), 5);
    repair_and_try("slot 1 has a different limit for user 7");
    begin();
    remove_item(limit_in(1));
    repair_and_try("slot 1 lacks the limit of user 7");
}

static void a_limit_outlives_the_state_of_any_one_slot(void)
{
    for (unsigned slot = 0; slot < 2; slot++) {
        begin();
        sample_wipe(&volume, sample_area(&volume, slot, AREA_STATE).id);
        repair_and_try("is damaged");
    }
}

static void a_wiped_leaf(void)
{
    begin();
    CHECK_EQUAL(limit_in(0).leaf.id.magic, MAGIC_NODE);
    sample_wipe(&volume, limit_in(0).leaf.id);
    repair_and_try("slot 0, quotas: tree node");
}

static void an_inode_that_escapes_the_count(void)
{
    begin();
    struct sample sample = inode_of("/plain");
    sample.inode.flags = to_le32(0);
    sample_return(&volume, &sample);
    repair_and_try("is not counted for quotas");
}

static void a_count_that_nobody_would_finish(void)
{
    begin();
    for (unsigned slot = 0; slot < 2; slot++)
        change_item(slot, offsetof(struct disk_quota, limit.counting), 1);
    repair_and_try("no slot is counting the files of user 7");
}

UNIT_MAIN(TEST(wrong_counts), TEST(a_slot_with_another_limit_or_none),
          TEST(a_limit_outlives_the_state_of_any_one_slot), TEST(a_wiped_leaf),
          TEST(an_inode_that_escapes_the_count), TEST(a_count_that_nobody_would_finish))
