/* The on-disk format. docs/format.md gives the layout and the rules that bind records together;
 * this file gives the bytes. Reserved fields are written as zero and ignored when read. */
#pragma once

#include "base/endian.h"
#include "base/util.h"

#define FORMAT_VERSION 1

/* Incompat features, which format/features.c names. Bits 0 and 63 stay unassigned, so that tests
 * have features that no version knows. */
#define FEATURE_LOCK_V2 (UINT64_C(1) << 1)     /* every mount speaks lock protocol 2 or later */
#define FEATURE_NO_XATTR (UINT64_C(1) << 2)    /* no inode has extended attributes or ACLs */
#define FEATURE_INODE_FLAGS (UINT64_C(1) << 3) /* inodes may have USER_FLAGS and a project */
#define FEATURE_REFLINK (UINT64_C(1) << 4)     /* files may share blocks */
#define FEATURE_QUOTA (UINT64_C(1) << 5)       /* slots have quota trees; needs INODE_FLAGS */

/* These features leave nothing on the disk but their bit, so they can be turned off again. */
#define REVERSIBLE_FEATURES FEATURE_LOCK_V2

/* Features that this version knows. A volume with other incompat bits is refused, and one with
 * other ro-compat bits is mounted read-only or not at all. */
#define KNOWN_RO_COMPAT UINT64_C(0)
#define KNOWN_INCOMPAT                                                                             \
    (FEATURE_LOCK_V2 | FEATURE_NO_XATTR | FEATURE_INODE_FLAGS | FEATURE_REFLINK | FEATURE_QUOTA)

#define BLOCK_BYTES UINT64_C(4096)
#define MIN_VOLUME_BYTES (256 * MIB)
#define MAX_VOLUME_BLOCKS (UINT64_C(1) << 38) /* 1 PiB */
#define MAX_FILE_BYTES (UINT64_C(1) << 60)
#define MIN_JOURNAL_BYTES (4 * MIB)
#define MAX_JOURNAL_BYTES (512 * MIB)

enum {
    MIN_INODE_BYTES = 512,
    MAX_SLOTS = 128,
    MOUNT_INTENTS = 32,
    MAX_NAME_BYTES = 255,
    MAX_TARGET_BYTES = 4095,
    MAX_XATTR_BYTES = 65536,
    MAX_LINKS = 0x7fffffff,
};

/* ---- Records: every piece of metadata is one */

#define MAGIC(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)

enum record_magic {
    MAGIC_SUPER = MAGIC('S', 'H', 'O', 'L'),
    MAGIC_SLOT_ENTRY = MAGIC('s', 'l', 'o', 't'),
    MAGIC_JOURNAL = MAGIC('j', 'r', 'n', 'l'),
    MAGIC_COMMIT = MAGIC('c', 'm', 'i', 't'),
    MAGIC_SLOT_STATE = MAGIC('s', 't', 'a', 't'),
    MAGIC_ROOT = MAGIC('r', 'o', 'o', 't'),
    MAGIC_FREE_RING = MAGIC('r', 'i', 'n', 'g'),
    MAGIC_FREE_LOG = MAGIC('f', 'r', 'e', 'e'),
    MAGIC_LOCAL_BITMAP = MAGIC('p', 'a', 'n', 'e'),
    MAGIC_BITMAP = MAGIC('b', 'm', 'a', 'p'),
    MAGIC_REFCOUNTS = MAGIC('r', 'e', 'f', 's'),
    MAGIC_GROUP = MAGIC('g', 'r', 'u', 'p'),
    MAGIC_INODE = MAGIC('i', 'n', 'o', 'd'),
    MAGIC_NODE = MAGIC('n', 'o', 'd', 'e'),
};

/* Group headers, inodes and commit headers take the volume's inode size; the rest, a block. */
struct record_header {
    le32 magic;
    le32 crc;     /* CRC32C of the rest, from a seed: the group's generation for an inode's tree */
    le64 address; /* own byte offset: exposes a misdirected write */
    le64 owner;   /* inode number, slot or chunk, as each record says */
    le64 volume;  /* the superblock's random id: exposes leftovers from an earlier mkfs */
};

/* ---- Fixed places
 *
 * A chunk is the blocks that one bitmap block describes, and a region is REGION_CHUNKS chunks.
 * Each region begins with room for a superblock and all of its bitmap blocks, so a volume grows
 * without moving anything. */

#define CHUNK_BLOCKS UINT64_C(32256)
#define REGION_CHUNKS UINT64_C(256)
#define REGION_BLOCKS (REGION_CHUNKS * CHUNK_BLOCKS)
#define REGION_HEAD_BLOCKS (1 + REGION_CHUNKS)
#define SLOT_TABLE_BLOCK REGION_HEAD_BLOCKS
#define SLOT_TABLE_BLOCKS (MAX_SLOTS + MOUNT_INTENTS)

static inline uint64_t bitmap_block(uint64_t chunk)
{
    return chunk / REGION_CHUNKS * REGION_BLOCKS + 1 + chunk % REGION_CHUNKS;
}

/* Copy 0 is the primary. A volume has every copy that lies within it. */
static inline uint64_t super_block(unsigned copy)
{
    return copy < 2 ? copy * CHUNK_BLOCKS : REGION_BLOCKS << (copy - 2);
}

/* ---- Superblock. Owner: 0 */

enum {
    SUPER_LOCAL = 1
}; /* flag: mounted by one node at a time, without corosync */

/* A protective MBR: the first sector ends like an empty DOS partition table. That makes programs
 * which do not know shoal ask before they overwrite the disk, and gives them nothing to mount or
 * assemble. shoal 0.1.0 leaves it zero, or as it is. */
struct disk_mbr {
    char notice[32];
    le32 disk_id;
    uint8_t partitions[66];
    uint8_t signature[2];
};

enum {
    PARTS_PER_PERCENT = 10000,
    MAX_ROOT_RESERVE = 50 * PARTS_PER_PERCENT, /* with FEATURE_QUOTA; otherwise it is 0 */
};

struct disk_super {
    struct record_header header;
    le32 version;
    le32 flags;
    le64 compat, ro_compat, incompat;
    uint8_t uuid[16];
    char label[64];    /* NUL-terminated */
    le64 revision;     /* counts changes, so the newest copy can be told */
    le64 created;      /* seconds since 1970 */
    le64 blocks;       /* in the volume */
    le64 fixed_blocks; /* region heads, superblock copies, slot table, slot areas and journals */
    le64 root;         /* inode number */
    le64 hash_key;     /* of directory indexes */
    le32 inode_size;
    le32 slot_count;
    le32 expected_file_size; /* for directory placement */
    le32 expected_files;     /* per directory */
    uint8_t reserved[196];
    le32 root_reserve; /* parts per million of the space, which only root may take */
    struct disk_mbr mbr;

    /* First block of each slot's area. The checksum takes those past `slot_count` as zero, so the
     * next slot's start can be written ahead, and then any change is a write of the first sector
     * alone. */
    le64 slot_start[MAX_SLOTS];
};

/* ---- Slot table: a block for each slot, rewritten in place as its heartbeat. Owner: slot
 *
 * The mount intents follow as entries MAX_SLOTS and up. They show the mounts that have no slot yet.
 * An intent that does not verify is free. */

enum slot_status {
    SLOT_FREE,
    SLOT_MOUNTED, /* perhaps by a node that has died: the journal may hold commits */
};

enum slot_flag {
    SLOT_READ_ONLY = 1,
    SLOT_LEAVING = 2,       /* mounted, but will be free once it has written everything back */
    SLOT_NEEDS_CLEANUP = 4, /* free, but may have a window, a free log or orphans to clean up */
    SLOT_GROWING = 8,       /* asks every mount to measure the device again */
    SLOT_CONFINED = 16,     /* knows of new blocks, but not yet that every other mount does */
    SLOT_FENCED = 32,       /* free because its mount was fenced, which may yet try to write */
    SLOT_PARKED = 64,       /* mounted, but its journal is empty and its mount writes no more */
    SLOT_BANNED = 128,      /* free because an administrator has evicted its mount */
};

enum fence_method {
    FENCE_NONE,
    FENCE_RESERVATIONS,
    FENCE_SAME_HOST,
    FENCE_AGENT,
    FENCE_MANUAL,
    FENCE_METHODS,
};

struct disk_slot_entry {
    struct record_header header;
    le32 status;
    le32 flags;
    le64 incarnation;
    le64 beat;                     /* changes every HEARTBEAT_SECONDS while the mount lives */
    le64 mounted;                  /* seconds since 1970 */
    le64 blocks_used, inodes_used; /* a recent copy of the slot state's, for df */
    le32 node_id;
    le32 fence_method;
    char host[72], cluster[72]; /* NUL-terminated */
    le64 revision;              /* of the superblock that the mount knows */
    le64 device_blocks;         /* as the mount last measured them */
    le32 discard_drain;         /* during a trim: seconds for which a discard may outlive fencing */
    le32 grace; /* seconds for which it keeps its file locks once parked; 0 if it does not park */

    /* What the mount supports. Release 0.1.0 leaves these zero. */
    le64 features;    /* incompat bits */
    le32 protocol;    /* the newest version of the lock protocol */
    char release[20]; /* NUL-terminated */

    uint8_t asked_to_park[MAX_SLOTS / 8]; /* a bit for each slot whose mount this one is evicting */
    uint8_t locked_files[128]; /* once parked: a filter of the files that it has locked */
};

enum {
    HEARTBEAT_SECONDS = 1,
    MAX_DISCARD_DRAIN = 3600,
    MAX_GRACE = 3600,
};

/* ---- Slot area: blocks counted from slot_start. Owner of each record: slot */

enum {
    LOCAL_BITMAPS = 16,
    FREE_LOG_BLOCKS = 48,

    AREA_JOURNAL = 0,
    AREA_STATE,
    AREA_GROUPS,  /* a tree root of KEY_GROUP items */
    AREA_ORPHANS, /* a tree root of KEY_ORPHAN items */
    AREA_FREE_RING,
    AREA_LOCAL_BITMAPS,
    AREA_FREE_LOG = AREA_LOCAL_BITMAPS + LOCAL_BITMAPS,
    AREA_BLOCKS = AREA_FREE_LOG + FREE_LOG_BLOCKS,
};

enum {
    JOURNAL_EXTENTS = 24
};

/* Like a slot entry, the journal header lies within one sector, so a torn write leaves it old or
 * new. */
struct disk_journal {
    struct record_header header;
    le64 owner;    /* the incarnation that may append; commits of any other are ignored */
    le64 sequence; /* of the oldest live commit, or of the next if there is none */
    le64 tail;     /* where that commit starts, in bytes along the extents */
    le32 extent_count;
    le32 reserved;
    struct {
        le64 start, blocks;
    } extents[JOURNAL_EXTENTS];
};

/* A commit header is followed by whole records, then zeros up to a block boundary. A commit may
 * wrap around the journal's end. Its header's address is its offset in the journal. */
struct disk_commit {
    struct record_header header;
    le64 owner;
    le64 sequence;
    le32 record_bytes;
    le32 record_crc; /* of those bytes */
};

/* Blocks set aside for a slot that is being added: its area, and then its journal's extents. They
 * mean nothing unless `slot` is the superblock's slot count. */
struct disk_next_slot {
    le32 slot;
    le32 run_count;
    struct {
        le64 start, blocks;
    } runs[1 + JOURNAL_EXTENTS];
};

/* With FEATURE_QUOTA. */
enum slot_quota_flag {
    QUOTA_COUNTS_NEW = 1,  /* the inodes that this slot makes are INODE_COUNTED */
    QUOTA_ADDED_LATER = 2, /* the slot may lack the items of limits that slot 0 has */
    QUOTA_ALL_COUNTED = 4, /* only in slot 0: every inode is INODE_COUNTED */
    SLOT_QUOTA_FLAGS = QUOTA_COUNTS_NEW | QUOTA_ADDED_LATER | QUOTA_ALL_COUNTED,
};

/* From STATE_NODE_OFFSET on, the record is the root node of the slot's quota tree. */
struct disk_slot_state {
    struct record_header header;
    le64 blocks_used, inodes_used;   /* signed: what this slot has allocated less what it freed */
    le64 window_goal;                /* block from which the next window is sought */
    le64 group_goal;                 /* block after the last inode group that the slot made */
    le64 current_group;              /* first block of the group being filled, or 0 */
    struct disk_next_slot next_slot; /* only in slot 0 */
    le32 quota_flags;
};

#define STATE_NODE_OFFSET 512

/* Freed extents wait in the free log until they may be reused. Entry n of head <= n < tail is
 * at index n % FREE_LOG_ENTRIES. */
struct disk_free_ring {
    struct record_header header;
    le64 head, tail;
};

enum {
    FREED_SHARED =
        1 /* the entry holds a reference to the blocks, as an EXTENT_SHARED extent does */
};

struct disk_freed {
    le64 start;
    le32 blocks; /* no run is longer than a region */
    le32 flags;
    le64 sequence; /* of the commit that freed them */
};

enum {
    FREED_PER_BLOCK = 168,
    FREE_LOG_ENTRIES = FREE_LOG_BLOCKS * FREED_PER_BLOCK,
};

struct disk_free_log {
    struct record_header header;
    uint8_t reserved[32];
    struct disk_freed entries[FREED_PER_BLOCK];
};

/* A block of the global bitmap (owner: chunk), or a local bitmap (owner: slot). A slot's local
 * bitmaps make up its window: the free blocks that only it may allocate. A set bit is a free block,
 * and no block is set in two places. */
struct disk_bitmap {
    struct record_header header;
    le64 chunk;
    le32 free; /* set bits */

    /* Blocks at the chunk's end that were past the volume's end, and whose bits are clear. Any
     * that the volume has gained since are free. */
    le32 beyond;
    le64 refcounts; /* in the global bitmap: the block of the chunk's plane 0, or 0 */
    uint8_t reserved[8];
    uint8_t bits[CHUNK_BLOCKS / 8];
};

/* With FEATURE_REFLINK, a chunk counts each block's references beyond the first. Plane n has bit n
 * of every block's count, and planes past the last are taken as zero. Owner: chunk */
enum {
    MAX_REFCOUNT_PLANES = 32
};

struct disk_refcounts {
    struct record_header header;
    le64 next; /* the block of the next plane, or 0 */
    le32 plane;
    uint8_t reserved[20];
    uint8_t bits[CHUNK_BLOCKS / 8];
};

/* ---- Inode groups
 *
 * A group is a run of blocks: `records` records of the inode size, of which record 0 is this
 * header, and then `dir_blocks` directory blocks, for the tree nodes of its directories. */

enum {
    GROUP_RECORD_BITS = 10,
    GROUP_RECORDS = 1 << GROUP_RECORD_BITS,
    GROUP_MAX_DIR_BLOCKS = 128,
};

static inline uint64_t inode_number(uint64_t group, unsigned index)
{
    return group << GROUP_RECORD_BITS | index;
}

static inline uint64_t inode_group(uint64_t ino)
{
    return ino >> GROUP_RECORD_BITS;
}

static inline unsigned inode_index(uint64_t ino)
{
    return ino % GROUP_RECORDS;
}

/* The class under which a slot lists a group. The class is a hint and may lag behind the bitmap. */
enum group_class {
    GROUP_MOSTLY_FREE,
    GROUP_PARTIAL,
    GROUP_FULL,
    GROUP_CLASSES,
};

/* Owner: inode_number(first block, 0). A freed group's header has `records` 0. */
struct disk_group {
    struct record_header header;
    le32 generation; /* random and nonzero */
    le16 slot;
    le16 class;
    le16 records; /* they fill whole blocks */
    le16 dir_blocks;
    le16 free; /* inodes */
    uint8_t reserved[18];
    uint8_t used[GROUP_RECORDS / 8]; /* bit 0, the header's, is set */
    uint8_t dir_blocks_used[GROUP_MAX_DIR_BLOCKS / 8];
};

/* ---- B+trees
 *
 * A node is this header, its slots in key order, free space, and the values packed against its
 * end, the first value last. Above level 0 a value is a child's block number; the child holds
 * the keys from its slot's key (from any, for slot 0) up to the next slot's. Only a root may be
 * empty. */

enum {
    MAX_VALUE_BYTES = 1024,
    MAX_TREE_LEVEL = 9,
};

struct node_slot {
    le64 key;
    le16 offset; /* of the value, from the node's start */
    le16 length;
};

struct node {
    le16 level;
    le16 count;
    le32 reserved;
    struct node_slot slots[];
};

/* A MAGIC_NODE or MAGIC_ROOT block is a record header and then a node. Owner: the tree's. */
#define BLOCK_NODE_OFFSET sizeof(struct record_header)

/* A key is a type in its top four bits, and a number. */
enum key_type {
    KEY_XATTR = 1, /* id << 8 | piece: a blob of disk_xattr, name and value */
    KEY_INLINE,    /* piece: a blob that is a symlink's target or the start of a tiny file */
    KEY_HASH,      /* part and name hash: the le64 cookies of entries that have it */
    KEY_ENTRY,     /* cookie: disk_entry */
    KEY_EXTENT,    /* first block within the file: disk_extent */
    KEY_GROUP,     /* class << 56 | first block: disk_group_item */
    KEY_ORPHAN,    /* inode number, or a group header's if the group wants review: no value */
    KEY_QUOTA,     /* quota_id: disk_quota */
    KEY_COUNTING,  /* quota_id of a limit whose files are still being counted: no value */
    KEY_SPREAD,    /* inode number of a directory: disk_spread */
};

#define KEY_NUMBER_MAX ((UINT64_C(1) << 60) - 1)

static inline uint64_t make_key(enum key_type type, uint64_t number)
{
    return (uint64_t)type << 60 | number;
}

static inline enum key_type key_type(uint64_t key)
{
    return key >> 60;
}

static inline uint64_t key_number(uint64_t key)
{
    return key & KEY_NUMBER_MAX;
}

/* An index has two parts, and an entry is listed in either. This bit, which no name's hash has,
 * marks the part for recent names. */
#define HASH_RECENT (UINT64_C(1) << 59)

enum {
    GROUP_CLASS_SHIFT = 56
};

static inline uint64_t group_key(enum group_class class, uint64_t start)
{
    return make_key(KEY_GROUP, (uint64_t) class << GROUP_CLASS_SHIFT | start);
}

static inline uint64_t group_key_start(uint64_t key)
{
    return key & ((UINT64_C(1) << GROUP_CLASS_SHIFT) - 1);
}

/* What repair needs of a group whose header is lost. */
struct disk_group_item {
    le32 generation;
    le16 records, dir_blocks;
};

/* A blob is cut into items of MAX_VALUE_BYTES, the last one shorter, numbered from 0. */
enum {
    BLOB_PIECE_BITS = 8
};

struct disk_xattr {
    le32 value_length;
    uint8_t name_length;
};

/* Cookies 1 and 2 stand for "." and "..". */
enum {
    FIRST_COOKIE = 3
};

struct disk_entry {
    le64 ino;
    uint8_t type; /* DT_REG and the like */
    char name[];  /* to the end of the value */
};

/* An extent has at most one of these flags. */
enum {
    EXTENT_UNWRITTEN = 1,
    EXTENT_SHARED = 2, /* with FEATURE_REFLINK: other extents may map its blocks too */
};

#define MAX_EXTENT_BLOCKS (UINT32_C(1) << 30)

struct disk_extent {
    le64 start;
    le32 blocks;
    le32 flags;
};

/* ---- Quotas: the items of a slot's quota tree */

enum quota_kind {
    QUOTA_USER,
    QUOTA_GROUP,
    QUOTA_PROJECT, /* other than 0, which is not counted */
    QUOTA_KINDS,
};

/* Names a user, a group or a project. */
static inline uint64_t quota_id(enum quota_kind kind, uint32_t number)
{
    return (uint64_t)kind << 32 | number;
}

static inline enum quota_kind quota_kind(uint64_t id)
{
    return id >> 32;
}

enum quota_resource {
    QUOTA_BLOCKS,
    QUOTA_INODES,
    QUOTA_RESOURCES,
};

#define MAX_QUOTA (UINT64_C(1) << 50)
#define MAX_TREE_NESTING 128
#define NO_CEILING (UINT64_C(1) << 63)

/* Every slot has the same copy of this. */
struct disk_limit {
    le64 most[QUOTA_RESOURCES]; /* 0 for no limit, or up to MAX_QUOTA */
    le64 top;                   /* of a project with a limit: the directory that heads its tree */
    le32 counting;              /* 1 until the files that were there before have been counted */

    /* Of a project: the project of the tree around it, or 0. That project is charged whatever this
     * one is. The field outlasts the limit, as the project may. */
    le32 outer;
};

struct disk_quota {
    le64 used[QUOTA_RESOURCES]; /* signed: what this slot has charged less what it has refunded */
    le64 orphans;               /* signed: of those inodes, the ones without links */

    /* Signed: how far this slot may raise `used` on its own; NO_CEILING if not at all. */
    le64 ceiling[QUOTA_RESOURCES];
    struct disk_limit limit;
};

/* A directory whose project has yet to be spread to its entries from this cookie on. */
struct disk_spread {
    le64 cookie;
    le32 generation;
};

/* ---- Inodes. Owner: inode number */

enum inode_flag {
    INODE_INDEXED = 1,    /* a directory with a KEY_HASH item for each entry */
    INODE_TRUNCATING = 2, /* a file whose extents past its size are left from a truncation */

    /* With FEATURE_INODE_FLAGS, for files and directories. chattr(1) describes them. */
    INODE_IMMUTABLE = 4,
    INODE_APPEND = 8,
    INODE_NODUMP = 16,
    INODE_NOATIME = 32,
    INODE_PROJECT_INHERIT = 64, /* only for a directory */
    USER_FLAGS =
        INODE_IMMUTABLE | INODE_APPEND | INODE_NODUMP | INODE_NOATIME | INODE_PROJECT_INHERIT,

    INODE_COUNTED = 1 << 15, /* with FEATURE_QUOTA: the slots' quota trees include it */
};

/* Up to this many entries, a search in order costs about what the index would, and takes half the
 * blocks. This is policy: a directory of any size is valid with or without an index. */
enum {
    MOST_UNINDEXED = 256
};

enum inode_time {
    TIME_ACCESS,
    TIME_MODIFY,
    TIME_CHANGE,
    TIME_BIRTH,
    INODE_TIMES
};

/* The rest of the record is the root node of the inode's tree. */
struct disk_inode {
    struct record_header header;
    le32 mode, uid, gid, nlink;
    le64 size;       /* bytes; for a directory, entries */
    le64 blocks;     /* of its extents and tree nodes */
    le32 generation; /* random and nonzero */
    le32 flags;
    le64 seconds[INODE_TIMES]; /* signed */
    le32 nanoseconds[INODE_TIMES];
    union {
        struct {
            le32 major, minor;
        } device;
        struct {
            le64 parent; /* the root's is itself */
            le64 next_cookie;
            le64 last_group; /* where last_slot last put a child, or 0 */
            le16 last_slot;
        } directory;
    };
    uint8_t reserved[10];
    le32 project; /* 0 without FEATURE_INODE_FLAGS */
};

#define INODE_NODE_OFFSET sizeof(struct disk_inode)

static_assert(sizeof(struct record_header) == 32, "disk format changed");
static_assert(offsetof(struct disk_super, slot_start) == 512, "disk format changed");
static_assert(sizeof(struct disk_slot_entry) == 432, "disk format changed");
static_assert(sizeof(struct disk_journal) == 448, "disk format changed");
static_assert(sizeof(struct disk_commit) == 56, "disk format changed");
static_assert(sizeof(struct disk_slot_state) == 484, "disk format changed");
static_assert(sizeof(struct disk_free_log) == BLOCK_BYTES, "disk format changed");
static_assert(sizeof(struct disk_bitmap) == BLOCK_BYTES, "disk format changed");
static_assert(sizeof(struct disk_refcounts) == BLOCK_BYTES, "disk format changed");
static_assert(sizeof(struct disk_group) == 208, "disk format changed");
static_assert(sizeof(struct node) == 8 && sizeof(struct node_slot) == 12, "disk format changed");
static_assert(sizeof(struct disk_entry) == 9, "disk format changed");
static_assert(sizeof(struct disk_extent) == 16, "disk format changed");
static_assert(sizeof(struct disk_quota) == 72, "disk format changed");
static_assert(sizeof(struct disk_inode) == 160, "disk format changed");
