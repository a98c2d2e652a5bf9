/* Batches: their limits, their cursors, and what they leave when they cannot go on. Permissions are
 * compared with the kernel's by system/batches. */
#include <stdio.h>
#include <stdlib.h>

#include "fs/state.h"
#include "tests/support/sim_batch.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

static uint64_t buffer[BULK_MAX_BYTES / sizeof(uint64_t)];
static struct bulk_cursors cursors;
static struct bulk_cursor *const cursor = &cursors.yielding;

static struct sim_node *mounted(uint64_t bytes)
{
    struct sim_cluster *cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = unit_seed(), .nodes = 1, .disk_bytes = bytes});

    CHECK(!sim_mount(cluster->nodes));
    return cluster->nodes;
}

static struct bulk_batch root_batch(struct sim_node *node, const void *entries, size_t bytes)
{
    return sim_batch(node, &sim_superuser, fs_root(node->fs), (void *)entries, bytes);
}

static int try_change(struct sim_node *node, const struct bulk_entry *entry)
{
    struct bulk_batch batch = root_batch(node, entry, bulk_entry_bytes(entry));

    return sim_transact(node, batch_changes, &batch);
}

/* Fills the buffer with files of that size, and returns their batch. */
static struct bulk_batch files_batch(struct sim_node *node, uint64_t first, unsigned count,
                                     size_t size)
{
    struct bulk_entry head = {BULK_MAKE, BULK_SET_MTIME, .mode = S_IFREG, .data_bytes = size};
    size_t bytes = 0;

    for (unsigned i = 0; i < count; i++)
        bytes +=
            bulk_entry_bytes(entry_begin((char *)buffer + bytes, head, numbered(first + i).name));
    CHECK(bytes <= sizeof(buffer));
    return root_batch(node, buffer, bytes);
}

/* ---- Walks */

struct census {
    uint64_t kinds[BULK_DECLINED + 1], files, bytes, errors;
    int depth, deepest;
    uint64_t digest; /* of the paths and data, however the data is cut */
};

static void digest_bytes(struct census *census, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        census->digest = census->digest * 31 + bytes[i];
}

static void count_entry(const struct bulk_entry *entry, void *context)
{
    struct census *census = context;

    census->kinds[entry->kind]++;
    census->files += entry->kind == BULK_FOUND && S_ISREG(entry->mode);
    census->bytes += entry->data_bytes;
    census->errors += entry->error != 0;
    census->depth +=
        (entry->kind == BULK_FOUND && S_ISDIR(entry->mode)) - (entry->kind == BULK_END);
    census->deepest = MAX(census->deepest, census->depth);
    CHECK(census->depth >= 0);
    if (entry->kind != BULK_DATA)
        digest_bytes(census, bulk_path(entry), entry->path_bytes);
    digest_bytes(census, bulk_data(entry), entry->data_bytes);
}

static struct bulk_batch begin_walk(struct sim_node *node, size_t bytes, unsigned flags)
{
    struct bulk_batch batch = root_batch(node, buffer, bytes);

    memset(buffer, 0xa5, bytes);
    memset(&cursors, 0, sizeof(cursors));
    batch.cursors = &cursors;
    batch.walk_flags = flags;
    return batch;
}

static void finish_walk(struct bulk_batch *batch, struct census *census)
{
    while (!cursor->ended)
        CHECK(!sim_walk_on(batch, count_entry, census));
    CHECK_EQUAL(census->depth, 0);
}

static struct census walk_all(struct sim_node *node, size_t bytes, unsigned flags)
{
    struct bulk_batch batch = begin_walk(node, bytes, flags);
    struct census census = {0};

    finish_walk(&batch, &census);
    return census;
}

static void a_walk_is_the_same_in_any_room(void)
{
    struct sim_node *node = mounted(0);
    struct fs_ref top = sim_extract(node, "tree", 600);
    uint64_t bytes = 0;

    CHECK(!sim_fill(node, sim_create(node, top, "large"), 0, 3 * MIB + 5));
    size_t files = sim_read_tree(node, top, &bytes);
    sim_remount(node);

    struct census cold = walk_all(node, BULK_LEAST_WALK_BYTES, BULK_WITH_DATA);
    CHECK(cold.files == files && cold.bytes == bytes && !cold.errors && !cold.kinds[BULK_DECLINED]);
    CHECK_EQUAL(walk_all(node, BULK_MAX_BYTES, BULK_WITH_DATA).digest, cold.digest);
    sim_cluster_finish(node->cluster);
}

/* The files are read in another order than they lie on the disk, whose every command is slow. */
static void a_walk_keeps_the_disk_busy(void)
{
    enum {
        FILES = 1500,
        DIRECTORIES = 50
    };
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){
        .seed = unit_seed(), .nodes = 1, .disk_latency = 5 * MILLISECOND});
    struct sim_node *node = cluster->nodes;
    struct fs_ref directories[DIRECTORIES];

    CHECK(!sim_mount(node));
    struct fs_ref top = sim_mkdir(node, fs_root(node->fs), "top");
    for (unsigned i = 0; i < DIRECTORIES; i++)
        directories[i] = sim_mkdir(node, top, numbered(i).name);
    for (unsigned i = 0; i < FILES; i++)
        CHECK(!sim_fill(node, sim_create(node, directories[i % DIRECTORIES], numbered(i).name), 0,
                        4 * (uint64_t)BLOCK_BYTES));
    sim_remount(node);

    uint64_t start = cluster->time.now, read = sim_io(node).bytes_read;
    struct census census = walk_all(node, BULK_MAX_BYTES, BULK_WITH_DATA);
    CHECK_EQUAL(census.files, FILES);
    CHECK(cluster->time.now - start < FILES / 10 * (5 * MILLISECOND));
    CHECK(sim_io(node).bytes_read - read < census.bytes * 5 / 4);
    CHECK_EQUAL(fs_stats(node->fs).data_bytes, 0);
    sim_cluster_finish(cluster);
}

/* One group at a time, the walk takes about 85 times as long as a command. */
static void a_walk_fetches_groups_ahead(void)
{
    enum {
        FILES = 20000
    };
    uint64_t latency = 5 * MILLISECOND;
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){
        .seed = unit_seed(), .nodes = 1, .disk_bytes = 4 * GIB, .disk_latency = latency});
    struct sim_node *node = cluster->nodes;

    CHECK(!sim_mount(node));
    struct fs_ref top = sim_mkdir(node, fs_root(node->fs), "top"), directory = top;
    for (unsigned i = 0; i < FILES; i++) {
        if (i % 100 == 0)
            directory = sim_mkdir(node, i % 5000 ? directory : top, numbered(i).name);
        sim_create(node, directory, numbered(FILES + i).name);
    }
    sim_remount(node);

    uint64_t start = cluster->time.now;
    CHECK_EQUAL(walk_all(node, BULK_MAX_BYTES, 0).files, FILES);
    CHECK(cluster->time.now - start < 60 * latency);
    sim_cluster_finish(cluster);
}

static struct census walk_chain(const char *name)
{
    struct sim_node *node = mounted(0);
    struct fs_ref directory = fs_root(node->fs);

    for (unsigned i = 0; i < 2 * BULK_MAX_DEPTH; i++)
        directory = sim_mkdir(node, directory, name);

    struct census census = walk_all(node, BULK_LEAST_WALK_BYTES, 0);
    CHECK_EQUAL(census.kinds[BULK_DECLINED], 1);
    sim_cluster_finish(node->cluster);
    return census;
}

static void deep_and_long_paths_are_declined(void)
{
    char name[MAX_NAME_BYTES + 1] = {0};

    CHECK_EQUAL(walk_chain("d").deepest, BULK_MAX_DEPTH - 1);
    CHECK_EQUAL(walk_chain(memset(name, 'd', MAX_NAME_BYTES)).deepest, PATH_MAX / sizeof(name) - 1);
}

static void holes_and_large_xattrs_are_declined(void)
{
    struct sim_node *node = mounted(0);
    struct call call = {CALL_SETXATTR, sim_create(node, fs_root(node->fs), "xattr"),
                        .name.name = "user.large", .buffer = buffer, .size = BULK_MAX_XATTR_BYTES};

    CHECK(!call_run(node, &call));
    sim_truncate(node, sim_create(node, fs_root(node->fs), "hole"), GIB);
    CHECK_EQUAL(walk_all(node, BULK_LEAST_WALK_BYTES, 0).files, 2);
    CHECK_EQUAL(walk_all(node, BULK_LEAST_WALK_BYTES, BULK_WITH_DATA | BULK_WITH_XATTRS)
                    .kinds[BULK_DECLINED],
                2);
    sim_cluster_finish(node->cluster);
}

static void a_walk_leaves_a_directory_that_has_moved(void)
{
    struct sim_node *node = mounted(0);
    struct fs_ref root = fs_root(node->fs), outer = sim_mkdir(node, root, "outer");
    struct bulk_batch batch = begin_walk(node, BULK_LEAST_WALK_BYTES + BLOCK_BYTES, BULK_WITH_DATA);
    struct census census = {0};

    CHECK(!sim_fill(node, sim_create(node, sim_mkdir(node, outer, "inner"), "file"), 0, MIB));
    sim_create(node, root, "later");
    CHECK(!sim_walk_on(&batch, count_entry, &census) && cursor->depth == 3);

    CHECK(!call_run(
        node, &(struct call){CALL_RENAME, .name = {root, "outer"}, .new_name = {root, "moved"}}));
    finish_walk(&batch, &census);
    CHECK(census.errors == 3 && census.files == 2 && census.bytes < MIB);
    sim_cluster_finish(node->cluster);
}

static void a_forged_cursor_shows_nothing(void)
{
    static const struct bulk_caller user = {1001, 1001, .largest_file = UINT64_MAX};
    struct sim_node *node = mounted(0);
    struct fs_ref private, secret;

    CHECK(!try_change(node, entry_to_make("private", S_IFDIR | 0700, "")));
    CHECK(!try_change(node, entry_to_make("private/file", S_IFREG | 0644, "secret")));
    CHECK(!try_change(node, entry_to_make("public", S_IFREG | 0644, "")));
    CHECK(!sim_lookup(node, fs_root(node->fs), "private", &private));
    CHECK(!sim_lookup(node, private, "file", &secret));
    for (unsigned depth = 1; depth <= 2; depth++) {
        struct bulk_batch batch = begin_walk(node, BULK_LEAST_WALK_BYTES + BLOCK_BYTES, 0);
        struct census census = {.depth = (int)depth - 1};

        batch.caller = &user;
        cursor->depth = depth;
        stpcpy(cursor->path, depth == 1 ? "public" : "private/file");
        cursor->positions[1] =
            (struct bulk_position){private.ino, .generation = private.generation};
        cursor->positions[depth] =
            (struct bulk_position){secret.ino, 0, 6, secret.generation, true};
        finish_walk(&batch, &census);
        CHECK(census.errors == depth && !census.bytes);
    }
    sim_cluster_finish(node->cluster);
}

/* ---- Changes */

static void malformed_changes_are_refused(void)
{
    static const char *const paths[] = {"", "/a", "a/", "a//b", ".", "..", "a/../b", "a/./b"};
    struct sim_node *node = mounted(0);
    char path[2 * BULK_MAX_DEPTH + 2] = "a", name[MAX_NAME_BYTES + 2] = {0};

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        CHECK_EQUAL(try_change(node, entry_to_make(paths[i], S_IFREG, "")), -EINVAL);
        CHECK_EQUAL(try_change(node, entry_to_link("link", paths[i])), -EINVAL);
    }
    memset(name, 'n', MAX_NAME_BYTES + 1);
    CHECK_EQUAL(try_change(node, entry_to_make(name, S_IFREG, "")), -EINVAL);
    CHECK_EQUAL(try_change(node, entry_to_make("a", S_IFDIR, "data")), -EINVAL);
    for (size_t depth = 1; depth <= BULK_MAX_DEPTH; stpcpy(path + 2 * depth++ - 1, "/a"))
        CHECK(!try_change(node, entry_to_make(path, S_IFDIR, "")));
    CHECK_EQUAL(try_change(node, entry_to_make(path, S_IFDIR, "")), -EINVAL);

    /* The changes before a truncated one are made. */
    struct bulk_batch batch = files_batch(node, 0, 2, 100);
    batch.bytes--;
    CHECK_EQUAL(sim_transact(node, batch_changes, &batch), -EINVAL);
    CHECK(batch.done_bytes == (batch.bytes + 1) / 2 && !batch.begun);
    CHECK_EQUAL(sim_list(node, fs_root(node->fs), NULL, NULL), 2);
    sim_cluster_finish(node->cluster);
}

static void a_full_volume_leaves_one_file_begun(void)
{
    struct sim_node *node = mounted(256 * MIB);
    struct bulk_batch batch;
    uint64_t files = 0;
    int err;

    do {
        batch = files_batch(node, files++, 1, 900 * KIB);
        err = sim_transact(node, batch_changes, &batch);
    } while (!err);
    CHECK(err == -ENOSPC && batch.begun && !batch.done_bytes);
    CHECK_EQUAL(sim_list(node, fs_root(node->fs), NULL, NULL), files);
    sim_cluster_finish(node->cluster);
}

/* The longest that the loop goes without a turn is a few steps, so it is the steps that count. */
struct measured {
    struct bulk_batch batch;
    int (*run)(struct txn *txn, void *batch);
    uint64_t most_work, most_bytes;
};

static int run_measured(struct txn *txn, void *context)
{
    struct measured *measured = context;
    const struct bulk_batch *batch = &measured->batch;
    size_t done = batch->done_bytes, written = batch->write.written;
    int result = measured->run(txn, &measured->batch);

    CHECK(measured->run != batch_walks || !txn->bytes || txn->kind == TXN_PASSIVE);
    measured->most_work = MAX(measured->most_work, txn->work);
    measured->most_bytes =
        MAX(measured->most_bytes, measured->run == batch_walks     ? batch->done_bytes - done
                                  : batch->write.written > written ? batch->write.written - written
                                                                   : 0);
    return result;
}

static void check_steps(struct sim_node *node, struct bulk_batch batch,
                        int (*run)(struct txn *txn, void *batch))
{
    struct measured measured = {batch, .run = run};

    CHECK(!sim_transact(node, run_measured, &measured));
    CHECK(measured.most_work <= TXN_LARGE_WORK && measured.most_bytes <= 512 * KIB);
}

static void steps_are_short(void)
{
    struct sim_node *node = mounted(0);

    node->cluster->config.relatime = true;
    sim_extract(node, "tree", 100);
    sim_remount(node);
    check_steps(node, files_batch(node, 0, 1, 1000 * KIB), batch_changes);
    check_steps(node, files_batch(node, 1, 6000, 8), batch_changes);
    check_steps(node, begin_walk(node, BULK_MAX_BYTES, BULK_WITH_DATA), batch_walks);
    check_steps(node, begin_walk(node, BULK_MAX_BYTES, BULK_WITH_XATTRS), batch_walks);
    sim_cluster_finish(node->cluster);
}

UNIT_MAIN(TEST(a_walk_is_the_same_in_any_room), TEST(a_walk_keeps_the_disk_busy),
          TEST(a_walk_fetches_groups_ahead), TEST(deep_and_long_paths_are_declined),
          TEST(holes_and_large_xattrs_are_declined), TEST(a_walk_leaves_a_directory_that_has_moved),
          TEST(a_forged_cursor_shows_nothing), TEST(malformed_changes_are_refused),
          TEST(a_full_volume_leaves_one_file_begun), TEST(steps_are_short))
