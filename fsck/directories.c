/* One directory by itself: its entries, its size and its index. */
#include <stdlib.h>
#include <string.h>

#include "fsck/check.h"

struct hashed {
    uint64_t hash;
    struct item *entry;
};

uint64_t entry_hash(const struct check *check, const struct item *entry)
{
    return name_hash(get64(check->super->hash_key), ((const struct disk_entry *)entry->value)->name,
                     entry->length - sizeof(struct disk_entry));
}

static int by_name(const struct hashed *a, const struct hashed *b)
{
    size_t skipped = sizeof(struct disk_entry);

    if (a->hash != b->hash)
        return ORDER(a->hash, b->hash);
    if (a->entry->length != b->entry->length)
        return ORDER(a->entry->length, b->entry->length);
    return memcmp((const char *)a->entry->value + skipped, (const char *)b->entry->value + skipped,
                  a->entry->length - skipped);
}

static int by_name_then_cookie(const void *left, const void *right)
{
    const struct hashed *a = left, *b = right;
    int order = by_name(a, b);

    return order ? order : ORDER(a->entry->key, b->entry->key);
}

/* The entries in the order of their hashes, to be freed. */
static struct hashed *hash_entries(const struct check *check, const struct flat_tree *tree,
                                   size_t *count)
{
    struct hashed *entries =
        xresize(NULL, tree->count - flat_first(tree, KEY_ENTRY), sizeof(*entries));

    *count = 0;
    flat_for_each (item, tree, KEY_ENTRY)
        entries[(*count)++] = (struct hashed){entry_hash(check, item), item};
    sort(entries, *count, sizeof(*entries), by_name_then_cookie);
    return entries;
}

static bool lists_cookie(const struct flat_tree *tree, uint64_t hash, uint64_t cookie)
{
    const struct item *item = flat_find(tree, make_key(KEY_HASH, hash));

    for (unsigned i = 0; item && i < item->length / sizeof(le64); i++)
        if (get64(((const le64 *)item->value)[i]) == cookie)
            return true;
    return false;
}

/* If each entry is listed and the numbers agree, nothing else is, and nothing twice. */
static bool index_lists(const struct flat_tree *tree, const struct hashed *entries, size_t count)
{
    size_t listed = 0;

    flat_for_each (item, tree, KEY_HASH)
        listed += item->length / sizeof(le64);
    for (size_t i = 0; i < count; i++) {
        uint64_t hash = entries[i].hash, cookie = key_number(entries[i].entry->key);
        if (!lists_cookie(tree, hash, cookie) && !lists_cookie(tree, hash | HASH_RECENT, cookie))
            return false;
    }
    return listed == count;
}

static void check_bookkeeping(struct check *check, struct object *directory,
                              const struct hashed *entries, size_t count)
{
    const struct disk_inode *inode = directory->inode;
    struct flat_tree *tree = &directory->tree;
    uint64_t last_cookie = 0;

    flat_for_each (item, tree, KEY_ENTRY)
        last_cookie = key_number(item->key);
    if (get64(inode->size) != count) {
        problem(check, "%s counts %" PRIu64 " entries, but has %zu", directory->what,
                get64(inode->size), count);
        tree->changed = true;
    }
    if (last_cookie >= get64(inode->directory.next_cookie)) {
        problem(check, "%s has an entry past its next cookie", directory->what);
        tree->changed = true;
    }
    if (!index_lists(tree, entries, get32(inode->flags) & INODE_INDEXED ? count : 0)) {
        problem(check, "%s: its index does not match its entries", directory->what);
        tree->changed = true;
    }
}

static void check_entries(struct check *check, struct object *directory)
{
    size_t count;
    struct hashed *entries = hash_entries(check, &directory->tree, &count);

    if (!directory->tree.damaged)
        check_bookkeeping(check, directory, entries, count);
    for (size_t i = 1, kept = 0; i < count; i++) {
        if (by_name(&entries[kept], &entries[i])) {
            kept = i;
            continue;
        }
        problem(check, "%s has the name '%.*s' twice", directory->what,
                ENTRY_NAME(entries[i].entry));
        flat_drop(&directory->tree, entries[i].entry);
    }
    free(entries);
}

void check_directory(struct check *check, struct object *directory, bool orphan)
{
    if (!orphan)
        check_entries(check, directory);
    flat_for_each (item, &directory->tree, KEY_ENTRY) {
        const struct disk_entry *entry = item->value;
        if (orphan) {
            problem(check, "%s is deleted, but has an entry '%.*s'", directory->what,
                    ENTRY_NAME(item));
            flat_drop(&directory->tree, item);
            continue;
        }
        vector_add(&check->edges, (struct edge){.directory = directory->ino,
                                                .cookie = key_number(item->key),
                                                .ino = get64(entry->ino),
                                                .type = entry->type,
                                                .doubtful = directory->doubtful});
    }
}

void append_entry(struct object *directory, const char *name, uint64_t ino, uint8_t type)
{
    char value[sizeof(struct disk_entry) + MAX_NAME_BYTES + 1];
    struct disk_entry *entry = (struct disk_entry *)value;
    size_t length = strlen(name);

    entry->ino = to_le64(ino);
    entry->type = type;
    memcpy(entry->name, name, length + 1);
    flat_append(&directory->tree, make_key(KEY_ENTRY, KEY_NUMBER_MAX), entry,
                sizeof(*entry) + length);
}

/* False if more names share a hash than an item can list. */
static bool make_index(const struct check *check, const struct flat_tree *tree,
                       struct flat_tree *index)
{
    le64 cookies[MAX_VALUE_BYTES / sizeof(le64)];
    size_t count, listed = 0;
    struct hashed *entries = hash_entries(check, tree, &count);

    for (size_t i = 0; i < count && listed < ARRAY_SIZE(cookies); i++) {
        cookies[listed++] = to_le64(key_number(entries[i].entry->key));
        if (i + 1 == count || entries[i + 1].hash != entries[i].hash) {
            flat_append(index, make_key(KEY_HASH, entries[i].hash), cookies, listed * sizeof(le64));
            listed = 0;
        }
    }
    free(entries);
    return !listed;
}

/* Cookies can change, since nobody has the volume mounted to remember one. */
void finish_directory(struct check *check, struct object *directory)
{
    struct disk_inode *inode = directory->inode;
    struct flat_tree *tree = &directory->tree, index = {0};
    uint64_t count = 0;

    flat_for_each (item, tree, KEY_HASH)
        flat_drop(tree, item);
    for (size_t i = 0; i < tree->count; i++)
        if (tree->items[i].value && key_type(tree->items[i].key) == KEY_ENTRY)
            tree->items[i].key = make_key(KEY_ENTRY, FIRST_COOKIE + count++);
    flat_tidy(tree);

    bool indexed = count > MOST_UNINDEXED && make_index(check, tree, &index);
    for (size_t i = 0; indexed && i < index.count; i++)
        flat_append(tree, index.items[i].key, index.items[i].value, index.items[i].length);
    flat_destroy(&index);
    inode->size = to_le64(count);
    inode->directory.next_cookie = to_le64(FIRST_COOKIE + count);
    inode->flags = to_le32((get32(inode->flags) & ~INODE_INDEXED) | (indexed ? INODE_INDEXED : 0));
}
