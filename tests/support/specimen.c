/* What the filesystem does to a specimen. */
#include "tests/support/specimen.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/superblock.h"
#include "tests/support/sim_quota.h"
#include "tests/support/unit.h"

enum {
    SPARSE_EXTENTS = 400,
    BLOB_BYTES = 3000,
    FORMER_OWNERS = 50,
};

static struct sim_node *mount(struct specimen *specimen)
{
    struct sim_cluster *cluster = specimen->cluster;

    sim_disk_peek(cluster->disk, 0, &cluster->config.super, sizeof(cluster->config.super));
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    return cluster->nodes;
}

static void run(struct sim_node *node, struct call call)
{
    CHECK_EQUAL(call_run(node, &call), 0);
}

/* One that holds its own name. */
static struct fs_ref make_tiny(struct sim_node *node, struct fs_ref dir, const char *name)
{
    struct fs_ref file = sim_create(node, dir, name);

    CHECK_EQUAL(sim_write(node, file, 0, name, strlen(name)), 0);
    return file;
}

static struct fs_ref make_spaced(struct sim_node *node, const char *name, unsigned runs,
                                 unsigned blocks)
{
    struct fs_ref file = sim_create(node, fs_root(node->fs), name);
    size_t length = blocks * BLOCK_BYTES;
    char *data = xalloc(length);

    for (unsigned i = 0; i < runs; i++) {
        random_fill(&node->cluster->time.random, data, length);
        CHECK_EQUAL(sim_write(node, file, 2 * length * i, data, length), 0);
    }
    free(data);
    return file;
}

static void make_clones(struct sim_node *node)
{
    struct fs_ref template = make_spaced(node, "template", 1, 4);

    sim_truncate(node, sim_share_file(node, template, "part"), 2 * BLOCK_BYTES);
    sim_truncate(node, sim_share_file(node, template, "clone"), 3 * BLOCK_BYTES);
}

static void make_special(struct sim_node *node, const char *name, mode_t type, const char *target)
{
    run(node, (struct call){CALL_CREATE, .name = {fs_root(node->fs), name},
                            .new = {.mode = type | 0644, .target = target}});
}

static void populate(struct sim_node *node, unsigned many_files)
{
    struct fs_ref root = fs_root(node->fs), dir = sim_mkdir(node, root, "dir");
    char text[BLOB_BYTES + 1] = "";

    memset(text, 'x', BLOB_BYTES);
    make_tiny(node, root, "tiny");
    sim_create(node, root, "empty");
    make_spaced(node, "plain", 1, 3);
    make_spaced(node, "other", 1, 3);
    make_spaced(node, "sparse", SPARSE_EXTENTS, 1);
    make_clones(node);
    make_special(node, "fifo", S_IFIFO, NULL);
    make_special(node, "link", S_IFLNK, "tiny");
    make_special(node, "long-link", S_IFLNK, text);
    run(node, (struct call){CALL_SETXATTR, sim_create(node, root, "attrs"), .name.name = "user.big",
                            .buffer = text, .size = BLOB_BYTES});
    run(node, (struct call){CALL_LINK, make_tiny(node, root, "hard"), .name = {dir, "hard"}});
    make_tiny(node, sim_mkdir(node, dir, "sub"), "file");
    make_spaced(node, "deleted", 1, 2);

    struct fs_ref many = sim_mkdir(node, root, "many");
    CHECK_EQUAL(sim_set_flags(node, many, INODE_PROJECT_INHERIT | INODE_NODUMP, 7), 0);
    for (unsigned i = 0; i < many_files; i++) {
        snprintf(text, sizeof(text), "%u", i);
        make_tiny(node, many, text);
    }
}

/* A file passes through more owners than the root of a quota tree holds. */
static void add_quotas(struct sim_node *node)
{
    struct fs_ref file, dir;

    CHECK_EQUAL(sim_lookup(node, fs_root(node->fs), "empty", &file), 0);
    CHECK_EQUAL(sim_lookup(node, fs_root(node->fs), "dir", &dir), 0);
    CHECK_EQUAL(sim_lookup(node, dir, "sub", &dir), 0);
    sim_limit(node, QUOTA_USER, SPECIMEN_USER, 0, 2);
    sim_limit_tree(node, dir, GIB / BLOCK_BYTES, 0);
    for (uid_t owner = SPECIMEN_USER + FORMER_OWNERS; owner >= SPECIMEN_USER; owner--)
        run(node, (struct call){CALL_SETATTR, file, .change = {FS_SET_UID, .uid = owner}});
}

void specimen_make_with(struct specimen *specimen, uint64_t seed, uint32_t inode_size,
                        unsigned many_files)
{
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){
        .seed = seed,
        .mkfs = {.slots = 2,
                 .inode_size = inode_size,
                 .local = true,
                 .features = FEATURE_INODE_FLAGS | FEATURE_REFLINK | FEATURE_QUOTA}});

    *specimen = (struct specimen){.cluster = cluster,
                                  .time = &cluster->time,
                                  .disk = cluster->disk,
                                  .super = cluster->config.super,
                                  .geometry = super_geometry(&cluster->config.super)};
    struct sim_node *node = mount(specimen);
    populate(node, many_files);
    add_quotas(node);
    sim_remount(node);
    specimen->deleted = specimen_lookup(specimen, "/deleted");
    CHECK_EQUAL(sim_unlink(node, fs_root(node->fs), "deleted"), 0);
    CHECK_EQUAL(sim_unmount(node), 0);
    specimen_losses(specimen);
}

void specimen_make(struct specimen *specimen, uint64_t seed, uint32_t inode_size)
{
    specimen_make_with(specimen, seed, inode_size, SPECIMEN_MANY);
}

void specimen_destroy(struct specimen *specimen)
{
    if (specimen->cluster)
        sim_cluster_destroy(specimen->cluster);
    free(specimen->digests);
    *specimen = (struct specimen){0};
}

void specimen_crash(struct specimen *specimen)
{
    struct sim_node *node = mount(specimen);
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), "new");

    sim_open(node, sim_create(node, dir, "open"));
    CHECK_EQUAL(sim_unlink(node, dir, "open"), 0);
    for (char name[] = "0"; name[0] < '3'; name[0]++)
        sim_sync(node, make_tiny(node, dir, name));
    sim_power_cut(specimen->cluster);
}

void specimen_fill(struct specimen *specimen)
{
    struct sim_node *node = mount(specimen);
    struct fs_ref file = sim_create(node, fs_root(node->fs), "filler");

    for (uint64_t offset = 0, length = 64 * MIB; length >= BLOCK_BYTES;) {
        int err = call_run(node, &(struct call){CALL_FALLOCATE, file,
                                                .fallocate = {.offset = offset, .length = length}});
        CHECK(!err || err == -ENOSPC);
        offset += err ? 0 : length;
        length /= err ? 2 : 1;
    }
    CHECK_EQUAL(sim_unmount(node), 0);
}

static void read_entry(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                       void *context)
{
    char buffer[4 * BLOCK_BYTES];
    struct fs_ref ref;

    CHECK_EQUAL(sim_lookup(node, dir, entry->name, &ref), 0);
    run(node, (struct call){CALL_LISTXATTR, ref, .buffer = buffer, .size = sizeof(buffer)});
    if (entry->type == DT_DIR)
        sim_list(node, ref, read_entry, NULL);
    else if (entry->type == DT_LNK)
        run(node, (struct call){CALL_READLINK, ref, .buffer = buffer});
    else if (entry->type == DT_REG)
        sim_read(node, ref, 0, buffer, sizeof(buffer));
}

void specimen_use_up(struct specimen *specimen)
{
    struct sim_node *node = mount(specimen);

    sim_list(node, fs_root(node->fs), read_entry, NULL);
    for (enum quota_kind kind = QUOTA_USER; kind < QUOTA_PROJECT; kind++) {
        struct fs_quota roots = sim_quota(node, kind, 0); /* which damage may have made */
        if (roots.most[QUOTA_BLOCKS] || roots.most[QUOTA_INODES])
            sim_limit(node, kind, 0, 0, 0);
    }
    CHECK_EQUAL(sim_set_flags(node, fs_root(node->fs), 0, 0), 0);
    make_spaced(node, "one more", 2, 2);
    sim_empty(node, fs_root(node->fs));
    CHECK_EQUAL(sim_unmount(node), 0);
    CHECK_EQUAL(sim_fsck(specimen->time, specimen->disk), 0);
}
