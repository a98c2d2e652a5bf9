/* Shared blocks: what sharing and copying cost, and that the space comes back. */
#include <fcntl.h>
#include <string.h>

#include "fs/file/relocate.h"
#include "fs/inode/extent.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/unit.h"

#define BLOCK ((uint64_t)BLOCK_BYTES)

enum {
    BAD = 'B', /* the disk refuses a write with a block that ends in this byte */
    FREED_AT_ONCE = 100,
};

static struct sim_cluster *cluster;
static struct sim_node *node, *other;
static char buffer[FS_MAX_IO];

static void begin_with(uint64_t features)
{
    cluster = sim_cluster_create(
        &(struct sim_cluster_options){.nodes = 2, .drain = SECOND, .mkfs.features = features});
    node = &cluster->nodes[0];
    other = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(node), 0);
}

static void begin(void)
{
    begin_with(FEATURE_REFLINK);
}

static int try_put(struct fs_ref file, uint64_t offset, uint64_t length, char byte)
{
    memset(buffer, byte, MIN(length, FS_MAX_IO));
    for (uint64_t done = 0; done < length; done += FS_MAX_IO)
        TRY(sim_write(node, file, offset + done, buffer, MIN(length - done, FS_MAX_IO)));
    return 0;
}

static void put(struct fs_ref file, uint64_t offset, uint64_t length, char byte)
{
    CHECK_EQUAL(try_put(file, offset, length, byte), 0);
}

static struct fs_ref make(const char *name, uint64_t length, char byte)
{
    struct fs_ref file = sim_create(node, fs_root(node->fs), name);

    put(file, 0, length, byte);
    return file;
}

static bool holds(struct fs_ref file, uint64_t offset, uint64_t length, char byte)
{
    for (uint64_t done = 0; done < length; done += FS_MAX_IO) {
        size_t part = MIN(length - done, FS_MAX_IO);
        if (sim_read(node, file, offset + done, buffer, part) != part || buffer[0] != byte ||
            memcmp(buffer, buffer + 1, part - 1) != 0)
            return false;
    }
    return true;
}

static int share(struct fs_ref source, uint64_t from, struct fs_ref file, uint64_t to,
                 uint64_t length)
{
    return call_run(node, &(struct call){CALL_SHARE, file, .source = source,
                                         .share = {from, to, .length = length}});
}

static int allocate(struct fs_ref file, int mode, uint64_t offset, uint64_t length)
{
    return call_run(
        node, &(struct call){CALL_FALLOCATE, file, .fallocate = {mode, offset, .length = length}});
}

static void discard(const char *name)
{
    CHECK_EQUAL(sim_unlink(node, fs_root(node->fs), name), 0);
}

/* Once the free log and then the planes have been drained. */
static uint64_t free_blocks(void)
{
    sim_free_blocks(node);
    return sim_free_blocks(node);
}

static void fill_volume(void)
{
    struct fs_ref filler = sim_create(node, fs_root(node->fs), "filler");

    CHECK_EQUAL(allocate(filler, 0, 0, GIB), -ENOSPC);
}

static void crash(void)
{
    CHECK(!node->failure);
    sim_power_cut(cluster);
    CHECK_EQUAL(sim_fsck(&cluster->time, cluster->disk), 0);
    CHECK_EQUAL(sim_mount(node), 0);
}

static void blocks_count_once_and_go_with_their_last_file(void)
{
    begin();
    CHECK_EQUAL(sim_mount(other), 0);
    make("first", 1, 'a');
    uint64_t empty = free_blocks();
    struct fs_ref source = make("source", 8 * MIB + 5, 'a'), clone = source;
    uint64_t one = free_blocks();

    for (unsigned i = 0; i < 20; i++)
        clone = sim_share_file(node, clone, numbered(i).name);
    CHECK(one - free_blocks() <= 10);
    CHECK_EQUAL(sim_stat(node, clone).st_blocks, sim_stat(node, source).st_blocks);
    discard("source");
    for (unsigned i = 0; i < 19; i++)
        CHECK_EQUAL(sim_unlink(i % 2 ? node : other, fs_root(node->fs), numbered(i).name), 0);
    CHECK_EQUAL(free_blocks(), one);
    CHECK(holds(clone, 0, 8 * MIB + 5, 'a'));
    discard(numbered(19).name);
    CHECK_EQUAL(free_blocks(), empty);
    sim_cluster_finish(cluster);
}

static void every_change_parts_the_files(void)
{
    begin();
    struct fs_ref source = make("source", 2 * MIB + 100, 'a');
    struct fs_ref written = sim_share_file(node, source, "written");
    struct fs_ref cut = sim_share_file(node, source, "cut");
    struct fs_ref punched = sim_share_file(node, source, "punched");

    put(written, 10, 20, 'b');
    put(written, 2 * MIB + 200, 1, 'c');
    sim_truncate(node, cut, MIB + 7);
    sim_truncate(node, cut, 2 * MIB);
    CHECK_EQUAL(allocate(punched, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 9, MIB), 0);
    sim_remount(node);
    CHECK(holds(source, 0, 2 * MIB + 100, 'a'));
    CHECK(holds(written, 0, 10, 'a') && holds(written, 10, 20, 'b') &&
          holds(written, 30, 2 * MIB + 70, 'a') && holds(written, 2 * MIB + 100, 100, 0));
    CHECK(holds(cut, 0, MIB + 7, 'a') && holds(cut, MIB + 7, MIB - 7, 0));
    CHECK(holds(punched, 0, 9, 'a') && holds(punched, 9, MIB, 0) &&
          holds(punched, MIB + 9, MIB, 'a'));
    sim_cluster_finish(cluster);
}

static void what_cannot_be_shared_is_refused(void)
{
    begin_with(0);
    CHECK_EQUAL(share(make("a", MIB, 'a'), 0, make("b", 0, 0), 0, MIB), -EOPNOTSUPP);
    sim_cluster_finish(cluster);

    begin();
    struct fs_ref source = make("source", BLOCK + 10, 'a'), file = make("file", 3 * BLOCK, 'b');
    CHECK_EQUAL(share(source, 1, file, 1, BLOCK), -EOPNOTSUPP);
    CHECK_EQUAL(share(file, 0, file, BLOCK, 2 * BLOCK), -EINVAL);
    CHECK_EQUAL(share(source, 0, file, MAX_FILE_BYTES, BLOCK), -EFBIG);
    CHECK_EQUAL(share(make("tiny", 10, 'c'), 0, file, 4 * BLOCK, 10), -EOPNOTSUPP);
    CHECK_EQUAL(share(source, 0, file, 0, 2 * BLOCK), -EOPNOTSUPP);
    CHECK(holds(file, 0, BLOCK, 'a') && holds(file, BLOCK, 2 * BLOCK, 'b'));
    sim_cluster_finish(cluster);
}

static void small_overwrites_keep_a_clone_in_order(void)
{
    const uint64_t blocks = 8 * MIB / BLOCK;

    begin();
    struct fs_ref clone = sim_share_file(node, make("source", 8 * MIB, 'a'), "clone");
    uint64_t before = free_blocks();
    for (uint64_t i = 0; i < blocks; i++) {
        struct call call = {CALL_WRITE, clone,
                            .write = {i * 1237 % blocks * BLOCK, memset(buffer, 'b', BLOCK), BLOCK,
                                      .flags = FS_IO_DIRECT}};
        CHECK_EQUAL(call_run(node, &call), 0);
        CHECK(i || before - free_blocks() <= MIB / BLOCK);
    }
    sim_remount(node);
    uint64_t reads = sim_io(node).reads;
    CHECK(holds(clone, 0, 8 * MIB, 'b'));
    CHECK(sim_io(node).reads - reads <= 4 * 8);
    sim_cluster_finish(cluster);
}

static void a_full_volume_refuses_the_write_and_lets_files_go(void)
{
    begin();
    struct fs_ref source = make("source", 4 * MIB, 'a');
    struct fs_ref clone = sim_share_file(node, source, "clone");
    fill_volume();

    uint64_t written = 0;
    while (!try_put(clone, written, BLOCK, 'b'))
        written += BLOCK;
    CHECK(written < MIB);
    CHECK_EQUAL(try_put(clone, written, BLOCK, 'b'), -ENOSPC);
    sim_sync(node, clone);
    sim_truncate(node, clone, 3 * MIB + 1);
    CHECK(holds(clone, 0, written, 'b') && holds(clone, written, 3 * MIB - written, 'a'));

    /* The source is then the only owner, and needs no space to be overwritten. */
    discard("clone");
    put(source, 0, 4 * MIB, 'c');
    discard("source");
    CHECK(free_blocks() >= 4 * MIB / BLOCK);
    sim_cluster_finish(cluster);
}

static void the_last_owner_writes_in_place(void)
{
    begin();
    struct fs_ref source = make("source", 4 * MIB, 'a');
    sim_share_file(node, source, "clone");
    discard("clone");
    free_blocks();

    uint64_t bytes = sim_io(node).bytes_written;
    put(source, MIB, BLOCK, 'b');
    sim_sync(node, source);
    CHECK(sim_io(node).bytes_written - bytes <= 8 * BLOCK);
    sim_cluster_finish(cluster);
}

static void preallocated_space_after_a_shared_block_needs_none(void)
{
    begin();
    struct fs_ref source = make("source", 0, 0);
    CHECK_EQUAL(allocate(source, 0, 0, MIB), 0);
    put(source, 0, 4 * BLOCK, 'a');
    sim_share_file(node, source, "clone");
    fill_volume();
    put(source, 4 * BLOCK, MIB - 4 * BLOCK, 'b');
    sim_cluster_finish(cluster);
}

/* A file with every second block of the source, each of which is an extent. */
static struct fs_ref share_scattered(struct fs_ref source, const char *name, uint64_t count)
{
    struct fs_ref clone = make(name, 0, 0);

    for (uint64_t i = 0; i < count; i++)
        CHECK_EQUAL(share(source, 2 * i * BLOCK, clone, i * BLOCK, BLOCK), 0);
    return clone;
}

/* More extents go than the free log holds. */
static void scattered_blocks_are_shared_copied_and_freed(void)
{
    const uint64_t count = FREE_LOG_ENTRIES + 1000;

    begin();
    struct fs_ref source = make("source", 2 * count * BLOCK, 'a');
    struct fs_ref clone = share_scattered(source, "clone", count);
    struct fs_ref second = sim_share_file(node, clone, "second");
    put(clone, 0, count * BLOCK, 'b');
    sim_sync(node, clone);
    fill_volume();
    discard("source");
    CHECK(free_blocks() >= count);
    crash();
    CHECK(holds(clone, 0, count * BLOCK, 'b') && holds(second, 0, count * BLOCK, 'a'));
    sim_cluster_finish(cluster);
}

/* Background work gets no turn unless the call has to wait. */
static void hurry(struct call call)
{
    call_start(node, &call);
    CHECK(sim_time_await(&cluster->time, &call.finished, SECOND) && !call.result);
}

static int free_some(struct call *call, struct txn *txn)
{
    struct inode inode;
    uint64_t from = call->offset;

    TRY(inode_get_file(txn, call->ref, LOCK_EXCLUSIVE, &inode));
    return extent_free_range(&inode, &from, from + FREED_AT_ONCE);
}

/* A freeze, like a demotion of the slot's space, stops the drain and waits for write-back. */
static void write_back_never_waits_for_the_free_log(void)
{
    const uint64_t freed = FREE_LOG_ENTRIES * 7 / 10, written = 12 * MIB;

    begin();
    struct fs_ref source = make("source", 2 * freed * BLOCK, 'a');
    struct fs_ref doomed = share_scattered(source, "doomed", freed);
    struct fs_ref clone = share_scattered(source, "clone", written / BLOCK);
    free_blocks();
    for (uint64_t i = 0; i < freed; i += FREED_AT_ONCE)
        hurry((struct call){CALL_CUSTOM, doomed, .offset = i, .instead = free_some});
    for (uint64_t offset = 0; offset < written; offset += MIB)
        hurry((struct call){CALL_WRITE, clone, .write = {offset, buffer, .length = MIB}});

    struct store *store = fs_store(node->fs);
    store->holds_changes = true;
    hurry((struct call){CALL_SYNC, clone, .sync = {0}});
    store->holds_changes = false;
    store_wake(store, &store->held_changes);
    sim_cluster_finish(cluster);
}

/* Has a preallocated file count as written, which spares the simulated disk its data. */
static int mark_written(struct txn *txn, void *ref)
{
    struct inode inode;
    struct extent extent = {0};

    TRY(inode_get_file(txn, *(struct fs_ref *)ref, LOCK_EXCLUSIVE, &inode));
    do
        TRY(extent_find(&inode, extent_end(extent), &extent));
    while (extent.blocks && !extent.unwritten);
    if (!extent.blocks)
        return 0;
    TRY(extent_mark_written(&inode, extent, extent.index, extent_end(extent)));
    return OP_MORE;
}

static void check_cost_of_sharing(struct fs_ref source, const char *name)
{
    uint64_t free = free_blocks(), written = sim_io(node).bytes_written;

    sim_share_file(node, source, name);
    CHECK(free - free_blocks() < 2 * MIB / BLOCK);
    CHECK(sim_io(node).bytes_written - written < 4 * MIB);
}

static void ten_gigabytes_are_shared_cheaply_in_any_order(void)
{
    const uint64_t pieces = 10 * GIB / MIB;

    cluster = sim_cluster_create(
        &(struct sim_cluster_options){.disk_bytes = 12 * GIB, .mkfs.features = FEATURE_REFLINK});
    node = cluster->nodes;
    CHECK_EQUAL(sim_mount(node), 0);
    struct fs_ref image = make("image", 0, 0), shuffled = make("shuffled", 0, 0);
    CHECK_EQUAL(allocate(image, 0, 0, 10 * GIB), 0);
    CHECK_EQUAL(sim_transact(node, mark_written, &image), 0);
    check_cost_of_sharing(image, "first");
    for (uint64_t i = 0; i < pieces; i++)
        CHECK_EQUAL(share(image, i * 4099 % pieces * MIB, shuffled, i * MIB, MIB), 0);
    check_cost_of_sharing(shuffled, "second");
    sim_cluster_finish(cluster);
}

static void a_dead_slot_gives_up_its_references(void)
{
    begin();
    CHECK_EQUAL(sim_mount(other), 0);
    make("first", 1, 'a');
    uint64_t empty = free_blocks();
    struct fs_ref source = make("source", 4 * MIB, 'a');
    struct fs_ref clone = sim_share_file(node, source, "clone");

    CHECK_EQUAL(
        call_run(other, &(struct call){CALL_SETATTR, clone, .change = {.fields = FS_SET_SIZE}}), 0);
    sim_sync(other, clone);
    sim_kill(other);
    sim_time_run(&cluster->time, 60 * SECOND);
    CHECK(holds(source, 0, 4 * MIB, 'a'));
    discard("source");
    CHECK_EQUAL(free_blocks(), empty);
    sim_cluster_finish(cluster);
}

static uint64_t trimmed_blocks(void)
{
    struct sim_request request = {0};

    sim_start_trim(other, &request);
    CHECK_EQUAL(sim_await(other, &request), 0);
    return request.trimming.bytes / BLOCK;
}

static void a_trim_spares_blocks_until_their_last_file_has_gone(void)
{
    begin();
    CHECK_EQUAL(sim_mount(other), 0);
    struct fs_ref source = make("source", 4 * MIB, 'a'), clone = make("clone", 0, 0);
    CHECK_EQUAL(share(source, MIB, clone, 0, 2 * MIB), 0);
    sim_remount(node);
    uint64_t before = trimmed_blocks();

    discard("source");
    trimmed_blocks(); /* while the references are in the free log */
    sim_remount(node);
    CHECK_EQUAL(trimmed_blocks() - before, 2 * MIB / BLOCK + 1); /* the plane goes too */
    CHECK(holds(clone, 0, 2 * MIB, 'a'));
    sim_truncate(node, clone, 0);
    sim_remount(node);
    CHECK_EQUAL(trimmed_blocks() - before, 4 * MIB / BLOCK + 1);
    sim_cluster_finish(cluster);
}

/* ---- Failures of the disk */

static int refuse_bad_bytes(void *context, const struct io *io)
{
    for (unsigned i = 0; io->type == IO_WRITE && io->purpose == IO_DATA && i < io->segment_count;
         i++)
        for (size_t at = BLOCK - 1; at < io->segments[i].iov_len; at += BLOCK)
            if (((const char *)io->segments[i].iov_base)[at] == BAD)
                return -EIO;
    return 0;
}

static int sync_file(struct fs_ref file)
{
    return call_run(node, &(struct call){CALL_SYNC, file, .sync = {0}});
}

static void a_failed_copy_leaves_the_shared_bytes(void)
{
    begin();
    node->port->fault = refuse_bad_bytes;
    struct fs_ref source = make("source", 2 * MIB, 'a');
    struct fs_ref clone = sim_share_file(node, source, "clone");
    struct fs_ref cut = sim_share_file(node, source, "cut");

    put(clone, MIB + BLOCK, BLOCK, BAD);
    CHECK_EQUAL(sync_file(clone), -EIO);
    sim_truncate(node, cut, 100);
    put(cut, 100, BLOCK - 100, BAD);
    CHECK_EQUAL(sync_file(cut), -EIO);
    sim_sync(node, cut);
    crash();
    CHECK(holds(clone, 0, 2 * MIB, 'a') && holds(cut, 0, 100, 'a'));
    CHECK_EQUAL(sim_stat(node, cut).st_size, 100);
    sim_cluster_finish(cluster);
}

static int refuse_long_reads(void *context, const struct io *io)
{
    return io->type == IO_READ && io->purpose == IO_DATA && io->length > BLOCK ? -EIO : 0;
}

static void an_unreadable_neighbour_does_not_stop_a_write(void)
{
    begin();
    struct fs_ref clone = sim_share_file(node, make("source", MIB, 'a'), "clone");
    sim_remount(node);
    node->port->fault = refuse_long_reads;
    put(clone, BLOCK + 1, 1, 'b');
    sim_sync(node, clone);
    sim_cluster_finish(cluster);
}

/* The reader takes the first block's error, and leaves the error of the next cluster's first. */
static void an_earlier_read_error_does_not_spoil_a_write(void)
{
    begin();
    struct fs_ref clone = sim_share_file(node, make("source", MIB, 'a'), "clone");
    sim_remount(node);
    node->port->fault = refuse_long_reads;
    struct call read = {CALL_READ, clone, .buffer = buffer,
                        .read = {512 * KIB - BLOCK, 2 * BLOCK, .flags = FS_IO_DIRECT}};
    CHECK_EQUAL(call_run(node, &read), -EIO);
    node->port->fault = NULL;
    sim_time_run(&cluster->time, 2 * SECOND);
    put(clone, MIB - BLOCK, BLOCK, 'b');
    sim_sync(node, clone);
    crash();
    CHECK(holds(clone, 0, MIB - BLOCK, 'a') && holds(clone, MIB - BLOCK, BLOCK, 'b'));
    sim_cluster_finish(cluster);
}

static void a_damaged_free_log_fails_the_write_and_not_the_mount(void)
{
    begin();
    struct fs_ref clone = sim_share_file(node, make("source", MIB, 'a'), "clone");
    uint64_t log = get64(node->fs->config.super.slot_start[node->fs->alloc.slot]) + AREA_FREE_LOG;
    CHECK_EQUAL(sim_unmount(node), 0);
    sim_disk_poke(cluster->disk, log * BLOCK, memset(buffer, 0, BLOCK), BLOCK);

    CHECK_EQUAL(sim_mount(node), 0);
    CHECK_EQUAL(try_put(clone, 0, BLOCK, 'b'), -EUCLEAN);
    free_blocks();
    CHECK(!node->failure && holds(clone, 0, MIB, 'a'));
    sim_cluster_destroy(cluster);
}

static void damaged_counts_lose_no_data(void)
{
    struct disk_bitmap bitmap = {0};

    begin();
    struct fs_ref source = make("source", MIB, 'a'), clone = sim_share_file(node, source, "clone");
    CHECK_EQUAL(sim_unmount(node), 0);
    for (uint64_t chunk = 0; !get64(bitmap.refcounts); chunk++)
        sim_disk_peek(cluster->disk, bitmap_id(chunk).address, &bitmap, sizeof(bitmap));
    sim_disk_poke(cluster->disk, get64(bitmap.refcounts) * BLOCK, memset(buffer, 0, BLOCK), BLOCK);

    CHECK_EQUAL(sim_mount(node), 0);
    put(clone, 0, BLOCK, 'b');
    discard("clone");
    free_blocks();
    CHECK_EQUAL(try_put(make("filler", 0, 0), 0, GIB, 'c'), -ENOSPC);
    CHECK(holds(source, 0, MIB, 'a'));
    sim_cluster_destroy(cluster);
}

static int relocate(struct txn *txn, void *ref)
{
    struct inode inode;

    TRY(inode_get_file(txn, *(struct fs_ref *)ref, LOCK_EXCLUSIVE, &inode));
    return file_relocate(&inode, 1, 9, 0);
}

static void a_failed_relocation_goes_unnoticed(void)
{
    begin();
    struct fs_ref file = make("file", 16 * BLOCK, BAD);
    CHECK_EQUAL(sim_transact(node, relocate, &file), 0);
    sim_sync(node, file);
    node->port->fault = refuse_bad_bytes;
    CHECK_EQUAL(sim_transact(node, relocate, &file), 0);
    sim_sync(node, file);
    crash();
    CHECK(holds(file, 0, 16 * BLOCK, BAD));
    sim_cluster_finish(cluster);
}

static void a_failed_relocation_spares_the_writes_that_follow_it(void)
{
    begin();
    struct fs_ref file = make("file", 9 * BLOCK - 1, BAD);
    sim_sync(node, file);
    node->port->fault = refuse_bad_bytes;
    CHECK_EQUAL(sim_transact(node, relocate, &file), 0);
    put(file, 2 * BLOCK, BLOCK, 'b');
    put(file, 9 * BLOCK - 1, BLOCK, 'c');
    sim_sync(node, file);
    crash();
    CHECK(holds(file, 0, 2 * BLOCK, BAD) && holds(file, 2 * BLOCK, BLOCK, 'b') &&
          holds(file, 3 * BLOCK, 6 * BLOCK - 1, BAD) && holds(file, 9 * BLOCK - 1, BLOCK, 'c'));
    sim_cluster_finish(cluster);
}

/* Such a write goes through the cache, to a block that no commit has given to the file yet. */
static void an_unaligned_direct_write_to_a_moved_block_survives_its_node(void)
{
    begin();
    struct fs_ref file = make("file", 16 * BLOCK, 'a');
    sim_sync(node, file);
    CHECK_EQUAL(sim_transact(node, relocate, &file), 0);
    sim_time_run(&cluster->time, 100 * MILLISECOND);
    struct call write = {CALL_WRITE, file, .write = {BLOCK + 1, "b", 1, .flags = FS_IO_DIRECT}};
    CHECK_EQUAL(call_run(node, &write), 0);
    sim_kill(node);
    CHECK_EQUAL(sim_mount(node), 0);
    CHECK(holds(file, BLOCK + 1, 1, 'b'));
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(blocks_count_once_and_go_with_their_last_file), TEST(every_change_parts_the_files),
          TEST(what_cannot_be_shared_is_refused), TEST(small_overwrites_keep_a_clone_in_order),
          TEST(a_full_volume_refuses_the_write_and_lets_files_go),
          TEST(the_last_owner_writes_in_place),
          TEST(preallocated_space_after_a_shared_block_needs_none),
          TEST(scattered_blocks_are_shared_copied_and_freed),
          TEST(ten_gigabytes_are_shared_cheaply_in_any_order),
          TEST(a_dead_slot_gives_up_its_references), TEST(a_failed_copy_leaves_the_shared_bytes),
          TEST(an_unreadable_neighbour_does_not_stop_a_write), TEST(damaged_counts_lose_no_data),
          TEST(a_failed_relocation_goes_unnoticed), TEST(write_back_never_waits_for_the_free_log),
          TEST(a_trim_spares_blocks_until_their_last_file_has_gone),
          TEST(an_earlier_read_error_does_not_spoil_a_write),
          TEST(a_damaged_free_log_fails_the_write_and_not_the_mount),
          TEST(a_failed_relocation_spares_the_writes_that_follow_it),
          TEST(an_unaligned_direct_write_to_a_moved_block_survives_its_node))
