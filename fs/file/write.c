/* write(). */
#include "alloc/search.h"
#include "fs/file/edit.h"
#include "fs/file/errseq.h"
#include "fs/file/resize.h"
#include "fs/file/sparse.h"
#include "fs/file/throttle.h"
#include "fs/file/writeback.h"
#include "fs/inode/xattr.h"

/* Ends a direct write. Bytes past the old end of the file survive no crash before the next commit,
 * whenever they are written. So they are only submitted, since the kernel sends extending writes
 * one at a time. */
static int await_disk(struct inode *inode, struct fs_ref ref, struct fs_write *write)
{
    struct txn *txn = inode->tree.txn;

    int err = errseq_check_write(inode->fs->errors, ref, &write->errors);
    if (err) {
        write->written = 0;
        return err;
    }
    TRY(file_write_back(inode));
    if (write->needs_commit) {
        if (!write->sequence)
            write->sequence = journal_last_change(txn->store);
        return journal_await_durable(txn, write->sequence);
    }
    if (!write->overwrites)
        return 0;

    const struct file *file = file_find(inode->fs, inode->ino);
    uint64_t end = div_round_up(write->offset + write->length, BLOCK_BYTES);

    for (uint64_t index = write->offset / BLOCK_BYTES; index < end; index++) {
        const struct page *page = page_find(file, index);
        if (page && page->state == PAGE_WRITING)
            return txn_wait(txn, &page->io->waiters);
    }
    return 0;
}

/* Bytes within the file's size are found after a crash only if a commit has mapped their block. It
 * may have yet to be mapped, or may be one that write-back or a move has mapped lately. */
static bool relies_on_commit(struct fs *fs, const struct edit *edit, uint64_t size)
{
    uint64_t first = edit->offset / BLOCK_BYTES, end = MIN(edit->offset + edit->length, size);

    if (edit->offset >= end)
        return false;
    for (uint64_t index = first; index * BLOCK_BYTES < end; index++)
        if (edit->pages[index - first].mapping != PAGE_MAPPED)
            return true;
    return fs->page_cache->fresh_sequence >= fs_store(fs)->journal.durable_sequence;
}

static int write_step(struct inode *inode, struct fs_write *write)
{
    uint64_t size = inode_size(inode);
    bool from_mapping = write->flags & FS_IO_WRITEBACK, mode_changed = false;
    struct edit gap, edit;

    if (write->flags & FS_IO_APPEND && !from_mapping && !write->written)
        write->offset = size;
    edit.offset = write->offset + write->written;
    edit.data = (const char *)write->data + write->written;
    uint64_t limit = from_mapping ? size : MAX_FILE_BYTES;
    if (edit.offset >= limit) {
        write->written = from_mapping ? write->length : write->written;
        return from_mapping ? 0 : -EFBIG;
    }
    edit.length = MIN(MIN(write->length - write->written, FS_MAX_IO), limit - edit.offset);

    /* A write is one step, and so atomic, unless the slot is short of space. */
    TRY(edit_plan_growth(inode, &gap, edit.offset));
    TRY(edit_plan(inode, &edit, write->written || space_was_short(inode->tree.txn)));
    TRY(inode_touch(inode, TOUCH_CONTENT));
    if (!from_mapping) {
        mode_changed = write->flags & FS_IO_KILL_SETID && inode_kill_setid(inode, write->caller);
        TRY(xattr_drop_capability(inode));
    }

    if (gap.length)
        edit_apply(inode, &gap, size);
    edit_apply(inode, &edit, MAX(size, edit.offset + edit.length));
    write->written += edit.length;
    write->overwrites |= edit.offset < size;
    write->needs_commit |= relies_on_commit(inode->fs, &edit, size);
    write->mode_changed |= mode_changed;
    return 0;
}

int fs_write(struct txn *txn, struct fs_ref ref, struct fs_write *write)
{
    bool direct = write->flags & FS_IO_DIRECT;
    struct inode inode;

    errseq_begin(fs_of(txn)->errors, &write->errors);
    TRY(inode_get_file(txn, ref, LOCK_EXCLUSIVE, &inode));
    if (write->written == write->length)
        return direct ? await_disk(&inode, ref, write) : 0;
    TRY(inode_refuse(&inode, write->flags & FS_IO_APPEND ? INODE_IMMUTABLE : PROTECTING_FLAGS));
    if (write->flags & FS_IO_WRITEBACK) /* nothing tells who has stored to the mapping */
        txn->op->unprivileged = get32(inode.disk->uid) != 0;
    TRY(file_finish_truncate(&inode));
    TRY(sparse_prepare_write(&inode, write));
    TRY(throttle_write(&inode));
    TRY(write_step(&inode, write));
    return write->written < write->length || direct ? OP_MORE : 0;
}
