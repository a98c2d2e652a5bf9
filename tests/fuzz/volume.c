#include "tests/fuzz/volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "format/superblock.h"
#include "tests/support/sim_backup.h"
#include "tests/support/unit.h"
#include "volume/recognise.h"

enum {
    MANY_FILES = 260, /* enough for an index */
    VISITED_IN_A_DIRECTORY = 16,
    MOST_VISITS = 48, /* damage can make the tree endless */
};

struct original *fuzz_original(bool crashed)
{
    static struct original original;

    if (!original.records) {
        specimen_make_with(&original.specimen, 1, 0, MANY_FILES);
        original.records = specimen_records(&original.specimen, &original.record_count);
        if (crashed)
            specimen_crash(&original.specimen);
    }
    return &original;
}

struct sim_cluster *fuzz_copy(const struct original *original)
{
    struct sim_cluster *copy = sim_cluster_create(&(struct sim_cluster_options){
        .seed = 2, .same_host = true, .base = original->specimen.disk});

    copy->config.cache_bytes = FS_MIN_CACHE_BYTES;
    copy->config.relatime = true;
    fuzz_silence();
    return copy;
}

void fuzz_record(struct input *input, struct sim_cluster *copy, const struct original *original,
                 const struct record_id *id)
{
    const struct geometry *geometry = &original->specimen.geometry;
    size_t size = record_size(geometry, id->magic), header = sizeof(struct record_header);
    struct sample sample;

    sim_disk_peek(copy->disk, id->address, sample.bytes, size);
    input_patch(input, sample.bytes + header, size - header);
    record_seal(geometry, sample.bytes, id->seed);
    sim_disk_poke(copy->disk, id->address, sample.bytes, size);
}

/* ---- Using it. Any call may fail, but each must end. */

static char buffer[MAX_XATTR_BYTES];

static void run(struct sim_node *node, struct call call)
{
    call_run(node, &call);
}

static void use_inode(struct sim_node *node, struct fs_ref ref)
{
    struct call list = {CALL_LISTXATTR, ref, .buffer = buffer, .size = sizeof(buffer)};
    char name[MAX_NAME_BYTES + 1] = "user.new";

    if (!call_run(node, &list) && list.size)
        snprintf(name, sizeof(name), "%.*s", MAX_NAME_BYTES, buffer);
    run(node, (struct call){CALL_GETXATTR, ref, .name.name = name, .buffer = buffer,
                            .size = sizeof(buffer)});
    run(node, (struct call){CALL_SETXATTR, ref, .name.name = name, .buffer = buffer, .size = 500});
    run(node, (struct call){CALL_READLINK, ref, .buffer = buffer});
    run(node, (struct call){CALL_READ, ref, .buffer = buffer, .read.length = sizeof(buffer)});
    run(node, (struct call){CALL_SEEK, ref, .flags = SEEK_DATA, .offset = 5000});
    run(node,
        (struct call){CALL_WRITE, ref, .write = {.offset = 9, .data = buffer, .length = 9000}});
    run(node, (struct call){CALL_WRITE, ref,
                            .write = {.data = buffer, .length = 99, .flags = FS_IO_APPEND}});
    run(node, (struct call){CALL_FALLOCATE, ref,
                            .fallocate = {FALLOC_FL_ZERO_RANGE, .offset = 100, .length = 20000}});
    run(node, (struct call){CALL_SETATTR, ref, .change = {FS_SET_SIZE | FS_SET_MODE, .size = 50}});
}

static void use_directory(struct sim_node *node, struct fs_ref dir, unsigned *visits)
{
    struct fs_dirent *entries = xresize(NULL, 2 * (size_t)MANY_FILES, sizeof(*entries));
    struct call list = {CALL_READDIR, dir,
                        .listing = {.cookie = FIRST_COOKIE - 1,
                                    .with_attrs = true,
                                    .entries = entries,
                                    .capacity = 2 * (size_t)MANY_FILES}};
    size_t count = call_run(node, &list) ? 0 : list.listing.count;
    struct fs_name moved = {fs_root(node->fs), "moved"};
    struct fs_ref ref;

    if (!sim_try_create(node, dir, "made", S_IFREG, &ref))
        sim_write(node, ref, 0, buffer, 5000);
    for (size_t i = 0;
         i < count && *visits<MOST_VISITS; i += count> VISITED_IN_A_DIRECTORY ? count / 2 - 1 : 1) {
        struct fs_name name = {dir, entries[i].name};
        ++*visits;
        if (sim_lookup(node, dir, name.name, &ref))
            continue;
        use_directory(node, ref, visits);
        use_inode(node, ref);
        run(node, (struct call){CALL_RENAME, .name = name, .new_name = moved});
        run(node, (struct call){CALL_UNLINK, .name = moved});
        run(node, (struct call){CALL_RMDIR, .name = moved});
    }
    sim_unlink(node, dir, "made");
    free(entries);
}

static void mount_and_use(struct sim_cluster *copy)
{
    struct sim_node *node = copy->nodes;
    struct disk_super *super = &copy->config.super;
    struct device device = {.name = "copy", .size = MIN_VOLUME_BYTES, .sector_size = 512};
    unsigned visits = 0;

    sim_disk_peek(copy->disk, 0, buffer, BLOCK_BYTES);
    if (super_explain(&device, (const void *)buffer))
        return;
    memcpy(super, buffer, sizeof(*super));
    if (sim_mount(node))
        return;
    use_directory(node, fs_root(node->fs), &visits);
    run(node, (struct call){.kind = CALL_STATFS});
    sim_unmount(node);
}

static void repair_and_check(struct sim_cluster *copy)
{
    struct sim_offline sim;
    struct fsck_result result;

    sim_offline_open(&sim, &copy->time, copy->disk);
    int err = fsck_run(&sim.offline, &(struct fsck_options){.repair = true}, &result);
    sim_offline_close(&sim);
    if (!err && !result.remaining)
        CHECK_EQUAL(sim_fsck(&copy->time, copy->disk), 0);
}

void fuzz_use(struct sim_cluster *copy, bool repair)
{
    if (repair)
        repair_and_check(copy);
    else
        mount_and_use(copy);
    sim_cluster_destroy(copy);
}

void fuzz_use_snapshot(struct sim_cluster *copy)
{
    struct sim_snapshot snapshot;
    unsigned visits = 0;

    if (!sim_snapshot_mount(&snapshot, copy->nodes, FS_MIN_CACHE_BYTES))
        use_directory(copy->nodes, fs_root(copy->nodes->fs), &visits);
    CHECK_EQUAL(sim_snapshot_end(&snapshot), 0);
    sim_cluster_destroy(copy);
}
