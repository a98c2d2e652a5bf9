#include "tools/shoalctl/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bits.h"
#include "control/values.h"
#include "format/quota.h"

enum style {
    DECIMAL, /* 64-bit fields are shown as signed, as some of them are */
    HEX,     /* as a string: JSON's numbers do not hold 64 bits */
    OCTAL,
    TEXT,
    UUID,
    RUNS, /* of a bitmap's set bits */
};

struct field {
    const char *name;
    size_t offset, size;
    enum style style;
};

// clang-format off
#define NAMED(name, type, member, style) \
    {name, offsetof(struct type, member), sizeof(((struct type *)0)->member), style}
#define FIELD(type, member, style) NAMED(#member, type, member, style)
// clang-format on

static const struct field super_fields[] = {
    NAMED("volume", disk_super, header.volume, HEX),
    FIELD(disk_super, version, DECIMAL),
    FIELD(disk_super, flags, DECIMAL),
    FIELD(disk_super, compat, HEX),
    FIELD(disk_super, ro_compat, HEX),
    FIELD(disk_super, incompat, HEX),
    FIELD(disk_super, uuid, UUID),
    FIELD(disk_super, label, TEXT),
    FIELD(disk_super, revision, DECIMAL),
    FIELD(disk_super, created, DECIMAL),
    FIELD(disk_super, blocks, DECIMAL),
    FIELD(disk_super, fixed_blocks, DECIMAL),
    FIELD(disk_super, root, DECIMAL),
    FIELD(disk_super, hash_key, HEX),
    FIELD(disk_super, inode_size, DECIMAL),
    FIELD(disk_super, slot_count, DECIMAL),
    FIELD(disk_super, expected_file_size, DECIMAL),
    FIELD(disk_super, expected_files, DECIMAL),
    FIELD(disk_super, root_reserve, DECIMAL),
    {0},
};

static const struct field entry_fields[] = {
    FIELD(disk_slot_entry, status, DECIMAL),        FIELD(disk_slot_entry, flags, DECIMAL),
    FIELD(disk_slot_entry, incarnation, HEX),       FIELD(disk_slot_entry, beat, DECIMAL),
    FIELD(disk_slot_entry, mounted, DECIMAL),       FIELD(disk_slot_entry, blocks_used, DECIMAL),
    FIELD(disk_slot_entry, inodes_used, DECIMAL),   FIELD(disk_slot_entry, node_id, DECIMAL),
    FIELD(disk_slot_entry, fence_method, DECIMAL),  FIELD(disk_slot_entry, host, TEXT),
    FIELD(disk_slot_entry, cluster, TEXT),          FIELD(disk_slot_entry, revision, DECIMAL),
    FIELD(disk_slot_entry, device_blocks, DECIMAL), FIELD(disk_slot_entry, discard_drain, DECIMAL),
    FIELD(disk_slot_entry, features, HEX),          FIELD(disk_slot_entry, protocol, DECIMAL),
    FIELD(disk_slot_entry, release, TEXT),          {0},
};

static const struct field journal_fields[] = {
    NAMED("epoch", disk_journal, owner, HEX),
    FIELD(disk_journal, sequence, DECIMAL),
    FIELD(disk_journal, tail, DECIMAL),
    FIELD(disk_journal, extent_count, DECIMAL),
    {0},
};

static const struct field state_fields[] = {
    FIELD(disk_slot_state, blocks_used, DECIMAL),
    FIELD(disk_slot_state, inodes_used, DECIMAL),
    FIELD(disk_slot_state, window_goal, DECIMAL),
    FIELD(disk_slot_state, group_goal, DECIMAL),
    FIELD(disk_slot_state, current_group, DECIMAL),
    NAMED("next_slot", disk_slot_state, next_slot.slot, DECIMAL),
    FIELD(disk_slot_state, quota_flags, DECIMAL),
    {0},
};

static const struct field ring_fields[] = {
    FIELD(disk_free_ring, head, DECIMAL),
    FIELD(disk_free_ring, tail, DECIMAL),
    {0},
};

static const struct field bitmap_fields[] = {
    FIELD(disk_bitmap, chunk, DECIMAL),  FIELD(disk_bitmap, free, DECIMAL),
    FIELD(disk_bitmap, beyond, DECIMAL), FIELD(disk_bitmap, refcounts, DECIMAL),
    FIELD(disk_bitmap, bits, RUNS),      {0},
};

static const struct field refcounts_fields[] = {
    FIELD(disk_refcounts, plane, DECIMAL),
    FIELD(disk_refcounts, next, DECIMAL),
    FIELD(disk_refcounts, bits, RUNS),
    {0},
};

static const struct field group_fields[] = {
    NAMED("stamp", disk_group, generation, HEX),
    FIELD(disk_group, slot, DECIMAL),
    FIELD(disk_group, class, DECIMAL),
    FIELD(disk_group, records, DECIMAL),
    NAMED("room", disk_group, dir_blocks, DECIMAL),
    FIELD(disk_group, free, DECIMAL),
    FIELD(disk_group, used, RUNS),
    NAMED("room_used", disk_group, dir_blocks_used, RUNS),
    {0},
};

static const struct field inode_fields[] = {
    FIELD(disk_inode, mode, OCTAL),
    FIELD(disk_inode, uid, DECIMAL),
    FIELD(disk_inode, gid, DECIMAL),
    FIELD(disk_inode, nlink, DECIMAL),
    FIELD(disk_inode, size, DECIMAL),
    FIELD(disk_inode, blocks, DECIMAL),
    FIELD(disk_inode, generation, DECIMAL),
    FIELD(disk_inode, flags, DECIMAL),
    FIELD(disk_inode, project, DECIMAL),
    NAMED("atime", disk_inode, seconds[TIME_ACCESS], DECIMAL),
    NAMED("atime_ns", disk_inode, nanoseconds[TIME_ACCESS], DECIMAL),
    NAMED("mtime", disk_inode, seconds[TIME_MODIFY], DECIMAL),
    NAMED("mtime_ns", disk_inode, nanoseconds[TIME_MODIFY], DECIMAL),
    NAMED("ctime", disk_inode, seconds[TIME_CHANGE], DECIMAL),
    NAMED("ctime_ns", disk_inode, nanoseconds[TIME_CHANGE], DECIMAL),
    NAMED("btime", disk_inode, seconds[TIME_BIRTH], DECIMAL),
    NAMED("btime_ns", disk_inode, nanoseconds[TIME_BIRTH], DECIMAL),
    {0},
};

static const struct field directory_fields[] = {
    NAMED("parent", disk_inode, directory.parent, DECIMAL),
    NAMED("next_cookie", disk_inode, directory.next_cookie, DECIMAL),
    NAMED("last_group", disk_inode, directory.last_group, DECIMAL),
    NAMED("last_slot", disk_inode, directory.last_slot, DECIMAL),
    {0},
};

static const struct field device_fields[] = {
    NAMED("major", disk_inode, device.major, DECIMAL),
    NAMED("minor", disk_inode, device.minor, DECIMAL),
    {0},
};

static const struct field extent_fields[] = {
    FIELD(disk_extent, start, DECIMAL),
    FIELD(disk_extent, blocks, DECIMAL),
    FIELD(disk_extent, flags, DECIMAL),
    {0},
};

static const struct field group_item_fields[] = {
    NAMED("stamp", disk_group_item, generation, HEX),
    FIELD(disk_group_item, records, DECIMAL),
    NAMED("room", disk_group_item, dir_blocks, DECIMAL),
    {0},
};

static const struct field quota_fields[] = {
    NAMED("blocks_used", disk_quota, used[QUOTA_BLOCKS], DECIMAL),
    NAMED("inodes_used", disk_quota, used[QUOTA_INODES], DECIMAL),
    FIELD(disk_quota, orphans, DECIMAL),
    NAMED("blocks_ceiling", disk_quota, ceiling[QUOTA_BLOCKS], DECIMAL),
    NAMED("inodes_ceiling", disk_quota, ceiling[QUOTA_INODES], DECIMAL),
    NAMED("blocks_limit", disk_quota, limit.most[QUOTA_BLOCKS], DECIMAL),
    NAMED("inodes_limit", disk_quota, limit.most[QUOTA_INODES], DECIMAL),
    NAMED("top", disk_quota, limit.top, DECIMAL),
    NAMED("counting", disk_quota, limit.counting, DECIMAL),
    NAMED("outer", disk_quota, limit.outer, DECIMAL),
    {0},
};

static const struct field spread_fields[] = {
    FIELD(disk_spread, cookie, DECIMAL),
    FIELD(disk_spread, generation, DECIMAL),
    {0},
};

static uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    while (size--)
        number = number << 8 | bytes[size];
    return number;
}

static json_t *text_within(const void *bytes, size_t size)
{
    char *text = memcpy(xalloc(size + 1), bytes, size);
    json_t *string = json_text(text);

    free(text);
    return string;
}

/* Pairs of the first bit and the number of bits. */
static json_t *runs_of(const uint8_t *bits, uint64_t count)
{
    json_t *runs = json_array();

    for (uint64_t at = 0, end; (at = bits_find(bits, at, count, true)) < count; at = end) {
        end = bits_find(bits, at, count, false);
        json_array_append_new(runs, json_pack("[II]", (json_int_t)at, (json_int_t)(end - at)));
    }
    return runs;
}

static json_t *value_of(const struct field *field, const uint8_t *bytes)
{
    switch (field->style) {
    case HEX:
        return json_sprintf("0x%" PRIx64, little_endian(bytes, field->size));
    case OCTAL:
        return json_sprintf("0%" PRIo64, little_endian(bytes, field->size));
    case TEXT:
        return text_within(bytes, field->size);
    case UUID:
        return json_uuid(bytes);
    case RUNS:
        return runs_of(bytes, 8 * field->size);
    case DECIMAL:
        break;
    }
    return json_integer((json_int_t)little_endian(bytes, field->size));
}

static json_t *add_fields(json_t *object, const struct field *fields, const void *bytes)
{
    for (const struct field *field = fields; field->name; field++)
        json_object_set_new(object, field->name,
                            value_of(field, (const uint8_t *)bytes + field->offset));
    return object;
}

static void set_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

static json_t *add_super(json_t *object, const struct disk_super *super)
{
    json_t *starts = json_array();

    for (unsigned slot = 0; slot < MIN(get32(super->slot_count), MAX_SLOTS); slot++)
        json_array_append_new(starts, json_integer((json_int_t)get64(super->slot_start[slot])));
    json_object_set_new(add_fields(object, super_fields, super), "slot_start", starts);
    return object;
}

static json_t *add_journal(json_t *object, const struct disk_journal *journal)
{
    json_t *extents = json_array();

    for (unsigned i = 0; i < MIN(get32(journal->extent_count), JOURNAL_EXTENTS); i++)
        json_array_append_new(extents,
                              json_pack("[II]", (json_int_t)get64(journal->extents[i].start),
                                        (json_int_t)get64(journal->extents[i].blocks)));
    json_object_set_new(add_fields(object, journal_fields, journal), "extents", extents);
    return object;
}

static json_t *add_node(json_t *object, const void *record, size_t offset)
{
    const struct node *node = (const void *)((const char *)record + offset);

    set_number(object, "level", node_level(node));
    set_number(object, "count", node_count(node));
    return object;
}

static json_t *add_inode(json_t *object, const struct disk_inode *inode)
{
    unsigned mode = get32(inode->mode);

    add_fields(object, inode_fields, inode);
    if (S_ISDIR(mode) || S_ISBLK(mode) || S_ISCHR(mode))
        add_fields(object, S_ISDIR(mode) ? directory_fields : device_fields, inode);
    return add_node(object, inode, INODE_NODE_OFFSET);
}

json_t *describe_record(enum record_magic magic, const void *record)
{
    json_t *object = json_object();

    switch (magic) {
    case MAGIC_SUPER:
        return add_super(object, record);
    case MAGIC_SLOT_ENTRY:
        return add_fields(object, entry_fields, record);
    case MAGIC_JOURNAL:
        return add_journal(object, record);
    case MAGIC_SLOT_STATE:
        return add_node(add_fields(object, state_fields, record), record, STATE_NODE_OFFSET);
    case MAGIC_FREE_RING:
        return add_fields(object, ring_fields, record);
    case MAGIC_LOCAL_BITMAP:
    case MAGIC_BITMAP:
        return add_fields(object, bitmap_fields, record);
    case MAGIC_REFCOUNTS:
        return add_fields(object, refcounts_fields, record);
    case MAGIC_GROUP:
        return add_fields(object, group_fields, record);
    case MAGIC_INODE:
        return add_inode(object, record);
    case MAGIC_ROOT:
    case MAGIC_NODE:
        return add_node(object, record, BLOCK_NODE_OFFSET);
    default:
        return object;
    }
}

/* ---- Items. Files' contents and attributes' values are left out. */

static json_t *item_of(const char *type, const char *key_name, uint64_t key)
{
    return json_pack("{ss sI}", "type", type, key_name, (json_int_t)key);
}

static json_t *describe_entry(struct item item)
{
    const struct disk_entry *entry = item.value;
    json_t *object = item_of("entry", "cookie", key_number(item.key));

    set_number(object, "inode", get64(entry->ino));
    set_number(object, "file_type", entry->type);
    json_object_set_new(object, "name", text_within(entry->name, item.length - sizeof(*entry)));
    return object;
}

static json_t *describe_xattr(struct item item)
{
    const struct disk_xattr *xattr = item.value;
    uint64_t piece = item.key % (1 << BLOB_PIECE_BITS);
    json_t *object = item_of("xattr", "id", key_number(item.key) >> BLOB_PIECE_BITS);

    set_number(object, "piece", piece);
    if (!piece) {
        set_number(object, "value_length", get32(xattr->value_length));
        json_object_set_new(object, "name", text_within(xattr + 1, xattr->name_length));
    }
    return object;
}

static json_t *describe_hash(struct item item)
{
    json_t *cookies = json_array();

    for (size_t at = 0; at < item.length; at += sizeof(le64))
        json_array_append_new(cookies, json_integer((json_int_t)little_endian(
                                           (const uint8_t *)item.value + at, sizeof(le64))));
    return json_pack("{ss so so}", "type", "hash", "hash",
                     json_sprintf("0x%" PRIx64, key_number(item.key)), "cookies", cookies);
}

json_t *describe_item(struct item item)
{
    uint64_t number = key_number(item.key);
    json_t *object;

    switch (key_type(item.key)) {
    case KEY_XATTR:
        return describe_xattr(item);
    case KEY_INLINE:
        object = item_of("body", "piece", number);
        set_number(object, "length", item.length);
        return object;
    case KEY_HASH:
        return describe_hash(item);
    case KEY_ENTRY:
        return describe_entry(item);
    case KEY_EXTENT:
        return add_fields(item_of("extent", "file_block", number), extent_fields, item.value);
    case KEY_GROUP:
        object = item_of("group", "start", group_key_start(item.key));
        set_number(object, "class", number >> GROUP_CLASS_SHIFT);
        return add_fields(object, group_item_fields, item.value);
    case KEY_QUOTA:
        return add_fields(item_of("quota", quota_kind_name(quota_kind(number)), (uint32_t)number),
                          quota_fields, item.value);
    case KEY_COUNTING:
        return item_of("counting", quota_kind_name(quota_kind(number)), (uint32_t)number);
    case KEY_SPREAD:
        return add_fields(item_of("spread", "inode", number), spread_fields, item.value);
    case KEY_ORPHAN:
        break;
    }
    return item_of("orphan", "inode", number);
}
