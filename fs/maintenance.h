/* Long work on a mounted volume, while every node goes on using it. A crash at any point leaves
 * the volume consistent. A request stays valid until its `done`, and an unmount waits for that. */
#pragma once

#include "fs/fs.h"

struct fs_request {
    /* Never from within the call that made the request. */
    void (*done)(struct fs_request *request, int err);

    /* Optional, and called often. After a false, the work soon ends with -ECANCELED. */
    bool (*go_on)(struct fs_request *request, const char *step, uint64_t done, uint64_t total);

    char cause[256]; /* of an error, fit to show */
};

/* As this mount knows it now. */
const struct disk_super *fs_super(const struct fs *fs);

/* Zero or NULL leaves a setting as it is. */
struct fs_tuning {
    struct fs_request request;
    bool grow, relative;
    uint64_t bytes; /* to grow to, or by if `relative`; 0 for the whole device */
    unsigned slots;
    const char *label;
    uint32_t expected_files, expected_file_size;
    bool reserves;
    uint32_t root_reserve;    /* if `reserves`: as in the superblock */
    uint64_t enable, disable; /* features, as format/features.h has them */
    bool offline;             /* the mount is the only one, and serves no kernel */
    const uint8_t *uuid;      /* only for a mount that shares the volume with no other */

    struct disk_super before; /* a result */
};

/* Changes the superblock. After a success, every node works by the new one. */
void fs_tune(struct fs *fs, struct fs_tuning *tuning);

struct fs_trimming {
    struct fs_request request;
    uint64_t minimum;  /* bytes; shorter free runs are passed over */
    uint64_t from, to; /* in blocks; `to` is 0 for the volume's end */
    bool only_freed;   /* only the chunks where this node has freed blocks since it last did this */

    uint64_t bytes, discards, damaged_bitmaps; /* results; they start at 0 */
};

/* Discards what is free in the global bitmap. */
void fs_trim(struct fs *fs, struct fs_trimming *trimming);

struct fs_damage {
    enum record_magic magic;
    uint64_t address, owner;
    const char *fault;
};

struct fs_scrubbing {
    struct fs_request request;
    void (*found)(struct fs_scrubbing *scrubbing, const struct fs_damage *damage);

    uint64_t records, inodes, damaged; /* results; they start at 0 */
};

/* Verifies the disk's copy of every record that exists throughout, but for those that a damaged
 * one leads to. Damage is no error. */
void fs_scrub(struct fs *fs, struct fs_scrubbing *scrubbing);

struct fs_defragmenting {
    struct fs_request request;
    uint64_t ino;  /* of a file or a tree. The root stands for the volume, with its free space. */
    uint64_t rate; /* the most bytes to move in a second; 0 for no limit */
    bool dry_run;  /* `runs_after` and `moved_bytes` are estimates, and nothing is changed */

    /* Results; they start at 0. A run is as much data as adjoins on the disk, taking the files in
     * the order of a listing. */
    uint64_t files, bytes, runs_before, runs_after, moved_bytes;
    uint64_t shared_bytes;   /* that stay where they are, because a clone has them too */
    uint64_t unplaced_bytes; /* that would have been moved if there had been long free runs */
    uint64_t damaged;        /* inodes that are damaged, and extents that cannot be read */

    /* For the volume only: the free bytes that lie in runs of under 1 MiB. */
    bool whole_volume;
    uint64_t scattered_before, scattered_after;
};

/* Moves file data so that it reads back with few commands. No inode's content or times change. */
void fs_defragment(struct fs *fs, struct fs_defragmenting *defragmenting);
