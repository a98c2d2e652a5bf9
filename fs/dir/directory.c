#include "fs/dir/directory.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/window.h"
#include "fs/dir/orphan.h"
#include "fs/export.h"

/* What one transaction can index. Only repair leaves a larger directory without an index. */
enum {
    MOST_TO_INDEX = 8 * MOST_UNINDEXED
};

enum {
    MAX_COOKIES = MAX_VALUE_BYTES / sizeof(le64)
};

int directory_get(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *directory)
{
    TRY(inode_get(txn, ref, mode, directory));
    if (!S_ISDIR(inode_mode(directory)))
        return -ENOTDIR;
    return get32(directory->disk->nlink) ? 0 : -ENOENT;
}

int directory_get_again(struct txn *txn, struct fs_ref ref, enum lock_mode mode,
                        struct inode *directory)
{
    TRY(fs_confirm_inode(txn, ref.ino));
    return directory_get(txn, ref, mode, directory);
}

static bool matches(struct item item, const char *name, size_t length, struct dir_entry *entry)
{
    const struct disk_entry *stored = item.value;

    if (item.length != sizeof(*stored) + length || memcmp(stored->name, name, length) != 0)
        return false;
    *entry = (struct dir_entry){key_number(item.key), get64(stored->ino), stored->type};
    return true;
}

/* ---- The index
 *
 * Hashes are random, so in a huge index each new name would dirty a block of its own. There it
 * goes into the small recent part instead, and each addition moves one slice of that part over
 * to the main one. The slices follow each other, so the main part is changed in order.
 */

enum {
    MOST_INDEXED_DIRECTLY = 16384,
    SLICES = 131072,     /* the recent part settles at half as many items */
    MOST_FROM_SLICE = 8, /* any more wait for its next turn */
};

static uint64_t hash_key(const struct inode *directory, const char *name, size_t length)
{
    return make_key(KEY_HASH, name_hash(get64(directory->fs->config.super.hash_key), name, length));
}

struct bucket {
    uint64_t key;
    unsigned count;
    le64 cookies[MAX_COOKIES];
};

static int bucket_read(struct inode *directory, uint64_t key, struct bucket *bucket)
{
    struct item item;
    int err = tree_get(&directory->tree, key, &item);

    bucket->key = key;
    bucket->count = err ? 0 : item.length / sizeof(le64);
    if (!err)
        memcpy(bucket->cookies, item.value, item.length);
    return tree_end(err);
}

static int bucket_write(struct inode *directory, const struct bucket *bucket)
{
    if (!bucket->count)
        return tree_delete(&directory->tree, bucket->key);
    return tree_put(&directory->tree, bucket->key, bucket->cookies, bucket->count * sizeof(le64));
}

static int index_add(struct inode *directory, uint64_t key, uint64_t cookie)
{
    struct bucket bucket;

    TRY(bucket_read(directory, key, &bucket));
    if (bucket.count == MAX_COOKIES)
        return -ENOSPC;
    bucket.cookies[bucket.count++] = to_le64(cookie);
    return bucket_write(directory, &bucket);
}

static int move_slice(struct inode *directory, uint64_t slice)
{
    uint64_t width = HASH_RECENT / SLICES, from = make_key(KEY_HASH, HASH_RECENT + slice * width);

    for (unsigned moved = 0; moved < MOST_FROM_SLICE; moved++) {
        struct bucket recent, settled;
        struct item item;
        int err = tree_first(&directory->tree, from, from + width - 1, &item);
        if (err)
            return tree_end(err);
        TRY(bucket_read(directory, item.key, &recent));
        TRY(bucket_read(directory, item.key & ~HASH_RECENT, &settled));
        if (settled.count + recent.count > MAX_COOKIES)
            break;
        memcpy(settled.cookies + settled.count, recent.cookies, recent.count * sizeof(le64));
        settled.count += recent.count;
        TRY(tree_delete(&directory->tree, recent.key));
        TRY(bucket_write(directory, &settled));
    }
    return 0;
}

static int index_add_new(struct inode *directory, uint64_t key, uint64_t cookie)
{
    if (get64(directory->disk->size) <= MOST_INDEXED_DIRECTLY)
        return index_add(directory, key, cookie);
    TRY(move_slice(directory, cookie % SLICES));
    return index_add(directory, key | HASH_RECENT, cookie);
}

static int remove_from_part(struct inode *directory, uint64_t key, uint64_t cookie)
{
    struct bucket bucket;

    TRY(bucket_read(directory, key, &bucket));
    for (unsigned i = 0; i < bucket.count; i++) {
        if (get64(bucket.cookies[i]) == cookie) {
            bucket.cookies[i] = bucket.cookies[--bucket.count];
            return bucket_write(directory, &bucket);
        }
    }
    return -ENOENT;
}

/* ---- Emptying a huge directory
 *
 * Programs remove entries in the order of the listing, which is random in the index. If the index
 * is larger than a commit, each removal would have a leaf written. So a removal that has to change
 * the main part sorts out a whole range of hashes: the entries that are next to go move to the
 * recent part, which a commit does hold, and all others to the main part. Every leaf that changes
 * goes to a new block, so that a checkpoint writes them together.
 */

enum {
    COMMIT_BYTES_PER_ENTRY = 56, /* of the recent part, which then takes half of a commit */
    MOST_IN_RANGE = 4096,
    MOST_LEAVES_IN_RANGE = 32,
    TELLING_GAP = 8, /* so many times the mean gap between cookies shows a removal in order */
};

/* How many entries the recent part may have for their removal. */
static uint64_t most_ahead(const struct inode *directory)
{
    return directory->tree.txn->store->journal.limit / COMMIT_BYTES_PER_ENTRY;
}

/* Returns -ENOENT unless a large directory is losing many entries in order. A removal must not fail
 * for lack of space, so the volume also has to have plenty. */
static int check_emptying(struct inode *directory, uint64_t cookie)
{
    struct txn *txn = directory->tree.txn;
    uint64_t commit = txn->store->journal.limit, needed = TXN_MAX_BYTES / BLOCK_BYTES, available;
    uint64_t size = get64(directory->disk->size);
    struct item item;

    if (size <= most_ahead(directory) / 2 ||
        txn->store->cache.state_bytes[RECORD_DIRTY] < commit / 64 ||
        allocator_available_blocks(allocator_of(txn)) < 4 * commit / BLOCK_BYTES)
        return -ENOENT;

    /* Renames and removals leave gaps all over an old directory, so a fixed gap would not do. */
    uint64_t gap = get64(directory->disk->directory.next_cookie) / size * TELLING_GAP;
    int err = tree_first(&directory->tree, make_key(KEY_ENTRY, cookie - MIN(cookie, gap)),
                         make_key(KEY_ENTRY, cookie), &item);
    if (err != -ENOENT)
        return err ? err : -ENOENT;
    TRY(window_provide(txn, 0, needed, &available));
    return available < needed ? -ENOENT : 0;
}

/* What both parts of the index have of some hashes. */
struct hash_range {
    uint64_t from, width; /* `from` is a key of the main part */
    unsigned count, leaves;
    struct indexed_entry {
        uint64_t cookie, key;
    } entries[MOST_IN_RANGE];
};

/* Returns -E2BIG if one transaction cannot sort out so much. */
static int gather_part(struct inode *directory, uint64_t part, struct hash_range *range)
{
    uint64_t from = range->from | part;
    const struct record *leaf = NULL;
    struct tree_cursor cursor;
    struct item item;
    int err = tree_scan(&directory->tree, from, from + range->width - 1, &cursor, &item);

    for (; !err; err = tree_next(&cursor, &item)) {
        range->leaves += leaf != cursor.path[cursor.depth].record;
        leaf = cursor.path[cursor.depth].record;
        if (range->count == MOST_IN_RANGE || range->leaves > MOST_LEAVES_IN_RANGE)
            return -E2BIG;
        range->entries[range->count++] =
            (struct indexed_entry){get64(*(const le64 *)item.value), item.key};
    }
    return tree_end(err);
}

static int gather_range(struct inode *directory, uint64_t key, struct hash_range *range)
{
    range->width = HASH_RECENT;
    for (uint64_t size = get64(directory->disk->size); size > MOST_IN_RANGE * 3 / 4; size /= 2)
        range->width /= 2;
    for (range->width = MAX(range->width, 1);; range->width /= 2) {
        range->from = key / range->width * range->width;
        range->count = range->leaves = 0;
        int err = gather_part(directory, 0, range);
        if (!err)
            err = gather_part(directory, HASH_RECENT, range);
        if (err != -E2BIG)
            return err;
    }
}

static int by_cookie(const void *left, const void *right)
{
    const struct indexed_entry *a = left, *b = right;
    return a->cookie < b->cookie ? -1 : a->cookie > b->cookie;
}

/* Keeps only the entries that are in the wrong part. The recent part is for the cookies within
 * `reach` of this one. That bound is about the same for all ranges, so they all need sorting out
 * again at the same time, and one commit serves many of them. `reach` supposes that the cookies are
 * spread evenly; where they are not, `room` keeps the recent part small. */
static void choose_movers(const struct inode *directory, uint64_t cookie, struct hash_range *range)
{
    double share = (double)most_ahead(directory) / (double)get64(directory->disk->size);
    double reach = share * (double)(get64(directory->disk->directory.next_cookie) - cookie);
    unsigned room = (unsigned)(share * 1.25 * range->count) + 1, movers = 0;

    qsort(range->entries, range->count, sizeof(range->entries[0]), by_cookie);
    for (unsigned i = 0; i < range->count; i++) {
        struct indexed_entry entry = range->entries[i];
        bool is_next = room && entry.cookie >= cookie && (double)(entry.cookie - cookie) <= reach;
        room -= is_next;
        if (is_next != !!(entry.key & HASH_RECENT))
            range->entries[movers++] = entry;
    }
    range->count = movers;
}

/* A merge would free one of the new blocks, and so break their run. The removals, which may merge
 * leaves, therefore come before the relocation. */
static int sort_out_range(struct inode *directory, uint64_t key, uint64_t cookie)
{
    struct hash_range range;

    TRY(gather_range(directory, key, &range));
    choose_movers(directory, cookie, &range);
    for (unsigned i = 0; i < range.count; i++)
        TRY(remove_from_part(directory, range.entries[i].key, range.entries[i].cookie));
    for (uint64_t part = 0; part <= HASH_RECENT; part += HASH_RECENT)
        TRY(tree_relocate(&directory->tree, range.from | part,
                          (range.from | part) + range.width - 1));
    for (unsigned i = 0; i < range.count; i++)
        TRY(index_add(directory, range.entries[i].key ^ HASH_RECENT, range.entries[i].cookie));
    return 0;
}

/* The entry with that key and cookie has gone, and is about to leave the index. */
static int prepare_for_emptying(struct inode *directory, uint64_t key, uint64_t cookie)
{
    struct item item;
    int err = check_emptying(directory, cookie);

    if (err)
        return tree_end(err);
    err = tree_get(&directory->tree, key | HASH_RECENT, &item);
    if (err == -ENOENT)
        return sort_out_range(directory, key, cookie);
    return err ? err : tree_relocate(&directory->tree, key | HASH_RECENT, key | HASH_RECENT);
}

/* ---- Removing from the index, searching it and building it */

static int index_remove(struct inode *directory, uint64_t key, uint64_t cookie)
{
    TRY(prepare_for_emptying(directory, key, cookie));
    int err = remove_from_part(directory, key | HASH_RECENT, cookie);

    if (err == -ENOENT)
        err = remove_from_part(directory, key, cookie);
    return err == -ENOENT ? corrupt(directory->tree.root, "its index lacks an entry") : err;
}

static int find_in_part(struct inode *directory, uint64_t key, const char *name, size_t length,
                        struct dir_entry *entry)
{
    struct bucket bucket;

    TRY(bucket_read(directory, key, &bucket));
    for (unsigned i = 0; i < bucket.count; i++) {
        struct item item;
        int err = tree_get(&directory->tree,
                           make_key(KEY_ENTRY, key_number(get64(bucket.cookies[i]))), &item);
        if (err)
            return err == -ENOENT ? corrupt(directory->tree.root, "its index has a stray item")
                                  : err;
        if (matches(item, name, length, entry))
            return 0;
    }
    return -ENOENT;
}

static int index_find(struct inode *directory, const char *name, size_t length,
                      struct dir_entry *entry)
{
    uint64_t key = hash_key(directory, name, length);
    int err = find_in_part(directory, key, name, length, entry);

    return err == -ENOENT ? find_in_part(directory, key | HASH_RECENT, name, length, entry) : err;
}

static int index_build(struct inode *directory)
{
    uint64_t last = make_key(KEY_ENTRY, KEY_NUMBER_MAX);
    struct item item = {.key = make_key(KEY_ENTRY, 0)};
    int err;

    for (unsigned count = 0; !(err = tree_first(&directory->tree, item.key + 1, last, &item));
         count++) {
        const struct disk_entry *stored = item.value;
        if (count > MOST_TO_INDEX)
            return corrupt(directory->tree.root, "it has more entries than it says");
        TRY(index_add(directory, hash_key(directory, stored->name, item.length - sizeof(*stored)),
                      key_number(item.key)));
    }
    inode_set_flag(directory, INODE_INDEXED, true);
    return tree_end(err);
}

/* ---- Entries */

int directory_find(struct inode *directory, const char *name, struct dir_entry *entry)
{
    size_t length = strlen(name);
    struct tree_cursor cursor;
    struct item item;

    if (length > MAX_NAME_BYTES)
        return -ENAMETOOLONG;
    if (inode_has_flag(directory, INODE_INDEXED))
        return index_find(directory, name, length, entry);
    int err = tree_scan(&directory->tree, KEYS_OF(KEY_ENTRY), &cursor, &item);
    while (!err && !matches(item, name, length, entry))
        err = tree_next(&cursor, &item);
    return err;
}

int directory_next(struct inode *directory, struct dir_entry *entry, char name[MAX_NAME_BYTES + 1])
{
    struct item item;

    TRY(tree_first(&directory->tree, make_key(KEY_ENTRY, entry->cookie) + 1,
                   make_key(KEY_ENTRY, KEY_NUMBER_MAX), &item));
    const struct disk_entry *stored = item.value;
    *entry = (struct dir_entry){key_number(item.key), get64(stored->ino), stored->type};
    *(char *)mempcpy(name, stored->name, item.length - sizeof(*stored)) = '\0';
    return 0;
}

int directory_child(struct inode *directory, const struct dir_entry *entry, enum lock_mode mode,
                    struct inode *child)
{
    TRY(inode_read(directory->tree.txn, entry->ino, mode, KNOWN_TO_EXIST, child));
    if (IFTODT(inode_mode(child)) != entry->type || !get32(child->disk->nlink) ||
        child->ino == directory->ino ||
        (entry->type == DT_DIR && get64(child->disk->directory.parent) != directory->ino))
        return corrupt(directory->tree.root,
                       "its entry for inode %" PRIu64 " does not fit that inode", entry->ino);
    return 0;
}

static int put_entry(struct inode *directory, uint64_t cookie, const char *name, size_t length,
                     const struct inode *child)
{
    char buffer[sizeof(struct disk_entry) + MAX_NAME_BYTES];
    struct disk_entry *stored = (struct disk_entry *)buffer;

    stored->ino = to_le64(child->ino);
    stored->type = IFTODT(inode_mode(child));
    memcpy(stored->name, name, length);
    return tree_put(&directory->tree, make_key(KEY_ENTRY, cookie), stored,
                    sizeof(*stored) + length);
}

/* Notes a change in the numbers of entries and of subdirectories. */
static int count_change(struct inode *directory, int entries, int subdirectories)
{
    struct disk_inode *disk = directory->disk;
    int64_t links = (int64_t)get32(disk->nlink) + subdirectories;

    TRY(inode_refuse(directory, entries > 0 ? INODE_IMMUTABLE : PROTECTING_FLAGS));
    if (links > MAX_LINKS)
        return -EMLINK;
    if (links < 2 || (entries < 0 && !get64(disk->size)))
        return corrupt(directory->tree.root, "it has more entries than it says");
    TRY(inode_touch(directory, TOUCH_CONTENT));
    add64(&disk->size, entries);
    disk->nlink = to_le32(links);
    return 0;
}

static bool is_legal(const char *name, size_t length)
{
    return length && length <= MAX_NAME_BYTES && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

int directory_add(struct inode *directory, const char *name, const struct inode *child)
{
    uint64_t cookie = get64(directory->disk->directory.next_cookie);
    size_t length = strlen(name);

    if (!is_legal(name, length))
        return -EINVAL;
    if (cookie == KEY_NUMBER_MAX)
        return -ENOSPC;
    TRY(count_change(directory, 1, S_ISDIR(inode_mode(child))));
    directory->disk->directory.next_cookie = to_le64(cookie + 1);
    TRY(put_entry(directory, cookie, name, length, child));
    if (inode_has_flag(directory, INODE_INDEXED))
        return index_add_new(directory, hash_key(directory, name, length), cookie);
    uint64_t count = get64(directory->disk->size);
    return count > MOST_UNINDEXED && count <= MOST_TO_INDEX ? index_build(directory) : 0;
}

int directory_remove(struct inode *directory, const char *name, const struct dir_entry *entry)
{
    TRY(count_change(directory, -1, -(entry->type == DT_DIR)));
    TRY(tree_delete(&directory->tree, make_key(KEY_ENTRY, entry->cookie)));
    if (!inode_has_flag(directory, INODE_INDEXED))
        return 0;
    inode_set_flag(directory, INODE_INDEXED, get64(directory->disk->size) > 0);
    return index_remove(directory, hash_key(directory, name, strlen(name)), entry->cookie);
}

int directory_replace(struct inode *directory, const char *name, const struct dir_entry *entry,
                      const struct inode *child)
{
    TRY(count_change(directory, 0, S_ISDIR(inode_mode(child)) - (entry->type == DT_DIR)));
    return put_entry(directory, entry->cookie, name, strlen(name), child);
}

int drop_link(struct inode *inode, uint64_t *orphan)
{
    uint32_t links = S_ISDIR(inode_mode(inode)) ? 0 : get32(inode->disk->nlink) - 1;

    TRY(inode_refuse(inode, PROTECTING_FLAGS));
    TRY(inode_touch(inode, TOUCH_CHANGE));
    inode->disk->nlink = to_le32(links);
    *orphan = links ? 0 : inode->ino;
    if (links)
        return 0;
    TRY(orphan_add(inode->tree.txn, inode->ino));
    return inode_count_orphan(inode, 1);
}
