/* A batch of changes. A file takes a step to make, steps for its bytes and a step for its
 * attributes, so a crash can leave it as it can leave a file that tar is writing. */
#include <sys/xattr.h>

#include "fs/bulk/access.h"
#include "fs/export.h"
#include "fs/inode/acl.h"
#include "store/store.h"

#define WRITE_STEP_BYTES (256 * KIB)

/* The directories on the way to the last name that was reached. The next path mostly shares them,
 * and uses them as a program would use descriptors that it has kept open. */
struct descent {
    const char *path;
    unsigned depth;
    struct {
        struct fs_ref ref;
        size_t end; /* of its part of the path, after the slash */
    } levels[BULK_MAX_DEPTH];
};

enum change_stage {
    STAGE_UNCHECKED,
    STAGE_NAMING,
    STAGE_REPLACING,
    STAGE_NAMING_AGAIN,
    STAGE_WRITING,
    STAGE_FINISHING,
};

struct changes {
    struct bulk_batch *batch;
    struct descent descent, link_descent;

    const struct bulk_entry *entry;
    enum change_stage stage;
    struct fs_ref file;
};

static void report(const struct changes *changes, uint64_t ino, enum bulk_aspect aspect)
{
    changes->batch->events->changed(changes->batch->context, ino, aspect);
}

static int go_to(struct changes *changes, enum change_stage stage)
{
    changes->stage = stage;
    return OP_MORE;
}

static int next_entry(struct changes *changes)
{
    struct bulk_batch *batch = changes->batch;

    batch->done_bytes += bulk_entry_bytes(changes->entry);
    batch->begun = false;
    changes->stage = STAGE_UNCHECKED;
    return batch->done_bytes < batch->bytes ? OP_MORE : 0;
}

/* ---- Paths */

/* Finds the directory of the path's last component. It only reads, so its progress may outlast a
 * run that is rolled back. */
static int descend(struct txn *txn, const struct bulk_batch *batch, struct descent *descent,
                   const char *path, struct fs_name *name)
{
    while (descent->depth && strncmp(descent->path, path, descent->levels[descent->depth].end) != 0)
        descent->depth--;
    descent->path = path;
    descent->levels[0].ref = batch->directory;
    TRY(fs_confirm_inode(txn, descent->levels[descent->depth].ref.ino));
    for (;;) {
        size_t start = descent->levels[descent->depth].end, length = strcspn(path + start, "/");
        char component[MAX_NAME_BYTES + 1];
        struct fs_attr attr;

        *name = (struct fs_name){descent->levels[descent->depth].ref, path + start};
        if (!path[start + length])
            return 0;
        *(char *)mempcpy(component, path + start, length) = '\0';
        TRY(access_lookup(txn, batch->caller, (struct fs_name){name->dir, component}, &attr));
        descent->depth++;
        descent->levels[descent->depth].ref = attr_ref(&attr);
        descent->levels[descent->depth].end = start + length + 1;
    }
}

static int check_parent(struct txn *txn, const struct changes *changes, struct fs_name name,
                        struct fs_attr *parent)
{
    TRY(access_check_directory(txn, changes->batch->caller, name.dir, W_OK, parent));
    return access_check_name(changes->batch->caller, name.name);
}

/* ---- Attributes */

static int set_xattrs(struct txn *txn, struct fs_ref ref, const struct bulk_entry *entry, bool acls)
{
    bulk_for_each_xattr (xattr, entry)
        if (acl_is_named(bulk_xattr_name(xattr)) == acls)
            TRY(fs_setxattr(txn, ref, bulk_xattr_name(xattr), bulk_xattr_value(xattr),
                            xattr->value_bytes, 0));
    return 0;
}

static unsigned fields_to_set(const struct bulk_entry *entry, mode_t mode)
{
    bool chowns = entry->flags & BULK_SET_OWNER;

    return (chowns ? FS_KILL_SETID : 0) | (chowns && entry->uid != (uid_t)-1 ? FS_SET_UID : 0) |
           (chowns && entry->gid != (gid_t)-1 ? FS_SET_GID : 0) |
           (entry->flags & BULK_SET_MODE && !S_ISLNK(mode) ? FS_SET_MODE : 0) |
           (entry->flags & BULK_SET_ATIME ? FS_SET_ATIME : 0) |
           (entry->flags & BULK_SET_MTIME ? FS_SET_MTIME : 0);
}

static int set_attributes(struct txn *txn, const struct changes *changes, struct fs_attr *attr)
{
    const struct bulk_entry *entry = changes->entry;
    struct fs_ref ref = attr_ref(attr);
    struct fs_change change = {
        .fields = fields_to_set(entry, attr->st.st_mode),
        .mode = entry->mode & ALLPERMS,
        .uid = entry->uid,
        .gid = entry->gid,
        .atime = {entry->atime.seconds, entry->atime.nanoseconds},
        .mtime = {entry->mtime.seconds, entry->mtime.nanoseconds},
    };

    TRY(access_check_attributes(txn, changes->batch->caller, attr, entry));
    TRY(set_xattrs(txn, ref, entry, false));
    if (change.fields)
        TRY(fs_setattr(txn, ref, &change, attr));
    return set_xattrs(txn, ref, entry, true);
}

static int finish(struct txn *txn, struct changes *changes, struct fs_attr *attr)
{
    TRY(set_attributes(txn, changes, attr));
    report(changes, attr->st.st_ino, BULK_ATTRS_CHANGED);
    return next_entry(changes);
}

static int set_directory(struct txn *txn, struct changes *changes, struct fs_name name)
{
    struct fs_attr attr;

    TRY(access_lookup(txn, changes->batch->caller, name, &attr));
    return S_ISDIR(attr.st.st_mode) ? finish(txn, changes, &attr) : -ENOTDIR;
}

/* ---- Removing */

static int remove_name(struct txn *txn, struct changes *changes, struct fs_name name,
                       bool is_directory)
{
    const struct bulk_batch *batch = changes->batch;
    struct fs_attr parent, child;
    uint64_t ino, orphan = 0;

    TRY(check_parent(txn, changes, name, &parent));
    if (parent.st.st_mode & S_ISVTX && parent.st.st_uid != batch->caller->uid) {
        TRY(fs_lookup(txn, name, &child));
        if (!access_has_owners_rights(batch->caller, child.st.st_uid))
            return -EPERM;
    }
    TRY(fs_resolve(txn, name, &ino));
    TRY((is_directory ? fs_rmdir : fs_unlink)(txn, name, &orphan));
    report(changes, name.dir.ino, BULK_NAMES_CHANGED);
    report(changes, ino, BULK_ATTRS_CHANGED);
    batch->events->removed(batch->context, name, ino, orphan);
    return 0;
}

/* ---- Making */

/* What to do about a name that is taken. Nothing has been changed in this step. */
static int make_way(struct txn *txn, struct changes *changes, struct fs_name name,
                    uint64_t link_source)
{
    const struct bulk_entry *entry = changes->entry;
    struct fs_attr old;

    if (!(entry->flags & BULK_REPLACE) || changes->stage == STAGE_NAMING_AGAIN)
        return -EEXIST;
    TRY(fs_lookup(txn, name, &old));
    if (link_source ? old.st.st_ino == link_source
                    : S_ISDIR(old.st.st_mode) && S_ISDIR(entry->mode))
        return next_entry(changes);
    return go_to(changes, STAGE_REPLACING);
}

static int write_bytes(struct txn *txn, struct changes *changes)
{
    struct bulk_batch *batch = changes->batch;
    struct fs_write *write = &batch->write;

    if (batch->events->is_open(batch->context, changes->file.ino))
        return -EBUSY;
    write->length = MIN(changes->entry->data_bytes, write->written + WRITE_STEP_BYTES);
    int result = fs_write(txn, changes->file, write);
    if (result != OP_MORE)
        TRY(result);
    report(changes, changes->file.ino, BULK_BYTES_CHANGED);
    return write->written < changes->entry->data_bytes ? OP_MORE : go_to(changes, STAGE_FINISHING);
}

/* Devices are subject to cgroups too, and the set-ID bits of a new inode to rules of their own. */
static bool is_plain(const struct bulk_entry *entry, const struct bulk_caller *caller)
{
    mode_t mode = entry->mode;

    return (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode)) &&
           !(entry->create_mode & (S_ISUID | S_ISGID)) && entry->data_bytes <= caller->largest_file;
}

static int make(struct txn *txn, struct changes *changes, struct fs_name name)
{
    const struct bulk_entry *entry = changes->entry;
    const struct bulk_caller *caller = changes->batch->caller;
    bool has_bytes = S_ISREG(entry->mode) && entry->data_bytes;
    struct fs_attr attr;
    struct fs_new new = {
        .mode = (entry->mode & S_IFMT) |
                (S_ISLNK(entry->mode) ? ACCESSPERMS : entry->create_mode & ALLPERMS),
        .umask = caller->umask,
        .uid = caller->uid,
        .gid = caller->gid,
        .target = bulk_data(entry),
    };

    if (!is_plain(entry, caller))
        return -EOPNOTSUPP;
    TRY(check_parent(txn, changes, name, &attr));
    int result = fs_create(txn, name, &new, &attr);
    if (result)
        return result == -EEXIST ? make_way(txn, changes, name, 0) : result;

    /* Attributes that would be declined are found out while the file can still be rolled back. */
    TRY(has_bytes ? access_check_attributes(txn, caller, &attr, entry)
                  : set_attributes(txn, changes, &attr));
    report(changes, name.dir.ino, BULK_NAMES_CHANGED);
    if (!has_bytes)
        return next_entry(changes);
    changes->file = attr_ref(&attr);
    changes->batch->begun = true;
    changes->batch->write = (struct fs_write){.data = bulk_data(entry), .flags = FS_IO_KILL_SETID};
    return go_to(changes, STAGE_WRITING);
}

/* An owner may make a link whatever fs.protected_hardlinks says. */
static int make_link(struct txn *txn, struct changes *changes, struct fs_name name)
{
    const struct bulk_batch *batch = changes->batch;
    struct fs_name source_name;
    struct fs_attr source, attr;

    TRY(descend(txn, batch, &changes->link_descent, bulk_data(changes->entry), &source_name));
    TRY(access_lookup(txn, batch->caller, source_name, &source));
    if (S_ISDIR(source.st.st_mode) || !access_has_owners_rights(batch->caller, source.st.st_uid))
        return -EPERM;
    TRY(check_parent(txn, changes, name, &attr));
    int result = fs_link(txn, attr_ref(&source), name, &attr);
    if (result)
        return result == -EEXIST ? make_way(txn, changes, name, source.st.st_ino) : result;
    report(changes, name.dir.ino, BULK_NAMES_CHANGED);
    report(changes, source.st.st_ino, BULK_ATTRS_CHANGED);
    return next_entry(changes);
}

/* ---- Steps */

static int change_name(struct txn *txn, struct changes *changes)
{
    const struct bulk_entry *entry = changes->entry;
    struct fs_name name;

    TRY(descend(txn, changes->batch, &changes->descent, bulk_path(entry), &name));
    if (changes->stage == STAGE_REPLACING) {
        TRY(remove_name(txn, changes, name, false));
        return go_to(changes, STAGE_NAMING_AGAIN);
    }
    switch (entry->kind) {
    case BULK_MAKE:
        return make(txn, changes, name);
    case BULK_LINK:
        return make_link(txn, changes, name);
    case BULK_SET:
        return set_directory(txn, changes, name);
    default:
        TRY(remove_name(txn, changes, name, S_ISDIR(entry->mode)));
        return next_entry(changes);
    }
}

int fs_bulk_change(struct txn *txn, struct bulk_batch *batch)
{
    static const char state_key;
    struct changes *changes = op_local(txn->op, &state_key, sizeof(*changes));
    struct fs_attr attr;

    changes->batch = batch;
    switch (changes->stage) {
    case STAGE_UNCHECKED:
        changes->entry = (const void *)((const char *)batch->buffer + batch->done_bytes);
        TRY(bulk_check_entry(changes->entry, batch->bytes - batch->done_bytes));
        changes->stage = STAGE_NAMING;
        return change_name(txn, changes);
    case STAGE_WRITING:
        TRY(fs_confirm_inode(txn, changes->file.ino));
        return write_bytes(txn, changes);
    case STAGE_FINISHING:
        TRY(fs_confirm_inode(txn, changes->file.ino));
        TRY(fs_getattr(txn, changes->file, &attr));
        return finish(txn, changes, &attr);
    default:
        return change_name(txn, changes);
    }
}
