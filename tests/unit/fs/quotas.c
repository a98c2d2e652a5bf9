/* Limits on trees, users and groups. Every test ends with the checker, which verifies the counts.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "fs/admin/quota_count.h"
#include "fs/file/relocate.h"
#include "tests/support/random.h"
#include "tests/support/sim_backup.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/sim_quota.h"
#include "tests/support/unit.h"

#define BLOCKS(bytes) ((bytes) / BLOCK_BYTES)
#define QUOTAS (FEATURE_QUOTA | FEATURE_INODE_FLAGS)

enum {
    NODES = 3,
    ALICE = 1000,
    STAFF = 50,
};

static struct sim_cluster *cluster;
static struct sim_node *a, *b, *c;
static struct fs_ref root;

static void begin_with(struct sim_cluster_options options, unsigned mounted)
{
    options.nodes = NODES;
    cluster = sim_cluster_mounted(&options, mounted);
    a = cluster->nodes, b = a + 1, c = a + 2;
    root = fs_root(a->fs);
}

static void begin(void)
{
    begin_with((struct sim_cluster_options){.mkfs = {.slots = 4, .features = QUOTAS}}, NODES);
}

static struct fs_quota tree_quota(struct sim_node *node, uint32_t project)
{
    return sim_quota(node, QUOTA_PROJECT, project);
}

static int chown_to(struct sim_node *node, struct fs_ref ref, uid_t uid, gid_t gid)
{
    struct fs_change change = {.fields = FS_SET_UID | FS_SET_GID, .uid = uid, .gid = gid};
    return call_run(node, &(struct call){CALL_SETATTR, ref, .change = change});
}

static int move(struct sim_node *node, struct fs_ref from, const char *name, struct fs_ref to)
{
    return call_run(node,
                    &(struct call){CALL_RENAME, .name = {from, name}, .new_name = {to, name}});
}

static int link_to(struct sim_node *node, struct fs_ref file, struct fs_ref dir, const char *name)
{
    return call_run(node, &(struct call){CALL_LINK, file, .name = {dir, name}});
}

static struct fs_ref make_file(struct sim_node *node, struct fs_ref dir, const char *name,
                               uint64_t bytes)
{
    struct fs_ref file = sim_create(node, dir, name);

    CHECK_EQUAL(sim_fill(node, file, 0, bytes), 0);
    return file;
}

/* ---- What a tree really holds */

struct census {
    uint32_t project;
    uint64_t blocks, inodes;
};

static void count_inode(struct sim_node *node, struct fs_ref ref, struct census *census);

static void count_entry(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                        void *census)
{
    count_inode(node, (struct fs_ref){entry->ino, 0}, census);
}

static void count_inode(struct sim_node *node, struct fs_ref ref, struct census *census)
{
    struct call call = {.kind = CALL_GETATTR, .ref = ref};

    sim_sync(node, ref);
    CHECK_EQUAL(call_run(node, &call), 0);
    CHECK_EQUAL(call.attr.project, census->project);
    census->blocks += BLOCKS(call.attr.st.st_blocks * S_BLKSIZE);
    census->inodes++;
    if (S_ISDIR(call.attr.st.st_mode))
        sim_list(node, ref, count_entry, census);
}

/* Every inode of the tree has the project, and together they are what a report says. */
static void check_tree(struct sim_node *node, struct fs_ref top, uint32_t project)
{
    struct census census = {.project = project};

    count_inode(node, top, &census);
    struct fs_quota quota = tree_quota(node, project);
    CHECK(!quota.counting);
    CHECK_EQUAL(quota.used[QUOTA_BLOCKS], project ? census.blocks : 0);
    CHECK_EQUAL(quota.used[QUOTA_INODES], project ? census.inodes : 0);
}

/* ---- Reaching a limit */

/* All nodes append to a file each, at the same time, until each has been refused. */
static void fill_together(struct fs_ref dir, size_t length)
{
    static char data[FS_MAX_IO];
    struct fs_ref files[NODES];
    struct call calls[NODES];
    unsigned refused = 0;

    for (unsigned i = 0; i < NODES; i++) {
        files[i] = sim_create(a + i, dir, numbered(i).name);
        calls[i] = (struct call){.finished = true};
    }
    while (refused < NODES) {
        refused = 0;
        for (unsigned i = 0; i < NODES; i++) {
            refused += calls[i].finished && calls[i].result;
            if (!calls[i].finished || calls[i].result)
                continue;
            calls[i] =
                (struct call){CALL_WRITE, files[i],
                              .write = {.data = data, .length = length, .flags = FS_IO_APPEND}};
            call_start(a + i, &calls[i]);
        }
        CHECK(sim_time_step(&cluster->time, NEVER));
    }
    for (unsigned i = 0; i < NODES; i++)
        CHECK_EQUAL(calls[i].result, -EDQUOT);
}

static void check_reached(struct fs_quota quota)
{
    CHECK(quota.used[QUOTA_BLOCKS] >= quota.most[QUOTA_BLOCKS]);
    CHECK(100 * quota.used[QUOTA_BLOCKS] <= 101 * quota.most[QUOTA_BLOCKS]);
}

static void writers_on_all_nodes_stop_at_the_limit(void)
{
    static const struct {
        uint64_t limit, write;
    } cases[] = {{MIB, 1000}, {MIB, MIB}, {10 * MIB, 4 * KIB}, {40 * MIB, 128 * KIB}};

    begin();
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct fs_ref top = sim_mkdir(a, root, numbered(i).name);
        uint32_t project = sim_limit_tree(b, top, BLOCKS(cases[i].limit), 0);
        uint64_t requests = dlm_stats(fs_dlm(a->fs)).requests;
        fill_together(top, cases[i].write);
        CHECK(dlm_stats(fs_dlm(a->fs)).requests - requests < 200);
        check_reached(tree_quota(c, project));
        check_tree(a, top, project);
    }
    sim_cluster_finish(cluster);
}

static void scattered_writes_stop_there_too(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), file = sim_create(a, top, "file");
    uint32_t project = sim_limit_tree(a, top, 2000, 0);
    int err = 0;

    for (uint64_t index = 0; !err; index++)
        err = sim_fill(a, file, index * 7919 % 10007 * 2 * BLOCK_BYTES, BLOCK_BYTES);
    CHECK_EQUAL(err, -EDQUOT);
    check_reached(tree_quota(b, project));
    sim_cluster_finish(cluster);
}

static void the_allowances_of_idle_dead_and_parked_nodes_get_used(void)
{
    for (unsigned fate = 0; fate < 3; fate++) {
        begin();
        struct fs_ref top = sim_mkdir(a, root, "top");
        uint32_t project = sim_limit_tree(a, top, BLOCKS(8 * MIB), 0);
        struct fs_ref file = sim_create(a, top, "file");
        sim_sync(b, make_file(b, top, "synced", MIB));
        make_file(b, top, "dirty", 100 * KIB);
        if (fate == 1)
            sim_kill(b);
        if (fate == 2)
            fs_park(b->fs);
        CHECK_EQUAL(sim_fill(a, file, 0, 8 * MIB), -EDQUOT);
        check_reached(tree_quota(a, project));
        check_tree(c, top, project);
        if (fate == 2) {
            CHECK(b->parked);
            sim_prepare_successor(b);
            CHECK_EQUAL(sim_mount(b), 0);
            CHECK_EQUAL(sim_fill(b, file, 8 * MIB, 1), -EDQUOT);
        }
        sim_cluster_finish(cluster);
    }
}

static void inodes_run_out_exactly(void)
{
    unsigned made = 0;
    struct fs_ref ref;

    begin();
    struct fs_ref top = sim_mkdir(a, root, "top");
    sim_limit_tree(a, top, 0, 100);
    while (!sim_try_create(a + made % NODES, top, numbered(made).name, S_IFREG, &ref))
        made++;
    CHECK_EQUAL(made, 99);
    CHECK_EQUAL(sim_try_create(c, top, "more", S_IFDIR, &ref), -EDQUOT);
    CHECK_EQUAL(sim_unlink(b, top, numbered(0).name), 0);
    sim_mkdir(c, top, "more");
    sim_cluster_finish(cluster);
}

static void a_lowered_limit_holds_until_enough_is_freed(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), file = make_file(a, top, "file", 4 * MIB), ref;
    sim_limit_tree(a, top, BLOCKS(100 * MIB), 0);
    sim_limit_tree(b, top, BLOCKS(2 * MIB), FS_QUOTA_UNCHANGED);
    CHECK_EQUAL(sim_fill(c, file, 0, MIB), 0);
    sim_truncate(c, file, 3 * MIB);
    CHECK_EQUAL(sim_fill(c, file, 3 * MIB, 1), -EDQUOT);
    CHECK_EQUAL(sim_try_create(c, top, "more", S_IFREG, &ref), -EDQUOT);
    sim_truncate(c, file, MIB);
    CHECK_EQUAL(sim_fill(a, file, MIB, MIB), 0);
    CHECK_EQUAL(sim_fill(a, file, 2 * MIB, 1), -EDQUOT);
    sim_limit_tree(b, top, 0, 0);
    CHECK_EQUAL(sim_fill(a, file, 2 * MIB, 8 * MIB), 0);
    sim_cluster_finish(cluster);
}

static void preallocated_space_counts_and_stays_writable(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), file = sim_create(a, top, "file");
    uint32_t project = sim_limit_tree(a, top, BLOCKS(4 * MIB), 0);
    CHECK_EQUAL(call_run(b, &(struct call){CALL_FALLOCATE, file, .fallocate.length = GIB}),
                -EDQUOT);
    check_reached(tree_quota(a, project));
    CHECK_EQUAL(sim_fill(c, file, 0, 4 * MIB), 0);
    CHECK_EQUAL(sim_fill(c, file, 4 * MIB, 1), -EDQUOT);
    sim_cluster_finish(cluster);
}

static void a_deleted_file_counts_while_it_is_open(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), next = sim_create(a, top, "next");
    sim_limit_tree(a, top, BLOCKS(2 * MIB), 0);
    struct fs_ref file = make_file(b, top, "file", 2 * MIB);
    sim_open(b, file);
    CHECK_EQUAL(sim_unlink(c, top, "file"), 0);
    CHECK_EQUAL(sim_fill(a, next, 0, 1), -EDQUOT);

    uint64_t refused_at = cluster->time.now;
    CHECK_EQUAL(sim_fill(a, next, 0, 1), -EDQUOT);
    CHECK(cluster->time.now - refused_at < SECOND); /* it is waited for only once */
    sim_close(b, file);
    sim_free_blocks(a);
    CHECK_EQUAL(sim_fill(a, next, 0, 2 * MIB), 0);

    /* What another node has just deleted is waited for. */
    CHECK_EQUAL(sim_unlink(c, top, "next"), 0);
    make_file(a, top, "last", 2 * MIB);
    sim_cluster_finish(cluster);
}

/* A tree with a deleted file that stays open, as a database's temporary files do. */
static struct fs_ref tree_with_lasting_orphan(uint64_t limit, struct fs_ref *orphan)
{
    struct fs_ref top = sim_mkdir(a, root, "top");

    sim_limit_tree(a, top, BLOCKS(limit), 0);
    *orphan = sim_create(a, top, "temporary");
    sim_open(a, *orphan);
    CHECK_EQUAL(sim_unlink(a, top, "temporary"), 0);
    return top;
}

static void sparse_writes_that_fit_wait_for_no_deleted_file(void)
{
    struct fs_ref orphan;

    begin();
    struct fs_ref image = sim_create(a, tree_with_lasting_orphan(MIB, &orphan), "image");
    sim_truncate(a, image, GIB);
    uint64_t start = cluster->time.now;
    for (uint64_t index = 40; index; index -= 2)
        CHECK_EQUAL(sim_fill(a, image, index * BLOCK_BYTES, BLOCK_BYTES), 0);
    CHECK(cluster->time.now - start < SECOND);
    sim_close(a, orphan);
    sim_cluster_finish(cluster);
}

static void copying_into_a_full_tree_waits_for_a_deleted_file_once(void)
{
    struct fs_ref orphan;

    begin();
    struct fs_ref top = tree_with_lasting_orphan(MIB, &orphan);
    CHECK_EQUAL(sim_fill(a, sim_create(a, top, "filler"), 0, 2 * MIB), -EDQUOT);
    uint64_t start = cluster->time.now;
    for (unsigned i = 0; i < 5; i++)
        CHECK_EQUAL(sim_fill(a, sim_create(a, top, numbered(i).name), 0, 8 * KIB), -EDQUOT);
    CHECK(cluster->time.now - start < SECOND);
    sim_close(a, orphan);
    sim_cluster_finish(cluster);
}

static int create_detached(struct call *call, struct txn *txn)
{
    return fs_create_unnamed(txn, call->ref, &(struct fs_new){.mode = S_IFDIR}, &call->attr);
}

/* Its files keep their links until it is dismantled. */
static void what_a_failed_clone_leaves_is_waited_for(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), next = sim_create(a, top, "next");
    struct call call = {.kind = CALL_CREATE, .ref = top, .instead = create_detached};
    sim_limit_tree(a, top, BLOCKS(MIB), 0);
    CHECK_EQUAL(call_run(a, &call), 0);
    sim_open(a, ref_of(&call.attr));
    make_file(a, ref_of(&call.attr), "file", MIB);
    sim_close(a, ref_of(&call.attr));
    CHECK_EQUAL(sim_fill(a, next, 0, MIB), 0);
    sim_cluster_finish(cluster);
}

static int relocate_block(struct call *call, struct txn *txn)
{
    struct inode inode;

    TRY(inode_get_file(txn, call->ref, LOCK_EXCLUSIVE, &inode));
    return file_relocate(&inode, call->offset, call->offset + 1, 0);
}

static int refuse_data(void *context, const struct io *io)
{
    return io->type == IO_WRITE && io->purpose == IO_DATA ? -EIO : 0;
}

/* With some number of extents, only the revert adds a tree node. It is the first thing that the
 * node charges to the file's owner. */
static void a_failed_relocation_is_reverted_on_a_node_new_to_the_owner(void)
{
    begin();
    sim_limit(a, QUOTA_USER, ALICE, BLOCKS(GIB), 0);
    for (unsigned extents = 0; extents < 48; extents++) {
        struct fs_ref file = make_file(a, root, numbered(extents).name, 3 * BLOCK_BYTES);
        for (uint64_t i = 0; i < extents; i++)
            CHECK_EQUAL(sim_fill(a, file, (4 + 2 * i) * BLOCK_BYTES, BLOCK_BYTES), 0);
        CHECK_EQUAL(chown_to(a, file, extents + 1, 0), 0);
        for (uint64_t index = 0; index < 2; index++) {
            struct call call = {CALL_WRITE, file, .offset = index, .instead = relocate_block};
            b->port->fault = index ? refuse_data : NULL;
            CHECK_EQUAL(call_run(b, &call), 0);
            sim_sync(b, file);
        }
        b->port->fault = NULL;
    }
    sim_cluster_finish(cluster);
}

/* ---- Owners */

static void a_change_of_owner_moves_the_charge(void)
{
    begin();
    struct fs_ref old = make_file(a, root, "old", MIB), gone = make_file(b, root, "gone", MIB);
    CHECK_EQUAL(chown_to(a, old, ALICE, STAFF), 0);
    CHECK_EQUAL(chown_to(b, gone, ALICE, 0), 0);
    sim_open(b, gone);
    CHECK_EQUAL(sim_unlink(b, root, "gone"), 0);
    sim_limit(c, QUOTA_USER, ALICE, BLOCKS(3 * MIB), 0);
    sim_limit(c, QUOTA_GROUP, STAFF, 0, 2);
    CHECK_EQUAL(sim_quota(a, QUOTA_USER, ALICE).used[QUOTA_BLOCKS], BLOCKS(2 * MIB));

    struct fs_ref dirty = make_file(a, root, "dirty", MIB + 1);
    CHECK_EQUAL(chown_to(a, dirty, ALICE, 0), -EDQUOT);
    sim_truncate(a, dirty, 0);
    CHECK_EQUAL(sim_fill(a, dirty, 0, MIB), 0);
    CHECK_EQUAL(chown_to(a, dirty, ALICE, STAFF), 0);
    CHECK_EQUAL(sim_fill(a, old, MIB, 1), -EDQUOT);
    CHECK_EQUAL(chown_to(b, sim_create(b, root, "third"), 0, STAFF), -EDQUOT);
    CHECK_EQUAL(chown_to(c, old, 0, 0), 0);
    CHECK_EQUAL(sim_quota(b, QUOTA_USER, ALICE).used[QUOTA_BLOCKS], BLOCKS(2 * MIB));
    CHECK_EQUAL(sim_quota(b, QUOTA_GROUP, STAFF).used[QUOTA_INODES], 1);
    sim_close(b, gone);
    sim_cluster_finish(cluster);
}

static void more_owners_than_a_root_holds_are_counted(void)
{
    begin();
    sim_limit(a, QUOTA_USER, 499, 1, 0);
    for (unsigned owner = 0; owner < 500; owner++) {
        struct fs_ref file = make_file(b, root, numbered(owner).name, BLOCK_BYTES);
        CHECK_EQUAL(chown_to(b, file, owner, owner), 0);
        CHECK_EQUAL(sim_fill(b, file, BLOCK_BYTES, BLOCK_BYTES), owner == 499 ? -EDQUOT : 0);
    }
    struct sim_request scrub = {0};
    sim_start_scrub(c, &scrub);
    CHECK(!sim_await(c, &scrub) && !scrub.scrubbing.damaged);
    sim_empty(a, root);
    sim_cluster_finish(cluster);
}

static void a_full_volume_lets_another_node_delete_the_files_of_many_owners(void)
{
    begin();
    sim_limit(a, QUOTA_USER, 899, 1, 0);
    struct fs_ref dir = sim_mkdir(a, root, "dir"), filler = sim_create(a, root, "filler");
    for (unsigned owner = 0; owner < 900; owner++)
        CHECK_EQUAL(chown_to(a, sim_create(a, dir, numbered(owner).name), owner, owner), 0);
    CHECK_EQUAL(call_run(a, &(struct call){CALL_FALLOCATE, filler, .fallocate.length = GIB}),
                -ENOSPC);
    sim_empty(b, dir);
    sim_free_blocks(b);
    CHECK_EQUAL(sim_quota(c, QUOTA_USER, 899).used[QUOTA_INODES], 0);
    sim_cluster_finish(cluster);
}

/* The second node has no item for these owners, and soon no block to put one in. */
static void on_a_full_volume_a_write_gets_as_far_as_the_blocks_of_its_file(void)
{
    static const char data[2 * BLOCK_BYTES];
    struct fs_ref files[900];

    begin();
    sim_limit(a, QUOTA_USER, ALICE, 1, 0);
    struct fs_ref filler = sim_create(a, root, "filler");
    for (unsigned owner = 0; owner < ARRAY_SIZE(files); owner++) {
        files[owner] = make_file(a, root, numbered(owner).name, BLOCK_BYTES);
        sim_sync(a, files[owner]);
        CHECK_EQUAL(chown_to(a, files[owner], owner, owner), 0);
    }
    CHECK_EQUAL(call_run(a, &(struct call){CALL_FALLOCATE, filler, .fallocate.length = GIB}),
                -ENOSPC);
    for (unsigned owner = 0; owner < ARRAY_SIZE(files); owner++) {
        struct call call = {CALL_WRITE, files[owner],
                            .write = {.data = data, .length = sizeof(data)}};
        int err = call_run(b, &call);
        CHECK(!err || err == -ENOSPC);
        CHECK(call.write.written >= BLOCK_BYTES);
    }
    sim_cluster_finish(cluster);
}

/* The first node frees a block after the second has passed the limit, which leaves no room. */
static void check_overdraft(void (*grow_tree)(struct fs_ref top, struct fs_ref preallocated))
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), file = make_file(a, top, "file", BLOCK_BYTES);
    struct fs_ref preallocated = sim_create(a, top, "preallocated");
    CHECK_EQUAL(call_run(a, &(struct call){CALL_FALLOCATE, preallocated, .fallocate.length = MIB}),
                0);
    sim_sync(a, file);
    uint64_t most = BLOCKS(MIB) + 1;
    uint32_t project = sim_limit_tree(a, top, most, 0);
    while (tree_quota(c, project).used[QUOTA_BLOCKS] <= most)
        grow_tree(top, preallocated);
    sim_truncate(a, file, 0);
    CHECK_EQUAL(sim_fill(a, file, 0, BLOCK_BYTES), -EDQUOT);
    sim_cluster_finish(cluster);
}

static void add_a_name(struct fs_ref top, struct fs_ref preallocated)
{
    static unsigned count;
    sim_create(b, top, numbered(count++).name);
}

static void split_an_extent(struct fs_ref top, struct fs_ref preallocated)
{
    static uint64_t index;

    index += 2;
    CHECK_EQUAL(sim_fill(b, preallocated, index * BLOCK_BYTES, BLOCK_BYTES), 0);
    sim_sync(b, preallocated);
}

static void a_directory_that_passes_the_limit_leaves_no_node_an_allowance(void)
{
    check_overdraft(add_a_name);
}

static void write_back_that_passes_the_limit_leaves_no_node_an_allowance(void)
{
    check_overdraft(split_an_extent);
}

/* ---- Trees */

static void files_pass_between_trees_and_directories_do_not(void)
{
    begin();
    struct fs_ref one = sim_mkdir(a, root, "one"), two = sim_mkdir(a, root, "two");
    struct fs_ref dir = sim_mkdir(a, one, "dir");
    uint32_t first = sim_limit_tree(a, one, BLOCKS(4 * MIB), 0);
    uint32_t second = sim_limit_tree(a, two, BLOCKS(MIB), 0);
    struct fs_ref small = make_file(b, one, "small", MIB);
    make_file(b, one, "large", 2 * MIB);

    CHECK_EQUAL(move(b, one, "large", two), -EDQUOT);
    CHECK_EQUAL(move(b, one, "dir", two), -EXDEV);
    CHECK_EQUAL(move(b, one, "dir", root), -EXDEV);
    CHECK_EQUAL(link_to(b, small, two, "link"), -EXDEV);
    CHECK_EQUAL(link_to(b, small, root, "link"), -EXDEV);
    CHECK_EQUAL(link_to(b, sim_create(b, root, "outside"), two, "link"), -EXDEV);
    CHECK_EQUAL(link_to(b, small, dir, "link"), 0);
    CHECK_EQUAL(move(b, one, "small", two), -EXDEV);
    CHECK_EQUAL(sim_unlink(b, dir, "link"), 0);
    CHECK_EQUAL(move(b, one, "small", two), 0);
    CHECK_EQUAL(move(c, one, "large", root), 0);
    check_tree(c, one, first);
    check_tree(c, two, second);
    CHECK_EQUAL(sim_set_flags(a, two, 0, second), -EBUSY);
    sim_cluster_finish(cluster);
}

static void a_file_stays_in_its_tree_when_an_older_name_outside_moves(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), other = sim_mkdir(a, root, "other");
    CHECK_EQUAL(link_to(a, make_file(a, root, "file", MIB), top, "link"), 0);
    uint32_t project = sim_limit_tree(a, top, BLOCKS(MIB), 0);
    CHECK_EQUAL(move(b, root, "file", other), 0);
    check_tree(c, top, project);
    sim_cluster_finish(cluster);
}

static void removing_the_top_frees_a_file_with_a_name_outside(void)
{
    begin();
    struct fs_ref top = sim_mkdir(a, root, "top"), file = make_file(a, root, "file", MIB);
    CHECK_EQUAL(link_to(a, file, top, "link"), 0);
    sim_limit_tree(a, top, BLOCKS(MIB), 0);
    CHECK_EQUAL(sim_unlink(b, top, "link"), 0);
    CHECK_EQUAL(call_run(b, &(struct call){CALL_RMDIR, .name = {root, "top"}}), 0);
    sim_free_blocks(b);
    CHECK_EQUAL(sim_fill(c, file, MIB, MIB), 0);
    CHECK_EQUAL(link_to(a, file, root, "link"), 0);
    sim_cluster_finish(cluster);
}

static int statfs_at(struct call *call, struct txn *txn)
{
    return fs_statfs_at(txn, call->ref, &call->offset, &call->space);
}

static struct statvfs space_at(struct sim_node *node, struct fs_ref ref)
{
    struct call call = {.kind = CALL_STATFS, .ref = ref, .instead = statfs_at};

    CHECK_EQUAL(call_run(node, &call), 0);
    return call.space;
}

static void an_inner_tree_counts_towards_those_around_it(void)
{
    begin();
    struct fs_ref outer = sim_mkdir(a, root, "outer"), inner = sim_mkdir(a, outer, "inner");
    struct fs_ref middle = sim_mkdir(a, outer, "middle"), sub = sim_mkdir(a, inner, "sub");
    make_file(a, sub, "file", MIB);
    uint32_t inner_project = sim_limit_tree(b, inner, BLOCKS(8 * MIB), 0);
    uint32_t outer_project = sim_limit_tree(c, outer, BLOCKS(4 * MIB), 0);
    CHECK_EQUAL(tree_quota(b, outer_project).used[QUOTA_BLOCKS], BLOCKS(MIB));

    CHECK_EQUAL(move(a, outer, "inner", root), -EXDEV);
    CHECK_EQUAL(move(a, outer, "inner", middle), 0);
    CHECK(!strcmp(tree_quota(b, inner_project).path, "/outer/middle/inner"));
    uint32_t middle_project = sim_limit_tree(b, middle, BLOCKS(6 * MIB), 0);
    make_file(c, outer, "file", MIB);
    CHECK_EQUAL(space_at(b, sub).f_blocks, BLOCKS(8 * MIB));
    CHECK_EQUAL(space_at(b, sub).f_bavail, BLOCKS(2 * MIB));
    fill_together(sub, 64 * KIB);
    check_reached(tree_quota(a, outer_project));
    check_tree(a, inner, inner_project);
    CHECK_EQUAL(tree_quota(a, middle_project).used[QUOTA_BLOCKS], BLOCKS(3 * MIB));

    sim_limit_tree(a, middle, 0, 0);
    CHECK_EQUAL(sim_fill(b, sim_create(b, sub, "more"), 0, 1), -EDQUOT);
    sim_limit_tree(b, inner, 0, 0);
    check_tree(a, outer, outer_project);
    sim_limit_tree(c, outer, 0, 0);
    check_tree(a, outer, 0);

    uint32_t project = sim_limit_tree(a, root, BLOCKS(8 * MIB), 0);
    check_tree(b, root, project);
    CHECK(!strcmp(tree_quota(b, project).path, "/"));
    sim_cluster_finish(cluster);
}

/* ---- Counting what is there */

enum {
    DIRECTORIES = 60,
    FILES = 600,
};

/* Where everything is. Item i has the name numbered(i), and the first is the top. */
struct forest {
    struct fs_ref refs[DIRECTORIES + FILES];
    unsigned parents[DIRECTORIES + FILES];
};

static void plant(struct forest *forest)
{
    forest->refs[0] = sim_mkdir(a, root, "top");
    for (unsigned i = 1; i < DIRECTORIES + FILES; i++) {
        struct sim_node *node = i < DIRECTORIES + FILES / 2 ? a : b;
        forest->parents[i] = random_below(&cluster->time.random, MIN(i, DIRECTORIES));
        struct fs_ref parent = forest->refs[forest->parents[i]];
        forest->refs[i] = i < DIRECTORIES ? sim_mkdir(node, parent, numbered(i).name)
                                          : make_file(node, parent, numbered(i).name, 8 * KIB);
    }
}

/* Within one tree, no move, link or write may fail, however far the count has got. */
static void stir(struct sim_node *node, struct forest *forest)
{
    struct random *random = &cluster->time.random;
    unsigned i = 1 + random_below(random, random_one_in(random, 2) ? DIRECTORIES : FILES);
    unsigned to = random_below(random, DIRECTORIES);
    int err = move(node, forest->refs[forest->parents[i]], numbered(i).name, forest->refs[to]);

    CHECK(!err || (err == -EINVAL && i < DIRECTORIES));
    if (!err)
        forest->parents[i] = to;
    if (i >= DIRECTORIES) {
        struct fs_ref dir = forest->refs[random_below(random, DIRECTORIES)];
        CHECK_EQUAL(link_to(node, forest->refs[i], dir, "link"), 0);
        CHECK_EQUAL(sim_fill(node, forest->refs[i], random_below(random, MIB), 8 * KIB), 0);
        CHECK_EQUAL(sim_unlink(node, dir, "link"), 0);
    }
}

static uint32_t change_while_stirring(struct forest *forest, uint64_t blocks)
{
    struct sim_quota_change request = {
        .change = {.kind = QUOTA_PROJECT, .top = forest->refs[0], .most = {blocks, 0}}};
    unsigned moves = 0;

    sim_start_quota_change(c, &request);
    for (; !request.finished; moves++)
        stir(moves % 8 < 4 ? a : b, forest);
    CHECK_EQUAL(request.result, 0);
    CHECK(moves > 5);
    return request.change.number;
}

static void a_tree_is_counted_while_its_files_move(void)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        struct forest forest;
        begin_with((struct sim_cluster_options){.seed = unit_seed() + seed, .mkfs.slots = 3},
                   NODES);
        plant(&forest);
        CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.enable = FEATURE_QUOTA}), 0);
        check_tree(a, forest.refs[0], change_while_stirring(&forest, BLOCKS(GIB)));
        change_while_stirring(&forest, 0);
        sim_free_blocks(a);
        check_tree(b, forest.refs[0], 0);
        sim_cluster_finish(cluster);
    }
}

static uint32_t project_of(struct sim_node *node, struct fs_ref ref)
{
    struct call call = {.kind = CALL_GETATTR, .ref = ref};

    CHECK_EQUAL(call_run(node, &call), 0);
    return call.attr.project;
}

enum ending {
    NODE_DIES,
    POWER_FAILS,
    NODE_UNMOUNTS,
    ENDINGS,
};

/* Ends the mount that counts, once a part of the count is durable. Another has to do the rest. */
static void interrupt_count(struct fs_quota_change change, enum ending ending)
{
    struct sim_quota_change request = {.change = change};

    c->fs->config.commit_interval = MICROSECOND;
    sim_remount(a);
    sim_remount(b);
    sim_start_quota_change(c, &request);
    while (!c->fs->quota_counter->inodes)
        CHECK(sim_time_step(&cluster->time, NEVER));
    for (uint64_t commits = fs_stats(c->fs).commits; fs_stats(c->fs).commits < commits + 2;)
        CHECK(sim_time_step(&cluster->time, NEVER));
    if (ending == NODE_UNMOUNTS)
        CHECK_EQUAL(sim_unmount(c), 0);
    else if (ending == NODE_DIES)
        sim_kill(c);
    else
        sim_power_cut(cluster);
    CHECK(request.finished && request.result);
    if (ending == POWER_FAILS) {
        CHECK_EQUAL(sim_fsck(&cluster->time, cluster->disk), 0);
        CHECK_EQUAL(sim_mount(a), 0);
    }
    for (unsigned tries = 0; sim_quota(a, change.kind, request.change.number).counting; tries++) {
        CHECK(tries < 100);
        sim_free_blocks(a);
    }
    CHECK(a->fs->quota_counter->inodes || (b->fs && b->fs->quota_counter->inodes));
}

static void a_count_that_is_cut_short_is_finished_by_another_mount(void)
{
    for (enum ending ending = 0; ending < ENDINGS; ending++) {
        struct forest forest;
        begin();
        plant(&forest);
        interrupt_count((struct fs_quota_change){.kind = QUOTA_PROJECT,
                                                 .top = forest.refs[0],
                                                 .most = {BLOCKS(GIB), 0}},
                        ending);
        CHECK(project_of(a, forest.refs[0]));
        check_tree(a, forest.refs[0], project_of(a, forest.refs[0]));
        sim_cluster_finish(cluster);

        begin();
        plant(&forest);
        interrupt_count((struct fs_quota_change){.kind = QUOTA_USER, .most = {BLOCKS(GIB), 0}},
                        ending);
        CHECK_EQUAL(sim_quota(a, QUOTA_USER, 0).used[QUOTA_INODES], 1 + DIRECTORIES + FILES);
        sim_cluster_finish(cluster);
    }
}

/* ---- The cluster */

static int try_limit(struct fs_ref top)
{
    struct sim_quota_change request = {
        .change = {.kind = QUOTA_PROJECT, .top = top, .most = {BLOCKS(8 * MIB)}}};

    sim_start_quota_change(b, &request);
    CHECK(sim_time_await(&cluster->time, &request.finished, 60 * SECOND));
    return request.result;
}

static void trees_nest_32_deep_in_whatever_order_they_are_limited(void)
{
    static const unsigned strides[] = {1, 32, 5}; /* inwards, outwards, and to and fro */
    struct fs_ref dirs[33];

    for (size_t i = 0; i < ARRAY_SIZE(strides); i++) {
        begin();
        for (unsigned depth = 0; depth < 33; depth++)
            dirs[depth] = sim_mkdir(a, depth ? dirs[depth - 1] : root, "d");
        for (unsigned count = 1; count <= 33; count++)
            CHECK_EQUAL(try_limit(dirs[(count - 1) * strides[i] % 33]), count <= 32 ? 0 : -EMLINK);
        make_file(a, dirs[32], "file", MIB);

        struct fs_ref beside = sim_mkdir(a, root, "beside");
        make_file(a, beside, "file", MIB);
        CHECK_EQUAL(try_limit(beside), 0);
        sim_cluster_finish(cluster);
    }
}

static void a_slot_that_is_added_later_keeps_to_the_limits(void)
{
    begin_with((struct sim_cluster_options){.mkfs = {.slots = 2, .features = QUOTAS}}, 2);
    struct fs_ref top = sim_mkdir(a, root, "top");
    uint32_t project = sim_limit_tree(a, top, BLOCKS(MIB), 0);
    CHECK_EQUAL(sim_tune(b, (struct fs_tuning){.slots = 3}), 0);
    CHECK_EQUAL(sim_mount(c), 0);
    CHECK_EQUAL(sim_fill(c, sim_create(c, top, "file"), 0, 2 * MIB), -EDQUOT);
    check_reached(tree_quota(c, project));
    sim_cluster_finish(cluster);
}

static bool give_up(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    return false;
}

static void a_change_that_is_given_up_during_a_freeze_is_not_made(void)
{
    struct sim_quota_change request = {
        .change = {.request.go_on = give_up, .kind = QUOTA_USER, .number = ALICE, .most = {1, 1}}};
    uint64_t freeze = 0;

    begin();
    CHECK_EQUAL(sim_freeze(b, 60 * SECOND, &freeze), 0);
    sim_start_quota_change(a, &request);
    CHECK(sim_time_await(&cluster->time, &request.finished, 10 * SECOND));
    CHECK_EQUAL(request.result, -ECANCELED);
    CHECK_EQUAL(sim_thaw(b, freeze), 0);
    CHECK_EQUAL(sim_quota(c, QUOTA_USER, ALICE).most[QUOTA_BLOCKS], 0);
    sim_cluster_finish(cluster);
}

static uint64_t messages_for_extracting(bool limited)
{
    begin();
    if (limited) {
        sim_limit_tree(b, root, BLOCKS(200 * MIB), 100000);
        sim_limit(b, QUOTA_USER, 0, BLOCKS(200 * MIB), 0);
    }
    sim_remount(b);
    sim_remount(a);
    uint64_t before = dlm_stats(fs_dlm(a->fs)).messages_sent;
    sim_extract(a, "tree", 2000);
    uint64_t messages = dlm_stats(fs_dlm(a->fs)).messages_sent - before;
    sim_cluster_finish(cluster);
    return messages;
}

static void far_from_a_limit_no_more_messages_are_sent(void)
{
    CHECK_EQUAL(messages_for_extracting(true), messages_for_extracting(false));
}

static void the_most_slots_share_a_limit(void)
{
    begin_with(
        (struct sim_cluster_options){
            .disk_bytes = GIB,
            .mkfs = {.slots = MAX_SLOTS, .journal_bytes = MIN_JOURNAL_BYTES, .features = QUOTAS}},
        NODES);
    struct fs_ref top = sim_mkdir(a, root, "top");
    uint32_t project = sim_limit_tree(a, top, BLOCKS(4 * MIB), 0);
    fill_together(top, 64 * KIB);
    check_reached(tree_quota(b, project));
    sim_empty(a, root);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(writers_on_all_nodes_stop_at_the_limit), TEST(scattered_writes_stop_there_too),
          TEST(the_allowances_of_idle_dead_and_parked_nodes_get_used), TEST(inodes_run_out_exactly),
          TEST(a_lowered_limit_holds_until_enough_is_freed),
          TEST(preallocated_space_counts_and_stays_writable),
          TEST(a_deleted_file_counts_while_it_is_open), TEST(a_change_of_owner_moves_the_charge),
          TEST(sparse_writes_that_fit_wait_for_no_deleted_file),
          TEST(copying_into_a_full_tree_waits_for_a_deleted_file_once),
          TEST(what_a_failed_clone_leaves_is_waited_for),
          TEST(a_failed_relocation_is_reverted_on_a_node_new_to_the_owner),
          TEST(removing_the_top_frees_a_file_with_a_name_outside),
          TEST(a_full_volume_lets_another_node_delete_the_files_of_many_owners),
          TEST(on_a_full_volume_a_write_gets_as_far_as_the_blocks_of_its_file),
          TEST(a_directory_that_passes_the_limit_leaves_no_node_an_allowance),
          TEST(write_back_that_passes_the_limit_leaves_no_node_an_allowance),
          TEST(more_owners_than_a_root_holds_are_counted),
          TEST(files_pass_between_trees_and_directories_do_not),
          TEST(a_file_stays_in_its_tree_when_an_older_name_outside_moves),
          TEST(an_inner_tree_counts_towards_those_around_it),
          TEST(a_tree_is_counted_while_its_files_move),
          TEST(a_count_that_is_cut_short_is_finished_by_another_mount),
          TEST(a_slot_that_is_added_later_keeps_to_the_limits),
          TEST(a_change_that_is_given_up_during_a_freeze_is_not_made),
          TEST(far_from_a_limit_no_more_messages_are_sent), TEST(the_most_slots_share_a_limit),
          TEST(trees_nest_32_deep_in_whatever_order_they_are_limited))
