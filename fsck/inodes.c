/* The examination of one inode: loading it, saving what damage has left, and summing it up. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bits.h"
#include "base/log.h"
#include "format/blank.h"
#include "fsck/check.h"

static unsigned mode_of(const struct object *object)
{
    return get32(object->inode->mode);
}

static struct record_id id_of(const struct check *check, const struct object *object)
{
    return inode_id(&check->geometry, object->ino, object->tree.seed);
}

static struct object *object_new(const struct check *check, struct group *group, unsigned index)
{
    struct object *object = xalloc(sizeof(*object));

    object->ino = object->tree.owner = inode_number(group->start, index);
    object->tree.seed = get32(group->header.generation);
    object->group = group;
    object->inode = xalloc_raw(check->geometry.inode_size);
    snprintf(object->what, sizeof(object->what), "inode %" PRIu64, object->ino);
    return object;
}

void object_destroy(struct object *object)
{
    flat_destroy(&object->tree);
    free(object->inode);
    free(object);
}

/* Returns NULL, or why the record does not verify. */
static const char *read_inode(struct check *check, struct object *object)
{
    struct record_id id = id_of(check, object);

    volume_read(check, id.address, check->record, check->geometry.inode_size);
    memcpy(object->inode, check->record, check->geometry.inode_size);
    return record_verify(&check->geometry, object->inode, &id);
}

static void allow_dir_blocks(struct object *object)
{
    object->tree.group = S_ISDIR(mode_of(object)) ? object->group : NULL;
}

static void load_tree(struct check *check, struct object *object)
{
    allow_dir_blocks(object);
    flat_load(check, &object->tree, object->inode, object->what);
}

uint64_t object_blocks(const struct object *object)
{
    uint64_t blocks = object->tree.node_count;

    flat_for_each (item, &object->tree, KEY_EXTENT)
        blocks += extent_run(item).blocks;
    return blocks;
}

/* ---- Damaged records */

/* Keeps the whole record if it makes sense, or else all but the root of its tree. */
static bool fix_record(const struct check *check, struct object *object)
{
    const struct geometry *geometry = &check->geometry;
    struct disk_inode *inode = object->inode;
    struct record_id id = id_of(check, object);

    if (!record_recognise(geometry, inode, &id))
        return false;
    /* The owner or the contents may be wrong now, so the file loses its setuid and setgid bits. */
    if (!S_ISDIR(mode_of(object)))
        inode->mode = to_le32(mode_of(object) & ~(S_ISUID | S_ISGID));
    inode->flags = to_le32(get32(inode->flags) & inode_flags_allowed(geometry, mode_of(object)));
    if (!(geometry->features & FEATURE_INODE_FLAGS))
        inode->project = to_le32(0);
    if (!record_verify_content(geometry, inode))
        return true;
    memset(record_node(inode), 0, record_node_size(inode, geometry->inode_size));
    return !record_verify_content(geometry, inode);
}

static bool has_items(const struct flat_tree *tree, enum key_type type)
{
    size_t first = flat_first(tree, type);
    return first < tree->count && key_type(tree->items[first].key) == type;
}

/* Makes an inode for the leaves that were found, if they show what it was. */
static bool reinvent(struct check *check, struct object *object)
{
    const struct flat_tree *tree = &object->tree;
    unsigned mode = has_items(tree, KEY_ENTRY)    ? S_IFDIR | 0700
                    : has_items(tree, KEY_EXTENT) ? S_IFREG | 0600
                                                  : 0;

    blank_inode(&check->geometry, object->inode, object->ino, mode, check->offline->clock);
    allow_dir_blocks(object);
    return mode;
}

/* ---- Settling: the rules that one inode must keep by itself */

static void drop_foreign_items(struct check *check, struct object *object)
{
    struct flat_tree *tree = &object->tree;
    size_t dropped = 0;

    for (size_t i = 0; i < tree->count; i++) {
        if (!file_may_hold(mode_of(object), key_type(tree->items[i].key))) {
            flat_drop(tree, &tree->items[i]);
            dropped++;
        }
    }
    if (dropped)
        problem(check, "%s has %zu items that its type of file cannot have", object->what, dropped);
}

/* False if nothing is left of the inode. */
static bool check_contents(struct check *check, struct object *object)
{
    if (object->doubtful)
        flat_salvage(check, &object->tree);
    if (object->blank && !reinvent(check, object))
        return false;

    unsigned mode = mode_of(object);
    bool orphan = !get32(object->inode->nlink) && object->ino != get64(check->super->root) &&
                  is_listed_orphan(check, object->ino);
    drop_foreign_items(check, object);
    if (S_ISLNK(mode) && !orphan && !check_symlink(check, object))
        return false;
    flat_claim(check, &object->tree, object->what);
    if (!orphan)
        check_xattrs(check, object);
    if (S_ISDIR(mode))
        check_directory(check, object, orphan);
    else if (S_ISREG(mode))
        check_file(check, object, orphan);
    return true;
}

static void summarise(struct check *check, struct object *object)
{
    struct summary *summary = &object->group->inodes[inode_index(object->ino)];

    summary->type = IFTODT(mode_of(object));
    summary->nlink = get32(object->inode->nlink);
    summary->parent = get64(object->inode->directory.parent);
    check->inodes++;
    check->directories += summary->type == DT_DIR;
    tally_inode(check, object);
}

static void settle(struct check *check, struct object *object)
{
    bool exists = check_contents(check, object);

    if (exists)
        summarise(check, object);
    if (exists && (object->dirty || object->tree.changed))
        hash_insert(&check->objects, &object->link, object->ino);
    else
        object_destroy(object);
}

void settle_waiting(struct check *check)
{
    for (struct object *object; (object = list_pop(&check->waiting, struct object, waiting));)
        settle(check, object);
}

void examine_inode(struct check *check, struct group *group, unsigned index)
{
    struct object *object = object_new(check, group, index);
    const char *fault = read_inode(check, object);

    group->inodes[index].examined = true;
    if (fault) {
        problem(check, "%s is damaged: %s", object->what, fault);
        object->blank = !fix_record(check, object);
        object->tree.damaged = object->tree.changed = true;
    }
    if (!object->blank)
        load_tree(check, object);
    if (!object->tree.damaged && get64(object->inode->blocks) != object_blocks(object)) {
        problem(check, "%s counts %" PRIu64 " blocks, but has %" PRIu64, object->what,
                get64(object->inode->blocks), object_blocks(object));
        object->dirty = true;
    }
    object->doubtful = object->tree.damaged || object->dirty;
    check->names_lost |= object->tree.damaged && (object->blank || S_ISDIR(mode_of(object)));
    if (object->doubtful)
        list_append(&check->waiting, &object->waiting);
    else
        settle(check, object);
}

/* ---- Inodes that may have been freed */

static bool node_is_spare(const struct check *check, const struct flat_tree *tree, uint64_t block)
{
    unsigned index;

    if (tree->group && flat_dir_block_index(check, tree, block, &index))
        return !bit_test(tree->group->dir_blocks_seen, index);
    return unaccounted_blocks(check, (struct run){block, 1});
}

/* The blocks of a freed inode are free, or have found another use. */
static bool could_be_in_use(struct check *check, struct object *object)
{
    const struct flat_tree *tree = &object->tree;

    check->quiet = true;
    load_tree(check, object);
    check->quiet = false;
    if (!get32(object->inode->nlink) || tree->damaged ||
        get64(object->inode->blocks) != object_blocks(object))
        return false;
    for (size_t i = 0; i < tree->node_count; i++)
        if (!node_is_spare(check, tree, tree->nodes[i]))
            return false;
    flat_for_each (item, tree, KEY_EXTENT)
        if (plausible_blocks(check, item) < extent_run(item).blocks)
            return false;
    return true;
}

static bool has_strays(const struct check *check, uint64_t ino)
{
    size_t i = vector_rank(&check->strays, ino);
    return i < check->strays.count && check->strays.at[i].owner == ino;
}

bool adopt_inode(struct check *check, struct group *group, unsigned index, bool doubtful)
{
    struct object *object = object_new(check, group, index);
    bool sound = !read_inode(check, object);

    group->inodes[index].examined = true;
    if (sound && could_be_in_use(check, object)) {
        object->doubtful = doubtful;
        settle(check, object);
        return true;
    }
    bool left_leaves = !sound && group->headless && has_strays(check, object->ino);
    object_destroy(object);
    if (left_leaves)
        examine_inode(check, group, index);
    return left_leaves;
}

/* ---- Changes */

struct object *object_edit(struct check *check, uint64_t ino)
{
    struct object *object = hash_find(&check->objects, ino, struct object, link);

    if (!object) {
        object = object_new(check, group_at(check, inode_group(ino)), inode_index(ino));
        if (!read_inode(check, object))
            load_tree(check, object);
        else if (!check->err)
            check->err = fail(-EAGAIN, "%s has changed during the check", object->what);
        hash_insert(&check->objects, &object->link, ino);
    }
    object->dirty = true;
    return object;
}

struct object *object_create(struct check *check, struct group *group, unsigned index,
                             unsigned mode)
{
    struct object *object = object_new(check, group, index);

    blank_inode(&check->geometry, object->inode, object->ino, mode, check->offline->clock);
    allow_dir_blocks(object);
    object->inode->flags = to_le32(check->geometry.features & FEATURE_QUOTA ? INODE_COUNTED : 0);
    summarise(check, object);
    hash_insert(&check->objects, &object->link, object->ino);
    return object;
}
