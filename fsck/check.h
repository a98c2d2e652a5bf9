/* One round of checking: what its parts know and ask of each other.
 *
 * A round reads the volume and builds a model of what it should be. Wherever the disk breaks a
 * rule, the round reports that and corrects the model, so checking and repairing make the same
 * decisions; repair only goes on to write the model out.
 *
 * Sound records are taken first and claim their blocks. What is *doubtful* (damaged, or perhaps
 * left from something deleted) comes afterwards, and may keep only the blocks that are neither
 * claimed nor free, and only the names that their inodes have links to spare for.
 *
 * The first I/O error sticks in `err`. From then on reads give zeros, nothing is written and
 * nothing is reported, so that callers need not look at every step.
 */
#pragma once

#include <inttypes.h>

#include "base/hash.h"
#include "fsck/blockset.h"
#include "fsck/flat.h"
#include "fsck/fsck.h"
#include "fsck/refcounts.h"

#define GROUP_MAX_BYTES ((GROUP_RECORDS + GROUP_MAX_DIR_BLOCKS) * BLOCK_BYTES)

/* What is remembered of every inode. */
struct summary {
    uint64_t parent; /* as a directory gives it */
    size_t edge;     /* the entry that names a directory, once `names` is 1 */
    uint32_t nlink, names, subdirectories;
    uint8_t type; /* DT_REG and the like; 0 if there is no such inode */
    bool examined : 1, orphan : 1, lost : 1;
    bool climbing : 1, placed : 1; /* in the search for loops */
};

struct group {
    struct hash_link link; /* by first block */
    uint64_t start;
    struct disk_group header;
    bool headless; /* the header is made up, from the slot's list */
    uint8_t dir_blocks_seen[GROUP_MAX_DIR_BLOCKS / 8];
    struct summary inodes[];
};

/* An inode with its tree. It stays in memory only if it must be written. */
struct object {
    struct hash_link link; /* by number */
    struct list waiting;
    uint64_t ino;
    struct group *group;
    struct flat_tree tree;
    char what[32]; /* for reports */
    bool doubtful;
    bool blank; /* the record was beyond saving */
    bool dirty; /* a field of the inode has changed; the tree says so for itself */
    struct disk_inode *inode;
};

/* A directory entry. */
struct edge {
    uint64_t directory, cookie, ino;
    uint8_t type;
    bool doubtful, judged;
};

struct slot {
    uint64_t start;
    struct disk_journal journal; /* with no extents if it is lost */
    struct disk_slot_state state;
    struct flat_tree groups, orphans, quotas;
    bool needs_cleanup; /* the slot has a window, a free log, orphans or a count to finish */
};

struct orphan {
    uint64_t ino;
    unsigned slot;
    bool dropped;
};

/* A tree leaf that the sweep found. */
struct stray {
    uint64_t owner, block;
};

#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

#define vector_add(vector, ...)                                                                    \
    do {                                                                                           \
        (vector)->at =                                                                             \
            xgrow((vector)->at, (vector)->count, &(vector)->capacity, sizeof(*(vector)->at));      \
        (vector)->at[(vector)->count++] = __VA_ARGS__;                                             \
    } while (0)

#define vector_sort(vector, compare)                                                               \
    sort((vector)->at, (vector)->count, sizeof(*(vector)->at), compare)

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

void sort(void *array, size_t count, size_t size, int (*compare)(const void *, const void *));

/* For an array of structures that start with a uint64_t: their order, and how many of those in
 * order are less than `key`. */
int by_first_field(const void *left, const void *right);
size_t rank_by_first_field(const void *array, size_t count, size_t size, uint64_t key);

#define vector_rank(vector, key)                                                                   \
    rank_by_first_field((vector)->at, (vector)->count, sizeof(*(vector)->at), key)

/* A record that a journal holds, or the part of one that is contiguous there. */
struct image {
    uint64_t address, size;
    uint64_t source; /* its address in the journal */
};

struct check {
    struct offline *offline;
    const struct fsck_options *options;
    const struct survey *survey; /* NULL once an earlier round has dealt with the slot table */
    struct disk_super *super;
    struct geometry geometry;
    int err;
    bool quiet; /* while looking at what may be no part of the volume */
    uint64_t problems;

    VECTOR(struct image) images; /* from journals, in disk order: every read sees them */
    struct run buffered;         /* the group being scanned, which is in `buffer` */
    char *buffer;                /* of GROUP_MAX_BYTES */
    void *record;                /* a block, for reading one inode */

    struct blockset used;
    struct blockset rigid;   /* the used blocks that cannot move: fixed ones and groups */
    struct blockset free;    /* as the bitmaps, windows and free logs say */
    struct blockset unknown; /* chunks whose bitmap is damaged */
    struct blockset held;    /* given up, but still wanted until repair is over */
    struct check_refcounts *refcounts;
    uint64_t fixed_blocks;
    uint64_t cursor; /* where repair looks for space */

    struct slot slots[MAX_SLOTS];
    VECTOR(struct orphan) orphans; /* in order */
    struct hash groups;
    struct hash objects;
    struct list waiting; /* doubtful objects */
    VECTOR(struct edge) edges;
    size_t edges_followed;
    VECTOR(struct stray) strays; /* in order */
    VECTOR(uint64_t) lost;       /* inodes without a name */
    uint64_t inodes, directories;
    struct hash tallies; /* by quota id */

    bool supers_stale; /* the superblocks must be written */
    bool counts_lost;  /* a slot's state was damaged */
    bool groups_lost;  /* a slot's list may lack some */
    bool names_lost;   /* a directory may lack some, or be gone */
};

/* ---- check.c */

struct check *check_create(struct offline *offline, const struct fsck_options *options,
                           struct disk_super *super, const struct survey *survey);
void check_destroy(struct check *check);
void check_volume(struct check *check);

void report_finding(struct check *check, enum fsck_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define problem(check, ...) report_finding(check, FSCK_PROBLEM, __VA_ARGS__)
#define note(check, ...) report_finding(check, FSCK_NOTE, __VA_ARGS__)
void progress(struct check *check, const char *stage, uint64_t done, uint64_t total);

/* ---- io.c. Buffers are from xalloc_io. */

void volume_read(struct check *check, uint64_t address, void *buffer, size_t length);
void volume_read_blocks(struct check *check, const uint64_t *blocks, size_t count, void *buffer);

/* Writes are queued until volume_run. A record is verified and sealed first. */
void volume_write(struct check *check, uint64_t address, const void *buffer, size_t length);
void volume_write_record(struct check *check, void *record, uint32_t seed);
void volume_run(struct check *check);
void volume_flush(struct check *check);

/* If a record that failed to verify is still recognisably the one meant, corrects its header. */
bool record_recognise(const struct geometry *geometry, void *record, const struct record_id *id);

/* ---- super.c */

void check_supers(struct check *check);

/* ---- journals.c */

/* Replays the journals of crashed mounts: onto the disk to repair, otherwise into `images`. */
void check_journals(struct check *check);
void claim_journals(struct check *check);

/* ---- slots.c */

void check_slots(struct check *check);
bool is_listed_orphan(const struct check *check, uint64_t ino);
void check_counts(struct check *check);

/* ---- quotas.c */

/* `state` is the slot's whole record, verified. */
void load_quotas(struct check *check, unsigned slot, const void *state);

/* Adds an inode that exists to what its user, its group and its project use. */
void tally_inode(struct check *check, struct object *object);
void check_quotas(struct check *check);
void tallies_destroy(struct check *check);

/* For repair: replaces the items and the quota flags of every slot. */
void refill_quotas(struct check *check);

/* ---- space.c */

void claim_fixed_places(struct check *check);

/* Fails, and claims nothing, if the run touches another that cannot move. */
bool claim_rigid(struct check *check, struct run run);
void claim_free(struct check *check, struct run run, const char *what);
void claim_free_bits(struct check *check, const struct disk_bitmap *bitmap, const char *what);
void check_bitmaps(struct check *check);
struct run chunk_run(const struct check *check, uint64_t chunk);

/* How many of the run's first blocks are neither used nor free. */
uint64_t unaccounted_blocks(const struct check *check, struct run run);

/* Reads the blocks that nothing accounts for, in search of groups and tree leaves. */
void sweep(struct check *check);
void check_space(struct check *check);

/* ---- groups.c */

void check_groups(struct check *check);
void check_dir_blocks(struct check *check);

/* Takes in and scans a group that no slot lists, if a header verifies at that block. */
struct group *discover_group(struct check *check, uint64_t start);

/* NULL if the group overlaps what cannot move. */
struct group *admit_group(struct check *check, const struct disk_group *header);
struct run dir_blocks_of(const struct check *check, const struct group *group);

/* NULL if the inode is in no known group. */
struct summary *summary_of(const struct check *check, uint64_t ino);

static inline struct group *group_at(const struct check *check, uint64_t start)
{
    return hash_find(&check->groups, start, struct group, link);
}

static inline unsigned group_records(const struct group *group)
{
    return get16(group->header.records);
}

/* ---- inodes.c */

/* For an inode that certainly exists. */
void examine_inode(struct check *check, struct group *group, unsigned index);

/* For an inode that the group's bitmap does not vouch for: takes the inode if it could be in
 * use. */
bool adopt_inode(struct check *check, struct group *group, unsigned index, bool doubtful);

/* Completes the examination of the doubtful inodes. */
void settle_waiting(struct check *check);

/* An inode that exists, to be changed and written. */
struct object *object_edit(struct check *check, uint64_t ino);

/* A new inode at an unused index. */
struct object *object_create(struct check *check, struct group *group, unsigned index,
                             unsigned mode);
void object_destroy(struct object *object);

/* What the inode's `blocks` should be. */
uint64_t object_blocks(const struct object *object);

/* ---- files.c */

/* Marks in memory an extent whose blocks have another use, until repair has copied them. */
#define EXTENT_TO_COPY (UINT32_C(1) << 31)

static inline struct run extent_run(const struct item *item)
{
    const struct disk_extent *extent = item->value;
    return (struct run){get64(extent->start), get32(extent->blocks)};
}

void append_extent(struct flat_tree *tree, uint64_t first, struct run run, uint32_t flags);

/* How many of an extent's first blocks a doubtful file may keep. */
uint64_t plausible_blocks(const struct check *check, const struct item *extent);

void check_file(struct check *check, struct object *file, bool orphan);
void check_xattrs(struct check *check, struct object *object);

/* False if the symlink has no target left. */
bool check_symlink(struct check *check, struct object *symlink);

/* ---- directories.c */

void check_directory(struct check *check, struct object *directory, bool orphan);

/* The arguments for "%.*s". */
#define ENTRY_NAME(item)                                                                           \
    (int)((item)->length - sizeof(struct disk_entry)),                                             \
        ((const struct disk_entry *)(item)->value)->name

uint64_t entry_hash(const struct check *check, const struct item *entry);

/* After this, entries are found by their cookies no more. */
void append_entry(struct object *directory, const char *name, uint64_t ino, uint8_t type);

/* Numbers the entries afresh, and makes the size and the index agree with them. */
void finish_directory(struct check *check, struct object *directory);

/* ---- names.c */

/* Takes in the groups and inodes that only names lead to. */
void follow_names(struct check *check);

/* Takes in what may have lost its name together with its group's header. */
void salvage_unnamed(struct check *check);
void check_names(struct check *check);
bool root_exists(const struct check *check);

/* ---- Repair: repair.c, lost.c */

void repair_volume(struct check *check);

/* Claims from `least` to `most` blocks in one run, the first from `from` on. Empty if none. */
struct run take_spare_run(struct check *check, uint64_t from, uint64_t least, uint64_t most);

/* Makes a root if there is none, and names the lost inodes in lost+found. */
void reconnect_lost(struct check *check);
