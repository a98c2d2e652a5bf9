#include "daemon/kcache/paths.h"

#include <stdlib.h>
#include <string.h>

enum {
    RECENT_NAMES = 8192,
    LONGEST_PATH = 1024, /* which also ends a cycle of outdated names */
};

struct path_cache_entry {
    struct hash_link link; /* by inode number */
    struct list age_link;  /* on no list if it is kept for its vnode */
    struct saved_name *saved;
};

static struct saved_table *table_for(const struct path_cache *paths, const char *name)
{
    struct saved_table *tables = paths->vnodes->saved->tables;
    bool is_short =
        sizeof(struct saved_name) + strlen(name) < tables[SAVED_SHORT_NAMES].extent->stride;

    return &tables[is_short ? SAVED_SHORT_NAMES : SAVED_LONG_NAMES];
}

static struct path_cache_entry *find_entry(const struct path_cache *paths, uint64_t ino)
{
    return hash_find(&paths->entries, ino, struct path_cache_entry, link);
}

static void drop_entry(struct path_cache *paths, struct path_cache_entry *entry)
{
    paths->recent_count -= list_linked(&entry->age_link);
    list_remove(&entry->age_link);
    hash_remove(&paths->entries, &entry->link);
    saved_remove(table_for(paths, entry->saved->name), entry->saved);
    free(entry);
}

static bool is_wal_index(const char *name)
{
    const char *suffix = strrchr(name, '-');

    return suffix && suffix != name && !strcmp(suffix, "-shm");
}

static void retire_oldest(struct path_cache *paths)
{
    struct path_cache_entry *oldest = list_pop(&paths->recent, struct path_cache_entry, age_link);
    const struct vnode *vnode = vnode_find(paths->vnodes, oldest->link.key);

    paths->recent_count--;
    if (!vnode ||
        !(vnode->flags & (VNODE_DIRECTORY | VNODE_OPEN) || is_wal_index(oldest->saved->name)))
        drop_entry(paths, oldest);
}

void path_note(struct path_cache *paths, uint64_t ino, struct fs_name name)
{
    struct path_cache_entry *entry = find_entry(paths, ino);
    size_t size = strlen(name.name) + 1;

    if (size > MAX_NAME_BYTES + 1)
        return;
    if (entry && entry->saved->parent == name.dir.ino && !strcmp(entry->saved->name, name.name)) {
        if (list_linked(&entry->age_link))
            list_move_to_end(&paths->recent, &entry->age_link);
        return;
    }
    if (entry)
        drop_entry(paths, entry);
    if (paths->recent_count == RECENT_NAMES)
        retire_oldest(paths);

    entry = xalloc_raw(sizeof(*entry));
    entry->saved = saved_add(table_for(paths, name.name));
    entry->saved->parent = name.dir.ino;
    memcpy(entry->saved->name, name.name, size);
    saved_publish(&entry->saved->ino, ino);
    hash_insert(&paths->entries, &entry->link, ino);
    list_append(&paths->recent, &entry->age_link);
    paths->recent_count++;
}

void path_forgotten(struct path_cache *paths, uint64_t ino)
{
    struct path_cache_entry *entry = find_entry(paths, ino);

    if (entry && !list_linked(&entry->age_link) && !vnode_find(paths->vnodes, ino))
        drop_entry(paths, entry);
}

uint64_t path_parent(const struct path_cache *paths, uint64_t ino)
{
    const struct path_cache_entry *entry = find_entry(paths, ino);

    return entry ? entry->saved->parent : 0;
}

bool path_is_wal_index(const struct path_cache *paths, uint64_t ino)
{
    const struct path_cache_entry *entry = find_entry(paths, ino);

    return entry && is_wal_index(entry->saved->name);
}

void paths_init(struct path_cache *paths, const struct vnode_table *vnodes)
{
    *paths = (struct path_cache){.vnodes = vnodes};
    list_init(&paths->recent);
}

void paths_close(struct path_cache *paths)
{
    hash_for_each (entry, &paths->entries, struct path_cache_entry, link)
        drop_entry(paths, entry);
    hash_destroy(&paths->entries);
}

char *path_of_inode(const struct path_cache *paths, uint64_t ino)
{
    char path[LONGEST_PATH], *start = path + sizeof(path) - 1;
    const struct vnode *root = vnode_by_node_id(paths->vnodes, ROOT_NODE_ID);

    if (!root)
        return NULL;
    *start = '\0';
    while (ino != root->ino) {
        const struct path_cache_entry *entry = find_entry(paths, ino);
        if (!entry)
            return NULL;

        size_t length = strlen(entry->saved->name);
        if (length >= (size_t)(start - path))
            return xformat("...%s", start);
        start -= length;
        memcpy(start, entry->saved->name, length);
        *--start = '/';
        ino = entry->saved->parent;
    }
    return xstrdup(*start ? start : "/");
}
