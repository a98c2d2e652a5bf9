#include "tests/support/sim_call.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/unit.h"

#define PATIENCE (600 * SECOND)
#define QUIET (3 * SECOND)

enum {
    LISTING_ENTRIES = 64
};

int call_step(struct call *call, struct txn *txn)
{
    if (call->instead)
        return call->instead(call, txn);
    switch (call->kind) {
    case CALL_GETATTR:
        return fs_getattr(txn, call->ref, &call->attr);
    case CALL_SETATTR:
        return fs_setattr(txn, call->ref, &call->change, &call->attr);
    case CALL_READLINK:
        return fs_readlink(txn, call->ref, call->buffer);
    case CALL_STATFS:
        return fs_statfs(txn, &call->offset, &call->space);
    case CALL_LOOKUP:
        return fs_lookup(txn, call->name, &call->attr);
    case CALL_CREATE:
        return fs_create(txn, call->name, &call->new, &call->attr);
    case CALL_LINK:
        return fs_link(txn, call->ref, call->name, &call->attr);
    case CALL_UNLINK:
        return fs_unlink(txn, call->name, &call->orphan);
    case CALL_RMDIR:
        return fs_rmdir(txn, call->name, &call->orphan);
    case CALL_RENAME:
        return fs_rename(txn, call->name, call->new_name, call->flags, &call->orphan);
    case CALL_READDIR:
        return fs_readdir(txn, call->ref, &call->listing);
    case CALL_READ:
        return fs_read(txn, call->ref, &call->read);
    case CALL_WRITE:
        return fs_write(txn, call->ref, &call->write);
    case CALL_FALLOCATE:
        return fs_fallocate(txn, call->ref, &call->fallocate);
    case CALL_SHARE:
        return fs_share(txn, call->source, call->ref, NULL, &call->share);
    case CALL_SEEK:
        return fs_seek(txn, call->ref, call->flags, &call->offset);
    case CALL_SYNC:
        return fs_sync(txn, call->ref, &call->sync);
    case CALL_GETXATTR:
        return fs_getxattr(txn, call->ref, call->name.name, call->buffer, &call->size);
    case CALL_LISTXATTR:
        return fs_listxattr(txn, call->ref, true, call->buffer, &call->size);
    case CALL_SETXATTR:
        return fs_setxattr(txn, call->ref, call->name.name, call->buffer, call->size, call->flags);
    case CALL_REMOVEXATTR:
        return fs_removexattr(txn, call->ref, call->name.name);
    case CALL_SET_FILEATTR:
        return fs_set_fileattr(txn, call->ref, &call->fileattr);
    case CALL_CUSTOM:
        break;
    }
    return call->custom(txn, call->buffer);
}

static int run(struct op *op, struct txn *txn)
{
    return call_step(container_of(op, struct call, op), txn);
}

static void done(struct op *op, int err)
{
    struct call *call = container_of(op, struct call, op);

    for (unsigned i = 0; call->kind == CALL_READ && !err && i < call->read.segment_count; i++) {
        const struct iovec *segment = &call->read.segments[i];
        memcpy((char *)call->buffer + call->size, segment->iov_base, segment->iov_len);
        call->size += segment->iov_len;
    }
    call->result = err;
    call->finished = true;
    if (call->done)
        call->done(call);
}

void call_start(struct sim_node *node, struct call *call)
{
    call->op = (struct op){.run = run, .done = done};
    call->finished = false;
    fs_submit(node->fs, &call->op);
}

int call_run(struct sim_node *node, struct call *call)
{
    /* A call takes a moment, in which background work gets its turn. */
    sim_time_run(&node->cluster->time, 10 * MICROSECOND);
    call_start(node, call);
    CHECK(sim_time_await(&node->cluster->time, &call->finished, PATIENCE));
    return call->result;
}

int sim_transact(struct sim_node *node, int (*custom)(struct txn *txn, void *context),
                 void *context)
{
    return call_run(node, &(struct call){.kind = CALL_CUSTOM, .custom = custom, .buffer = context});
}

int sim_try_create(struct sim_node *node, struct fs_ref dir, const char *name, mode_t mode,
                   struct fs_ref *ref)
{
    struct call call = {.kind = CALL_CREATE, .name = {dir, name}, .new.mode = mode};

    TRY(call_run(node, &call));
    *ref = ref_of(&call.attr);
    return 0;
}

struct fs_ref sim_create(struct sim_node *node, struct fs_ref dir, const char *name)
{
    struct fs_ref ref = {0};

    CHECK_EQUAL(sim_try_create(node, dir, name, S_IFREG | 0644, &ref), 0);
    return ref;
}

struct fs_ref sim_mkdir(struct sim_node *node, struct fs_ref dir, const char *name)
{
    struct fs_ref ref = {0};

    CHECK_EQUAL(sim_try_create(node, dir, name, S_IFDIR | 0755, &ref), 0);
    return ref;
}

int sim_lookup(struct sim_node *node, struct fs_ref dir, const char *name, struct fs_ref *ref)
{
    struct call call = {.kind = CALL_LOOKUP, .name = {dir, name}};
    int err = call_run(node, &call);

    *ref = ref_of(&call.attr);
    return err;
}

int sim_unlink(struct sim_node *node, struct fs_ref dir, const char *name)
{
    return call_run(node, &(struct call){.kind = CALL_UNLINK, .name = {dir, name}});
}

int sim_write(struct sim_node *node, struct fs_ref ref, uint64_t offset, const void *data,
              size_t length)
{
    return call_run(node,
                    &(struct call){.kind = CALL_WRITE,
                                   .ref = ref,
                                   .write = {.offset = offset, .data = data, .length = length}});
}

size_t sim_read(struct sim_node *node, struct fs_ref ref, uint64_t offset, void *buffer,
                size_t length)
{
    size_t got = 0;

    while (got < length) {
        struct call call = {.kind = CALL_READ, .ref = ref, .buffer = (char *)buffer + got};
        call.read =
            (struct fs_read){.offset = offset + got, .length = MIN(length - got, FS_MAX_IO)};
        CHECK_EQUAL(call_run(node, &call), 0);
        got += call.size;
        if (call.size < call.read.length)
            break;
    }
    return got;
}

void sim_truncate(struct sim_node *node, struct fs_ref ref, uint64_t size)
{
    struct call call = {.kind = CALL_SETATTR, .ref = ref, .change = {FS_SET_SIZE, .size = size}};
    CHECK_EQUAL(call_run(node, &call), 0);
}

struct fs_ref sim_share_file(struct sim_node *node, struct fs_ref source, const char *name)
{
    struct call call = {.kind = CALL_SHARE,
                        .ref = sim_create(node, fs_root(node->fs), name),
                        .source = source,
                        .share.length = MAX_FILE_BYTES};

    CHECK_EQUAL(call_run(node, &call), 0);
    return call.ref;
}

void sim_sync(struct sim_node *node, struct fs_ref ref)
{
    CHECK_EQUAL(call_run(node, &(struct call){.kind = CALL_SYNC, .ref = ref, .sync = {0}}), 0);
}

struct stat sim_stat(struct sim_node *node, struct fs_ref ref)
{
    struct call call = {.kind = CALL_GETATTR, .ref = ref};

    CHECK_EQUAL(call_run(node, &call), 0);
    return call.attr.st;
}

int sim_set_flags(struct sim_node *node, struct fs_ref ref, uint32_t flags, uint32_t project)
{
    return call_run(node, &(struct call){.kind = CALL_SET_FILEATTR,
                                         .ref = ref,
                                         .fileattr = {.flags = flags, .project = project}});
}

uint64_t sim_free_blocks(struct sim_node *node)
{
    struct call call = {.kind = CALL_STATFS};

    sim_time_run(&node->cluster->time, node->cluster->config.commit_interval + QUIET);
    CHECK_EQUAL(call_run(node, &call), 0);
    return call.space.f_bavail;
}

size_t sim_list(struct sim_node *node, struct fs_ref dir, sim_visitor *visit, void *context)
{
    struct fs_dirent *entries = xresize(NULL, LISTING_ENTRIES, sizeof(*entries));
    struct call call = {.kind = CALL_READDIR, .ref = dir};
    size_t total = 0;

    call.listing = (struct fs_listing){
        .cookie = FIRST_COOKIE - 1,
        .with_attrs = true,
        .entries = entries,
        .capacity = LISTING_ENTRIES,
    };
    do {
        CHECK_EQUAL(call_run(node, &call), 0);
        for (size_t i = 0; i < call.listing.count; i++, total++) {
            struct call lookup = {.kind = CALL_LOOKUP, .name = {dir, entries[i].name}};
            if (!entries[i].has_attr) {
                CHECK_EQUAL(call_run(node, &lookup), 0);
                entries[i].attr = lookup.attr;
            }
            if (visit)
                visit(node, dir, &entries[i], context);
            call.listing.cookie = entries[i].cookie;
        }
    } while (call.listing.count);
    free(entries);
    return total;
}

static void remove_entry(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                         void *context)
{
    struct call call = {.kind = entry->type == DT_DIR ? CALL_RMDIR : CALL_UNLINK,
                        .name = {dir, entry->name}};

    if (entry->attr.flags & PROTECTING_FLAGS)
        CHECK_EQUAL(sim_set_flags(node, ref_of(&entry->attr), 0, 0), 0);
    if (entry->type == DT_DIR)
        sim_empty(node, ref_of(&entry->attr));
    CHECK_EQUAL(call_run(node, &call), 0);
}

void sim_empty(struct sim_node *node, struct fs_ref dir)
{
    sim_list(node, dir, remove_entry, NULL);
}
