#include "fs/file/edit.h"

#include <string.h>

#include "alloc/search.h"
#include "alloc/window.h"
#include "fs/file/commit.h"
#include "fs/file/unshare.h"
#include "fs/file/writeback.h"
#include "fs/file/zeroout.h"

/* A transaction has at most this many more pages to edit. */
#define OTHER_PAGES 2

static uint64_t first_index(const struct edit *edit)
{
    return edit->offset / BLOCK_BYTES;
}

static uint64_t end_index(const struct edit *edit)
{
    return edit->length ? div_round_up(edit->offset + edit->length, BLOCK_BYTES)
                        : first_index(edit);
}

/* Whether the page has bytes of the file that the edit leaves. */
static bool keeps_bytes(const struct edit *edit, uint64_t index, uint64_t size)
{
    uint64_t start = index * BLOCK_BYTES, end = MIN(start + BLOCK_BYTES, size);
    return start < end && (edit->offset > start || edit->offset + edit->length < end);
}

/* Brings in what a page holds that is to be partly overwritten. */
static int load_page(struct inode *inode, struct edit *edit, uint64_t index, struct extent extent)
{
    struct fs *fs = inode->fs;
    struct item inlined = {0};

    if (extent_has_data(extent, index)) {
        struct page_io *io = page_io_create(fs);
        page_io_read(io, inode->ino, index, extent_block(extent, index));
        page_io_submit_read(io);
        return txn_wait(inode->tree.txn, &io->waiters);
    }
    if (index)
        return 0;
    TRY(inline_find(inode, &inlined));
    edit->inlined_length = inlined.length;
    if (inlined.length)
        memcpy(edit->inlined, inlined.value, inlined.length);
    return 0;
}

/* Whether writing back an unwritten block adds no item to the tree (see extent.h), given what the
 * block before it is: PAGE_UNWRITTEN if that is dirty too, and so will be written first. */
static int converts_in_place(struct inode *inode, struct extent extent, uint64_t index,
                             enum page_mapping previous, bool *in_place)
{
    struct extent before;

    *in_place = index > extent.index ? previous == PAGE_UNWRITTEN : extent.blocks == 1;
    if (*in_place || index > extent.index)
        return 0;
    TRY(extent_find_adjoining(inode, extent, &before));
    *in_place = before.blocks && (!before.unwritten || previous == PAGE_UNWRITTEN);
    return 0;
}

/* The worst case: a block for each hole, and a split up to the root for each new extent. */
static int reservation_for(struct inode *inode, struct extent extent, uint64_t index,
                           enum page_mapping previous, uint8_t *reserved)
{
    unsigned split = extent_split_blocks(inode);
    bool in_place;

    if (extent.index > index) {
        *reserved = 1 + (previous == PAGE_HOLE && index % EXTENTS_PER_SPLIT ? 0 : split);
    } else if (extent.unwritten) {
        TRY(converts_in_place(inode, extent, index, previous, &in_place));
        *reserved = in_place ? 0 : 2 * split;
    } else if (extent.shared) {
        *reserved = unshare_reservation(inode, index, previous);
    }
    return 0;
}

static int plan_pages(struct inode *inode, struct edit *edit)
{
    uint64_t first = first_index(edit), size = inode_size(inode);
    const struct page *before = page_find(file_find(inode->fs, inode->ino), first - 1);
    enum page_mapping previous = page_is_dirty(before) ? before->mapping : PAGE_MAPPED;
    struct extent extent = {0};

    for (uint64_t index = first; index < end_index(edit); index++) {
        struct page *page = page_find(file_find(inode->fs, inode->ino), index);
        if (index >= extent_end(extent))
            TRY(extent_find(inode, index, &extent));
        if (page)
            TRY(page_use(inode->tree.txn, page));
        else if (keeps_bytes(edit, index, size))
            TRY(load_page(inode, edit, index, extent));

        enum page_mapping mapping = extent.index > index ? PAGE_HOLE
                                    : extent.unwritten   ? PAGE_UNWRITTEN
                                    : extent.shared      ? PAGE_SHARED
                                                         : PAGE_MAPPED;
        edit->pages[index - first].mapping = mapping;
        edit->pages[index - first].reserved = 0;
        if (!page_is_dirty(page))
            TRY(reservation_for(inode, extent, index, previous,
                                &edit->pages[index - first].reserved));
        previous = mapping;
    }
    return 0;
}

static bool fills_hole(const struct edit *edit, uint64_t i)
{
    return edit->pages[i].mapping == PAGE_HOLE && edit->pages[i].reserved;
}

/* Ends the edit where it has filled that many holes and comes to another. */
static void limit_holes(struct edit *edit, uint64_t most)
{
    for (uint64_t i = 0; i < end_index(edit) - first_index(edit); i++)
        if (fills_hole(edit, i) && !most--)
            edit->length = (first_index(edit) + i) * BLOCK_BYTES - edit->offset;
}

/* Ends the edit before the first block that a quota has no room for. */
static int plan_quota(struct inode *inode, struct edit *edit)
{
    uint64_t count = end_index(edit) - first_index(edit), holes = 0, reserved = 0, allowed;
    bool unmapped = false;

    for (uint64_t i = 0; i < count; i++) {
        holes += fills_hole(edit, i);
        reserved += edit->pages[i].reserved;
        unmapped |= edit->pages[i].mapping != PAGE_MAPPED;
    }
    if (unmapped)
        TRY(inode_expect_blocks(inode, reserved));
    if (!holes)
        return 0;
    int err = inode_allow_blocks(inode, 1, holes, &allowed);
    if (err && (err != -EDQUOT || fills_hole(edit, 0)))
        return err;
    limit_holes(edit, err ? 0 : allowed);
    return 0;
}

static int plan_space(struct inode *inode, struct edit *edit, bool may_shorten)
{
    struct txn *txn = inode->tree.txn;
    uint64_t count = end_index(edit) - first_index(edit), wanted = 0, available;
    uint64_t first_split = count;
    bool unmapped = false;

    for (uint64_t i = 0; i < count; i++) {
        wanted += edit->pages[i].reserved;
        unmapped |= edit->pages[i].mapping != PAGE_MAPPED;
        if (edit->pages[i].mapping == PAGE_UNWRITTEN && edit->pages[i].reserved)
            first_split = MIN(first_split, i);
    }
    if (!unmapped)
        return 0;

    /* Even with nothing wanted, write-back needs the window's lock to free tree nodes. */
    uint64_t least = first_split < count ? 0 : may_shorten ? edit->pages[0].reserved : wanted;
    TRY(window_provide(txn, least, wanted, &available));
    if (first_split < count && available < wanted)
        return file_zero_out(inode, first_index(edit) + first_split);
    for (uint64_t i = 0; i < count; i++) {
        if (edit->pages[i].reserved > available) {
            edit->length = (first_index(edit) + i) * BLOCK_BYTES - edit->offset;
            break;
        }
        available -= edit->pages[i].reserved;
    }
    return 0;
}

/* How many shared blocks the edit is the first to change. */
static uint64_t count_copies(const struct edit *edit)
{
    uint64_t copies = 0;

    for (uint64_t i = 0; i < end_index(edit) - first_index(edit); i++)
        copies += edit->pages[i].mapping == PAGE_SHARED && edit->pages[i].reserved;
    return copies;
}

int edit_plan(struct inode *inode, struct edit *edit, bool may_shorten)
{
    assert(edit->length <= FS_MAX_IO);
    edit->inlined_length = 0;
    TRY(pages_await(inode->tree.txn, end_index(edit) - first_index(edit) + OTHER_PAGES));
    TRY(plan_pages(inode, edit));

    /* Even asking a quota about a hole can need space, which the blocks before it do not. */
    if (may_shorten && space_was_short(inode->tree.txn) && !fills_hole(edit, 0))
        limit_holes(edit, 0);
    TRY(plan_quota(inode, edit));
    uint64_t copies = count_copies(edit);
    if (copies) {
        TRY(unshare_prepare(inode, first_index(edit), end_index(edit)));
        TRY(unshare_admit(inode->tree.txn, copies));
    }
    return plan_space(inode, edit, may_shorten);
}

int edit_plan_zeros(struct inode *inode, struct edit *edit, uint64_t from, uint64_t to)
{
    uint64_t index = from / BLOCK_BYTES;
    struct extent extent;

    edit->offset = from;
    edit->length = 0;
    edit->data = NULL;
    if (from >= to)
        return 0;
    assert((to - 1) / BLOCK_BYTES == index);
    TRY(extent_find(inode, index, &extent));
    if (!extent_has_data(extent, index) &&
        !page_is_dirty(page_find(file_find(inode->fs, inode->ino), index)))
        return 0;
    edit->length = to - from;
    TRY(edit_plan(inode, edit, false));
    if (!count_copies(edit))
        return 0;
    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    edit_apply(inode, edit, inode_size(inode));
    return OP_MORE;
}

int edit_plan_growth(struct inode *inode, struct edit *edit, uint64_t to)
{
    uint64_t size = inode_size(inode);
    return edit_plan_zeros(inode, edit, size, MIN(to, round_up(size, BLOCK_BYTES)));
}

/* A page that may be changed, holding what the file has there unless all of it will be. */
static struct page *writable_page(struct inode *inode, const struct edit *edit, uint64_t index,
                                  bool whole)
{
    struct fs *fs = inode->fs;
    struct page *old = page_find(file_find(fs, inode->ino), index);

    if (old && old->state != PAGE_WRITING)
        return old;
    if (old)
        page_drop(fs, old);
    struct page *page = page_add(fs, inode->ino, index, PAGE_CLEAN);
    size_t kept = index ? 0 : edit->inlined_length;
    if (old && !whole)
        memcpy(page_data(fs, page), page_data(fs, old), BLOCK_BYTES);
    else if (!whole)
        memset(mempcpy(page_data(fs, page), edit->inlined, kept), 0, BLOCK_BYTES - kept);
    return page;
}

void edit_apply(struct inode *inode, const struct edit *edit, uint64_t size)
{
    struct fs *fs = inode->fs;
    uint64_t first = first_index(edit), end = edit->offset + edit->length;

    for (uint64_t index = first; index < end_index(edit); index++) {
        uint64_t from = MAX(edit->offset, index * BLOCK_BYTES);
        uint64_t length = MIN(end, (index + 1) * BLOCK_BYTES) - from;
        struct page *page = writable_page(inode, edit, index, length == BLOCK_BYTES);
        char *target = page_data(fs, page) + from % BLOCK_BYTES;

        if (edit->data)
            memcpy(target, edit->data + (from - edit->offset), length);
        else
            memset(target, 0, length);
        if (!page_is_dirty(page))
            page_set_dirty(fs, page, edit->pages[index - first].mapping,
                           edit->pages[index - first].reserved);
    }

    struct file *file = file_find(fs, inode->ino);
    if (file && file->dirty_count)
        edit_finish(inode, file, size);
    else
        inode->disk->size = to_le64(size);
}

void edit_finish(struct inode *inode, struct file *file, uint64_t size)
{
    file->size = size;
    file->group_generation = inode->tree.root->seed;
    writeback_consider(inode->fs, file);
    commit_later(inode->fs);
}
