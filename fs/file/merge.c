#include "fs/merge.h"

#include <string.h>

#include "base/bits.h"
#include "fs/file/errseq.h"
#include "fs/file/read.h"
#include "fs/file/readahead.h"
#include "fs/inode/direct_file.h"

/* Copies what the file has in the patch's place, which may be less than the patch. */
static int read_block(struct inode *inode, const struct fs_patch *patch, unsigned flags,
                      uint8_t bytes[BLOCK_BYTES], size_t *length)
{
    struct fs_read read = {.offset = patch->offset, .length = patch->length, .flags = flags};

    TRY(file_read(inode, &read));
    *length = 0;
    for (unsigned i = 0; i < read.segment_count; i++) {
        memcpy(bytes + *length, read.segments[i].iov_base, read.segments[i].iov_len);
        *length += read.segments[i].iov_len;
    }
    return 0;
}

int fs_patch_compare(struct txn *txn, struct fs_ref ref, uint32_t group_generation,
                     struct fs_patch *patch)
{
    const struct lock *lock = lock_of(txn, LOCK_GROUP, inode_group(ref.ino));
    uint8_t current[BLOCK_BYTES];
    struct inode inode;
    size_t length;

    if (lock_set_has(lock_held(lock, LOCK_SHARED), inode_index(ref.ino)))
        TRY(inode_read_held(txn, ref.ino, group_generation, &inode));
    else
        TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));
    TRY(read_block(&inode, patch, FS_IO_NOATIME | FS_IO_DIRECT, current, &length));
    if (is_overwritten_elsewhere(inode.fs, ref.ino)) /* a demotion may be waiting, so no lock */
        drop_behind(inode.fs, ref.ino, patch->offset / BLOCK_BYTES,
                    patch->offset / BLOCK_BYTES + 1);
    for (size_t i = 0; i < length; i++)
        if (patch->bytes[i] != current[i])
            bit_assign(patch->changed, i, true);
    return 0;
}

bool fs_patch_is_empty(const struct fs_patch *patch)
{
    static const uint8_t none[sizeof(patch->changed)];

    return !memcmp(patch->changed, none, sizeof(none));
}

int fs_patch_apply(struct txn *txn, struct fs_ref ref, const struct fs_patch *patch)
{
    uint8_t merged[BLOCK_BYTES];
    struct fs_write write = {.offset = patch->offset, .data = merged, .flags = FS_IO_WRITEBACK};
    struct inode inode;

    TRY(inode_get_file(txn, ref, LOCK_EXCLUSIVE, &inode));
    TRY(read_block(&inode, patch, FS_IO_NOATIME, merged, &write.length));
    for (size_t i = 0; i < write.length; i++)
        if (bit_test(patch->changed, i))
            merged[i] = patch->bytes[i];
    return fs_write(txn, ref, &write);
}

bool fs_patch_lost(struct fs *fs, struct fs_ref ref, int err)
{
    return errseq_record(fs->errors, ref, err);
}
