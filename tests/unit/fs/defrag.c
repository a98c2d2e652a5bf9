/* Defragmentation: what reading back costs afterwards, and that nothing else changes. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/share.h"
#include "fs/state.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/sim_quota.h"
#include "tests/support/unit.h"

enum {
    TREE_FILES = 10000
};

static struct fs_defragmenting defragment(struct sim_node *node, struct fs_defragmenting job)
{
    struct sim_request request = {.defragmenting = job};

    sim_start_defrag(node, &request);
    CHECK_EQUAL(sim_await(node, &request), 0);
    return request.defragmenting;
}

static uint64_t reads_for(struct sim_node *node, struct fs_ref top)
{
    struct io_counts begun = phase_begin(node);
    uint64_t bytes = 0;

    sim_read_tree(node, top, &bytes);
    printf("%" PRIu64 " reads, ", sim_io(node).reads - begun.reads);
    return sim_io(node).reads - begun.reads;
}

/* ---- Aged trees and volumes */

struct ageing {
    struct random random;
    unsigned odds, run;
};

/* As a checkout does, to runs of neighbours. */
static void replace_some(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                         void *context)
{
    struct ageing *ageing = context;

    if (entry->type == DT_DIR) {
        sim_list(node, ref_of(&entry->attr), replace_some, context);
        return;
    }
    if (random_one_in(&ageing->random, ageing->odds))
        ageing->run = 1 + random_below(&ageing->random, 9);
    if (!ageing->run)
        return;
    ageing->run--;
    CHECK_EQUAL(sim_unlink(node, dir, entry->name), 0);
    CHECK_EQUAL(sim_fill(node, sim_create(node, dir, entry->name), 0, entry->attr.st.st_size), 0);
}

static void a_tree_of_replaced_files_reads_back_like_a_fresh_one(void)
{
    struct sim_cluster *cluster =
        sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 2, .disk_bytes = GIB}, 2);
    struct sim_node *node = cluster->nodes;
    struct ageing ageing = {{unit_seed()}, 60, 0};
    struct fs_ref top = sim_extract(node, "tree", TREE_FILES);
    uint64_t fresh = reads_for(node, top);

    CHECK_EQUAL(defragment(node, (struct fs_defragmenting){.ino = top.ino}).moved_bytes, 0);
    for (unsigned round = 0; round < 24; round++)
        sim_list(&cluster->nodes[round % 2], top, replace_some, &ageing);
    CHECK(reads_for(node, top) > 10 * fresh);

    uint64_t written = sim_io(node).bytes_written;
    struct fs_defragmenting plan =
        defragment(node, (struct fs_defragmenting){.ino = top.ino, .dry_run = true});
    CHECK(sim_io(node).bytes_written - written < plan.moved_bytes / 10); /* access times */
    struct fs_defragmenting done = defragment(node, (struct fs_defragmenting){.ino = top.ino});
    CHECK_EQUAL(done.files, TREE_FILES);
    CHECK_EQUAL(done.runs_before, plan.runs_before);
    CHECK_EQUAL(done.moved_bytes, plan.moved_bytes);
    CHECK(done.runs_after <= plan.runs_after && plan.runs_after < plan.runs_before / 50);
    CHECK(reads_for(node, top) <= 2 * fresh);
    CHECK_EQUAL(defragment(node, (struct fs_defragmenting){.ino = top.ino}).moved_bytes, 0);
    sim_cluster_finish(cluster);
}

static uint64_t reads_for_a_new_tree(struct sim_node *node, unsigned files)
{
    struct fs_ref top = sim_extract(node, "new", files);
    uint64_t reads = reads_for(node, top);

    sim_empty(node, top);
    CHECK_EQUAL(
        call_run(node, &(struct call){.kind = CALL_RMDIR, .name = {fs_root(node->fs), "new"}}), 0);
    return reads;
}

static void a_churned_volume_takes_a_new_tree_like_a_fresh_one(void)
{
    struct sim_cluster *cluster =
        sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 3, .disk_bytes = 512 * MIB}, 3);
    struct sim_node *node = cluster->nodes;
    struct random random = {unit_seed()};
    uint64_t fresh = reads_for_a_new_tree(node, 2000), capacity = sim_free_blocks(node);
    unsigned trees = 0;

    for (unsigned round = 0; round < 4; round++) {
        if (round)
            sim_remove_a_third(&cluster->nodes[round % 3], fs_root(node->fs), &random);
        while (sim_free_blocks(node) > capacity / 7)
            sim_extract(&cluster->nodes[random_below(&random, 3)], numbered(trees++).name, 1000);
    }
    CHECK(reads_for_a_new_tree(node, 2000) > 4 * fresh);

    struct fs_defragmenting whole = {.ino = fs_root(node->fs).ino};
    struct fs_defragmenting done = defragment(node, whole);
    CHECK(reads_for_a_new_tree(node, 2000) <= 2 * fresh);
    CHECK(done.scattered_after < done.scattered_before / 4);
    CHECK(done.moved_bytes <= 5 * done.bytes / 2);
    sim_cluster_finish(cluster);
}

/* ---- Single files */

enum {
    SUBJECT_BLOCKS = 600,
};

/* A file in which each block is all one value, and lies apart from the one before it. */
struct subject {
    struct sim_cluster *cluster;
    struct sim_node *node;
    struct fs_ref ref, other;
    uint8_t values[SUBJECT_BLOCKS];
};

static void put(struct subject *subject, struct sim_node *node, uint64_t index, uint8_t value)
{
    uint8_t data[BLOCK_BYTES];

    subject->values[index] = value;
    CHECK_EQUAL(sim_write(node, subject->ref, index * BLOCK_BYTES,
                          memset(data, value, sizeof(data)), sizeof(data)),
                0);
}

static void scatter(struct subject *subject, uint64_t seed, uint64_t blocks)
{
    struct sim_cluster *cluster =
        sim_cluster_mounted(&(struct sim_cluster_options){.seed = seed, .nodes = 2}, 2);
    struct sim_node *node = cluster->nodes;

    *subject = (struct subject){.cluster = cluster, .node = node};
    subject->ref = sim_create(node, fs_root(node->fs), "file");
    subject->other = sim_create(node, fs_root(node->fs), "other");
    for (uint64_t index = blocks; index--;) {
        put(subject, node, index, 1 + index % 255);
        sim_sync(node, subject->ref);
    }
}

static void check_file(const struct subject *subject, struct sim_node *node, struct fs_ref ref)
{
    uint8_t data[BLOCK_BYTES], expected[BLOCK_BYTES];

    for (uint64_t index = 0; index < SUBJECT_BLOCKS; index++) {
        memset(data, 0, sizeof(data));
        sim_read(node, ref, index * BLOCK_BYTES, data, sizeof(data));
        CHECK(!memcmp(data, memset(expected, subject->values[index], BLOCK_BYTES), BLOCK_BYTES));
    }
}

static void finish(struct subject *subject)
{
    sim_remount(subject->node);
    check_file(subject, subject->node, subject->ref);
    sim_cluster_finish(subject->cluster);
}

static struct fs_defragmenting defragment_file(struct subject *subject)
{
    return defragment(subject->node, (struct fs_defragmenting){.ino = subject->ref.ino});
}

static int allocate(struct subject *subject, int mode, uint64_t index, uint64_t blocks)
{
    struct call call = {
        CALL_FALLOCATE, subject->ref,
        .fallocate = {mode, .offset = index * BLOCK_BYTES, .length = blocks * BLOCK_BYTES}};

    memset(subject->values + index, 0, blocks);
    return call_run(subject->node, &call);
}

static void holes_preallocation_and_times_stay_as_they_are(void)
{
    struct subject subject;

    scatter(&subject, 0, SUBJECT_BLOCKS);
    struct sim_node *node = subject.node;
    CHECK_EQUAL(allocate(&subject, FALLOC_FL_ZERO_RANGE, 100, 50), 0);
    CHECK_EQUAL(allocate(&subject, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 300, 50), 0);
    struct call link = {CALL_LINK, subject.ref, .name = {fs_root(node->fs), "link"}};
    CHECK_EQUAL(call_run(node, &link), 0);
    subject.cluster->config.relatime = true;
    sim_remount(node);
    sim_time_run(&subject.cluster->time, SECOND);

    struct fs_ref refs[] = {subject.ref, fs_root(node->fs)};
    struct stat before[] = {sim_stat(node, refs[0]), sim_stat(node, refs[1])};
    struct fs_defragmenting done = defragment(node, (struct fs_defragmenting){.ino = refs[1].ino});
    CHECK_EQUAL(done.runs_before, SUBJECT_BLOCKS - 50);
    CHECK(done.runs_after <= 2);
    CHECK_EQUAL(done.moved_bytes, (SUBJECT_BLOCKS - 50) * BLOCK_BYTES);
    for (unsigned i = 0; i < ARRAY_SIZE(refs); i++) {
        struct stat after = sim_stat(node, refs[i]);
        after.st_blocks = before[i].st_blocks; /* the tree has shrunk */
        CHECK(!memcmp(&after, &before[i], sizeof(after)));
    }
    struct call seek = {CALL_SEEK, subject.ref, .flags = SEEK_HOLE};
    CHECK(!call_run(node, &seek) && seek.offset == 100 * BLOCK_BYTES);
    finish(&subject);
}

static int share_half(struct txn *txn, void *context)
{
    static const char key;
    const struct subject *subject = context;
    struct fs_share *share = op_local(txn->op, &key, sizeof(*share));

    share->length = SUBJECT_BLOCKS / 2 * BLOCK_BYTES;
    return fs_share(txn, subject->ref, subject->other, NULL, share);
}

static void a_clone_keeps_sharing_its_blocks(void)
{
    const uint64_t half = SUBJECT_BLOCKS / 2 * BLOCK_BYTES;
    struct subject subject;

    scatter(&subject, 0, SUBJECT_BLOCKS);
    CHECK_EQUAL(sim_tune(subject.node, (struct fs_tuning){.enable = FEATURE_REFLINK}), 0);
    CHECK_EQUAL(sim_transact(subject.node, share_half, &subject), 0);
    uint64_t free = sim_free_blocks(subject.node);
    struct fs_defragmenting done = defragment_file(&subject);
    CHECK(done.shared_bytes == half && done.moved_bytes == half);
    CHECK(sim_free_blocks(subject.node) >= free);

    /* The extents are still flagged as shared, but nothing else has their blocks. */
    sim_truncate(subject.node, subject.other, 0);
    sim_remount(subject.node);
    done = defragment_file(&subject);
    CHECK(!done.shared_bytes && done.runs_after <= 2);
    finish(&subject);
}

static void an_immutable_file_over_its_quota_is_moved_too(void)
{
    struct fs_tuning features = {.enable = FEATURE_QUOTA | FEATURE_INODE_FLAGS};
    struct fs_change owner = {.fields = FS_SET_UID, .uid = 1000};
    struct subject subject;

    scatter(&subject, 0, SUBJECT_BLOCKS);
    CHECK_EQUAL(sim_tune(subject.node, features), 0);
    CHECK_EQUAL(call_run(subject.node, &(struct call){CALL_SETATTR, subject.ref, .change = owner}),
                0);
    sim_limit(subject.node, QUOTA_USER, owner.uid, SUBJECT_BLOCKS / 2, 0);
    CHECK_EQUAL(sim_set_flags(subject.node, subject.ref, INODE_IMMUTABLE, 0), 0);
    CHECK(defragment_file(&subject).runs_after <= 2);
    finish(&subject);
}

static void it_keeps_to_its_rate_beside_writers_on_both_nodes(void)
{
    struct random random = {unit_seed()};
    struct subject subject;

    scatter(&subject, 0, SUBJECT_BLOCKS);
    struct sim_time *time = &subject.cluster->time;
    struct sim_request request = {.defragmenting = {.ino = subject.ref.ino, .rate = 256 * KIB}};
    struct sim_request second = {.defragmenting = {.ino = subject.other.ino}};
    uint64_t begun = time->now;

    sim_start_defrag(subject.node, &request);
    sim_start_defrag(subject.node, &second);
    CHECK_EQUAL(sim_await(subject.node, &second), -EBUSY);
    while (!sim_time_await(time, &request.finished, 20 * MILLISECOND))
        put(&subject, subject.node + random_below(&random, 2),
            random_below(&random, SUBJECT_BLOCKS), random_below(&random, 256));
    CHECK(!request.result && request.defragmenting.runs_after < SUBJECT_BLOCKS / 20);
    CHECK((time->now - begun + SECOND) / SECOND * 256 * KIB >= request.defragmenting.moved_bytes);
    check_file(&subject, subject.node + 1, subject.ref);
    finish(&subject);
}

static int refuse_data(void *type, const struct io *io)
{
    return io->type == *(enum io_type *)type && io->purpose == IO_DATA ? -EIO : 0;
}

static void a_disk_that_refuses_data_loses_none(void)
{
    for (enum io_type type = IO_READ; type <= IO_WRITE; type++) {
        struct subject subject;

        scatter(&subject, 0, 20);
        sim_remount(subject.node);
        subject.node->port->fault = refuse_data;
        subject.node->port->fault_context = &type;
        struct fs_defragmenting done = defragment_file(&subject);
        CHECK(done.runs_after == 20 && done.damaged == (type == IO_READ ? 20 : 0));
        subject.node->port->fault = NULL;
        sim_sync(subject.node, subject.ref);
        finish(&subject);
    }
}

static void a_full_volume_leaves_the_file_where_it_is(void)
{
    struct subject subject;

    scatter(&subject, 0, 100);
    CHECK_EQUAL(call_run(subject.node,
                         &(struct call){CALL_FALLOCATE, subject.other, .fallocate.length = GIB}),
                -ENOSPC);
    uint64_t shortages = fs_stats(subject.node->fs).shortages;
    struct fs_defragmenting whole = {.ino = fs_root(subject.node->fs).ino};
    CHECK(defragment(subject.node, whole).unplaced_bytes >= 100 * BLOCK_BYTES);
    CHECK_EQUAL(fs_stats(subject.node->fs).shortages, shortages);
    finish(&subject);
}

enum {
    PIECE = 30,
    PIECES = SUBJECT_BLOCKS / PIECE,
};

static void preallocate_pieces(struct subject *subject)
{
    scatter(subject, 0, 0);
    for (uint64_t i = PIECES; i--;)
        CHECK_EQUAL(allocate(subject, 0, i * PIECE, PIECE), 0);
}

static void preallocated_space_moves_an_extent_at_a_time(void)
{
    struct subject subject;

    preallocate_pieces(&subject);
    const struct txn *txn = &fs_store(subject.node->fs)->txn;
    uint64_t before = txn->number;
    CHECK_EQUAL(defragment_file(&subject).runs_after, 1);
    CHECK(txn->number - before < SUBJECT_BLOCKS / 4);
    finish(&subject);
}

/* Another file takes the run that has been chosen, and leaves only single blocks. The last extent
 * follows one that is too long to move, and so moves whole. */
static void preallocated_space_stays_when_its_new_place_is_taken(void)
{
    struct fs_fallocate last = {.offset = 8 * MIB, .length = 5 * MIB};
    struct subject subject;

    preallocate_pieces(&subject);
    struct sim_node *node = subject.node;
    CHECK_EQUAL(call_run(node, &(struct call){CALL_FALLOCATE, subject.ref, .fallocate = last}), 0);
    CHECK_EQUAL(sim_fill(node, subject.ref, last.offset, last.length - PIECE * BLOCK_BYTES), 0);
    for (uint64_t index = 0; index < SUBJECT_BLOCKS; index++)
        put(&subject, node, index, 1);
    struct sim_request request = {.defragmenting = {.ino = subject.ref.ino, .rate = 64 * KIB}};
    sim_start_defrag(node, &request);
    while (request.defragmenting.moved_bytes != SUBJECT_BLOCKS * BLOCK_BYTES)
        CHECK(!sim_time_await(&subject.cluster->time, &request.finished, 100 * MILLISECOND));

    struct call fill = {CALL_FALLOCATE, subject.other, .fallocate.length = GIB};
    CHECK_EQUAL(call_run(node, &fill), -ENOSPC);
    for (uint64_t i = 0; i < 4 * PIECE; i++) {
        struct call punch = {CALL_FALLOCATE, subject.other,
                             .fallocate = {FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                           2 * i * BLOCK_BYTES, .length = BLOCK_BYTES}};
        CHECK_EQUAL(call_run(node, &punch), 0);
    }
    CHECK_EQUAL(sim_fill(node, subject.other, GIB, PIECE * BLOCK_BYTES), 0); /* drains the log */
    CHECK_EQUAL(sim_await(node, &request), 0);
    CHECK_EQUAL(request.defragmenting.unplaced_bytes, 0);
    CHECK_EQUAL(defragment_file(&subject).bytes, SUBJECT_BLOCKS * BLOCK_BYTES + last.length);
    finish(&subject);
}

static void it_survives_a_crash_at_each_command(void)
{
    for (enum sim_mishap mishap = 0; mishap < SIM_MISHAPS; mishap++) {
        unsigned command = 0;
        for (bool crashed = true; crashed;) {
            struct subject subject;
            scatter(&subject, unit_seed() * 1000 + ++command, 30);
            struct sim_request request = {.defragmenting.ino = fs_root(subject.node->fs).ino};
            crashed = sim_interrupt(subject.cluster, sim_start_defrag, &request, mishap, command);
            CHECK(crashed || request.defragmenting.moved_bytes);
            finish(&subject);
        }
        CHECK(command > 8);
    }
}

UNIT_MAIN(TEST(a_tree_of_replaced_files_reads_back_like_a_fresh_one),
          TEST(a_churned_volume_takes_a_new_tree_like_a_fresh_one),
          TEST(holes_preallocation_and_times_stay_as_they_are),
          TEST(a_clone_keeps_sharing_its_blocks),
          TEST(an_immutable_file_over_its_quota_is_moved_too),
          TEST(it_keeps_to_its_rate_beside_writers_on_both_nodes),
          TEST(a_disk_that_refuses_data_loses_none),
          TEST(a_full_volume_leaves_the_file_where_it_is),
          TEST(preallocated_space_moves_an_extent_at_a_time),
          TEST(preallocated_space_stays_when_its_new_place_is_taken),
          TEST(it_survives_a_crash_at_each_command))
