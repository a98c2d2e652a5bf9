/* Each step of a call is judged within its own transaction, which is the instant at which it
 * happens. A function here works out from the model what the step should have returned, calls
 * `expect`, and on success checks what the step reported and changes the model to match. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/file/page.h"
#include "store/store.h"
#include "tests/sim/clones.h"
#include "tests/sim/direct.h"
#include "tests/sim/mappings.h"
#include "tests/sim/quotas.h"
#include "tests/sim/world.h"

struct step {
    struct moment moment;
    struct world *world;
    struct client *client;
    struct request *request;
    struct call *call;
    struct txn *txn;
    int result; /* 0 for OP_MORE too */
    bool last;
};

static const char *const call_names[] = {
    [CALL_GETATTR] = "getattr",     [CALL_SETATTR] = "setattr",
    [CALL_READLINK] = "readlink",   [CALL_LOOKUP] = "lookup",
    [CALL_CREATE] = "create",       [CALL_LINK] = "link",
    [CALL_UNLINK] = "unlink",       [CALL_RMDIR] = "rmdir",
    [CALL_RENAME] = "rename",       [CALL_READDIR] = "readdir",
    [CALL_READ] = "read",           [CALL_WRITE] = "write",
    [CALL_SYNC] = "fsync",          [CALL_FALLOCATE] = "fallocate",
    [CALL_SHARE] = "share",         [CALL_GETXATTR] = "getxattr",
    [CALL_SETXATTR] = "setxattr",   [CALL_REMOVEXATTR] = "removexattr",
    [CALL_SET_FILEATTR] = "chattr",
};

#define AGREE(step, condition, format, ...)                                                        \
    REQUIRE(condition, "coherence: %s on node %u " format, call_names[(step)->call->kind],         \
            (step)->moment.life->node + 1, __VA_ARGS__)

size_t xattr_value(uint64_t pattern, uint8_t *value)
{
    size_t length = pattern / 8 % (pattern % 8 == 1 ? LONGEST_XATTR : 100);

    pattern_fill(pattern, 0, value, length);
    return length;
}

size_t symlink_target(uint64_t pattern, char *target)
{
    size_t length = 1 + pattern / 8 % (pattern % 8 == 1 ? MAX_TARGET_BYTES : 100);

    pattern_fill(pattern, 0, target, length);
    target[length] = '\0';
    return length;
}

/* The file of a step that has read it. */
static struct inode inode_of(const struct step *step)
{
    struct inode inode;

    REQUIRE(!inode_get(step->txn, step->call->ref, LOCK_SHARED, &inode), "an inode has vanished");
    return inode;
}

static bool is_shared_within(struct inode *inode, uint64_t offset, uint64_t length)
{
    struct extent extent = {.index = offset / BLOCK_BYTES};

    while (!extent_find(inode, extent_end(extent), &extent) &&
           extent.index * BLOCK_BYTES < offset + length)
        if (extent.shared)
            return true;
    return false;
}

/* Neither removing a name nor writing to blocks that the file has to itself may lack space. */
static bool may_lack_space(const struct step *step)
{
    const struct call *call = step->call;

    if (call->kind != CALL_WRITE)
        return call->kind != CALL_UNLINK && call->kind != CALL_RMDIR;
    uint64_t index = (call->write.offset + call->write.written) / BLOCK_BYTES;
    struct inode inode = inode_of(step);
    struct extent extent;
    uint64_t from = MIN(call->write.offset, inode_size(&inode));
    return (!extent_find(&inode, index, &extent) && extent.index > index) ||
           is_shared_within(&inode, from, call->write.offset + call->write.length - from);
}

/* Returns whether the step has succeeded. */
static bool expect(const struct step *step, int expected)
{
    if (step->result == -ENOSPC && step->world->temper.tight && !expected && may_lack_space(step))
        return false;
    if (!expected && quotas_explain(step->call, step->result) && may_lack_space(step))
        return false;
    AGREE(step, step->result == expected, "gives \"%s\", not \"%s\"", strerror(-step->result),
          strerror(-expected));
    return !expected;
}

static struct object *observe(const struct step *step, struct object *object)
{
    if (object)
        model_observe(&step->moment, object);
    return object;
}

static bool is_open_here(const struct step *step, const struct object *object)
{
    for (unsigned i = 0; i < step->world->temper.clients; i++)
        if (step->client->host->clients[i].open_file == object)
            return true;
    return false;
}

/* Without a name, it may be freed at any time. */
static bool may_be_gone(const struct step *step, const struct object *object)
{
    return !object->links && !is_open_here(step, object);
}

static int reach(const struct step *step, struct object *object)
{
    observe(step, object);
    return !object->born || (may_be_gone(step, object) && step->result == -ESTALE) ? -ESTALE : 0;
}

static int refuse(const struct object *object, unsigned flags)
{
    return object->flags & flags ? -EPERM : 0;
}

static int reach_to_change(const struct step *step, struct object *object, unsigned forbidding)
{
    TRY(reach(step, object));
    return refuse(object, forbidding);
}

static int enter(const struct step *step, struct object *directory)
{
    TRY(reach(step, directory));
    return directory->links ? 0 : -ENOENT;
}

static struct object *named(const struct step *step, struct place place)
{
    return step->world->model.objects[place.directory->entries[place.name]];
}

static void check_attr(const struct step *step, struct object *object, const struct fs_attr *attr)
{
    const struct stat *st = &attr->st;

    AGREE(step, st->st_ino == object->ref.ino && (st->st_mode & S_IFMT) == object->type,
          "finds inode %" PRIu64 " in place of %" PRIu64, st->st_ino, object->ref.ino);
    AGREE(step, st->st_nlink == object->links && st->st_uid == object->uid,
          "finds inode %" PRIu64 " with %" PRIu64 " links and owner %u, not %" PRIu64
          " and %" PRIu64,
          st->st_ino, (uint64_t)st->st_nlink, st->st_uid, object->links, object->uid);
    AGREE(step, (attr->flags & ~INODE_PROJECT_INHERIT) == object->flags,
          "finds inode %" PRIu64 " with flags %#x", st->st_ino, attr->flags);
    if (may_be_gone(step, object))
        return;
    AGREE(step, !S_ISREG(object->type) || content_allows_size(&object->content, st->st_size),
          "finds inode %" PRIu64 " with size %" PRId64 ", not %" PRIu64, st->st_ino, st->st_size,
          content_size(&object->content));
    object->copies[step->moment.life->node] =
        (struct copy){step->moment.life, step->moment.now + DLM_CACHE_GRACE};
}

static void set(const struct step *step, struct object *object, uint64_t *field, uint64_t value)
{
    model_set(&step->moment, object, field, value);
}

/* ---- Names */

static void deliver(const struct step *step, struct object *object)
{
    check_attr(step, object, &step->call->attr);
    if (step->request->opens && S_ISREG(object->type)) {
        step->client->open_file = object;
        losses_open(step->client);
        sim_open(step->client->host->node, object->ref);
    }
}

/* Puts an object, or nothing, under a name. */
static void bind(const struct step *step, struct place place, struct object *object)
{
    struct object *directory = place.directory, *old = named(step, place);
    int subdirectories = (object && S_ISDIR(object->type)) - (old && S_ISDIR(old->type));

    set(step, directory, &directory->entries[place.name], object ? object->id : 0);
    set(step, directory, &directory->entry_count, directory->entry_count + !old - !object);
    set(step, directory, &directory->links, directory->links + subdirectories);
    if (object)
        set(step, object, &object->parent, directory->id);
}

static void drop_link(const struct step *step, struct object *object)
{
    set(step, object, &object->links, S_ISDIR(object->type) ? 0 : object->links - 1);
}

static int find(const struct step *step, struct place place)
{
    TRY(enter(step, place.directory));
    return named(step, place) ? 0 : -ENOENT;
}

static int find_vacancy(const struct step *step, struct place place)
{
    TRY(enter(step, place.directory));
    return named(step, place) ? -EEXIST : 0;
}

static void judge_lookup(const struct step *step)
{
    if (expect(step, find(step, step->request->place)))
        deliver(step, observe(step, named(step, step->request->place)));
}

static void judge_create(const struct step *step)
{
    const struct fs_new *new = &step->call->new;
    int expected = find_vacancy(step, step->request->place);

    if (!expected)
        expected = refuse(step->request->place.directory, INODE_IMMUTABLE);
    if (!expect(step, expected) || !step->last)
        return;
    struct object *object =
        model_add(&step->world->model, new->mode &S_IFMT, ref_of(&step->call->attr));
    object->target = step->request->pattern;
    object->uid = new->uid;
    set(step, object, &object->born, true);
    set(step, object, &object->links, S_ISDIR(object->type) ? 2 : 1);
    bind(step, step->request->place, object);
    deliver(step, object);
}

static int may_link(const struct step *step, struct object *object)
{
    TRY(find_vacancy(step, step->request->place));
    TRY(reach(step, object));
    TRY(S_ISDIR(object->type) ? -EPERM : object->links ? 0 : -ENOENT);
    TRY(refuse(object, PROTECTING_FLAGS));
    return refuse(step->request->place.directory, INODE_IMMUTABLE);
}

static void judge_link(const struct step *step)
{
    struct object *object = step->request->object;

    if (!expect(step, may_link(step, object)) || !step->last)
        return;
    set(step, object, &object->links, object->links + 1);
    bind(step, step->request->place, object);
    deliver(step, object);
}

static int may_remove(const struct step *step, struct object *victim, bool as_directory)
{
    if (S_ISDIR(victim->type) != as_directory)
        return as_directory ? -ENOTDIR : -EISDIR;
    return observe(step, victim)->entry_count ? -ENOTEMPTY : 0;
}

/* Whether flags let the name be given, or be taken from what has it. */
static int may_change_name(const struct step *step, struct place place)
{
    if (!named(step, place))
        return refuse(place.directory, INODE_IMMUTABLE);
    TRY(refuse(place.directory, PROTECTING_FLAGS));
    return refuse(named(step, place), PROTECTING_FLAGS);
}

static void judge_removal(const struct step *step)
{
    struct place place = step->request->place;
    int expected = find(step, place);
    struct object *victim = named(step, place);

    if (!expected)
        expected = may_remove(step, victim, step->call->kind == CALL_RMDIR);
    if (!expected)
        expected = may_change_name(step, place);
    if (!expect(step, expected) || !step->last)
        return;
    bind(step, place, NULL);
    drop_link(step, victim);
}

static int may_move(const struct step *step, struct place from, struct object *destination)
{
    const struct model *model = &step->world->model;
    struct object *mover = named(step, from), *ancestor = destination;

    while (S_ISDIR(mover->type) && ancestor != from.directory && ancestor != model_root(model)) {
        if (ancestor == mover)
            return -EINVAL;
        ancestor = observe(step, model->objects[ancestor->parent]);
    }
    return 0;
}

static int may_rename(const struct step *step, struct place from, struct place to)
{
    int flags = step->call->flags;

    TRY(enter(step, from.directory));
    TRY(enter(step, to.directory));
    struct object *mover = named(step, from), *other = named(step, to);
    if (!mover || (!other && flags == RENAME_EXCHANGE))
        return -ENOENT;
    if (other && flags == RENAME_NOREPLACE)
        return -EEXIST;
    if (other == mover)
        return 0;
    TRY(may_move(step, from, to.directory));
    observe(step, mover);
    if (flags == RENAME_EXCHANGE) {
        observe(step, other);
        TRY(may_move(step, to, from.directory));
    } else if (other) {
        TRY(may_remove(step, other, S_ISDIR(mover->type)));
    }
    TRY(may_change_name(step, from));
    return may_change_name(step, to);
}

/* A file that takes another's place has its data on the disk before it has the name. */
static void note_replacing(const struct step *step, struct object *file)
{
    if (!S_ISREG(file->type) || file->content.doubtful || !file->content.edit_count)
        return;
    content_copy(&file->content, &file->renamed);
    file->renamed_sequence = step->moment.sequence;
}

static void judge_rename(const struct step *step)
{
    struct place from = step->request->place, to = step->request->new_place;
    bool exchanges = step->call->flags == RENAME_EXCHANGE;

    if (!step->last || !expect(step, may_rename(step, from, to)))
        return;
    struct object *mover = named(step, from), *other = named(step, to);
    if (mover == other)
        return;
    bind(step, from, exchanges ? other : NULL);
    bind(step, to, mover);
    if (other)
        note_replacing(step, mover);
    if (other && exchanges)
        note_replacing(step, other);
    else if (other)
        drop_link(step, other);
}

static void judge_readdir(const struct step *step)
{
    struct object *directory = step->request->object;
    const struct fs_listing *listing = &step->call->listing;
    const struct model *model = &step->world->model;
    bool listed[MOST_NAMES] = {0};
    uint64_t count = 0;

    if (!expect(step, enter(step, directory)))
        return;
    AGREE(step, listing->entries[1].ino == model->objects[directory->parent]->ref.ino,
          "finds directory %" PRIu64 " under the wrong parent", directory->ref.ino);
    for (size_t i = 2; i < listing->count; i++) {
        const struct fs_dirent *entry = &listing->entries[i];
        struct place place = {directory, strtoul(entry->name, NULL, 10) % model->names};
        if (!strcmp(entry->name, BALLAST) || !strcmp(entry->name, MAPPED_FILE) ||
            !strcmp(entry->name, DIRECT_FILE) || !strcmp(entry->name, CLONES_DIRECTORY))
            continue;
        struct object *child = named(step, place);
        AGREE(step,
              child && child->ref.ino == entry->ino && !listed[place.name] &&
                  !strcmp(entry->name, step->world->names[place.name]),
              "finds a stray entry %u in directory %" PRIu64, place.name, directory->ref.ino);
        listed[place.name] = true;
        count++;
        if (entry->has_attr)
            check_attr(step, observe(step, child), &entry->attr);
    }
    bool may_be_short = listing->with_attrs && step->txn->op->wasted >= TXN_LARGE_WORK;
    AGREE(step, count == directory->entry_count || (may_be_short && listing->count > 2),
          "finds %" PRIu64 " entries in directory %" PRIu64 ", not %" PRIu64, count,
          directory->ref.ino, directory->entry_count);
}

/* ---- Attributes */

static void judge_getattr(const struct step *step)
{
    if (expect(step, reach(step, step->request->object)))
        deliver(step, step->request->object);
}

static void judge_setattr(const struct step *step)
{
    const struct fs_change *change = &step->call->change;
    struct object *object = step->request->object;

    if (!expect(step, reach_to_change(step, object, step->request->applied ? 0 : PROTECTING_FLAGS)))
        return;
    if (change->applied && !step->request->applied && change->fields & FS_SET_SIZE) {
        model_change_content(&step->moment, object);
        content_resize(&object->content, change->size);
    } else if (change->fields & FS_SET_UID) {
        set(step, object, &object->uid, change->uid);
    }
    step->request->applied = change->applied;
    if (step->last)
        deliver(step, object);
}

static int may_set_flags(const struct step *step, struct object *object, unsigned flags)
{
    const struct fs *fs = fs_of(step->txn);

    TRY(reach(step, object));
    if (flags == object->flags)
        return 0;
    if (!(step->txn->store->geometry.features & FEATURE_INODE_FLAGS))
        return -EOPNOTSUPP;
    if (step->result == -EAGAIN && !(fs->agreed_features & FEATURE_INODE_FLAGS))
        return -EAGAIN;
    return S_ISLNK(object->type) ? -EOPNOTSUPP : 0;
}

static void judge_set_flags(const struct step *step)
{
    const struct world *world = step->world;
    struct object *object = step->request->object;
    unsigned flags = step->call->fileattr.flags;

    if (!expect(step, may_set_flags(step, object, flags)) || flags == object->flags)
        return;
    for (const struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        REQUIRE(host->state != HOST_UP || host_is_impaired(host) ||
                    !dlm_lease_valid(fs_dlm(host->node->fs)) ||
                    fs_store(host->node->fs)->geometry.features & FEATURE_INODE_FLAGS,
                "maintenance: a feature is used that node %u has not heard of", host->node->id);
    set(step, object, &object->flags, flags);
}

static void judge_readlink(const struct step *step)
{
    struct object *symlink = step->request->object;
    char target[MAX_TARGET_BYTES + 1];

    if (!expect(step, reach(step, symlink)))
        return;
    symlink_target(symlink->target, target);
    AGREE(step, !strcmp(step->call->buffer, target), "finds another target in inode %" PRIu64,
          symlink->ref.ino);
}

static void judge_xattr(const struct step *step)
{
    const struct call *call = step->call;
    struct object *object = step->request->object;
    uint64_t *xattr = &object->xattrs[step->request->place.name];
    uint8_t value[LONGEST_XATTR];

    if (call->kind == CALL_SETXATTR && step->txn->store->geometry.features & FEATURE_NO_XATTR) {
        expect(step, -EOPNOTSUPP);
        return;
    }
    int expected =
        reach_to_change(step, object, call->kind == CALL_GETXATTR ? 0 : PROTECTING_FLAGS);
    if (!expected && !*xattr && call->kind != CALL_SETXATTR)
        expected = -ENODATA;
    if (!expect(step, expected))
        return;
    if (call->kind != CALL_GETXATTR) {
        set(step, object, xattr, call->kind == CALL_SETXATTR ? step->request->pattern : 0);
        return;
    }
    AGREE(step,
          call->size == xattr_value(*xattr, value) && !memcmp(call->buffer, value, call->size),
          "finds another value in inode %" PRIu64, object->ref.ino);
}

/* ---- Data. These calls are on open files, whose content is not in doubt. */

static size_t gather(const struct fs_read *read, uint8_t **data)
{
    static uint8_t buffer[FS_MAX_IO];
    uint8_t *end = *data = buffer;

    for (unsigned i = 0; i < read->segment_count; i++)
        end = mempcpy(end, read->segments[i].iov_base, read->segments[i].iov_len);
    return end - buffer;
}

static void judge_read(const struct step *step)
{
    const struct fs_read *read = &step->call->read;
    struct object *file = step->request->object;
    const struct bytes *bytes = &file->content.current.bytes;
    uint8_t *data;

    if (!expect(step, reach(step, file)))
        return;
    size_t length = gather(read, &data), left = bytes->size - MIN(read->offset, bytes->size);
    AGREE(step,
          length == MIN(read->length, left) &&
              (!length || !memcmp(data, bytes->data + read->offset, length)),
          "gets other bytes than inode %" PRIu64 " has from %" PRIu64, file->ref.ino, read->offset);
}

/* On a full volume, a write past the file's end may first extend it with zeros towards its offset.
 */
static void judge_zeroing(const struct step *step)
{
    struct object *file = step->request->object;
    struct inode inode = inode_of(step);
    uint64_t size = inode_size(&inode);

    if (size == content_size(&file->content))
        return;
    AGREE(step,
          step->world->temper.tight && size > content_size(&file->content) &&
              size <= step->call->write.offset,
          "gives inode %" PRIu64 " size %" PRIu64, file->ref.ino, size);
    model_change_content(&step->moment, file);
    content_resize(&file->content, size);
}

static void judge_write(const struct step *step)
{
    const struct fs_write *write = &step->call->write;
    struct request *request = step->request;
    struct content *content = &request->object->content;
    unsigned forbidding = write->flags & FS_IO_APPEND ? INODE_IMMUTABLE : PROTECTING_FLAGS;

    if (!expect(step, reach_to_change(step, request->object,
                                      request->written < write->length ? forbidding : 0)))
        return;
    if (write->written == request->written) {
        judge_zeroing(step);
        return;
    }
    AGREE(step,
          !(write->flags & FS_IO_APPEND) || request->written ||
              write->offset == content_size(content),
          "appends at %" PRIu64 ", not at %" PRIu64, write->offset, content_size(content));
    model_change_content(&step->moment, request->object);
    content_write(content, write->offset + request->written, write->written - request->written,
                  request->pattern);
    request->written = write->written;
}

/* It takes several steps, and what each does is its own affair. The outcome is certain only if
 * nobody else gets at the file between them. */
static void judge_fallocate(const struct step *step)
{
    const struct fs_fallocate *range = &step->call->fallocate;
    struct request *request = step->request;
    struct content *content = &request->object->content;
    uint64_t size = content_size(content), end = range->offset + range->length;
    uint64_t new_size = range->mode & FALLOC_FL_KEEP_SIZE ? size : MAX(size, end);
    uint64_t zeroed = range->mode & ~FALLOC_FL_KEEP_SIZE ? range->length : 0;

    if (!expect(step, reach_to_change(step, request->object,
                                      zeroed ? PROTECTING_FLAGS : INODE_IMMUTABLE)))
        return;
    request->disturbed |= request->version && request->version != content->current.number;
    model_change_content(&step->moment, request->object);
    if (!step->last || request->disturbed) {
        content_may_zero(content, range->offset, zeroed, new_size);
        request->version = content->current.number;
        return;
    }
    content->doubtful = false;
    if (zeroed && range->offset < size)
        content_write(content, range->offset, MIN(end, size) - range->offset, 0);
    content_resize(content, new_size);
}

/* Whether the rest of the range has a reason not to be shared. */
static int may_share(const struct step *step)
{
    const struct request *request = step->request;
    const struct fs_share *share = &step->call->share;
    uint64_t from = share->source_offset + request->written, to = share->offset + request->written;
    uint64_t end =
        MIN(share->source_offset + share->length, content_size(&request->source->content));

    if (step->result == -EINVAL && request->source == request->object)
        return step->result;
    bool awkward =
        from % BLOCK_BYTES || to % BLOCK_BYTES || end - from < BLOCK_BYTES || (!from && to);
    return awkward && step->result == -EOPNOTSUPP ? -EOPNOTSUPP : 0;
}

static void judge_share(const struct step *step)
{
    const struct fs_share *share = &step->call->share;
    struct request *request = step->request;
    struct content *content = &request->object->content;
    const struct bytes *source = &request->source->content.current.bytes;
    uint64_t from = share->source_offset + request->written,
             length = share->done - request->written;

    if (step->result == -ESTALE && (reach(step, request->source) || reach(step, request->object)))
        return;
    if (!(step->txn->store->geometry.features & FEATURE_REFLINK))
        expect(step, -EOPNOTSUPP);
    if (step->result == -EAGAIN || !(step->txn->store->geometry.features & FEATURE_REFLINK))
        return;
    int expected = reach_to_change(step, request->object, PROTECTING_FLAGS);
    if (!expect(step, expected ? expected : may_share(step)))
        return;

    struct inode inode = inode_of(step);
    AGREE(step, !length || from + length <= source->size, "passes the end of inode %" PRIu64,
          request->source->ref.ino);
    if (length) {
        model_change_content(&step->moment, request->object);
        content_put(content, share->offset + request->written, length, source->data + from);
    } else if (inode_size(&inode) != content_size(content)) {
        model_change_content(&step->moment, request->object);
        content_resize(content, round_up(content_size(content), BLOCK_BYTES));
    }
    request->written = share->done;
    AGREE(step, !step->last || share->done == share->length || from + length >= source->size,
          "stops short in inode %" PRIu64, request->source->ref.ino);
}

/* It covers what the object was like when it settled on a commit to wait for. */
static void note_what_is_synced(const struct step *step)
{
    struct request *request = step->request;
    struct object *object = request->object;

    if (request->applied || (!step->call->sync.sequence && !step->last))
        return;
    request->applied = expect(step, reach(step, object));
    request->sequence = object->sequence;
    content_copy(&object->content, &step->client->synced);
}

static void judge_sync(const struct step *step)
{
    note_what_is_synced(step);
    if (!step->last || !step->request->applied || !expect(step, 0))
        return;
    model_promise(step->moment.life, step->request->sequence);
    content_secure(&step->request->object->content, &step->client->synced);
}

/* ---- Around a step */

static bool concerns_data(const struct request *request)
{
    enum call_kind kind = request->call.kind;

    if (kind == CALL_SETATTR)
        return request->call.change.fields & FS_SET_SIZE;
    if (kind == CALL_FALLOCATE) /* not for a doubt of its own making */
        return !request->version || request->version != request->object->content.current.number ||
               request->object->changer == NULL;
    return kind == CALL_READ || kind == CALL_WRITE || kind == CALL_SHARE ||
           (kind == CALL_SYNC && !request->applied);
}

/* Reads the whole file in the same transaction, to see what a crash has left of it. */
static int settle_doubt(const struct step *step, struct txn *txn, struct object *file)
{
    struct fs_read read = {.length = FS_MAX_IO, .flags = FS_IO_NOATIME};
    struct content *content = &file->content;
    uint8_t *data;

    TRY(fs_read(txn, file->ref, &read));
    observe(step, file);
    size_t size = gather(&read, &data), foreign = content_first_foreign(content, data, size);
    REQUIRE(content_allows_size(content, size),
            "durability: inode %" PRIu64 " has size %zu, which it has not had since it was synced",
            file->ref.ino, size);
    REQUIRE(foreign == size,
            "durability: inode %" PRIu64 " has a byte at %zu (%#x) that it has not had since it "
            "was synced",
            file->ref.ino, foreign, data[foreign]);
    content_adopt(content, data, size);
    if (!file->changer)
        content_secure(content, &content->current);
    return 0;
}

static bool may_answer(const struct host *host)
{
    return (host->state == HOST_UP || host->state == HOST_DRAINING) &&
           dlm_lease_valid(fs_dlm(host->node->fs));
}

static void check_exclusion(const struct step *step)
{
    const struct locker *locker = &step->client->op.locker;
    const struct lock_use *uses = locker->more_uses ? locker->more_uses : locker->first_uses;
    const struct world *world = step->world;

    for (const struct host *host = world->hosts; host < world->hosts + world->host_count; host++) {
        if (host == step->client->host || !may_answer(host) || host_is_impaired(host))
            continue;
        for (const struct lock_use *use = uses; use < uses + locker->use_count; use++) {
            const struct lock *lock = dlm_find_lock(fs_dlm(host->node->fs), use->name);
            enum lock_mode conflict = use->mode == LOCK_SHARED ? LOCK_EXCLUSIVE : LOCK_SHARED;
            REQUIRE(!lock || !(lock_held(lock, conflict)->words[use->word] & use->mask),
                    "mutual exclusion: node %u uses lock %#" PRIx64 ", which node %u holds",
                    step->moment.life->node + 1, use->name, host->node->id);
        }
    }
}

static void trace_step(const struct step *step)
{
    const struct call *call = step->call;
    uint64_t offset = call->kind == CALL_READ        ? call->read.offset
                      : call->kind == CALL_WRITE     ? call->write.offset
                      : call->kind == CALL_FALLOCATE ? call->fallocate.offset
                      : call->kind == CALL_SETATTR   ? call->change.size
                                                     : 0;
    uint64_t length = call->kind == CALL_READ        ? call->read.length
                      : call->kind == CALL_WRITE     ? call->write.length
                      : call->kind == CALL_FALLOCATE ? call->fallocate.length
                                                     : 0;

    report("node %u: %s %" PRIu64 " [%" PRIu64 "+%" PRIu64 "] %" PRIu64 "/%u %" PRIu64
           "/%u, in commit %" PRIu64 ": %s %" PRIu64,
           step->moment.life->node + 1, call_names[call->kind], call->ref.ino, offset, length,
           call->name.dir.ino, step->request->place.name, call->new_name.dir.ino,
           step->request->new_place.name, step->moment.sequence,
           step->last ? strerror(-step->result) : "goes on", call->attr.st.st_ino);
}

/* A byte's value depends on its offset, which an append learns only now. */
static void fill_write(const struct request *request, struct client *client)
{
    const struct fs_write *write = &request->call.write;
    bool appends = write->flags & FS_IO_APPEND && !write->written;

    pattern_fill(request->pattern,
                 appends ? content_size(&request->object->content) : write->offset, client->buffer,
                 write->length);
}

/* A source is not open, so one without a name counts as gone. */
static int settle_source(const struct step *step, struct txn *txn, struct object *source)
{
    struct fs_attr attr;

    TRY(fs_getattr(txn, source->ref, &attr));
    if (may_be_gone(step, observe(step, source)))
        return -ESTALE;
    return source->content.doubtful ? settle_doubt(step, txn, source) : 0;
}

static int run_step(const struct step *step, struct txn *txn)
{
    struct request *request = step->request;

    if (concerns_data(request) && model_doubts(step->moment.life, request->object))
        TRY(settle_doubt(step, txn, request->object));
    if (request->call.kind == CALL_SHARE)
        TRY(settle_source(step, txn, request->source));
    if (request->call.kind == CALL_WRITE)
        fill_write(request, step->client);
    return call_step(step->call, txn);
}

int judge_step(struct client *client, struct txn *txn)
{
    static void (*const judges[])(const struct step *step) = {
        [CALL_GETATTR] = judge_getattr,   [CALL_SETATTR] = judge_setattr,
        [CALL_READLINK] = judge_readlink, [CALL_LOOKUP] = judge_lookup,
        [CALL_CREATE] = judge_create,     [CALL_LINK] = judge_link,
        [CALL_UNLINK] = judge_removal,    [CALL_RMDIR] = judge_removal,
        [CALL_RENAME] = judge_rename,     [CALL_READDIR] = judge_readdir,
        [CALL_READ] = judge_read,         [CALL_WRITE] = judge_write,
        [CALL_SYNC] = judge_sync,         [CALL_FALLOCATE] = judge_fallocate,
        [CALL_GETXATTR] = judge_xattr,    [CALL_SETXATTR] = judge_xattr,
        [CALL_REMOVEXATTR] = judge_xattr, [CALL_SET_FILEATTR] = judge_set_flags,
        [CALL_SHARE] = judge_share,
    };
    struct host *host = client->host;
    struct step step = {
        .moment = {host->life, host->world->cluster->time.now, txn->store->journal.sequence},
        .world = host->world,
        .client = client,
        .request = &client->request,
        .call = &client->request.call,
        .txn = txn,
    };

    losses_note(host);
    int result = run_step(&step, txn);
    if (losses_judge(client, result))
        return result;
    if (result == OP_WAIT && step.call->kind == CALL_SYNC)
        note_what_is_synced(&step);
    if (result == OP_WAIT || ((result == -EIO || result == -EUCLEAN) && host_is_impaired(host)))
        return result;
    step.last = result != OP_MORE;
    step.result = step.last ? result : 0;
    if (tracing)
        trace_step(&step);
    REQUIRE(!host->life->buried, "mutual exclusion: node %u answers after its locks were freed",
            host->node->id);
    check_exclusion(&step);
    judges[step.call->kind](&step);
    return result;
}
