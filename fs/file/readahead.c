#include "fs/file/readahead.h"

#include "fs/inode/direct_file.h"

/* In pages. Reading ahead starts small and doubles while the guess holds. */
enum {
    FIRST_WINDOW = 32,
    FILE_COMMAND = 256, /* a large file is read in such pieces, several at once */
    WIDEST_STREAM = 512,
    STREAM_SLACK = 256,    /* a read this near to a stream's end still follows the stream */
    MOST_PASSED_OVER = 64, /* inodes in a row that lie elsewhere */
    STREAMS = 4,
};

/* A reader that goes from small file to small file. */
struct readahead_stream {
    uint64_t next_ino, next_block; /* where reading ahead would go on */
    uint64_t trigger;              /* the inode whose reading sets that off */
    uint64_t pages;                /* how much is then read */
};

struct readahead {
    struct readahead_stream streams[STREAMS];
    unsigned oldest_stream;
};

/* Half of the pool is left to what was asked for. */
static uint64_t affordable(const struct fs *fs)
{
    size_t available = pages_available(fs), kept = fs->page_cache->capacity / 2;
    return available > kept ? available - kept : 0;
}

/* Finds an extent without waiting, since a guess is not worth that. */
static bool find_cached(const struct store *store, const struct record *inode, uint64_t index,
                        struct extent *extent)
{
    uint64_t key = make_key(KEY_EXTENT, index);

    for (const struct record *record = inode; record;) {
        const struct node *node = record_node(record_data(record));
        unsigned rank = node_rank(node, key + 1), level = node_level(node);
        if (!rank)
            return false;
        if (!level) {
            struct item item = node_item(node, rank - 1);
            if (key_type(item.key) != KEY_EXTENT)
                return false;
            *extent = extent_of(item);
            return index < extent_end(*extent);
        }
        struct record_id id = node_id(node_child(node, rank - 1), record_owner(inode), 0);
        record = cache_peek(store, &id);
        if (record && node_level(record_node(record_data(record))) >= level)
            return false;
    }
    return false;
}

/* Adds a file's missing pages from `from` on, and returns where it stopped: at `to`, or where
 * it knows of no extent. */
static uint64_t add_pages(struct page_io *io, const struct record *inode, uint64_t from,
                          uint64_t to)
{
    struct fs *fs = io->fs;
    uint64_t ino = record_owner(inode);
    struct extent extent = {0};

    for (; from < to && affordable(fs); from++) {
        if (from >= extent_end(extent) && !find_cached(fs_store(fs), inode, from, &extent))
            break;
        if (!extent.unwritten && !page_find(file_find(fs, ino), from)) {
            io->speculative = true;
            page_io_read(io, ino, from, extent_block(extent, from));
        }
    }
    return from;
}

static uint64_t pages_of(const struct record *inode)
{
    return div_round_up(get64(((const struct disk_inode *)record_data(inode))->size), BLOCK_BYTES);
}

/* ---- Within a file */

static void follow_file(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end)
{
    struct fs *fs = inode->fs;
    struct file *file = file_find(fs, inode->ino);

    if (!file)
        return;

    /* The kernel's requests overtake each other a little. */
    bool sequential = first <= MAX(file->next_read, file->read_ahead_to) &&
                      end + file->read_ahead_pages >= file->next_read;
    file->next_read = sequential ? MAX(file->next_read, end) : end;
    if (!sequential) {
        file->read_ahead_pages = file->read_ahead_to = 0;
        return;
    }
    if (file->read_ahead_to > end + file->read_ahead_pages / 2)
        return;

    uint64_t window = clamp(2 * MAX(file->read_ahead_pages, end - first), FIRST_WINDOW,
                            fs->page_cache->capacity / 4);
    uint64_t at = MAX(file->read_ahead_to, end), to = MIN(end + window, pages_of(inode->tree.root));
    at = add_pages(io, inode->tree.root, at, MIN(to, end + FIRST_WINDOW));
    for (uint64_t before = 0; at < to && at != before;) {
        struct page_io *own = page_io_create(fs);
        before = at;
        at = add_pages(own, inode->tree.root, at, MIN(to, at + FILE_COMMAND));
        page_io_submit_read(own);
    }
    file = file_find(fs, inode->ino);
    if (file) {
        file->read_ahead_pages = window;
        file->read_ahead_to = at;
    }
}

/* ---- From file to file */

/* The record of a held, regular file whose data starts just after `block`. */
static const struct record *next_on_disk(struct inode *inode, uint64_t ino, uint64_t block)
{
    const struct store *store = inode->tree.txn->store;
    struct record_id id = inode_id(&store->geometry, ino, 0);
    const struct record *record = cache_peek(store, &id);
    struct extent extent;

    if (!record || !lock_set_has(lock_usable(record_lock(record), LOCK_SHARED), record->sublock) ||
        !find_cached(store, record, 0, &extent) || extent.unwritten ||
        is_overwritten_elsewhere(inode->fs, ino))
        return NULL;
    return extent.start >= block && extent.start - block < STREAM_SLACK ? record : NULL;
}

static void extend_stream(struct inode *inode, struct page_io *io, struct readahead_stream *stream)
{
    uint64_t taken = 0, last_ino = inode_number(inode_group(inode->ino), GROUP_RECORDS - 1);

    stream->pages = clamp(2 * stream->pages, FIRST_WINDOW, WIDEST_STREAM);
    stream->trigger = 0;
    for (unsigned passed = 0;
         stream->next_ino <= last_ino && taken < stream->pages && passed++ < MOST_PASSED_OVER;
         stream->next_ino++) {
        const struct record *record = next_on_disk(inode, stream->next_ino, stream->next_block);
        if (!record)
            continue;
        taken += add_pages(io, record, 0, MIN(pages_of(record), WIDEST_STREAM));
        stream->next_block = MAX(stream->next_block, io->next_block);
        stream->trigger = stream->trigger ? stream->trigger : stream->next_ino;
        passed = 0;
    }
}

static struct readahead_stream *stream_near(struct readahead *readahead, uint64_t block)
{
    for (struct readahead_stream *stream = readahead->streams;
         stream < readahead->streams + STREAMS; stream++)
        if (stream->next_block && block + 2 * stream->pages + STREAM_SLACK > stream->next_block &&
            block < stream->next_block + STREAM_SLACK)
            return stream;
    return NULL;
}

/* A miss at the start of a file begins a readahead stream, and a second miss near it reads ahead.
 * Reaching the first file that was read ahead starts the next read. */
static void follow_stream(struct inode *inode, struct page_io *io, bool missed)
{
    struct readahead *readahead = inode->fs->readahead;
    struct extent extent;

    if (!find_cached(inode->tree.txn->store, inode->tree.root, 0, &extent) || extent.unwritten)
        return;
    struct readahead_stream *stream = stream_near(readahead, extent.start);
    if (!missed) {
        if (stream && stream->trigger == inode->ino)
            extend_stream(inode, io, stream);
        return;
    }
    struct readahead_stream laid = {inode->ino + 1, extent.start + extent.blocks, 0,
                                    stream ? stream->pages : 0};
    if (stream) {
        *stream = laid;
        if (io->next_block == laid.next_block)
            extend_stream(inode, io, stream);
    } else {
        readahead->streams[readahead->oldest_stream++ % STREAMS] = laid;
    }
}

void read_ahead(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end)
{
    struct fs *fs = inode->fs;
    bool missed = !list_empty(&io->pages);

    if (clock_now(fs->config.clock) < fs->page_cache->cautious_until)
        return;
    follow_file(inode, io, first, end);
    if (!first && fs->config.mechanisms & ALLOC_READ_AHEAD)
        follow_stream(inode, io, missed);
}

void read_ahead_pages(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end)
{
    if (clock_now(inode->fs->config.clock) >= inode->fs->page_cache->cautious_until &&
        !is_overwritten_elsewhere(inode->fs, inode->ino))
        add_pages(io, inode->tree.root, first, end);
}

void drop_behind(struct fs *fs, uint64_t ino, uint64_t first, uint64_t end)
{
    for (uint64_t index = first; index < end; index++) {
        struct page *page = page_find(file_find(fs, ino), index);
        if (page && page->state == PAGE_CLEAN)
            page_evict(fs, page);
    }
}

void readahead_init(struct fs *fs)
{
    fs->readahead = xalloc(sizeof(*fs->readahead));
}
