/* Which reads and writes can go straight to the disk, and where to. */
#include "fs/direct.h"

#include <linux/xattr.h>
#include <string.h>

#include "fs/file/errseq.h"
#include "fs/file/overwriters.h"
#include "fs/file/page.h"
#include "fs/file/sync.h"
#include "fs/file/transfer.h"
#include "fs/inode/xattr.h"

/* Within this file, a result that leaves the call to fs_read or fs_write. */
#define DECLINED (-ENOTBLK)

static int conclude(struct fs_direct *progress, int result)
{
    progress->declined = result == DECLINED;
    return progress->declined ? 0 : result;
}

/* Whether the data cache has bytes of the range that the disk may lack. */
static bool is_newer_in_cache(const struct inode *inode, const struct transfer_map *map)
{
    const struct file *file = file_find(inode->fs, inode->ino);

    if (!file)
        return false;
    for (uint64_t index = map->start / BLOCK_BYTES; index * BLOCK_BYTES < map->end; index++) {
        const struct page *page = page_find(file, index);
        if (page && (page->state == PAGE_DIRTY || page->state == PAGE_WRITING))
            return true;
    }
    return file->detached_writes;
}

/* Finds the runs of a map that has its range. A write needs blocks that are written and unshared.
 */
static int map_range(struct inode *inode, struct transfer_map *map, bool writes)
{
    struct extent extent;

    map->count = 0;
    for (uint64_t at = map->start, end; at < map->end; at = end) {
        uint64_t index = at / BLOCK_BYTES;
        TRY(extent_find(inode, index, &extent));
        end =
            MIN(map->end, (extent.index > index ? extent.index : extent_end(extent)) * BLOCK_BYTES);
        if (writes && !extent_is_overwritable(extent, index))
            return DECLINED;
        if (extent_has_data(extent, index))
            map->runs[map->count++] = (struct transfer_run){
                at, extent_block(extent, index) * BLOCK_BYTES + at % BLOCK_BYTES, end - at};
    }
    return 0;
}

static struct direct_file *file_of(const struct inode *inode)
{
    return direct_file_use(inode->fs, (struct fs_ref){inode->ino, get32(inode->disk->generation)});
}

/* ---- Reading */

static int start_read(struct txn *txn, struct fs_ref ref, const struct fs_read *read,
                      struct fs_direct *progress)
{
    uint64_t sector = txn->store->device->sector_size;
    struct transfer_map map;
    struct inode inode;
    struct item inlined = {0};

    TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));
    uint64_t size = inode_size(&inode);
    bool overwritten = is_overwritten_elsewhere(inode.fs, inode.ino);
    if (read->length > FS_MAX_IO || !(read->flags & FS_IO_DIRECT || overwritten))
        return DECLINED;
    progress->segment =
        (struct iovec){progress->buffer, MIN(read->length, size - MIN(read->offset, size))};
    if (!progress->segment.iov_len)
        return 0;

    map.start = read->offset - read->offset % sector;
    map.end = round_up(read->offset + progress->segment.iov_len, sector);
    if (read->offset < MAX_VALUE_BYTES)
        TRY(inline_find(&inode, &inlined));
    TRY(inlined.length || is_newer_in_cache(&inode, &map) ? DECLINED
                                                          : map_range(&inode, &map, false));
    if (map.count)
        TRY(transfer_admit(txn, file_of(&inode), &map, false, progress));

    /* The wait for the disk would roll the access time back, so that gets a step of its own. */
    if (!(read->flags & FS_IO_NOATIME) && !overwritten && !progress->touched_in) {
        TRY(inode_note_access(&inode));
        progress->touched_in = txn->number;
        if (txn->bytes)
            return OP_MORE;
    }
    if (map.count)
        return transfer_read(txn, file_of(&inode), &map, read->offset, progress);
    memset(progress->buffer, 0, progress->segment.iov_len);
    return 0;
}

/* An earlier mount may have been fenced before the disk read the blocks. */
int fs_direct_read(struct txn *txn, struct fs_ref ref, struct fs_read *read,
                   struct fs_direct *progress)
{
    bool finished = progress->finished_by == fs_of(txn)->incarnation;
    int result = finished ? progress->err : start_read(txn, ref, read, progress);

    read->segments = &progress->segment;
    read->segment_count = !result && progress->segment.iov_len;
    return conclude(progress, result);
}

/* ---- Writing */

/* Declines a write that has to be refused, or to change more of the inode than its times. */
static int admit_overwrite(struct inode *inode, const struct fs_write *write)
{
    uint64_t size = get64(inode->disk->size);
    struct xattr capability;

    if (write->offset > size || write->length > size - write->offset ||
        get32(inode->disk->flags) & (PROTECTING_FLAGS | INODE_TRUNCATING) ||
        (write->flags & FS_IO_KILL_SETID && inode_mode(inode) & (S_ISUID | S_ISGID)))
        return DECLINED;

    int result = xattr_find(inode, XATTR_NAME_CAPS, &capability);
    return !result ? DECLINED : result == -ENODATA ? 0 : result;
}

static int start_write(struct txn *txn, struct fs_ref ref, struct fs_write *write,
                       struct fs_direct *progress)
{
    struct fs *fs = fs_of(txn);
    struct transfer_map map;
    struct inode inode;
    bool exclusive;

    if (!write->length || write->length > FS_MAX_IO || fs_is_read_only(fs) ||
        (write->offset | write->length) % txn->store->device->sector_size ||
        write->flags & (FS_IO_APPEND | FS_IO_WRITEBACK))
        return DECLINED;

    struct direct_file *file = direct_file_use(fs, ref);
    TRY(overwrite_lock(txn, file, ref, &inode, &exclusive));
    TRY(admit_overwrite(&inode, write));
    map.start = write->offset;
    map.end = write->offset + write->length;
    if (is_newer_in_cache(&inode, &map)) {
        write->needs_commit = true; /* another write may be mapping these blocks */
        return DECLINED;
    }
    TRY(map_range(&inode, &map, true));
    TRY(transfer_admit(txn, file, &map, true, progress));
    TRY(sync_note_changes(&inode, file)); /* a demotion may not have committed them yet */

    /* The wait for the disk would roll the times back, so they are set in the run just before. */
    if (exclusive && !(progress->touched_in && progress->touched_in + 1 == txn->number)) {
        TRY(overwrite_touch(&inode, file));
        progress->touched_in = txn->number;
        return OP_MORE;
    }
    progress->sequence = file->sequence;
    overwrite_begin(&inode, file, exclusive);
    return transfer_write(txn, file, &map, write->data, exclusive, progress);
}

int fs_direct_write(struct txn *txn, struct fs_ref ref, struct fs_write *write,
                    struct fs_direct *progress)
{
    struct errseq *errors = fs_of(txn)->errors;

    if (progress->declined)
        return 0;
    errseq_begin(errors, &write->errors);
    if (!progress->finished_by)
        return conclude(progress, start_write(txn, ref, write, progress));
    TRY(errseq_check_write(errors, ref, &write->errors));
    TRY(progress->err);

    /* After a crash the data is found only if its blocks are. A mount that parks commits them. */
    if (progress->finished_by == fs_of(txn)->incarnation)
        TRY(journal_await_durable(txn, progress->sequence));
    write->written = write->length;
    return 0;
}
