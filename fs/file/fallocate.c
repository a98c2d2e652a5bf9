/* fallocate(). Zeroing a range is making its blocks unwritten and then preallocating its holes.
 * Each step starts with the file written back, so that its extents tell the whole truth. */
#include <fcntl.h>

#include "alloc/window.h"
#include "fs/file/punch.h"
#include "fs/file/resize.h"
#include "fs/file/sparse.h"
#include "fs/file/writeback.h"
#include "fs/inode/xattr.h"

enum stage {
    ZERO_EDGES,
    CLEAR_MIDDLE,
    ANCHOR_REST,
    ALLOCATE,
    GROW,
};

static int check_request(const struct fs_fallocate *request)
{
    int kind = request->mode & ~FALLOC_FL_KEEP_SIZE;
    bool punches = kind == FALLOC_FL_PUNCH_HOLE && request->mode & FALLOC_FL_KEEP_SIZE;

    if (kind && kind != FALLOC_FL_ZERO_RANGE && !punches)
        return -EOPNOTSUPP;
    if (!request->length)
        return -EINVAL;
    return request->offset > MAX_FILE_BYTES || request->length > MAX_FILE_BYTES - request->offset
               ? -EFBIG
               : 0;
}

/* Leaves the tree what it may need for the extent: taking the volume's last blocks would fail. */
static int allocate_some(struct inode *inode, uint64_t index, uint64_t most, struct extent *extent)
{
    uint64_t nodes = MAX_TREE_LEVEL + 1, available;

    TRY(inode_allow_blocks(inode, 1, MIN(most, CHUNK_BLOCKS), &most));
    TRY(window_provide(inode->tree.txn, 1, most + nodes, &available));
    return extent_allocate(inode, index, MAX(available, nodes + 1) - nodes, true, extent);
}

/* Does a step of the blocks from `*next` up to `end`, and advances `*next`. */
static int allocate(struct inode *inode, uint64_t *next, uint64_t end)
{
    struct extent extent;

    TRY(extent_find(inode, *next, &extent));
    if (extent.index > *next)
        TRY(allocate_some(inode, *next, MIN(extent.index, end) - *next, &extent));
    else
        TRY(extent_anchor(inode, extent));
    *next = extent_end(extent);
    return 0;
}

/* Does a step of making the blocks from `*next` up to `end` read as zeros, and advances `*next`.
 * They stay where they are, so that the file stays in one piece, unless a clone has them too. */
static int zero_blocks(struct inode *inode, uint64_t *next, uint64_t end)
{
    struct file *file = file_find(inode->fs, inode->ino);
    struct extent extent;

    TRY(extent_find(inode, *next, &extent));
    uint64_t from = MAX(*next, extent.index), to = MIN(extent_end(extent), end);
    if (extent.shared)
        return punch_blocks(inode, next, to);
    if (from < to && !extent.unwritten) {
        TRY(extent_mark_unwritten(inode, extent, from, to));
        if (file)
            file_drop_pages(inode->fs, file, from, to);
    }
    *next = to;
    return 0;
}

static int begin_stage(struct fs_fallocate *request, enum stage stage, uint64_t first_block)
{
    request->stage = stage;
    request->next_block = first_block;
    return OP_MORE;
}

static int run_stage(struct inode *inode, struct fs_fallocate *request)
{
    uint64_t from = request->offset, to = from + request->length, first;

    switch ((enum stage)request->stage) {
    case ZERO_EDGES:
        if (!(request->mode & ~FALLOC_FL_KEEP_SIZE))
            return begin_stage(request, ALLOCATE, from / BLOCK_BYTES);
        TRY(punch_edges(inode, from, to));
        return begin_stage(request, CLEAR_MIDDLE, div_round_up(from, BLOCK_BYTES));
    case CLEAR_MIDDLE:
        if (request->next_block < to / BLOCK_BYTES) {
            TRY((request->mode & FALLOC_FL_PUNCH_HOLE ? punch_blocks : zero_blocks)(
                inode, &request->next_block, to / BLOCK_BYTES));
            return OP_MORE;
        }
        return begin_stage(request, ANCHOR_REST, 0);
    case ANCHOR_REST:
        TRY(punch_finish(inode, to / BLOCK_BYTES));
        if (request->mode & FALLOC_FL_PUNCH_HOLE)
            return 0;
        TRY(sparse_zeroing_start(inode, from, to, &first));
        return begin_stage(request, ALLOCATE, first);
    case ALLOCATE:
        if (request->next_block < div_round_up(to, BLOCK_BYTES)) {
            TRY(allocate(inode, &request->next_block, div_round_up(to, BLOCK_BYTES)));
            return OP_MORE;
        }
        return begin_stage(request, GROW, 0);
    case GROW:
        break;
    }
    bool grows = !(request->mode & FALLOC_FL_KEEP_SIZE) && to > inode_size(inode);
    return grows ? file_resize(inode, to) : 0;
}

int fs_fallocate(struct txn *txn, struct fs_ref ref, struct fs_fallocate *request)
{
    struct inode inode;

    TRY(check_request(request));
    TRY(inode_get_file(txn, ref, LOCK_EXCLUSIVE, &inode));
    TRY(inode_refuse(&inode,
                     request->mode & ~FALLOC_FL_KEEP_SIZE ? PROTECTING_FLAGS : INODE_IMMUTABLE));
    TRY(file_finish_truncate(&inode));
    TRY(file_write_back(&inode));
    TRY(inode_touch(&inode, TOUCH_CONTENT));
    if (request->kill_setid)
        inode_kill_setid(&inode, request->caller);
    TRY(xattr_drop_capability(&inode));
    return run_stage(&inode, request);
}
