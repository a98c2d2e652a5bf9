/* Writes of file data that the disk refuses: what the file holds afterwards, and who is told. */
#include <stdio.h>
#include <string.h>

#include "fs/file/errseq.h"
#include "fs/file/writeback.h"
#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

#define BLOCK ((uint64_t)BLOCK_BYTES)

enum {

    BAD = 'B', /* the disk refuses a write with a block that ends in this byte */
};

static struct sim_cluster *cluster;
static struct sim_node *node;
static int refusal;
static char buffer[FS_MAX_IO];

static int refuse_bad_bytes(void *context, const struct io *io)
{
    for (unsigned i = 0; io->type == IO_WRITE && io->purpose == IO_DATA && i < io->segment_count;
         i++)
        for (size_t at = BLOCK - 1; at < io->segments[i].iov_len; at += BLOCK)
            if (((const char *)io->segments[i].iov_base)[at] == BAD)
                return refusal;
    return 0;
}

static void begin(int err)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.drain = SECOND});
    node = &cluster->nodes[0];
    CHECK_EQUAL(sim_mount(node), 0);
    node->port->fault = refuse_bad_bytes;
    refusal = err;
}

static struct fs_ref create(const char *name)
{
    return sim_create(node, fs_root(node->fs), name);
}

static void put(struct fs_ref file, uint64_t offset, size_t length, char byte)
{
    CHECK_EQUAL(sim_write(node, file, offset, memset(buffer, byte, length), length), 0);
}

static int sync_with(struct fs_ref file, uint64_t *cursor)
{
    struct call call = {.kind = CALL_SYNC, .ref = file};

    call.sync.errors.cursor = cursor;
    return call_run(node, &call);
}

static bool holds(struct fs_ref file, uint64_t offset, size_t length, char byte)
{
    return sim_read(node, file, offset, buffer, length) == length && buffer[0] == byte &&
           !memcmp(buffer, buffer + 1, length - 1);
}

/* What has been synced, and so what the checks saw, must survive this. */
static void crash(void)
{
    CHECK(!node->failure);
    sim_power_cut(cluster);
    CHECK_EQUAL(sim_mount(node), 0);
}

static void only_the_file_at_fault_is_lost(void)
{
    begin(-EIO);
    struct fs_ref before = create("before"), bad = create("bad"), after = create("after");
    put(before, 0, BLOCK, 'a');
    put(bad, 0, BLOCK, BAD);
    put(after, 0, BLOCK, 'c');
    sim_time_run(&cluster->time, cluster->config.commit_interval + 5 * SECOND);

    CHECK_EQUAL(sync_with(before, NULL), 0);
    CHECK_EQUAL(sync_with(after, NULL), 0);
    CHECK_EQUAL(sync_with(bad, NULL), -EIO);
    CHECK_EQUAL(sync_with(bad, NULL), 0);
    crash();
    CHECK(holds(before, 0, BLOCK, 'a') && holds(bad, 0, BLOCK, 0) && holds(after, 0, BLOCK, 'c'));
    sim_cluster_finish(cluster);
}

static void each_cursor_is_told_once(void)
{
    begin(-ENOSPC);
    struct fs_ref file = create("file");
    uint64_t first = fs_error_cursor(node->fs), second = first;
    put(file, 0, BLOCK, BAD);

    CHECK_EQUAL(sync_with(file, &first), -ENOSPC);
    uint64_t later = fs_error_cursor(node->fs);
    CHECK_EQUAL(sync_with(file, &first), 0);
    CHECK_EQUAL(sync_with(file, &later), 0);
    CHECK_EQUAL(sync_with(file, &second), -ENOSPC);
    CHECK_EQUAL(sync_with(file, &second), 0);
    sim_cluster_finish(cluster);
}

static void one_sync_reports_all_that_it_lost(void)
{
    begin(-EIO);
    struct fs_ref file = create("file");
    for (unsigned i = 0; i < 40; i++)
        put(file, 2 * BLOCK * i, BLOCK, BAD);

    CHECK_EQUAL(sync_with(file, NULL), -EIO);
    CHECK_EQUAL(sync_with(file, NULL), 0);
    sim_cluster_finish(cluster);
}

static void a_page_that_counted_on_a_failed_one_goes_with_it(void)
{
    begin(-EIO);
    struct fs_ref file = create("file");
    struct call allocate = {.kind = CALL_FALLOCATE, .ref = file, .fallocate.length = 8 * BLOCK};
    CHECK_EQUAL(call_run(node, &allocate), 0);
    put(file, 0, 2 * BLOCK, BAD);
    writeback_all(node->fs);
    sim_time_run(&cluster->time, 100 * MILLISECOND);
    put(file, 2 * BLOCK, BLOCK, 'a');
    sim_time_run(&cluster->time, 2 * SECOND);

    CHECK_EQUAL(sync_with(file, NULL), -EIO);
    CHECK(holds(file, 0, 8 * BLOCK, 0));
    sim_cluster_finish(cluster);
}

static void synced_bytes_beside_a_failed_write_stay(void)
{
    begin(-ENOSPC);
    struct fs_ref tiny = create("tiny"), large = create("large");
    put(tiny, 0, 20, 'a');
    put(large, 0, 2 * BLOCK, 'a');
    sim_sync(node, tiny);
    sim_sync(node, large);
    put(tiny, 20, BLOCK - 20, BAD);
    put(large, 2 * BLOCK, BLOCK, BAD);

    CHECK_EQUAL(sync_with(tiny, NULL), -ENOSPC);
    CHECK_EQUAL(sync_with(large, NULL), -ENOSPC);
    sim_sync(node, tiny);
    sim_sync(node, large);
    crash();
    CHECK(holds(tiny, 0, 20, 'a') && holds(tiny, 20, BLOCK - 20, 0));
    CHECK(holds(large, 0, 2 * BLOCK, 'a') && holds(large, 2 * BLOCK, BLOCK, 0));
    sim_cluster_finish(cluster);
}

static void truncated_bytes_do_not_come_back(void)
{
    begin(-ENOSPC);
    struct fs_ref file = create("file");
    put(file, 0, 2 * BLOCK, 'a');
    sim_sync(node, file);
    sim_truncate(node, file, BLOCK + 100);
    put(file, BLOCK + 100, 2 * BLOCK - 100, BAD);

    CHECK_EQUAL(sync_with(file, NULL), -ENOSPC);
    CHECK_EQUAL(sim_stat(node, file).st_size, BLOCK + 100);
    sim_truncate(node, file, 3 * BLOCK);
    CHECK(holds(file, 0, BLOCK + 100, 'a') && holds(file, BLOCK + 100, 2 * BLOCK - 100, 0));
    sim_cluster_finish(cluster);
}

/* The simulated disk lets a third of the failed writes land late. */
static void a_failed_write_does_not_undo_a_later_one(void)
{
    begin(-EIO);
    struct fs_ref file = create("file");
    for (unsigned i = 0; i < 30; i++) {
        put(file, i * BLOCK, BLOCK, BAD);
        CHECK_EQUAL(sync_with(file, NULL), -EIO);
        put(file, i * BLOCK, BLOCK, 'a');
        sim_sync(node, file);
    }
    sim_time_run(&cluster->time, SECOND);
    sim_remount(node);
    CHECK(holds(file, 0, 30 * BLOCK, 'a'));
    sim_cluster_finish(cluster);
}

/* Data that goes back into the inode may need a tree node, and so a block of the window. */
static void a_write_may_fail_during_an_unmount(void)
{
    begin(-EIO);
    for (size_t length = 8; length < 1024; length += 8) {
        char name[16];
        snprintf(name, sizeof(name), "%zu", length);
        struct fs_ref file = create(name);
        struct call allocate = {.kind = CALL_FALLOCATE, .ref = file, .fallocate.length = BLOCK};
        put(file, 0, length, 'a');
        sim_sync(node, file);
        CHECK_EQUAL(call_run(node, &allocate), 0);
        put(file, BLOCK - 1, 1, BAD);
        sim_remount(node);
        node->port->fault = refuse_bad_bytes;
        CHECK(holds(file, 0, length, 'a'));
    }
    sim_cluster_finish(cluster);
}

static void a_forgotten_error_goes_to_every_file(void)
{
    struct errseq *errseq = errseq_create();
    uint64_t cursor = 1;
    struct fs_error_check check = {.cursor = &cursor};

    for (uint64_t ino = 1; ino <= 100000; ino++)
        errseq_record(errseq, (struct fs_ref){ino, 1}, -ENOSPC);
    CHECK_EQUAL(errseq->files.count, 65536);
    errseq_begin(errseq, &check);
    CHECK_EQUAL(errseq_check_sync(errseq, (struct fs_ref){1, 1}, &check), -ENOSPC);
    errseq_destroy(errseq);
}

UNIT_MAIN(TEST(only_the_file_at_fault_is_lost), TEST(each_cursor_is_told_once),
          TEST(one_sync_reports_all_that_it_lost),
          TEST(a_page_that_counted_on_a_failed_one_goes_with_it),
          TEST(synced_bytes_beside_a_failed_write_stay), TEST(truncated_bytes_do_not_come_back),
          TEST(a_failed_write_does_not_undo_a_later_one), TEST(a_write_may_fail_during_an_unmount),
          TEST(a_forgotten_error_goes_to_every_file))
