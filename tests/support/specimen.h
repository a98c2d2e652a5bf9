/* A simulated volume with one of everything in it, and the means to dissect and damage it. The
 * filesystem writes it. It is read here by code of its own, which shares nothing with the
 * checker's.
 *
 *   /tiny /empty /fifo       a file within its inode, an empty one, and a FIFO
 *   /plain /other            files of one extent
 *   /sparse                  a file with several leaves of extents
 *   /template /clone /part   files that share blocks, with two planes of counts
 *   /link /long-link         symlinks of one piece and of several
 *   /attrs                   a file with an attribute of several pieces
 *   /hard /dir/hard          two names of one file
 *   /dir/sub/file            small directories; the inner one has a quota
 *   /many/0 ... /many/1899   an indexed directory with a project, whose files fill several groups
 *
 * It has two slots. Slot 0 wrote it all, and deleted a file whose inode still verifies.
 */
#pragma once

#include "format/node.h"
#include "tests/support/sim_cluster.h"

enum {
    SPECIMEN_MANY = 1900,
    SPECIMEN_USER = 7, /* owns /empty, and may have two inodes */
};

struct specimen {
    struct sim_cluster *cluster; /* of one node */
    struct sim_time *time;
    struct sim_disk *disk;
    struct disk_super super;
    struct geometry geometry;

    uint64_t deleted;  /* that file's inode number */
    uint64_t *digests; /* of all but the directories, as they were made; in order */
    size_t digest_count;
};

void specimen_make(struct specimen *specimen, uint64_t seed, uint32_t inode_size);
void specimen_make_with(struct specimen *specimen, uint64_t seed, uint32_t inode_size,
                        unsigned many_files);
void specimen_destroy(struct specimen *specimen);

/* Mounts it, makes /new/0, /new/1 and /new/2 with a commit for each, and crashes with a deleted
 * file open. */
void specimen_crash(struct specimen *specimen);

/* Gives all the free space to /filler. */
void specimen_fill(struct specimen *specimen);

/* The filesystem must be able to read all of it, add to it and delete it, and leave it sound. */
void specimen_use_up(struct specimen *specimen);

/* How many of its files are no longer there, intact, under any name. The volume must be sound. */
size_t specimen_losses(struct specimen *specimen);

/* The inode number, or 0. */
uint64_t specimen_lookup(struct specimen *specimen, const char *path);

/* A record, taken out to be changed. */
struct sample {
    struct record_id id;
    union {
        char bytes[BLOCK_BYTES];
        struct disk_super super;
        struct disk_slot_entry entry;
        struct disk_journal journal;
        struct disk_slot_state state;
        struct disk_free_ring ring;
        struct disk_free_log log;
        struct disk_bitmap bitmap;
        struct disk_refcounts refcounts;
        struct disk_group group;
        struct disk_inode inode;
    };
};

struct sample sample_take(struct specimen *specimen, struct record_id id);
struct sample sample_inode(struct specimen *specimen, uint64_t ino);
struct sample sample_area(struct specimen *specimen, unsigned slot, unsigned area_block);
struct sample sample_child(struct specimen *specimen, const struct sample *parent, unsigned index);

/* The leaf below `root` that has the first key from `key` on, and where. */
struct sample sample_leaf(struct specimen *specimen, struct sample root, uint64_t key,
                          unsigned *index);

/* Puts it back with a correct checksum, or as it is. */
void sample_return(struct specimen *specimen, struct sample *sample);
void sample_return_unsealed(struct specimen *specimen, const struct sample *sample);
void sample_wipe(struct specimen *specimen, struct record_id id);

/* The identity of every record in use, to be freed. */
struct record_id *specimen_records(struct specimen *specimen, size_t *count);
