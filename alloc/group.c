#include "alloc/group.h"

#include <inttypes.h>

#include "base/log.h"

/* What is read before a group's size is known, and around an inode of a group that is changing
 * hands, where most of a larger read would be thrown away again. */
#define SMALL_READ (32 * KIB)

#define GROUPS_READ_AHEAD 6

uint64_t group_blocks(const struct geometry *geometry, const struct disk_group *group)
{
    return group_dir_blocks_start(geometry, 0, get16(group->records)) + get16(group->dir_blocks);
}

uint64_t least_group_blocks(const struct geometry *geometry)
{
    return div_round_up(2 * (uint64_t)geometry->inode_size, BLOCK_BYTES);
}

enum group_class group_true_class(const struct disk_group *group)
{
    unsigned free = get16(group->free), dir_blocks = get16(group->dir_blocks);

    /* "Mostly free" goes by the size of a full group, since a tree put into small groups would be
     * scattered. So would its directories' blocks, if the group had few of those left. */
    if (free >= GROUP_RECORDS / 4 * 3 &&
        bits_count(group->dir_blocks_used, dir_blocks) <= dir_blocks / 4)
        return GROUP_MOSTLY_FREE;
    return free ? GROUP_PARTIAL : GROUP_FULL;
}

static uint64_t dir_blocks_start(const struct store *store, const struct record *header)
{
    return group_dir_blocks_start(&store->geometry, group_start(header),
                                  get16(group_data(header)->records));
}

/* ---- Reading */

static void unpack_dir_blocks(struct fetch *fetch, const struct record *header)
{
    const struct disk_group *group = group_data(header);

    for (unsigned i = 0; i < get16(group->dir_blocks); i++) {
        uint64_t block = dir_blocks_start(fetch->store, header) + i;
        const struct record_header *node = fetch_at(fetch, block * BLOCK_BYTES, BLOCK_BYTES);
        if (!node || !bit_test(group->dir_blocks_used, i))
            continue;
        struct record_id id = node_id(block, get64(node->owner), get32(group->generation));
        if (inode_group(id.owner) == group_start(header) && inode_index(id.owner))
            fetch_offer(fetch, inode_index(id.owner), &id);
    }
}

static void unpack_group(struct fetch *fetch)
{
    uint64_t start = inode_group(fetch->id.owner);
    struct record_id header_id = group_id(start);
    const struct record *header = cache_peek(fetch->store, &header_id);

    if (!header || !lock_set_has(&fetch->sublocks, 0))
        return;
    const struct disk_group *group = group_data(header);
    for (unsigned index = 1; index < get16(group->records); index++) {
        if (!bit_test(group->used, index))
            continue;
        struct record_id id =
            inode_id(&fetch->store->geometry, inode_number(start, index), get32(group->generation));
        fetch_offer(fetch, index, &id);
    }
    unpack_dir_blocks(fetch, header);
}

static int absent(enum evidence evidence, const char *kind, uint64_t ino)
{
    if (evidence == MAY_BE_GONE)
        return -ESTALE;
    return fail(-EUCLEAN, "damaged volume: %s %" PRIu64 " is referred to but free; run fsck.shoal",
                kind, ino);
}

static struct read_ahead first_range(const struct geometry *geometry, uint64_t start)
{
    uint64_t from = start * BLOCK_BYTES;

    return (struct read_ahead){from, MIN(from + SMALL_READ, geometry->blocks * BLOCK_BYTES),
                               unpack_group, 0};
}

void group_prefetch(struct txn *txn, uint64_t start)
{
    struct lock *lock = lock_of(txn, LOCK_GROUP, start);
    struct record_id id = group_id(start);
    struct read_ahead ahead = first_range(&txn->store->geometry, start);

    if (lock_set_has(lock_usable(lock, LOCK_SHARED), 0) && !cache_find(txn->store, id.address))
        fetch_start(txn->store, lock, 0, &id, &ahead);
}

int group_read(struct txn *txn, uint64_t start, enum lock_mode mode, enum evidence evidence,
               struct record **header)
{
    const struct geometry *geometry = &txn->store->geometry;
    struct record_id id = group_id(start);

    if (!run_is_allocatable(geometry, start, 1))
        return absent(evidence, "the group of inode", id.owner);
    struct lock *lock = lock_of(txn, LOCK_GROUP, start);
    struct read_ahead ahead = first_range(geometry, start);
    TRY(lock_only(txn, lock, 0, mode));
    TRY((evidence == MAY_BE_GONE ? txn_probe : txn_read)(txn, lock, 0, &id, &ahead, header));
    if (!get16(group_data(*header)->records))
        return absent(evidence, "the group of inode", id.owner);
    (*header)->known |= evidence == KNOWN_TO_EXIST;
    return 0;
}

bool group_is_known(const struct store *store, uint64_t start)
{
    struct record_id id = group_id(start);
    const struct record *header = cache_peek(store, &id);

    return header && header->known && get16(group_data(header)->records);
}

/* The span of the inodes that are held but not cached, and of the uncached directory blocks. */
static struct read_ahead range_around(const struct store *store, const struct record *header,
                                      uint64_t address)
{
    const struct disk_group *group = group_data(header);
    struct lock *lock = record_lock(header);
    uint64_t base = record_address(header), size = store->geometry.inode_size;
    uint64_t reach = lock_contended(lock) ? SMALL_READ / 2 : UINT32_MAX;
    struct read_ahead range = {address, address + size, unpack_group, 0};

    lock_set_for_each (index, lock_usable(lock, LOCK_SHARED)) {
        uint64_t at = base + index * size;
        if (bit_test(group->used, index) && at + reach >= address && at <= address + reach &&
            !cache_find(store, at)) {
            range.from = MIN(range.from, at);
            range.to = MAX(range.to, at + size);
        }
    }
    for (unsigned i = 0; i < get16(group->dir_blocks); i++) {
        uint64_t at = (dir_blocks_start(store, header) + i) * BLOCK_BYTES;
        if (bit_test(group->dir_blocks_used, i) && at <= address + reach && !cache_find(store, at))
            range.to = at + BLOCK_BYTES;
    }
    return range;
}

static void prefetch_inodes(struct store *store, const struct record *header)
{
    const struct disk_group *group = group_data(header);
    struct lock *lock = record_lock(header);
    size_t end = bits_end(group->used, get16(group->records));

    if (end < 2 || !lock_set_has(lock_usable(lock, LOCK_SHARED), end - 1))
        return;
    struct record_id id = inode_id(&store->geometry, inode_number(group_start(header), end - 1),
                                   get32(group->generation));
    if (cache_find(store, id.address))
        return;
    struct read_ahead ahead = range_around(store, header, id.address);
    fetch_start(store, lock, end - 1, &id, &ahead);
}

/* A slot lays the groups of a tree out in a row. The guess ends where something else turns out to
 * lie, and takes no lock from another node. */
void group_read_ahead(struct txn *txn, uint64_t start)
{
    struct store *store = txn->store;
    uint64_t blocks = full_group_blocks(&store->geometry);
    uint64_t count = MIN(GROUPS_READ_AHEAD, store->cache.budget / 4 / (blocks * BLOCK_BYTES));

    while (count-- && run_is_allocatable(&store->geometry, start += blocks, blocks)) {
        struct lock *lock = lock_of(txn, LOCK_GROUP, start);
        struct record_id id = group_id(start);
        const struct record *header = cache_peek(store, &id);
        if (header ? !get16(group_data(header)->records) : cache_find(store, id.address) != NULL)
            return;
        if (header) {
            prefetch_inodes(store, header);
        } else if (!lock_contended(lock) && !lock_other_holders(lock, 0)) {
            lock_prefetch(lock, 0, LOCK_SHARED);
            group_prefetch(txn, start);
        }
    }
}

int group_read_inode(struct txn *txn, uint64_t ino, enum lock_mode mode, enum evidence evidence,
                     struct record **inode)
{
    const struct geometry *geometry = &txn->store->geometry;
    uint64_t start = inode_group(ino);
    unsigned index = inode_index(ino);
    struct record *header;

    if (!index || !run_is_allocatable(geometry, start, 1))
        return absent(evidence, "inode", ino);
    struct lock *lock = lock_of(txn, LOCK_GROUP, start);
    struct record_id id = inode_id(geometry, ino, 0);
    int result = txn_lock(txn, lock, index, mode, NULL);

    /* Reading the inode will need the header, which is not granted opportunistically while another
     * node uses it. A header that is here is not pinned, since the inode's holder may need it. */
    const struct lock_set *usable = lock_usable(lock, LOCK_SHARED);
    if (result && lock_contended(lock) && !lock_set_has(usable, index) && !lock_set_has(usable, 0))
        lock_only(txn, lock, 0, LOCK_SHARED);
    TRY(result);
    *inode = txn_cached(txn, &id);
    if (!*inode) {
        TRY(group_read(txn, start, LOCK_SHARED, evidence, &header));
        if (!bit_test(group_data(header)->used, index))
            return absent(evidence, "inode", ino);
        id.seed = get32(group_data(header)->generation);
        struct read_ahead ahead = range_around(txn->store, header, id.address);
        TRY(txn_read(txn, lock, index, &id, &ahead, inode));
    }
    (*inode)->known |= evidence == KNOWN_TO_EXIST;
    return 0;
}

/* ---- Changing */

int group_format(struct txn *txn, struct run run, struct record **header)
{
    const struct geometry *geometry = &txn->store->geometry;
    struct lock *lock = lock_of(txn, LOCK_GROUP, run.start);
    struct lock_set all = lock_set_range(0, LOCK_SUBLOCKS);
    struct record_id id = group_id(run.start);
    uint64_t dir_blocks = run.blocks * FULL_GROUP_DIR_BLOCKS / full_group_blocks(geometry);
    uint64_t records = (run.blocks - dir_blocks) * BLOCK_BYTES / geometry->inode_size;

    assert(records >= 2 && records <= GROUP_RECORDS);
    TRY(txn_lock_set(txn, lock, &all, LOCK_EXCLUSIVE, NULL));
    TRY(txn_create(txn, lock, 0, &id, header));

    struct disk_group *group = group_data(*header);
    group->generation = to_le32(clock_random(txn->store->clock) % UINT32_MAX + 1);
    group->slot = to_le16(allocator_of(txn)->slot);
    group->records = to_le16(records);
    group->dir_blocks = to_le16(dir_blocks);
    group->free = to_le16(records - 1);
    group->class = to_le16(group_true_class(group));
    bit_assign(group->used, 0, true);
    return 0;
}

static struct lock_set free_inodes(const struct disk_group *group)
{
    struct lock_set free = lock_set_range(0, get16(group->records));

    for (size_t i = 0; i < sizeof(free.bits); i++)
        free.bits[i] &= ~group->used[i];
    return free;
}

int group_take_inode(struct txn *txn, struct record *header, struct record **inode)
{
    struct disk_group *group = group_data(header);
    struct lock *lock = record_lock(header);
    struct lock_set free = free_inodes(group), at_hand = free;

    lock_set_intersect(&at_hand, lock_usable(lock, LOCK_EXCLUSIVE));
    unsigned index =
        bits_find(lock_set_empty(&at_hand) ? free.bits : at_hand.bits, 0, LOCK_SUBLOCKS, true);
    struct record_id id = inode_id(&txn->store->geometry, inode_number(group_start(header), index),
                                   get32(group->generation));

    TRY(txn_lock(txn, lock, index, LOCK_EXCLUSIVE, &free));
    TRY(txn_modify(txn, header));
    bit_assign(group->used, index, true);
    add16(&group->free, -1);
    TRY(usage_add(txn, 0, 1));
    return txn_create(txn, lock, index, &id, inode);
}

int group_free_inode(struct txn *txn, struct record *inode, bool *review)
{
    uint64_t ino = record_owner(inode);
    struct record *header;

    TRY(group_read(txn, inode_group(ino), LOCK_EXCLUSIVE, KNOWN_TO_EXIST, &header));
    struct disk_group *group = group_data(header);
    if (!bit_test(group->used, inode_index(ino)))
        return corrupt(header, "inode %" PRIu64 " is already free", ino);
    TRY(txn_modify(txn, header));
    bit_assign(group->used, inode_index(ino), false);
    add16(&group->free, 1);
    TRY(usage_add(txn, 0, -1));
    txn_forget(txn, inode);
    *review = group_is_empty(group) || group_true_class(group) < get16(group->class);
    return 0;
}

int group_take_dir_block(struct txn *txn, const struct record *directory, uint64_t *block)
{
    struct record *header;

    if (!lock_set_has(lock_usable(record_lock(directory), LOCK_EXCLUSIVE), 0))
        return -ENOSPC;
    TRY(group_read(txn, inode_group(record_owner(directory)), LOCK_EXCLUSIVE, KNOWN_TO_EXIST,
                   &header));
    struct disk_group *group = group_data(header);
    unsigned index = bits_find(group->dir_blocks_used, 0, get16(group->dir_blocks), false);
    if (index == get16(group->dir_blocks))
        return -ENOSPC;
    TRY(txn_modify(txn, header));
    bit_assign(group->dir_blocks_used, index, true);
    *block = dir_blocks_start(txn->store, header) + index;
    return 0;
}

int group_free_dir_block(struct txn *txn, const struct record *directory, uint64_t block)
{
    uint64_t start = inode_group(record_owner(directory));
    uint64_t furthest =
        group_dir_blocks_start(&txn->store->geometry, start, GROUP_RECORDS) + GROUP_MAX_DIR_BLOCKS;
    struct record *header;

    if (block <= start || block >= furthest)
        return -ENOENT;
    TRY(group_read(txn, start, LOCK_EXCLUSIVE, KNOWN_TO_EXIST, &header));
    struct disk_group *group = group_data(header);
    if (block >= start + group_blocks(&txn->store->geometry, group))
        return -ENOENT;
    uint64_t dir_blocks = dir_blocks_start(txn->store, header);
    if (block < dir_blocks || !bit_test(group->dir_blocks_used, block - dir_blocks))
        return corrupt(header, "block %" PRIu64 " is in use but not marked so", block);
    TRY(txn_modify(txn, header));
    bit_assign(group->dir_blocks_used, block - dir_blocks, false);
    return 0;
}
