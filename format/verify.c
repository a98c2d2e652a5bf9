/* One verifier for each kind of record, run after reading and before writing. Each says which
 * check failed. What takes two records to check is left to the code that has both. */
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bits.h"
#include "format/node.h"

#define REQUIRE(condition, complaint)                                                              \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return complaint;                                                                      \
    } while (0)

#define TYPE_BIT(type) (1U << (type))
#define TERMINATED(text) (memchr(text, '\0', sizeof(text)) != NULL)

static bool is_inode_number(const struct geometry *geometry, uint64_t ino)
{
    return inode_index(ino) && run_is_allocatable(geometry, inode_group(ino), 1);
}

static bool may_share(const struct geometry *geometry)
{
    return geometry->features & FEATURE_REFLINK;
}

/* The key types that a file of this type may have, or 0 if there is no such type of file. */
static unsigned keys_of_file(unsigned mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return TYPE_BIT(KEY_XATTR) | TYPE_BIT(KEY_INLINE) | TYPE_BIT(KEY_EXTENT);
    case S_IFDIR:
        return TYPE_BIT(KEY_XATTR) | TYPE_BIT(KEY_HASH) | TYPE_BIT(KEY_ENTRY);
    case S_IFLNK:
        return TYPE_BIT(KEY_XATTR) | TYPE_BIT(KEY_INLINE);
    case S_IFCHR:
    case S_IFBLK:
    case S_IFIFO:
    case S_IFSOCK:
        return TYPE_BIT(KEY_XATTR);
    default:
        return 0;
    }
}

bool file_may_hold(unsigned mode, enum key_type type)
{
    return keys_of_file(mode) & TYPE_BIT(type);
}

static const char *verify_entry(const struct geometry *geometry, struct item item)
{
    const struct disk_entry *entry = item.value;

    REQUIRE(item.length > sizeof(*entry) && item.length <= sizeof(*entry) + MAX_NAME_BYTES,
            "entry has a bad length");
    size_t length = item.length - sizeof(*entry);
    REQUIRE(key_number(item.key) >= FIRST_COOKIE, "entry has a reserved cookie");
    REQUIRE(is_inode_number(geometry, get64(entry->ino)), "entry has an impossible inode number");
    REQUIRE(entry->type <= DT_SOCK && keys_of_file(DTTOIF(entry->type)), "entry has a bad type");
    REQUIRE(!memchr(entry->name, '/', length) && !memchr(entry->name, '\0', length) &&
                (length > 2 || memcmp(entry->name, "..", length) != 0),
            "entry has an illegal name");
    return NULL;
}

static const char *verify_extent(const struct geometry *geometry, struct item item)
{
    const struct disk_extent *extent = item.value;

    REQUIRE(item.length == sizeof(*extent), "extent has a bad length");
    uint64_t blocks = get32(extent->blocks);
    REQUIRE(blocks <= MAX_EXTENT_BLOCKS &&
                run_is_allocatable(geometry, get64(extent->start), blocks),
            "extent lies outside the allocatable blocks");
    REQUIRE(key_number(item.key) + blocks <= MAX_FILE_BYTES / BLOCK_BYTES,
            "extent lies past the largest file");
    uint32_t flags = get32(extent->flags);
    REQUIRE(!flags || flags == EXTENT_UNWRITTEN || (flags == EXTENT_SHARED && may_share(geometry)),
            "extent has unknown flags");
    return NULL;
}

static const char *verify_xattr(struct item item)
{
    const struct disk_xattr *xattr = item.value;

    REQUIRE(item.length, "attribute piece is empty");
    if (item.key % (1 << BLOB_PIECE_BITS))
        return NULL;
    REQUIRE(item.length > sizeof(*xattr) && xattr->name_length &&
                item.length >= sizeof(*xattr) + xattr->name_length &&
                !memchr(xattr + 1, '\0', xattr->name_length),
            "attribute has a bad name");
    REQUIRE(get32(xattr->value_length) <= MAX_XATTR_BYTES, "attribute is too long");
    return NULL;
}

static const char *verify_group_shape(const struct geometry *geometry, uint64_t start,
                                      unsigned records, unsigned dir_blocks)
{
    REQUIRE(records >= 2 && records <= GROUP_RECORDS && dir_blocks <= GROUP_MAX_DIR_BLOCKS &&
                (uint64_t)records * geometry->inode_size % BLOCK_BYTES == 0,
            "group has an impossible size");
    REQUIRE(run_is_allocatable(geometry, start,
                               group_dir_blocks_start(geometry, 0, records) + dir_blocks),
            "group lies outside the allocatable blocks");
    return NULL;
}

static const char *verify_group_item(const struct geometry *geometry, struct item item)
{
    const struct disk_group_item *group = item.value;

    REQUIRE(item.length == sizeof(*group), "group item has a bad length");
    REQUIRE(key_number(item.key) >> GROUP_CLASS_SHIFT < GROUP_CLASSES, "group has a bad class");
    return verify_group_shape(geometry, group_key_start(item.key), get16(group->records),
                              get16(group->dir_blocks));
}

static bool is_quota_id(uint64_t id)
{
    return id < quota_id(QUOTA_KINDS, 0) && id != quota_id(QUOTA_PROJECT, 0);
}

static const char *verify_quota(const struct geometry *geometry, struct item item)
{
    REQUIRE(item.length == sizeof(struct disk_quota), "quota has a bad length");
    const struct disk_limit *limit = &((const struct disk_quota *)item.value)->limit;
    uint64_t blocks = get64(limit->most[QUOTA_BLOCKS]), inodes = get64(limit->most[QUOTA_INODES]);
    bool has_top = (blocks || inodes) && quota_kind(key_number(item.key)) == QUOTA_PROJECT;

    REQUIRE(is_quota_id(key_number(item.key)), "quota has an impossible id");
    REQUIRE(blocks <= MAX_QUOTA && inodes <= MAX_QUOTA, "quota has an impossible limit");
    REQUIRE(has_top ? is_inode_number(geometry, get64(limit->top)) : !get64(limit->top),
            "quota has an impossible directory");
    REQUIRE(!get32(limit->outer) || quota_kind(key_number(item.key)) == QUOTA_PROJECT,
            "quota has an impossible outer project");
    REQUIRE(get32(limit->counting) <= (blocks || inodes), "quota has an impossible state");
    return NULL;
}

static const char *verify_item(const struct geometry *geometry, struct item item)
{
    switch (key_type(item.key)) {
    case KEY_XATTR:
        REQUIRE(!(geometry->features & FEATURE_NO_XATTR), "attribute on a volume without any");
        return verify_xattr(item);
    case KEY_INLINE:
        REQUIRE(item.length && key_number(item.key) < BLOCK_BYTES / MAX_VALUE_BYTES,
                "inline data has a bad piece");
        return NULL;
    case KEY_HASH:
        REQUIRE(item.length && item.length % sizeof(le64) == 0, "index item has a bad length");
        return NULL;
    case KEY_ENTRY:
        return verify_entry(geometry, item);
    case KEY_EXTENT:
        return verify_extent(geometry, item);
    case KEY_GROUP:
        return verify_group_item(geometry, item);
    case KEY_ORPHAN:
        REQUIRE(!item.length && run_is_allocatable(geometry, inode_group(key_number(item.key)), 1),
                "orphan has an impossible inode number");
        return NULL;
    case KEY_QUOTA:
        return verify_quota(geometry, item);
    case KEY_COUNTING:
        REQUIRE(!item.length && is_quota_id(key_number(item.key)), "count has an impossible id");
        return NULL;
    case KEY_SPREAD:
        REQUIRE(item.length == sizeof(struct disk_spread) &&
                    is_inode_number(geometry, key_number(item.key)) &&
                    get64(((const struct disk_spread *)item.value)->cookie) <= KEY_NUMBER_MAX,
                "project is being spread in an impossible place");
        return NULL;
    }
    return "item has an unknown type";
}

static const char *verify_child(const struct geometry *geometry, struct item item)
{
    REQUIRE(item.length == sizeof(le64) &&
                run_is_allocatable(geometry, get64(*(const le64 *)item.value), 1),
            "child lies outside the allocatable blocks");
    return NULL;
}

static const char *verify_node(const struct geometry *geometry, const struct record_header *header,
                               unsigned allowed_types)
{
    const struct node *node = record_node(header);
    unsigned end = record_node_size(header, record_size(geometry, get32(header->magic)));
    unsigned count = node_count(node), level = node_level(node);
    size_t slots_end = sizeof(*node) + count * sizeof(struct node_slot);

    REQUIRE(level <= MAX_TREE_LEVEL, "tree is too deep");
    REQUIRE(slots_end <= end, "node has too many items");
    REQUIRE(count || (!level && get32(header->magic) != MAGIC_NODE), "node is empty");
    for (unsigned i = 0; i < count; i++) {
        unsigned offset = get16(node->slots[i].offset), length = get16(node->slots[i].length);
        REQUIRE(offset >= slots_end && offset + length == end && length <= MAX_VALUE_BYTES,
                "item is misplaced in its node");
        end = offset;

        struct item item = node_item(node, i);
        REQUIRE(!i || node_key(node, i - 1) < item.key, "keys are out of order");
        REQUIRE(level || allowed_types & TYPE_BIT(key_type(item.key)), "item is in the wrong tree");
        const char *fault = level ? verify_child(geometry, item) : verify_item(geometry, item);
        REQUIRE(!fault, fault);
    }
    return NULL;
}

unsigned inode_flags_allowed(const struct geometry *geometry, unsigned mode)
{
    unsigned user = geometry->features & FEATURE_INODE_FLAGS ? USER_FLAGS : 0;
    unsigned any = geometry->features & FEATURE_QUOTA ? INODE_COUNTED : 0;

    if (S_ISDIR(mode))
        return INODE_INDEXED | user | any;
    return S_ISREG(mode) ? INODE_TRUNCATING | (user & ~INODE_PROJECT_INHERIT) | any : any;
}

static const char *verify_inode(const struct geometry *geometry, const struct disk_inode *inode)
{
    unsigned mode = get32(inode->mode);
    uint64_t size = get64(inode->size);

    REQUIRE(keys_of_file(mode) && !(mode & ~(S_IFMT | ALLPERMS)), "bad mode");
    REQUIRE(!(get32(inode->flags) & ~inode_flags_allowed(geometry, mode)), "unknown flags");
    REQUIRE(!get32(inode->project) || geometry->features & FEATURE_INODE_FLAGS,
            "a project without the feature");
    REQUIRE(get32(inode->generation), "no generation");
    REQUIRE(get32(inode->nlink) <= MAX_LINKS, "too many links");
    REQUIRE(S_ISLNK(mode) ? size && size <= MAX_TARGET_BYTES : size <= MAX_FILE_BYTES, "bad size");
    for (unsigned i = 0; i < INODE_TIMES; i++)
        REQUIRE(get32(inode->nanoseconds[i]) < 1000000000, "bad time");
    if (S_ISDIR(mode)) {
        uint64_t cookie = get64(inode->directory.next_cookie);
        REQUIRE(is_inode_number(geometry, get64(inode->directory.parent)), "impossible parent");
        REQUIRE(cookie >= FIRST_COOKIE && cookie <= KEY_NUMBER_MAX, "bad next cookie");
    }
    return verify_node(geometry, &inode->header, keys_of_file(mode));
}

static const char *verify_group(const struct geometry *geometry, const struct disk_group *group)
{
    unsigned records = get16(group->records), dir_blocks = get16(group->dir_blocks);

    if (!records)
        return NULL;
    const char *fault =
        verify_group_shape(geometry, inode_group(get64(group->header.owner)), records, dir_blocks);
    REQUIRE(!fault, fault);
    REQUIRE(get32(group->generation), "no generation");
    REQUIRE(get16(group->slot) < geometry->slot_count, "no such slot");
    REQUIRE(get16(group->class) < GROUP_CLASSES, "bad class");
    REQUIRE(bit_test(group->used, 0) && bits_end(group->used, GROUP_RECORDS) <= records &&
                bits_end(group->dir_blocks_used, GROUP_MAX_DIR_BLOCKS) <= dir_blocks,
            "bits are set outside the group");
    REQUIRE(get16(group->free) == records - bits_count(group->used, records), "wrong free count");
    return NULL;
}

static bool is_plane_pointer(const struct geometry *geometry, le64 block)
{
    return !get64(block) || (may_share(geometry) && run_is_allocatable(geometry, get64(block), 1));
}

static const char *verify_refcounts(const struct geometry *geometry,
                                    const struct disk_refcounts *counts)
{
    uint64_t chunk = get64(counts->header.owner), end = bits_end(counts->bits, CHUNK_BLOCKS);
    uint64_t first = bits_find(counts->bits, 0, end, true);

    REQUIRE(may_share(geometry), "reference counts without the feature");
    REQUIRE(chunk < chunk_count(geometry), "no such chunk");
    REQUIRE(get32(counts->plane) < MAX_REFCOUNT_PLANES - (get64(counts->next) != 0),
            "too many planes");
    REQUIRE(is_plane_pointer(geometry, counts->next), "the next plane is in an impossible place");
    REQUIRE(!end || run_is_allocatable(geometry, chunk * CHUNK_BLOCKS + first, end - first),
            "a block that cannot be allocated is shared");
    return NULL;
}

static const char *verify_bitmap(const struct geometry *geometry, const struct disk_bitmap *bitmap)
{
    uint64_t chunk = get64(bitmap->chunk);

    REQUIRE(chunk < chunk_count(geometry), "no such chunk");
    REQUIRE(get32(bitmap->header.magic) == MAGIC_LOCAL_BITMAP ||
                chunk == get64(bitmap->header.owner),
            "wrong chunk");
    REQUIRE(is_plane_pointer(geometry, bitmap->refcounts),
            "the reference counts are in an impossible place");
    REQUIRE(get32(bitmap->free) == bits_count(bitmap->bits, CHUNK_BLOCKS), "wrong free count");
    uint64_t end = get32(bitmap->free) ? bits_end(bitmap->bits, CHUNK_BLOCKS) : 0;
    REQUIRE(get32(bitmap->beyond) < CHUNK_BLOCKS && end <= CHUNK_BLOCKS - get32(bitmap->beyond),
            "bits are set beyond its end");

    /* A chunk's fixed blocks are at its start, so its free ones lie within one allocatable run. */
    uint64_t first = bits_find(bitmap->bits, 0, end, true);
    REQUIRE(!end || run_is_allocatable(geometry, chunk * CHUNK_BLOCKS + first, end - first),
            "a block that cannot be allocated is marked free");
    return NULL;
}

static const char *verify_free_log(const struct geometry *geometry, const struct disk_free_log *log)
{
    for (unsigned i = 0; i < FREED_PER_BLOCK; i++) {
        uint64_t blocks = get32(log->entries[i].blocks);
        REQUIRE(!blocks || run_is_allocatable(geometry, get64(log->entries[i].start), blocks),
                "freed extent lies outside the allocatable blocks");
        REQUIRE(!(get32(log->entries[i].flags) & ~(may_share(geometry) ? FREED_SHARED : 0)),
                "freed extent has unknown flags");
    }
    return NULL;
}

static const char *verify_free_ring(const struct disk_free_ring *ring)
{
    uint64_t head = get64(ring->head), tail = get64(ring->tail);
    REQUIRE(head <= tail && tail - head <= FREE_LOG_ENTRIES && tail <= INT64_MAX, "bad bounds");
    return NULL;
}

static const char *verify_journal(const struct geometry *geometry,
                                  const struct disk_journal *journal)
{
    REQUIRE(get32(journal->extent_count) <= JOURNAL_EXTENTS, "too many extents");
    for (unsigned i = 0; i < get32(journal->extent_count); i++)
        REQUIRE(run_is_allocatable(geometry, get64(journal->extents[i].start),
                                   get64(journal->extents[i].blocks)),
                "extent lies outside the allocatable blocks");
    uint64_t bytes = journal_bytes(journal), tail = get64(journal->tail);
    REQUIRE(bytes >= MIN_JOURNAL_BYTES && bytes <= MAX_JOURNAL_BYTES, "impossible size");
    REQUIRE(tail < bytes && tail % BLOCK_BYTES == 0, "bad tail");
    REQUIRE(get64(journal->sequence) <= INT64_MAX, "bad sequence");
    return NULL;
}

static const char *verify_slot_entry(const struct disk_slot_entry *entry)
{
    REQUIRE(get32(entry->status) <= SLOT_MOUNTED, "unknown status");
    REQUIRE(get32(entry->status) == SLOT_FREE || get64(entry->incarnation), "no incarnation");
    REQUIRE(TERMINATED(entry->host) && TERMINATED(entry->cluster), "unterminated name");
    REQUIRE(TERMINATED(entry->release), "unterminated release");
    REQUIRE(get32(entry->discard_drain) <= MAX_DISCARD_DRAIN, "impossible drain time");
    REQUIRE(get32(entry->grace) <= MAX_GRACE, "impossible grace time");
    REQUIRE(!(get32(entry->flags) & SLOT_PARKED) || get32(entry->grace), "parked without a grace");
    return NULL;
}

static const char *verify_quota_root(const struct geometry *geometry,
                                     const struct disk_slot_state *state)
{
    uint32_t flags = get32(state->quota_flags);

    REQUIRE(geometry->features & FEATURE_QUOTA || (!flags && !node_count(record_node(state))),
            "quotas without the feature");
    REQUIRE(!(flags & ~SLOT_QUOTA_FLAGS), "unknown quota flags");
    return verify_node(geometry, &state->header,
                       TYPE_BIT(KEY_QUOTA) | TYPE_BIT(KEY_COUNTING) | TYPE_BIT(KEY_SPREAD));
}

/* The rest is checked with the records that follow it. Only an emptied journal has no owner. */
static const char *verify_commit(const struct disk_commit *commit)
{
    REQUIRE(get64(commit->owner), "it has no owner");
    return NULL;
}

/* The other fields are counts and hints, for which any value is safe. */
static const char *verify_slot_state(const struct geometry *geometry,
                                     const struct disk_slot_state *state)
{
    const struct disk_next_slot *next = &state->next_slot;
    unsigned count = get32(next->run_count);
    const char *fault = verify_quota_root(geometry, state);

    REQUIRE(!fault, fault);
    if (!get32(next->slot))
        return NULL;
    REQUIRE(count >= 2 && count <= ARRAY_SIZE(next->runs) &&
                get64(next->runs[0].blocks) == AREA_BLOCKS,
            "the next slot has an impossible shape");
    for (unsigned i = 0; i < count; i++)
        REQUIRE(
            run_is_allocatable(geometry, get64(next->runs[i].start), get64(next->runs[i].blocks)),
            "the next slot lies outside the allocatable blocks");
    return NULL;
}

static const char *verify_super(const struct geometry *geometry, const struct disk_super *super)
{
    uint32_t inode_size = geometry->inode_size;

    REQUIRE(geometry->blocks >= MIN_VOLUME_BYTES / BLOCK_BYTES &&
                geometry->blocks <= MAX_VOLUME_BLOCKS &&
                run_is_allocatable(geometry, geometry->blocks - 1, 1),
            "impossible volume size");
    REQUIRE(inode_size >= MIN_INODE_BYTES && inode_size <= BLOCK_BYTES &&
                !(inode_size & (inode_size - 1)),
            "impossible inode size");
    REQUIRE(geometry->slot_count && geometry->slot_count <= MAX_SLOTS, "impossible slot count");
    REQUIRE(!(get32(super->flags) & ~SUPER_LOCAL), "unknown flags");
    REQUIRE(!(geometry->features & FEATURE_QUOTA) || geometry->features & FEATURE_INODE_FLAGS,
            "quotas without projects");
    REQUIRE(get32(super->root_reserve) <=
                (geometry->features & FEATURE_QUOTA ? MAX_ROOT_RESERVE : 0),
            "impossible reserve for root");
    REQUIRE(TERMINATED(super->label), "unterminated label");
    REQUIRE(get64(super->fixed_blocks) < geometry->blocks, "impossible overhead");
    REQUIRE(is_inode_number(geometry, get64(super->root)), "impossible root");
    for (unsigned slot = 0; slot < geometry->slot_count; slot++) {
        uint64_t start = get64(super->slot_start[slot]);
        REQUIRE(run_is_allocatable(geometry, start, AREA_BLOCKS),
                "slot lies outside the allocatable blocks");
        for (unsigned other = 0; other < slot; other++) {
            uint64_t other_start = get64(super->slot_start[other]);
            REQUIRE(MAX(start, other_start) - MIN(start, other_start) >= AREA_BLOCKS,
                    "slots overlap");
        }
    }
    return NULL;
}

const char *record_verify_content(const struct geometry *geometry, const void *record)
{
    const struct record_header *header = record;

    switch ((enum record_magic)get32(header->magic)) {
    case MAGIC_SUPER:
        return verify_super(geometry, record);
    case MAGIC_SLOT_ENTRY:
        return verify_slot_entry(record);
    case MAGIC_JOURNAL:
        return verify_journal(geometry, record);
    case MAGIC_COMMIT:
        return verify_commit(record);
    case MAGIC_SLOT_STATE:
        return verify_slot_state(geometry, record);
    case MAGIC_ROOT:
        return verify_node(geometry, header, TYPE_BIT(KEY_GROUP) | TYPE_BIT(KEY_ORPHAN));
    case MAGIC_FREE_RING:
        return verify_free_ring(record);
    case MAGIC_FREE_LOG:
        return verify_free_log(geometry, record);
    case MAGIC_LOCAL_BITMAP:
    case MAGIC_BITMAP:
        return verify_bitmap(geometry, record);
    case MAGIC_REFCOUNTS:
        return verify_refcounts(geometry, record);
    case MAGIC_GROUP:
        return verify_group(geometry, record);
    case MAGIC_INODE:
        return verify_inode(geometry, record);
    case MAGIC_NODE:
        return verify_node(geometry, header, UINT_MAX);
    }
    return "unknown magic number";
}
