#include "fs/file/readahead.h"

#include <stdlib.h>
#include <string.h>

#include "fs/inode/direct_file.h"

/* In pages. Reading ahead starts small and doubles while the guess holds. */
enum {
    FIRST_WINDOW = 32,
    FILE_COMMAND = 256, /* a large file is read in such pieces, several at once */
    WIDEST_STREAM = 512,
    STREAM_SLACK = 256, /* a read this near to a stream's end still follows the stream */
    SHORT_GAP = 8,      /* between files; one command reads through it */
    STREAMS = 4,
    LONG_ROW = 8, /* files */
    GROUP_MAPS = 256,
};

/* A reader that goes from small file to small file, in the order of the disk. */
struct readahead_stream {
    uint64_t next_block; /* where reading ahead would go on */
    uint64_t trigger;    /* the inode whose reading sets that off */
    uint64_t pages;      /* how much is then read */

    /* A longer gap may hold files of a group that has no map yet. So reading ahead stops there,
     * until the reader has been seen to pass over one. */
    uint64_t after_gap; /* the inode that it stopped before */
    bool crosses_gaps;
};

/* Where the files of a group start that were cached when the map was made. This is only a hint. */
struct group_map {
    uint64_t lowest, highest, starts[GROUP_RECORDS];
};

struct readahead {
    struct readahead_stream streams[STREAMS];
    unsigned oldest_stream;

    /* The latest files that have been read in the order of the disk. A reader that has gone through
     * many has `credit`: after a jump, its new stream need not start small. */
    struct {
        uint64_t start, end, files, last_ino;
    } row;
    uint64_t credit; /* in pages */

    /* The groups in which files have lately been read, the latest first. A tree whose files have
     * been replaced has its inodes all over them, even once its data is back in order. */
    struct recent_group {
        uint64_t start;
        struct group_map *map; /* NULL until a stream needs it */
    } groups[GROUP_MAPS];
    unsigned group_count;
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

/* The record of a file that is held and cached, and whose first block has been written. */
static const struct record *peek_file(const struct store *store, uint64_t ino, struct extent *first)
{
    struct record_id id = inode_id(&store->geometry, ino, 0);
    const struct record *record = cache_peek(store, &id);

    if (!record || !lock_set_has(lock_usable(record_lock(record), LOCK_SHARED), record->sublock))
        return NULL;
    return find_cached(store, record, 0, first) && !first->unwritten ? record : NULL;
}

static struct group_map *map_group(const struct store *store, uint64_t group)
{
    struct group_map *map = xalloc(sizeof(*map));
    struct extent first;

    map->lowest = UINT64_MAX;
    for (unsigned index = 1; index < GROUP_RECORDS; index++) {
        if (!peek_file(store, inode_number(group, index), &first))
            continue;
        map->starts[index] = first.start;
        map->lowest = MIN(map->lowest, first.start);
        map->highest = MAX(map->highest, first.start);
    }
    return map;
}

/* Puts the file's group first, and drops its map if that is wrong about the file. */
static void note_file(struct readahead *readahead, uint64_t ino, uint64_t start)
{
    struct recent_group *groups = readahead->groups;
    unsigned rank = 0;

    while (rank < readahead->group_count && groups[rank].start != inode_group(ino))
        rank++;
    rank = MIN(rank, GROUP_MAPS - 1);
    readahead->group_count = MAX(readahead->group_count, rank + 1);

    struct group_map *map = groups[rank].map;
    if (map && (groups[rank].start != inode_group(ino) || map->starts[inode_index(ino)] != start)) {
        free(map);
        map = NULL;
    }
    memmove(groups + 1, groups, rank * sizeof(*groups));
    groups[0] = (struct recent_group){inode_group(ino), map};
}

static void note_order(struct readahead *readahead, uint64_t ino, struct extent first)
{
    if (ino == readahead->row.last_ino)
        return;
    if (first.start - readahead->row.end > SHORT_GAP) {
        uint64_t earned =
            readahead->row.files < LONG_ROW ? 0 : readahead->row.end - readahead->row.start;
        readahead->credit = MIN(MAX(earned, readahead->credit / 2), WIDEST_STREAM);
        readahead->row.start = first.start;
        readahead->row.files = 0;
    }
    readahead->row.end = first.start + first.blocks;
    readahead->row.files++;
    readahead->row.last_ino = ino;
}

/* For each of `count` blocks from `from` on, names a file that may start there. */
static void find_owners(struct fs *fs, uint64_t from, uint64_t count, uint64_t *owners)
{
    for (unsigned rank = fs->readahead->group_count; rank--;) {
        struct recent_group *group = &fs->readahead->groups[rank];
        if (!group->map)
            group->map = map_group(fs_store(fs), group->start);
        if (group->map->highest < from || group->map->lowest >= from + count)
            continue;
        for (unsigned index = 1; index < GROUP_RECORDS; index++)
            if (group->map->starts[index] - from < count)
                owners[group->map->starts[index] - from] = inode_number(group->start, index);
    }
}

static void extend_stream(struct page_io *io, struct readahead_stream *stream)
{
    uint64_t owners[WIDEST_STREAM + STREAM_SLACK] = {0}, from = stream->next_block, taken = 0;

    stream->pages = clamp(2 * stream->pages, FIRST_WINDOW, WIDEST_STREAM);
    stream->trigger = stream->after_gap = 0;
    find_owners(io->fs, from, stream->pages + STREAM_SLACK, owners);
    for (uint64_t i = 0; i < ARRAY_SIZE(owners) && taken < stream->pages; i++) {
        struct extent first;
        const struct record *record =
            owners[i] ? peek_file(fs_store(io->fs), owners[i], &first) : NULL;
        if (!record || first.start != from + i || is_overwritten_elsewhere(io->fs, owners[i]))
            continue;
        if (first.start > stream->next_block + SHORT_GAP && !stream->crosses_gaps) {
            stream->after_gap = owners[i];
            return;
        }
        uint64_t pages = add_pages(io, record, 0, MIN(pages_of(record), WIDEST_STREAM));
        taken += pages;
        stream->next_block = MAX(stream->next_block, first.start + MIN(pages, first.blocks));
        stream->trigger = stream->trigger ? stream->trigger : owners[i];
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
    note_file(readahead, inode->ino, extent.start);
    note_order(readahead, inode->ino, extent);
    struct readahead_stream *stream = stream_near(readahead, extent.start);
    uint64_t end = extent.start + extent.blocks;
    if (!missed) {
        if (stream && stream->trigger == inode->ino)
            extend_stream(io, stream);
        return;
    }

    bool confirmed = stream || readahead->credit >= 4 * FIRST_WINDOW;
    if (stream) {
        stream->crosses_gaps = stream->after_gap == inode->ino ||
                               (stream->crosses_gaps && extent.start >= stream->next_block);
    } else {
        stream = &readahead->streams[readahead->oldest_stream++ % STREAMS];
        *stream = (struct readahead_stream){.pages = confirmed ? readahead->credit / 2 : 0};
    }
    stream->next_block = end;
    stream->trigger = 0;
    if (confirmed && io->next_block == end)
        extend_stream(io, stream);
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

void readahead_destroy(struct fs *fs)
{
    for (unsigned rank = 0; rank < fs->readahead->group_count; rank++)
        free(fs->readahead->groups[rank].map);
    free(fs->readahead);
}
