/* Direct I/O: what is in flight, what it costs, and what waits for it. */
#include "fs/direct.h"

#include <fcntl.h>
#include <linux/xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/locks.h"
#include "fs/durable.h"
#include "tests/support/sim_backup.h"
#include "tests/support/unit.h"

#define FILE_BYTES MIB
#define PATIENCE (60 * SECOND)

static struct sim_cluster *cluster;
static struct sim_node *a, *b;
static struct fs_ref file;

struct transfer {
    struct call call;
    struct fs_direct direct;
    char data[BLOCK_BYTES];
};

static struct fs_ref make_file(const char *name)
{
    static const char zeros[FILE_BYTES];
    struct fs_ref ref = sim_create(a, fs_root(a->fs), name);

    CHECK_EQUAL(sim_write(a, ref, 0, zeros, sizeof(zeros)), 0);
    sim_sync(a, ref);
    return ref;
}

static void start(void)
{
    cluster = sim_cluster_create(
        &(struct sim_cluster_options){.nodes = 3,
                                      .disk_latency = MILLISECOND,
                                      .mkfs.features = FEATURE_INODE_FLAGS | FEATURE_REFLINK});
    a = &cluster->nodes[0];
    b = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(a), 0);
    CHECK_EQUAL(sim_mount(b), 0);
    file = make_file("image");
}

static void pass(uint64_t time)
{
    sim_time_run(&cluster->time, time);
}

static int step(struct call *call, struct txn *txn)
{
    struct fs_direct *direct = &container_of(call, struct transfer, call)->direct;

    return call->kind == CALL_READ ? fs_direct_read(txn, call->ref, &call->read, direct)
                                   : fs_direct_write(txn, call->ref, &call->write, direct);
}

static void begin_write(struct transfer *transfer, struct sim_node *node, struct fs_ref ref,
                        uint64_t block, char value)
{
    *transfer = (struct transfer){.call = {.kind = CALL_WRITE, .ref = ref, .instead = step}};
    memset(transfer->data, value, BLOCK_BYTES);
    transfer->call.write = (struct fs_write){.offset = block * BLOCK_BYTES,
                                             .data = transfer->data,
                                             .length = BLOCK_BYTES,
                                             .flags = FS_IO_DIRECT | FS_IO_KILL_SETID};
    call_start(node, &transfer->call);
}

/* Reads one byte, which lands at the start of `data`. */
static void begin_read(struct transfer *transfer, struct sim_node *node, struct fs_ref ref,
                       uint64_t block)
{
    *transfer = (struct transfer){
        .call = {.kind = CALL_READ, .ref = ref, .instead = step, .buffer = transfer->data},
        .direct.buffer = transfer->data + 1,
    };
    transfer->call.read =
        (struct fs_read){.offset = block * BLOCK_BYTES + 7, .length = 1, .flags = FS_IO_DIRECT};
    call_start(node, &transfer->call);
}

static int await(struct call *call)
{
    CHECK(sim_time_await(&cluster->time, &call->finished, PATIENCE));
    return call->result;
}

static bool overwrites(struct sim_node *node, uint64_t block, char value)
{
    struct transfer transfer;

    begin_write(&transfer, node, file, block, value);
    CHECK_EQUAL(await(&transfer.call), 0);
    return !transfer.direct.declined;
}

static char read_directly(struct sim_node *node, uint64_t block)
{
    struct transfer transfer;

    begin_read(&transfer, node, file, block);
    CHECK_EQUAL(await(&transfer.call), 0);
    CHECK(!transfer.direct.declined);
    return transfer.data[0];
}

static char read_cached(struct sim_node *node, struct fs_ref ref, uint64_t block)
{
    char byte;

    CHECK_EQUAL(sim_read(node, ref, block * BLOCK_BYTES, &byte, 1), 1);
    return byte;
}

static int step_of_data_sync(struct call *call, struct txn *txn)
{
    return fs_sync_data(txn, call->ref, &call->sync);
}

static int sync_data(struct sim_node *node)
{
    return call_run(
        node,
        &(struct call){.kind = CALL_SYNC, .ref = file, .sync = {0}, .instead = step_of_data_sync});
}

static uint64_t revocations(void)
{
    return dlm_stats(fs_dlm(a->fs)).revocations + dlm_stats(fs_dlm(b->fs)).revocations;
}

static uint64_t mtime_on(struct sim_node *node)
{
    struct timespec time = sim_stat(node, file).st_mtim;

    return time.tv_sec * SECOND + time.tv_nsec;
}

static uint64_t wall_time(void)
{
    struct timespec time = clock_wall(&a->clock.clock);

    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Leaves A writing under the shared lock, which B holds too. */
static void share(void)
{
    pass(SECOND);
    for (int i = 0; i < 3; i++) {
        CHECK(overwrites(a, 0, 1));
        sim_stat(b, file);
    }
    uint64_t before = revocations();
    CHECK(overwrites(a, 0, 1));
    CHECK_EQUAL(revocations(), before);
}

static void set_mode(mode_t mode)
{
    CHECK_EQUAL(call_run(b, &(struct call){.kind = CALL_SETATTR,
                                           .ref = file,
                                           .change = {FS_SET_MODE, .mode = mode}}),
                0);
}

static void stall(struct sim_node *node, uint64_t time)
{
    node->port->stalled_until = cluster->time.now + time;
}

static void writes_run_side_by_side_unless_they_overlap(void)
{
    struct transfer transfers[13];

    start();
    uint64_t before = sim_io(a).writes;
    for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
        begin_write(&transfers[i], a, file, i % 12, (char)(1 + i));
    CHECK_EQUAL(sim_io(a).writes - before, 12);
    for (size_t i = 0; i < ARRAY_SIZE(transfers); i++)
        CHECK_EQUAL(await(&transfers[i].call), 0);
    CHECK_EQUAL(read_directly(b, 0), 13);
    sim_cluster_finish(cluster);
}

static void files_take_turns_at_a_full_queue(void)
{
    enum {
        DEEP = 256
    };
    struct transfer *deep = xalloc(DEEP * sizeof(*deep)), light;
    unsigned earlier = 0;

    start();
    struct fs_ref other = make_file("other");
    uint64_t before = sim_io(a).writes;
    for (unsigned i = 0; i < DEEP; i++)
        begin_write(&deep[i], a, file, i, 1);
    CHECK_EQUAL(sim_io(a).writes - before, 48);
    begin_write(&light, a, other, 0, 1);
    while (!light.direct.submitted)
        CHECK(sim_time_step(&cluster->time, NEVER));
    for (unsigned i = 0; i < DEEP; i++)
        earlier += deep[i].direct.submitted;
    CHECK(earlier <= 50);
    for (unsigned i = 0; i < DEEP; i++)
        CHECK_EQUAL(await(&deep[i].call), 0);
    CHECK_EQUAL(await(&light.call), 0);
    free(deep);
    sim_cluster_finish(cluster);
}

/* Programs that start their next read or write as soon as one has returned. */
static struct stream {
    struct transfer transfer;
    struct timer next;
    enum call_kind kind;
    struct fs_ref ref;
    uint64_t block, blocks;
} streams[8];
static bool streaming;

static void transfer_has_returned(struct call *call)
{
    struct stream *stream = container_of(call, struct stream, transfer.call);

    CHECK_EQUAL(call->result, 0);
    if (streaming)
        timer_start(&a->clock.clock, &stream->next, 0);
}

static void begin_next_transfer(struct timer *timer)
{
    struct stream *stream = container_of(timer, struct stream, next);
    struct transfer *transfer = &stream->transfer;

    stream->block = (stream->block + 1) % stream->blocks;
    if (stream->kind == CALL_WRITE)
        begin_write(transfer, a, stream->ref, stream->block, 1);
    else
        begin_read(transfer, a, stream->ref, stream->block);
    transfer->call.done = transfer_has_returned;
}

/* The streams go round the first blocks of the two files, out of step with each other. */
static void start_streams(enum call_kind kind, struct fs_ref one, struct fs_ref other,
                          uint64_t blocks)
{
    streaming = true;
    for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
        streams[i] = (struct stream){.next.fire = begin_next_transfer,
                                     .kind = kind,
                                     .ref = i % 2 ? one : other,
                                     .block = i,
                                     .blocks = blocks};
        begin_next_transfer(&streams[i].next);
        pass(MILLISECOND / ARRAY_SIZE(streams));
    }
}

/* The call must end while the streams go on. */
static void check_prompt(struct call *call)
{
    CHECK(sim_time_await(&cluster->time, &call->finished, 100 * MILLISECOND));
    CHECK_EQUAL(call->result, 0);
    streaming = false;
    pass(SECOND);
}

static void a_write_is_not_starved_by_reads_of_its_block(void)
{
    struct transfer transfer;

    start();
    start_streams(CALL_READ, file, file, 1);
    begin_write(&transfer, a, file, 0, 2);
    check_prompt(&transfer.call);
    sim_cluster_finish(cluster);
}

static void a_cached_read_is_not_starved_by_writes_to_its_range(void)
{
    static char bytes[16 * BLOCK_BYTES];

    for (uint64_t blocks = 1; blocks <= 16; blocks *= 16) {
        start();
        start_streams(CALL_WRITE, file, file, blocks);
        struct call read = {CALL_READ, file, .buffer = bytes, .read.length = sizeof(bytes)};
        call_start(a, &read);
        check_prompt(&read);
        sim_cluster_finish(cluster);
    }
}

/* On a disk that writes faster than it reads, the page would be spoilt every time. */
static void a_write_waits_for_a_read_of_its_page(void)
{
    struct transfer transfer;
    char byte;

    start();
    sim_remount(a);
    CHECK(overwrites(a, 0, 1));
    struct call read = {CALL_READ, file, .buffer = &byte, .read.length = 1};
    call_start(a, &read);
    begin_write(&transfer, a, file, 0, 2);
    CHECK(!read.finished && !transfer.direct.submitted);
    CHECK(!await(&read) && !await(&transfer.call) && byte == 1);
    CHECK_EQUAL(read_cached(a, file, 0), 2);
    sim_cluster_finish(cluster);
}

static void a_cached_write_is_not_starved_by_writes_to_its_block(void)
{
    start();
    sim_remount(a);
    CHECK(overwrites(a, 0, 1));
    start_streams(CALL_WRITE, file, file, 1);
    struct call write = {CALL_WRITE, file, .write = {.data = "x", .length = 1}};
    call_start(a, &write);
    check_prompt(&write);
    sim_cluster_finish(cluster);
}

static void a_change_of_two_busy_files_is_not_starved(void)
{
    start();
    struct fs_ref root = fs_root(a->fs), other = make_file("other");
    sim_open(a, other);
    start_streams(CALL_READ, file, other, 64);
    struct call rename = {CALL_RENAME, .name = {root, "image"}, .new_name = {root, "other"}};
    call_start(a, &rename);
    check_prompt(&rename);
    sim_close(a, other);
    sim_cluster_finish(cluster);
}

static void two_writers_settle_to_no_handovers(void)
{
    uint64_t before = 0;

    start();
    for (int turn = 1; turn <= 120; turn++) {
        if (turn == 20)
            before = revocations();
        CHECK(overwrites(a, 1, (char)turn) && overwrites(b, 2, (char)turn));
        CHECK(read_directly(b, 1) == turn && read_directly(a, 2) == turn);
        pass(50 * MILLISECOND);
    }
    CHECK_EQUAL(revocations(), before);
    sim_cluster_finish(cluster);
}

static void a_data_sync_commits_only_what_is_more_than_times(void)
{
    start();
    uint64_t commits = fs_stats(a->fs).commits, flushes = sim_io(a).flushes;
    for (int i = 0; i < 10; i++)
        CHECK(overwrites(a, i, 1) && !sync_data(a) && !sync_data(a));
    CHECK_EQUAL(fs_stats(a->fs).commits, commits);
    CHECK_EQUAL(sim_io(a).flushes - flushes, 10);

    sim_truncate(a, file, 2 * FILE_BYTES);
    CHECK_EQUAL(sync_data(a), 0);
    CHECK_EQUAL(fs_stats(a->fs).commits, commits + 1);
    sim_cluster_finish(cluster);
}

static void an_overwrite_of_new_blocks_survives_its_node(void)
{
    const uint64_t block = FILE_BYTES / BLOCK_BYTES;
    struct call extension = {.kind = CALL_WRITE};

    start();
    extension.ref = file;
    extension.write = (struct fs_write){.offset = FILE_BYTES,
                                        .data = (char[BLOCK_BYTES]){0},
                                        .length = BLOCK_BYTES,
                                        .flags = FS_IO_DIRECT};
    CHECK_EQUAL(call_run(a, &extension), 0);
    pass(100 * MILLISECOND);
    CHECK(overwrites(a, block, 7));
    sim_kill(a);
    CHECK_EQUAL(read_directly(b, block), 7);
    sim_cluster_finish(cluster);
}

static bool may_change_file(struct sim_node *node)
{
    const struct lock *lock =
        dlm_find_lock(fs_dlm(node->fs), lock_name_of(LOCK_GROUP, inode_group(file.ino)));

    return lock_set_has(lock_usable(lock, LOCK_EXCLUSIVE), inode_index(file.ino));
}

/* The handover's commit has yet to map the blocks when the write begins. */
static void an_overwrite_of_new_blocks_during_a_handover_survives_its_node(void)
{
    const uint64_t block = FILE_BYTES / BLOCK_BYTES;

    start();
    share();
    struct call extension = {CALL_WRITE, file,
                             .write = {.offset = FILE_BYTES,
                                       .data = (char[BLOCK_BYTES]){0},
                                       .length = BLOCK_BYTES,
                                       .flags = FS_IO_DIRECT}};
    CHECK_EQUAL(call_run(a, &extension), 0);
    pass(100 * MILLISECOND);
    struct call stat = {CALL_GETATTR, .ref = file};
    call_start(b, &stat);
    while (may_change_file(a))
        CHECK(sim_time_step(&cluster->time, NEVER));
    CHECK(overwrites(a, block, 7));
    sim_kill(a);
    CHECK_EQUAL(await(&stat), 0);
    CHECK_EQUAL(read_directly(b, block), 7);
    sim_cluster_finish(cluster);
}

static void a_data_sync_commits_a_new_file_in_the_place_of_one_that_another_node_freed(void)
{
    start();
    struct fs_ref root = fs_root(a->fs), old = file;
    CHECK(overwrites(a, 0, 1) && !sync_data(a));
    CHECK_EQUAL(sim_unlink(b, root, "image"), 0);
    pass(500 * MILLISECOND);
    for (int i = 0; i == 0 || file.ino != old.ino; i++) {
        char name[16];
        CHECK(i < 2000);
        snprintf(name, sizeof(name), "%d", i);
        file = sim_create(a, root, name);
    }
    CHECK_EQUAL(sync_data(a), 0);
    sim_kill(a);
    sim_stat(b, file);
    sim_cluster_finish(cluster);
}

static void a_sync_on_any_node_makes_shared_writes_durable(void)
{
    start();
    share();
    for (int i = 0; i < 16; i++)
        CHECK(overwrites(a, i, 5));
    CHECK_EQUAL(sync_data(b), 0);
    sim_power_cut(cluster);
    CHECK_EQUAL(sim_mount(a), 0);
    for (int i = 0; i < 16; i++)
        CHECK_EQUAL(read_directly(a, i), 5);
    sim_cluster_finish(cluster);
}

static void a_write_counts_as_durable_only_after_a_flush(void)
{
    start();
    share();
    CHECK(overwrites(a, 0, 2));
    struct fs_mark mark = fs_mark_changes(a->fs);
    for (uint64_t flushes = sim_io(a).flushes; sim_io(a).flushes == flushes; pass(MILLISECOND))
        CHECK(!fs_mark_covers(fs_mark_durable(a->fs), mark));
    pass(cluster->config.commit_interval + SECOND);
    fs_mark_durable(a->fs);
    CHECK(fs_mark_covers(fs_mark_durable(a->fs), mark));
    sim_cluster_finish(cluster);
}

static void times_follow_shared_writes_and_then_stay(void)
{
    start();
    share();
    pass(500 * MILLISECOND);
    uint64_t began = wall_time();
    CHECK(overwrites(a, 0, 2));
    CHECK(mtime_on(a) >= began && mtime_on(b) >= began);
    pass(3 * SECOND);
    uint64_t settled = mtime_on(b);
    CHECK(settled >= began && settled <= began + 2100 * MILLISECOND);
    pass(3 * SECOND);
    CHECK(mtime_on(a) == settled && mtime_on(b) == settled);

    share();
    began = wall_time();
    CHECK(overwrites(a, 0, 3));
    sim_sync(a, file);
    sim_power_cut(cluster);
    CHECK_EQUAL(sim_mount(a), 0);
    CHECK(mtime_on(a) >= began);
    sim_cluster_finish(cluster);
}

static void a_crash_takes_the_times_back_by_minutes_at_most(void)
{
    for (int cuts_power = 0; cuts_power < 2; cuts_power++) {
        start();
        share();
        CHECK(overwrites(b, 2, 1) && overwrites(a, 1, 1) && overwrites(b, 2, 1));
        uint64_t before = revocations();
        for (unsigned turn = 0; turn < 2 * 800; turn++) {
            CHECK(overwrites(a, 1, 1) && overwrites(b, 2, 1));
            pass(500 * MILLISECOND);
        }
        CHECK(revocations() - before <= 8);
        uint64_t last_write = wall_time();
        if (cuts_power) {
            sim_power_cut(cluster);
        } else {
            sim_kill(a);
            sim_kill(b);
        }
        CHECK_EQUAL(sim_mount(b), 0);
        CHECK(mtime_on(b) + 300 * SECOND >= last_write);
        sim_cluster_finish(cluster);
    }
}

static void a_time_that_is_set_after_the_last_write_stays(void)
{
    start();
    share();
    CHECK_EQUAL(call_run(b, &(struct call){.kind = CALL_SETATTR,
                                           .ref = file,
                                           .change = {FS_SET_MTIME, .mtime = {1000, 0}}}),
                0);
    CHECK(mtime_on(a) == 1000 * SECOND && mtime_on(b) == 1000 * SECOND);
    pass(3 * SECOND);
    CHECK_EQUAL(mtime_on(a), 1000 * SECOND);

    share();
    CHECK_EQUAL(call_run(b, &(struct call){.kind = CALL_SETATTR,
                                           .ref = file,
                                           .change = {FS_SET_MTIME, .mtime = {1000, 0}}}),
                0);
    uint64_t began = wall_time();
    CHECK(overwrites(a, 0, 2) && mtime_on(b) >= began);
    began = wall_time();
    CHECK(overwrites(a, 0, 3));
    set_mode(0600);
    CHECK(mtime_on(b) >= began);
    sim_cluster_finish(cluster);
}

static void times_survive_an_unmount_and_parking(void)
{
    start();
    share();
    uint64_t began = wall_time();
    CHECK(overwrites(a, 0, 2));
    sim_remount(a);
    CHECK(mtime_on(b) >= began);

    sim_open(a, file);
    share();
    began = wall_time();
    CHECK(overwrites(a, 0, 3));
    a->settled = false;
    fs_park(a->fs);
    CHECK(sim_time_await(&cluster->time, &a->settled, PATIENCE));
    sim_prepare_successor(a);
    CHECK_EQUAL(sim_mount(a), 0);
    pass(5 * SECOND);
    uint64_t settled = mtime_on(b);
    CHECK(settled >= began && mtime_on(a) == settled);
    sim_close(a, file);
    sim_cluster_finish(cluster);
}

static void nothing_is_cached_of_a_file_that_another_node_overwrites(void)
{
    start();
    share();
    for (char value = 2; value < 6; value++) {
        CHECK(overwrites(a, 3, value));
        CHECK_EQUAL(read_cached(b, file, 3), value);
        CHECK_EQUAL(read_cached(a, file, 3), value);
    }
    sim_cluster_finish(cluster);
}

static void cached_pages_follow_a_write_of_some_of_their_sectors(void)
{
    static char expected[3 * BLOCK_BYTES], bytes[3 * BLOCK_BYTES];

    start();
    uint64_t sector = a->port->device.sector_size, offset = BLOCK_BYTES - sector;
    struct transfer transfer = {.call = {CALL_WRITE, file, .instead = step}};
    transfer.call.write = (struct fs_write){.offset = offset,
                                            .data = memset(expected + offset, 1, 2 * sector),
                                            .length = 2 * sector,
                                            .flags = FS_IO_DIRECT};
    CHECK(!call_run(a, &transfer.call) && transfer.direct.submitted);
    CHECK_EQUAL(sim_read(a, file, 0, bytes, sizeof(bytes)), sizeof(bytes));
    CHECK(!memcmp(bytes, expected, sizeof(bytes)));
    sim_cluster_finish(cluster);
}

static void a_neighbour_is_not_read_ahead_while_it_is_overwritten(void)
{
    struct fs_ref files[6];

    start();
    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        files[i] = sim_create(a, fs_root(a->fs), (char[]){(char)('a' + i), 0});
        CHECK_EQUAL(sim_write(a, files[i], 0, (char[BLOCK_BYTES]){0}, BLOCK_BYTES), 0);
    }
    pass(cluster->config.commit_interval + SECOND);
    file = files[4];
    share();
    for (size_t i = 0; i < 4; i++)
        read_cached(b, files[i], 0);
    pass(50 * MILLISECOND);
    CHECK(overwrites(a, 0, 9));
    CHECK_EQUAL(read_cached(b, file, 0), 9);
    sim_cluster_finish(cluster);
}

static void a_truncation_on_any_node_waits_for_a_write_even_if_it_is_cancelled(void)
{
    for (int remote = 0; remote < 2; remote++) {
        struct transfer transfer;

        start();
        share();
        stall(a, SECOND);
        begin_write(&transfer, a, file, 1, 2);
        CHECK(transfer.direct.submitted);
        fs_cancel(&transfer.call.op);
        sim_truncate(remote ? b : a, file, 0);
        CHECK(cluster->time.now >= a->port->stalled_until);
        sim_cluster_finish(cluster);
    }
}

static struct sim_node *begin_old_mount(void)
{
    cluster->config.protocol = DLM_PROTOCOL_1;
    CHECK_EQUAL(sim_mount_begin(&cluster->nodes[2]), 0);
    return &cluster->nodes[2];
}

static bool has_mount_lock(struct sim_node *node)
{
    struct dlm *dlm = fs_dlm(node->fs);
    const struct lock *lock = dlm ? dlm_find_lock(dlm, lock_name_of(LOCK_MOUNT, 0)) : NULL;

    return lock && lock_set_has(lock_held(lock, LOCK_EXCLUSIVE), 0);
}

static void an_old_mount_waits_for_shared_writes(void)
{
    struct transfer transfer;

    start();
    share();
    stall(a, 1500 * MILLISECOND);
    begin_write(&transfer, a, file, 0, 2);
    struct sim_node *old = begin_old_mount();
    for (; !transfer.direct.finished_by; pass(MILLISECOND))
        CHECK(!has_mount_lock(old));
    CHECK(sim_time_await(&cluster->time, &old->settled, PATIENCE));
    CHECK_EQUAL(await(&transfer.call), 0);
    sim_cluster_finish(cluster);
}

static void writes_beside_an_old_mount_take_turns(void)
{
    start();
    share();
    struct sim_node *old = begin_old_mount();
    while (dlm_protocol(fs_dlm(a->fs)) != DLM_PROTOCOL_1)
        CHECK(overwrites(a, 0, 2));
    for (int i = 0; i < 20 || !old->settled; i++) {
        sim_stat(b, file);
        uint64_t before = revocations();
        CHECK(overwrites(a, 0, 2) && revocations() > before);
    }
    sim_cluster_finish(cluster);
}

static int refuse_data(void *context, const struct io *io)
{
    return io->type == IO_WRITE && io->purpose == IO_DATA ? -EIO : 0;
}

static void a_failed_write_fails_the_call_and_the_next_sync(void)
{
    struct transfer transfer;
    uint64_t cursor;

    start();
    share();
    cursor = fs_error_cursor(a->fs);
    a->port->fault = refuse_data;
    begin_write(&transfer, a, file, 1, 2);
    CHECK_EQUAL(await(&transfer.call), -EIO);
    CHECK_EQUAL(transfer.call.write.written, 0);
    a->port->fault = NULL;
    CHECK_EQUAL(read_cached(a, file, 1), read_directly(a, 1));
    CHECK_EQUAL(
        call_run(a, &(struct call){.kind = CALL_SYNC, .ref = file, .sync.errors.cursor = &cursor}),
        -EIO);
    CHECK(overwrites(a, 1, 3));
    pass(10 * SECOND);
    CHECK_EQUAL(read_directly(b, 1), 3);
    sim_cluster_finish(cluster);
}

static void a_freeze_waits_for_writes_holds_the_next_and_sets_the_times(void)
{
    struct transfer transfer;
    uint64_t id;

    start();
    share();
    stall(a, SECOND);
    uint64_t began = wall_time();
    begin_write(&transfer, a, file, 1, 2);
    CHECK_EQUAL(sim_freeze(b, PATIENCE, &id), 0);
    CHECK(transfer.direct.finished_by);
    uint64_t mtime = mtime_on(b);
    begin_write(&transfer, a, file, 1, 3);
    pass(SECOND);
    sim_sync(a, file);
    CHECK(!transfer.direct.submitted && mtime >= began && mtime_on(b) == mtime);
    CHECK_EQUAL(sim_thaw(b, id), 0);
    CHECK_EQUAL(await(&transfer.call), 0);
    sim_cluster_finish(cluster);
}

static void a_clone_waits_for_writes_and_is_not_overwritten(void)
{
    struct transfer transfer;

    start();
    share();
    stall(a, SECOND);
    begin_write(&transfer, a, file, 1, 2);
    struct fs_ref copy = sim_share_file(b, file, "copy");
    CHECK(transfer.direct.finished_by);
    CHECK_EQUAL(await(&transfer.call), 0);
    CHECK(!overwrites(a, 1, 3));
    CHECK_EQUAL(read_cached(b, copy, 1), 2);
    sim_cluster_finish(cluster);
}

static void what_is_more_than_an_overwrite_is_declined(void)
{
    start();
    share();
    CHECK(!overwrites(a, FILE_BYTES / BLOCK_BYTES, 1));
    sim_truncate(b, file, 2 * FILE_BYTES);
    CHECK(!overwrites(a, FILE_BYTES / BLOCK_BYTES, 1));
    CHECK_EQUAL(read_directly(a, FILE_BYTES / BLOCK_BYTES), 0);

    set_mode(04755);
    CHECK(!overwrites(a, 0, 1));
    set_mode(0755);
    for (uint32_t flag = 0; flag < 2; flag++) {
        CHECK_EQUAL(sim_set_flags(b, file, flag ? INODE_APPEND : INODE_IMMUTABLE, 0), 0);
        CHECK(!overwrites(a, 0, 1));
        CHECK_EQUAL(sim_set_flags(b, file, 0, 0), 0);
    }
    CHECK(overwrites(a, 0, 1));
    CHECK_EQUAL(call_run(b, &(struct call){.kind = CALL_SETXATTR,
                                           .ref = file,
                                           .name.name = XATTR_NAME_CAPS,
                                           .buffer = (char[20]){0},
                                           .size = 20}),
                0);
    CHECK(!overwrites(a, 0, 1));
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(writes_run_side_by_side_unless_they_overlap), TEST(files_take_turns_at_a_full_queue),
          TEST(a_write_is_not_starved_by_reads_of_its_block),
          TEST(a_cached_read_is_not_starved_by_writes_to_its_range),
          TEST(a_write_waits_for_a_read_of_its_page),
          TEST(a_cached_write_is_not_starved_by_writes_to_its_block),
          TEST(a_change_of_two_busy_files_is_not_starved), TEST(two_writers_settle_to_no_handovers),
          TEST(a_data_sync_commits_only_what_is_more_than_times),
          TEST(an_overwrite_of_new_blocks_survives_its_node),
          TEST(an_overwrite_of_new_blocks_during_a_handover_survives_its_node),
          TEST(a_data_sync_commits_a_new_file_in_the_place_of_one_that_another_node_freed),
          TEST(a_sync_on_any_node_makes_shared_writes_durable),
          TEST(a_write_counts_as_durable_only_after_a_flush),
          TEST(times_follow_shared_writes_and_then_stay),
          TEST(a_time_that_is_set_after_the_last_write_stays),
          TEST(times_survive_an_unmount_and_parking),
          TEST(nothing_is_cached_of_a_file_that_another_node_overwrites),
          TEST(cached_pages_follow_a_write_of_some_of_their_sectors),
          TEST(a_neighbour_is_not_read_ahead_while_it_is_overwritten),
          TEST(a_truncation_on_any_node_waits_for_a_write_even_if_it_is_cancelled),
          TEST(an_old_mount_waits_for_shared_writes), TEST(writes_beside_an_old_mount_take_turns),
          TEST(a_failed_write_fails_the_call_and_the_next_sync),
          TEST(a_freeze_waits_for_writes_holds_the_next_and_sets_the_times),
          TEST(a_clone_waits_for_writes_and_is_not_overwritten),
          TEST(what_is_more_than_an_overwrite_is_declined),
          TEST(a_crash_takes_the_times_back_by_minutes_at_most))
