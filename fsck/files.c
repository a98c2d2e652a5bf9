/* What files hold: extents, inline data, symlink targets and attributes. */
#include <string.h>

#include "fsck/check.h"

static uint32_t extent_flags(const struct item *item)
{
    return get32(((const struct disk_extent *)item->value)->flags);
}

static bool is_written(const struct item *item)
{
    return !(extent_flags(item) & EXTENT_UNWRITTEN);
}

void append_extent(struct flat_tree *tree, uint64_t first, struct run run, uint32_t flags)
{
    struct disk_extent extent = {to_le64(run.start), to_le32(run.blocks), to_le32(flags)};

    if (run.blocks)
        flat_append(tree, make_key(KEY_EXTENT, first), &extent, sizeof(extent));
}

static void shorten(struct flat_tree *tree, struct item *item, uint64_t blocks)
{
    struct disk_extent *extent = (struct disk_extent *)item->value;

    extent->blocks = to_le32(blocks);
    tree->changed = true;
    if (!blocks)
        flat_drop(tree, item);
}

static void check_overlaps(struct check *check, struct object *file)
{
    struct item *before = NULL;

    flat_for_each (item, &file->tree, KEY_EXTENT) {
        if (before && before->key + extent_run(before).blocks > item->key) {
            problem(check, "%s: two extents map its block %" PRIu64, file->what,
                    key_number(item->key));
            shorten(&file->tree, before, item->key - before->key);
        }
        before = item;
    }
}

static uint64_t find_contested(const struct check *check, uint64_t from, uint64_t to,
                               uint32_t flags)
{
    return flags & EXTENT_SHARED ? find_unshareable(check, from, to)
                                 : blockset_find(&check->used, from, to, true);
}

static void claim_run(struct check *check, struct run run, uint32_t flags)
{
    if (flags & EXTENT_SHARED)
        claim_reference(check, run);
    else
        blockset_assign(&check->used, run, true);
}

/* The part of a run from the first block that has another use to the last. */
static struct run contested_part(const struct check *check, struct run run, uint32_t flags)
{
    uint64_t to = run_end(run), first = find_contested(check, run.start, to, flags);
    uint64_t end = first;

    for (uint64_t at = first; at < to; at = find_contested(check, end, to, flags))
        end = blockset_find(&check->used, at, to, false);
    return (struct run){first, end - first};
}

/* Nobody can tell whose data such a block holds, so the later file gets a copy. */
static void split_off_contested(struct check *check, struct object *file, size_t index,
                                struct run middle)
{
    struct item *item = &file->tree.items[index];
    struct run run = extent_run(item), head = {run.start, middle.start - run.start};
    struct run tail = {run_end(middle), run_end(run) - run_end(middle)};
    uint64_t first = key_number(item->key);
    uint32_t flags = extent_flags(item);

    problem(check, "%s: %" PRIu64 " blocks from %" PRIu64 " on have another use too", file->what,
            middle.blocks, middle.start);
    shorten(&file->tree, item, head.blocks);
    append_extent(&file->tree, first + head.blocks, middle, flags | EXTENT_TO_COPY);
    append_extent(&file->tree, first + run.blocks - tail.blocks, tail, flags);
    claim_run(check, head, flags);
    claim_run(check, tail, flags);
    blockset_assign(&check->held, middle, true);
}

uint64_t plausible_blocks(const struct check *check, const struct item *extent)
{
    return extent_flags(extent) & EXTENT_SHARED ? vouched_blocks(check, extent_run(extent))
                                                : unaccounted_blocks(check, extent_run(extent));
}

static void claim_extent(struct check *check, struct object *file, size_t index)
{
    struct item *item = &file->tree.items[index];
    struct run run = extent_run(item);
    uint32_t flags = extent_flags(item);
    uint64_t safe = file->doubtful ? plausible_blocks(check, item) : run.blocks;

    if (safe < run.blocks) {
        problem(check, "%s: %" PRIu64 " blocks from %" PRIu64 " on cannot be its own", file->what,
                run.blocks - safe, run.start + safe);
        shorten(&file->tree, item, safe);
        run.blocks = safe;
    }
    struct run contested = contested_part(check, run, flags);
    if (contested.blocks)
        split_off_contested(check, file, index, contested);
    else
        claim_run(check, run, flags);
}

static void claim_extents(struct check *check, struct object *file)
{
    struct flat_tree *tree = &file->tree;

    for (size_t i = flat_first(tree, KEY_EXTENT), count = tree->count; i < count; i++)
        if (tree->items[i].value)
            claim_extent(check, file, i);
    if (tree->changed)
        flat_tidy(tree);
}

/* Returns the length of the inline data. */
static unsigned check_inline_data(struct check *check, struct object *file)
{
    const struct item *first_extent = flat_find(&file->tree, make_key(KEY_EXTENT, 0));
    unsigned length = 0;

    flat_for_each (item, &file->tree, KEY_INLINE) {
        if (key_number(item->key) || (first_extent && is_written(first_extent))) {
            problem(check, "%s has inline data %s", file->what,
                    key_number(item->key) ? "of several pieces" : "and an extent for its start");
            flat_drop(&file->tree, item);
        } else {
            length = item->length;
        }
    }
    return length;
}

/* Data past the size is kept, by raising the size. */
static void check_size(struct check *check, struct object *file)
{
    uint64_t size = get64(file->inode->size), needed = MAX(size, check_inline_data(check, file));

    if (!(get32(file->inode->flags) & INODE_TRUNCATING)) {
        flat_for_each (item, &file->tree, KEY_EXTENT) {
            uint64_t end = (key_number(item->key) + extent_run(item).blocks) * BLOCK_BYTES;
            if (is_written(item) && end > round_up(size, BLOCK_BYTES))
                needed = MAX(needed, end);
        }
    }
    if (needed == size)
        return;
    if (!file->blank)
        problem(check, "%s has a size of %" PRIu64 ", but data up to byte %" PRIu64, file->what,
                size, needed);
    file->inode->size = to_le64(needed);
    file->dirty = true;
}

void check_file(struct check *check, struct object *file, bool orphan)
{
    if (!orphan)
        check_overlaps(check, file);
    claim_extents(check, file);
    if (!orphan)
        check_size(check, file);
}

/* Whether the item is the next piece of a blob that starts at `key` and has `length` so far. */
static bool continues_blob(const struct item *item, uint64_t key, uint64_t length)
{
    return length % MAX_VALUE_BYTES == 0 && item->key == key + length / MAX_VALUE_BYTES;
}

bool check_symlink(struct check *check, struct object *symlink)
{
    uint64_t length = 0;
    bool whole = true;

    flat_for_each (item, &symlink->tree, KEY_INLINE) {
        whole &= continues_blob(item, make_key(KEY_INLINE, 0), length);
        length += item->length;
    }
    if (!whole || !length || length > MAX_TARGET_BYTES) {
        problem(check, "%s is a symlink whose target is lost", symlink->what);
        return false;
    }
    if (length != get64(symlink->inode->size)) {
        problem(check, "%s has a size of %" PRIu64 ", but a target of %" PRIu64 " bytes",
                symlink->what, get64(symlink->inode->size), length);
        symlink->inode->size = to_le64(length);
        symlink->dirty = true;
    }
    return true;
}

static bool xattr_is_whole(const struct item *pieces, size_t count)
{
    const struct disk_xattr *xattr = pieces->value;
    uint64_t key = pieces->key >> BLOB_PIECE_BITS << BLOB_PIECE_BITS, length = 0;

    for (size_t i = 0; i < count; length += pieces[i++].length)
        if (!continues_blob(&pieces[i], key, length))
            return false;
    return length == sizeof(*xattr) + xattr->name_length + get32(xattr->value_length);
}

void check_xattrs(struct check *check, struct object *object)
{
    struct flat_tree *tree = &object->tree;
    size_t end = flat_first(tree, KEY_XATTR + 1);
    bool allowed = !(get64(check->super->incompat) & FEATURE_NO_XATTR);

    for (size_t first = flat_first(tree, KEY_XATTR), next = first; first < end; first = next) {
        uint64_t id = tree->items[first].key >> BLOB_PIECE_BITS;
        while (next < end && tree->items[next].key >> BLOB_PIECE_BITS == id)
            next++;
        if (allowed && xattr_is_whole(&tree->items[first], next - first))
            continue;
        problem(check, "%s has an extended attribute %s", object->what,
                allowed ? "whose pieces do not add up" : "on a volume without the feature xattr");
        for (size_t i = first; i < next; i++)
            flat_drop(tree, &tree->items[i]);
    }
}
