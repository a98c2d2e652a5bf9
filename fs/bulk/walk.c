/* A batch that walks a tree. A move yields at most one entry and advances the cursor, after the
 * last call that can make it wait.
 *
 * A walk with data is preceded by a second one that reads ahead. That makes the same moves and the
 * same checks, but only starts the reads, and its entries are overwritten. So the disk has a deep
 * queue wherever the files lie. */
#include <dirent.h>
#include <linux/capability.h>
#include <linux/xattr.h>

#include "base/text.h"
#include "fs/bulk/access.h"
#include "fs/export.h"
#include "fs/file/readahead.h"
#include "fs/inode/acl.h"
#include "fs/shared_space.h"
#include "store/store.h"

#define READ_STEP_BYTES (256 * KIB)

enum {
    FIRST_LISTING = 16, /* what follows a subdirectory is listed again, so listings start short */
    LONGEST_LISTING = 128,
    MOVES_IN_A_STEP = 64,
    LONG_WALK = 200,       /* pages, after which the next groups are likely to be wanted */
    READ_AHEAD_STEP = 256, /* pages */
};

static_assert(sizeof(struct bulk_entry) + 2 * (size_t)PATH_MAX + BULK_MAX_XATTR_BYTES <
                  BULK_LEAST_WALK_BYTES,
              "any entry fits in the least room, with a target or some data");

struct walk {
    struct bulk_batch *batch;
    struct bulk_cursor *cursor;
    bool reads_ahead;
    struct page_io *io; /* within a step that reads ahead */
    bool missed;        /* it has had to start a read, so reading ahead has gone astray */

    unsigned followed;  /* the positions below the first that this batch has found to be true */
    size_t path_length; /* up to the last of those */

    struct fs_dirent dirents[LONGEST_LISTING]; /* of the cursor's directory */
    size_t next, count;
    char xattr_names[BULK_MAX_XATTRS * (MAX_NAME_BYTES + 1)];
};

static struct bulk_position *position_of(const struct walk *walk)
{
    return &walk->cursor->positions[walk->cursor->depth];
}

static struct fs_ref position_ref(const struct bulk_position *position)
{
    return (struct fs_ref){position->ino, position->generation};
}

static size_t room_of(const struct walk *walk)
{
    return walk->batch->bytes - walk->batch->done_bytes;
}

/* ---- Entries. Every byte of one is written, so that none of the daemon's memory shows. */

static void pad(char *part, size_t bytes)
{
    memset(part + bytes, 0, bulk_padded(bytes) - bytes);
}

/* The entry's path is the cursor's, and then `name` unless that is NULL. */
static struct bulk_entry *begin_entry(const struct walk *walk, enum bulk_kind kind,
                                      const char *name)
{
    struct bulk_entry *entry = (void *)((char *)walk->batch->buffer + walk->batch->done_bytes);
    char *end = stpcpy(bulk_path(entry), walk->cursor->path);

    if (name)
        end = stpcpy(walk->cursor->depth ? stpcpy(end, "/") : end, name);
    *entry = (struct bulk_entry){.kind = kind, .path_bytes = end + 1 - bulk_path(entry)};
    pad(bulk_path(entry), entry->path_bytes);
    return entry;
}

static int yield(struct walk *walk, struct bulk_entry *entry)
{
    walk->cursor->pages += MAX(div_round_up(entry->data_bytes, BLOCK_BYTES), 1);
    if (walk->reads_ahead)
        return 0;
    pad(bulk_data(entry), entry->data_bytes);
    walk->batch->done_bytes += bulk_entry_bytes(entry);
    return 0;
}

static void describe(struct bulk_entry *entry, const struct stat *st)
{
    entry->mode = st->st_mode;
    entry->uid = st->st_uid;
    entry->gid = st->st_gid;
    entry->atime = (struct bulk_time){st->st_atim.tv_sec, st->st_atim.tv_nsec};
    entry->mtime = (struct bulk_time){st->st_mtim.tv_sec, st->st_mtim.tv_nsec};
    entry->ctime = (struct bulk_time){st->st_ctim.tv_sec, st->st_ctim.tv_nsec};
    entry->ino = st->st_ino;
    entry->size = st->st_size;
    entry->blocks = st->st_blocks;
    entry->rdev = st->st_rdev;
    entry->nlink = st->st_nlink;
}

static int add_xattr(struct txn *txn, const struct walk *walk, const struct fs_attr *attr,
                     const char *name, struct bulk_entry *entry)
{
    struct bulk_xattr *xattr = (void *)bulk_data(entry);
    size_t room = BULK_MAX_XATTR_BYTES - entry->xattr_bytes,
           head = bulk_put_xattr(NULL, name, "", 0);

    if (head >= room)
        return -E2BIG;
    if (has_prefix(name, XATTR_USER_PREFIX))
        TRY(access_check(txn, walk->batch->caller, attr, R_OK));
    else if (has_prefix(name, XATTR_SECURITY_PREFIX))
        return -EOPNOTSUPP; /* the kernel may translate or hide the value */

    size_t bytes = room - head;
    bulk_put_xattr(xattr, name, "", 0);
    TRY(fs_getxattr(txn, attr_ref(attr), name, bulk_xattr_value(xattr), &bytes));
    xattr->value_bytes = bytes;
    pad(bulk_xattr_name(xattr), xattr->name_bytes + bytes);
    entry->xattr_bytes += bulk_xattr_bytes(xattr);
    return 0;
}

static int add_xattrs(struct txn *txn, struct walk *walk, const struct fs_attr *attr,
                      struct bulk_entry *entry)
{
    bool with_trusted = access_is_capable(walk->batch->caller, CAP_SYS_ADMIN);
    size_t bytes = sizeof(walk->xattr_names);
    unsigned count = 0;

    int result = fs_listxattr(txn, attr_ref(attr), with_trusted, walk->xattr_names, &bytes);
    if (result)
        return result == -EOPNOTSUPP ? 0 : result;
    for (char *name = walk->xattr_names; name < walk->xattr_names + bytes; name += strlen(name) + 1)
        if (walk->batch->walk_flags & (acl_is_named(name) ? BULK_WITH_ACLS : BULK_WITH_XATTRS))
            TRY(++count > BULK_MAX_XATTRS ? -E2BIG : add_xattr(txn, walk, attr, name, entry));
    return 0;
}

static int add_target(struct txn *txn, const struct fs_attr *attr, struct bulk_entry *entry)
{
    static_assert(MAX_TARGET_BYTES < PATH_MAX, "a target fits");

    TRY(fs_readlink(txn, attr_ref(attr), bulk_data(entry)));
    entry->data_bytes = strlen(bulk_data(entry)) + 1;
    return 0;
}

static int start_reading(struct txn *txn, const struct walk *walk, struct fs_ref ref,
                         uint64_t offset, size_t length, struct bulk_entry *entry)
{
    struct inode inode;

    TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));
    if (offset >= inode_size(&inode))
        return 0;
    read_ahead_pages(&inode, walk->io, offset / BLOCK_BYTES,
                     div_round_up(offset + length, BLOCK_BYTES));
    entry->data_bytes = length;
    return 0;
}

static int copy_bytes(struct txn *txn, struct walk *walk, struct fs_ref ref, uint64_t offset,
                      size_t length, struct bulk_entry *entry)
{
    struct fs *fs = fs_of(txn);
    struct fs_read read = {.offset = offset, .length = length, .flags = FS_IO_DIRECT};
    size_t reading = fs->page_cache->counts[PAGE_READING];
    int result = fs_read(txn, ref, &read);

    walk->missed |= fs->page_cache->counts[PAGE_READING] > reading;
    TRY(result);
    for (unsigned i = 0; i < read.segment_count; i++) {
        memcpy(bulk_data(entry) + entry->data_bytes, read.segments[i].iov_base,
               read.segments[i].iov_len);
        entry->data_bytes += read.segments[i].iov_len;
    }
    drop_behind(fs, ref.ino, offset / BLOCK_BYTES,
                div_round_up(offset + entry->data_bytes, BLOCK_BYTES));
    return 0;
}

/* Adds the file's bytes from `offset` on, and BULK_MORE unless they reach `end` or its own end. */
static int add_bytes(struct txn *txn, struct walk *walk, const struct fs_attr *attr,
                     uint64_t offset, uint64_t end, struct bulk_entry *entry)
{
    size_t room = (room_of(walk) - bulk_entry_bytes(entry)) / BLOCK_BYTES * BLOCK_BYTES;
    size_t length =
        MIN(end - offset, walk->reads_ahead ? READ_STEP_BYTES : MIN(room, READ_STEP_BYTES));

    TRY(access_check(txn, walk->batch->caller, attr, R_OK));
    TRY(walk->reads_ahead ? start_reading(txn, walk, attr_ref(attr), offset, length, entry)
                          : copy_bytes(txn, walk, attr_ref(attr), offset, length, entry));
    if (entry->data_bytes == length && length < end - offset)
        entry->flags |= BULK_MORE;
    return 0;
}

/* ---- The cursor */

static void enter(struct walk *walk, const struct bulk_entry *entry, const struct fs_attr *attr)
{
    bool is_file = S_ISREG(entry->mode);

    memcpy(walk->cursor->path, bulk_path(entry), entry->path_bytes);
    walk->path_length = entry->path_bytes - 1;
    walk->followed = ++walk->cursor->depth;
    *position_of(walk) = (struct bulk_position){
        .ino = entry->ino,
        .generation = attr->generation,
        .is_file = is_file,
        .offset = entry->data_bytes,
        .end = is_file ? entry->size : 0,
    };
    if (!is_file)
        walk->next = walk->count = 0;
}

static void leave(struct walk *walk)
{
    struct bulk_cursor *cursor = walk->cursor;
    const char *slash = strrchr(cursor->path, '/');
    size_t length = slash ? slash - cursor->path : 0;

    if (!position_of(walk)->is_file)
        walk->next = walk->count = 0;
    cursor->path[length] = '\0';
    cursor->depth--;
    walk->followed = MIN(walk->followed, cursor->depth);
    walk->path_length = MIN(walk->path_length, length);
}

/* Ends the cursor's directory or file, with that error or none. */
static int end_position(struct walk *walk, int err)
{
    bool is_file = position_of(walk)->is_file;

    if (!walk->cursor->depth) {
        walk->cursor->ended = true;
        return err;
    }
    struct bulk_entry *entry = begin_entry(walk, is_file ? BULK_DATA : BULK_END, NULL);
    entry->mode = is_file ? S_IFREG : S_IFDIR;
    entry->ino = position_of(walk)->ino;
    entry->error = err == -EUCLEAN ? EIO : -err;
    leave(walk);
    return yield(walk, entry);
}

/* Checks the next position that the client has brought, by the name that leads to it. */
static int follow(struct txn *txn, struct walk *walk)
{
    const struct bulk_position *parent = &walk->cursor->positions[walk->followed];
    const char *start = walk->cursor->path + walk->path_length + (walk->followed > 0);
    size_t length = strcspn(start, "/");
    char name[MAX_NAME_BYTES + 1];
    struct fs_attr attr;

    *(char *)mempcpy(name, start, length) = '\0';
    TRY(fs_confirm_inode(txn, parent->ino));
    TRY(access_lookup(txn, walk->batch->caller, (struct fs_name){position_ref(parent), name},
                      &attr));
    if (attr.st.st_ino != parent[1].ino || attr.generation != parent[1].generation)
        return -ESTALE;
    walk->followed++;
    walk->path_length = start + length - walk->cursor->path;
    return 0;
}

static int take_cursor(struct walk *walk, struct bulk_batch *batch, struct bulk_cursor *cursor)
{
    if (cursor->depth > BULK_MAX_DEPTH || !memchr(cursor->path, '\0', sizeof(cursor->path)) ||
        (*cursor->path ? bulk_path_depth(cursor->path) : 0) != (int)cursor->depth)
        return -EINVAL;
    cursor->positions[0].ino = batch->directory.ino;
    cursor->positions[0].generation = batch->directory.generation;
    cursor->positions[0].is_file = false;
    walk->batch = batch;
    walk->cursor = cursor;
    walk->followed = walk->path_length = walk->next = walk->count = 0;
    return 0;
}

/* ---- Moves */

static int describe_position(struct txn *txn, const struct bulk_position *position,
                             struct fs_attr *attr)
{
    TRY(fs_confirm_inode(txn, position->ino));
    return fs_getattr(txn, position_ref(position), attr);
}

static int check_listable(struct txn *txn, const struct walk *walk, const struct fs_attr *attr,
                          unsigned depth, size_t path_length)
{
    if (depth == BULK_MAX_DEPTH || path_length + 1 + MAX_NAME_BYTES >= PATH_MAX)
        return -ENAMETOOLONG;
    return access_check(txn, walk->batch->caller, attr, R_OK | X_OK);
}

static int list(struct txn *txn, struct walk *walk)
{
    struct bulk_position *position = position_of(walk);
    struct fs_attr attr;
    struct fs_listing listing = {
        .cookie = position->offset,
        .horizon = position->end,
        .with_attrs = true,
        .entries = walk->dirents,
        .capacity = clamp(2 * walk->count, FIRST_LISTING, LONGEST_LISTING),
    };

    TRY(describe_position(txn, position, &attr));
    TRY(check_listable(txn, walk, &attr, walk->cursor->depth, walk->path_length));
    int result = fs_readdir(txn, position_ref(position), &listing);
    if (result != -ENOENT) /* a removed directory is empty */
        TRY(result);
    position->end = listing.horizon;
    walk->next = 0;
    walk->count = result ? 0 : listing.count;
    if (!walk->count)
        return end_position(walk, 0);
    if (walk->cursor->pages >= LONG_WALK)
        group_read_ahead(txn, inode_group(walk->dirents[walk->count - 1].ino));
    return 0;
}

static int read_on(struct txn *txn, struct walk *walk)
{
    struct bulk_position *position = position_of(walk);
    struct bulk_entry *entry = begin_entry(walk, BULK_DATA, NULL);
    struct fs_attr attr;

    TRY(describe_position(txn, position, &attr));
    TRY(add_bytes(txn, walk, &attr, position->offset, position->end, entry));
    describe(entry, &attr.st);
    position->offset += entry->data_bytes;
    if (!(entry->flags & BULK_MORE))
        leave(walk);
    return yield(walk, entry);
}

static int add_content(struct txn *txn, struct walk *walk, const struct fs_attr *attr,
                       struct bulk_entry *entry)
{
    const struct bulk_batch *batch = walk->batch;

    if (S_ISDIR(entry->mode))
        return check_listable(txn, walk, attr, walk->cursor->depth + 1, entry->path_bytes - 1);
    if (S_ISLNK(entry->mode) && batch->walk_flags & BULK_WITH_TARGETS)
        return add_target(txn, attr, entry);
    if (S_ISREG(entry->mode) && entry->blocks && batch->walk_flags & BULK_WITH_SHARING) {
        TRY(fs_count_shared_briefly(txn, attr_ref(attr), &entry->shared_bytes));
        entry->shared_bytes *= BLOCK_BYTES;
    }
    if (!S_ISREG(entry->mode) || !(batch->walk_flags & BULK_WITH_DATA))
        return 0;
    if (entry->blocks * S_BLKSIZE < entry->size ||
        (batch->walk_flags & BULK_SMALL_DATA && entry->size > BULK_SMALL_BYTES) ||
        batch->events->is_open(batch->context, entry->ino))
        return -EOPNOTSUPP;
    return add_bytes(txn, walk, attr, 0, entry->size, entry);
}

/* The listing's attributes will do unless a permission depends on them. */
static int examine(struct txn *txn, struct walk *walk, struct fs_dirent *dirent,
                   struct bulk_entry *entry)
{
    const struct bulk_batch *batch = walk->batch;
    struct fs_name name = {position_ref(position_of(walk)), dirent->name};
    struct fs_attr *attr = &dirent->attr;

    TRY(access_check_name(batch->caller, dirent->name));
    if (!dirent->has_attr || dirent->type == DT_DIR || batch->walk_flags)
        TRY(fs_confirm_inode(txn, dirent->has_attr ? dirent->ino : name.dir.ino));
    if (!dirent->has_attr)
        TRY(access_lookup(txn, batch->caller, name, attr));
    else if (dirent->type == DT_DIR || batch->walk_flags & (BULK_WITH_XATTRS | BULK_WITH_DATA))
        TRY(fs_getattr(txn, attr_ref(attr), attr));
    describe(entry, &attr->st);
    if (batch->walk_flags & (BULK_WITH_ACLS | BULK_WITH_XATTRS) && !walk->reads_ahead)
        TRY(add_xattrs(txn, walk, attr, entry));
    return add_content(txn, walk, attr, entry);
}

static int visit(struct txn *txn, struct walk *walk)
{
    struct fs_dirent *dirent = &walk->dirents[walk->next];
    struct bulk_entry *entry = begin_entry(walk, BULK_FOUND, dirent->name);
    bool is_dot = dirent->cookie < FIRST_COOKIE;
    int result = is_dot ? 0 : examine(txn, walk, dirent, entry);

    if (result > 0)
        return result;
    walk->next++;
    position_of(walk)->offset = dirent->cookie;
    if (is_dot)
        return 0;
    if (result) {
        entry = begin_entry(walk, BULK_DECLINED, dirent->name);
        entry->mode = DTTOIF(dirent->type);
        entry->ino = dirent->ino;
    } else if (S_ISDIR(entry->mode) || entry->flags & BULK_MORE) {
        enter(walk, entry, &dirent->attr);
    }
    return yield(walk, entry);
}

/* The calls of a walk change nothing unless they succeed, so it can go on after an error. */
static int move(struct txn *txn, struct walk *walk)
{
    int result = walk->followed < walk->cursor->depth ? follow(txn, walk)
                 : position_of(walk)->is_file         ? read_on(txn, walk)
                 : walk->next < walk->count           ? visit(txn, walk)
                                                      : list(txn, walk);

    return result < 0 ? end_position(walk, result) : result;
}

/* ---- Steps */

struct walks {
    struct walk yielding, ahead;
};

static int begin(struct walks *walks, struct bulk_batch *batch)
{
    struct bulk_cursors *cursors = batch->cursors;

    if (batch->bytes < BULK_LEAST_WALK_BYTES || batch->walk_flags >= BULK_WALK_FLAGS_END)
        return -EINVAL;
    walks->ahead.reads_ahead = true;
    TRY(take_cursor(&walks->ahead, batch, &cursors->reading_ahead));
    return take_cursor(&walks->yielding, batch, &cursors->yielding);
}

/* The lead grows while it proves useful, so that walks which evict each other's pages back off. */
static bool should_read_ahead(const struct fs *fs, struct walks *walks)
{
    struct bulk_cursor *yielding = walks->yielding.cursor, *ahead = walks->ahead.cursor;

    if (walks->yielding.missed || ahead->pages < yielding->pages) {
        walks->yielding.missed = false;
        yielding->pages = 0;
        *ahead = *yielding;
        take_cursor(&walks->ahead, walks->ahead.batch, ahead);
    }

    uint64_t lead = clamp(4 * yielding->pages, READ_AHEAD_STEP, fs->page_cache->capacity * 3 / 8);
    return !ahead->ended && ahead->pages - yielding->pages + READ_AHEAD_STEP <= lead;
}

/* Whatever goes wrong here, the yielding walk meets it in its turn. */
static int read_ahead_step(struct txn *txn, struct walk *walk)
{
    uint64_t first = walk->cursor->pages;
    int result = 0;

    walk->io = page_io_create(fs_of(txn));
    while (!result && !walk->cursor->ended && walk->cursor->pages - first < READ_AHEAD_STEP &&
           !txn_is_large(txn))
        result = move(txn, walk);
    page_io_submit_read(walk->io);
    txn_set_kind(txn, TXN_PASSIVE); /* however many access times it has changed */
    return result == OP_WAIT ? OP_WAIT : OP_MORE;
}

/* A step ends once it has changed an access time, which a later wait would roll back. */
static int yielding_step(struct txn *txn, struct walk *walk)
{
    size_t enough = walk->batch->done_bytes + READ_STEP_BYTES;

    for (unsigned moves = 0; moves < MOVES_IN_A_STEP; moves++) {
        TRY(move(txn, walk));
        if (walk->cursor->ended || room_of(walk) < BULK_LEAST_WALK_BYTES || txn->bytes ||
            txn_is_large(txn) || walk->batch->done_bytes >= enough)
            break;
    }
    return OP_MORE;
}

int fs_bulk_walk(struct txn *txn, struct bulk_batch *batch)
{
    static const char state_key;
    struct walks *walks = op_local(txn->op, &state_key, sizeof(*walks));
    struct walk *walk = &walks->yielding;

    if (!walk->batch)
        TRY(begin(walks, batch));
    if (walk->cursor->ended || room_of(walk) < BULK_LEAST_WALK_BYTES)
        return 0;
    if (batch->walk_flags & BULK_WITH_DATA && should_read_ahead(fs_of(txn), walks))
        return read_ahead_step(txn, &walks->ahead);
    return yielding_step(txn, walk);
}
