#include "tools/shoalctl/bulk/maker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "control/bulk.h"
#include "tools/shoalctl/bulk/links.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"

#define UNCHANGED ((uint32_t)-1)

/* A directory whose attributes wait until it is complete. */
struct open_directory {
    struct bulk_entry head;
    struct xattrs xattrs;
    size_t path_length; /* in the maker's `deepest` */
};

struct maker {
    struct changes changes;
    struct bulk_queue *queue;
    uid_t user;
    mode_t umask;
    bool has_begun;

    struct open_directory *open;
    size_t open_count, open_capacity;
    struct path deepest;

    struct links links; /* of a copy: the files that it has made or is making */
    bool links_unsure;  /* some of those are still in the queue */
};

/* ---- What the stock tools would set */

/* A copy is the user's. It keeps its group if it can, and set-ID bits only with both owners. */
static void choose_as_copier(const struct maker *maker, struct bulk_entry *head)
{
    bool is_member = head->gid == getegid() || group_member(head->gid);

    if (head->uid != maker->user || !is_member)
        head->mode &= S_IFMT | ACCESSPERMS | (S_ISDIR(head->mode) ? S_ISVTX : 0);
    if (is_member && (head->uid == maker->user || !S_ISLNK(head->mode)))
        head->flags |= BULK_SET_OWNER;
    head->flags |= BULK_SET_MODE;
    head->uid = UNCHANGED;
}

/* The mode is given at creation only, so that the umask or a default ACL decides as usual. Setting
 * an xattr needs the permission to write, which may have to be taken away afterwards. */
static void choose_as_extractor(const struct maker *maker, struct bulk_entry *head, bool has_xattrs)
{
    head->create_mode = head->mode & ACCESSPERMS;
    head->mode &= S_IFMT | (ACCESSPERMS & ~maker->umask);
    if (S_ISDIR(head->mode)) {
        head->create_mode = (head->mode & ACCESSPERMS) | S_IRWXU;
    } else if (has_xattrs && !(head->mode & S_IWUSR)) {
        head->create_mode |= S_IWUSR;
        head->flags |= BULK_SET_MODE;
    }
}

static struct bulk_time bulk_time_of(struct timespec time)
{
    return (struct bulk_time){time.tv_sec, time.tv_nsec};
}

static struct bulk_entry head_of(const struct maker *maker, const struct entry *entry)
{
    const struct stat *status = &entry->status;
    bool copying = maker->changes.manner == LIKE_CP;
    struct bulk_entry head = {
        .kind = BULK_MAKE,
        .flags = BULK_SET_MTIME | (copying ? BULK_SET_ATIME : BULK_REPLACE),
        .mode = status->st_mode,
        .create_mode = S_ISDIR(status->st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .atime = bulk_time_of(status->st_atim),
        .mtime = bulk_time_of(status->st_mtim),
        .size = status->st_size,
        .rdev = status->st_rdev,
    };

    change_set_source(&head, status);
    if (!maker->user)
        head.flags |= BULK_SET_OWNER | BULK_SET_MODE;
    else if (copying)
        choose_as_copier(maker, &head);
    else
        choose_as_extractor(maker, &head, entry->xattrs.count);
    if (S_ISLNK(head.mode))
        head.flags &= ~BULK_SET_MODE;
    return head;
}

/* ---- Sending changes */

/* The next name of a file that could not be copied gets a copy of its own. A hard link would go to
 * whatever was in the way. */
static void note_failure(struct maker *maker, const struct bulk_entry *change)
{
    struct stat source = change_source(change);

    if (change->kind == BULK_MAKE)
        links_forget(&maker->links, &source);
}

static void fall_back(const struct bulk_entry *change, bool begun, void *context)
{
    struct maker *maker = context;

    if (!changes_make(&maker->changes, change, NULL, begun))
        note_failure(maker, change);
}

/* A change before it is laid out. */
struct draft {
    struct bulk_entry head;
    const char *path;
    const struct xattrs *xattrs;
    const char *text; /* a symlink's target, or the path that a hard link goes to */
    struct contents *contents;
    bool by_calls;
};

/* With no place, this only measures. Only root can set attributes outside "user." and the ACLs. */
static size_t put_xattrs(const struct maker *maker, const struct xattrs *xattrs, char *place)
{
    size_t bytes = 0;

    for (size_t i = 0; xattrs && i < xattrs->count; i++) {
        const struct xattr *xattr = &xattrs->items[i];
        if (!maker->user || has_prefix(xattr->name, XATTR_USER_PREFIX) || xattr_is_acl(xattr->name))
            bytes += bulk_put_xattr(place ? place + bytes : NULL, xattr->name, xattr->value,
                                    xattr->size);
    }
    return bytes;
}

static void fill(const struct maker *maker, const struct draft *draft, struct bulk_entry *change)
{
    put_xattrs(maker, draft->xattrs, bulk_xattrs(change));
    if (draft->text)
        memcpy(bulk_data(change), draft->text, change->data_bytes);
}

static int gather(struct contents *contents, struct bulk_entry *change)
{
    char *data = bulk_data(change);

    for (size_t filled = 0;;) {
        struct span span;
        const void *bytes;

        TRY(contents->next(contents, &span, &bytes));
        size_t start = span.length ? span.offset : change->data_bytes;
        if (start > filled)
            memset(data + filled, 0, start - filled);
        if (!span.length)
            return 0;
        memcpy(data + start, bytes, span.length);
        filled = MAX(filled, start + span.length);
        tally_add(0, span.length);
    }
}

/* Returns false if the change does not fit in a batch. */
static bool queue_draft(struct maker *maker, const struct draft *draft)
{
    struct bulk_entry head = draft->head;

    if (draft->contents &&
        (draft->contents->share || draft->contents->has_holes || head.size > BULK_MAX_BYTES))
        return false;
    if (draft->contents)
        head.data_bytes = head.size;

    struct bulk_entry *change = bulk_queue_reserve(maker->queue, &head, draft->path);
    if (!change)
        return false;
    fill(maker, draft, change);
    if (draft->contents && gather(draft->contents, change))
        note_failure(maker, change);
    else
        bulk_queue_commit(maker->queue);
    return true;
}

static void send_draft(struct maker *maker, struct draft *draft)
{
    draft->head.path_bytes = strlen(draft->path) + 1;
    draft->head.xattr_bytes = put_xattrs(maker, draft->xattrs, NULL);
    draft->head.data_bytes = draft->text ? strlen(draft->text) + 1 : 0;
    if (!draft->by_calls && *draft->path && queue_draft(maker, draft))
        return;

    struct bulk_entry *change = xalloc(bulk_entry_bytes(&draft->head));
    *change = draft->head;
    memcpy(bulk_path(change), draft->path, change->path_bytes);
    fill(maker, draft, change);
    maker_flush(maker);
    if (!changes_make(&maker->changes, change, draft->contents, false))
        note_failure(maker, change);
    free(change);
}

/* ---- Directories */

/* Without BULK_SET_MODE, only ordinary calls can take the owner's permissions away again and keep
 * the bits that the directory has inherited. */
static void finish_directory(struct maker *maker)
{
    struct open_directory *directory = &maker->open[--maker->open_count];
    struct draft draft = {.head = directory->head, .xattrs = &directory->xattrs};

    path_cut(&maker->deepest, directory->path_length);
    draft.path = maker->deepest.text;
    draft.by_calls = !(draft.head.flags & BULK_SET_MODE) && ~draft.head.mode & S_IRWXU;
    send_draft(maker, &draft);
    xattrs_clear(&directory->xattrs);
}

static void finish_directories_beside(struct maker *maker, const char *path)
{
    while (maker->open_count && !path_is_below(path, maker->deepest.text,
                                               maker->open[maker->open_count - 1].path_length))
        finish_directory(maker);
}

/* Moves the attributes from the directory's first change to its second. An ordinary user's
 * directory that exists is left to ordinary calls, which bring its mode in line. */
static void defer_attributes(struct maker *maker, struct draft *draft)
{
    struct open_directory directory = {.head = draft->head, .path_length = strlen(draft->path)};

    directory.head.kind = BULK_SET;
    directory.head.flags &= ~BULK_REPLACE;
    for (size_t i = 0; i < draft->xattrs->count; i++) {
        const struct xattr *xattr = &draft->xattrs->items[i];
        xattrs_set(&directory.xattrs, xattr->name, xattr->value, xattr->size);
    }
    maker->open = xgrow(maker->open, maker->open_count, &maker->open_capacity, sizeof(directory));
    maker->open[maker->open_count++] = directory;
    path_cut(&maker->deepest, 0);
    path_push(&maker->deepest, draft->path, directory.path_length);

    draft->head.flags &= maker->user ? 0 : BULK_REPLACE;
    draft->xattrs = NULL;
}

/* ---- The interface */

/* The path of an earlier copy of the entry's inode, or NULL. */
static const char *find_copy(struct maker *maker, const struct entry *entry)
{
    if (maker->links_unsure && links_have(&maker->links, &entry->status))
        maker_flush(maker);

    const char *path = links_meet(&maker->links, &entry->status, entry->path);
    maker->links_unsure |= !path && entry->status.st_nlink > 1 && !S_ISDIR(entry->status.st_mode);
    return path;
}

void maker_add(struct maker *maker, const struct entry *entry)
{
    bool copying = maker->changes.manner == LIKE_CP;
    struct draft draft = {
        .head = head_of(maker, entry),
        .path = entry->path,

        /* The top of a copy may inherit ACLs, which only ordinary calls remove. */
        .by_calls = copying && !maker->has_begun,
    };

    maker->has_begun = true;
    finish_directories_beside(maker, entry->path);
    draft.text = copying ? find_copy(maker, entry) : entry->link;
    if (draft.text) {
        draft.head.kind = BULK_LINK;
        draft.head.flags = 0; /* the name that is in the way may be the very file */
    } else {
        draft.xattrs = &entry->xattrs;
        draft.text = entry->target;
        draft.contents = entry->contents;
        if (S_ISDIR(entry->status.st_mode))
            defer_attributes(maker, &draft);
    }
    send_draft(maker, &draft);
}

void maker_flush(struct maker *maker)
{
    bulk_queue_flush(maker->queue);
    maker->links_unsure = false;
}

struct maker *maker_open(const char *top, enum manner manner)
{
    const char *path = *top || manner == LIKE_TAR ? top : ".";
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* One may write to a directory that one may not list, though not by batches. */
    if (fd < 0 && errno == EACCES)
        fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail(NULL, "%s: %m", path);

    struct maker *maker = xalloc(sizeof(*maker));
    maker->changes = (struct changes){.directory = fd, .top = top, .manner = manner};
    maker->queue = bulk_queue_open(fd, fall_back, maker);
    maker->user = geteuid();
    maker->umask = umask(0);
    umask(maker->umask);
    return maker;
}

void maker_close(struct maker *maker)
{
    while (maker->open_count)
        finish_directory(maker);
    maker_flush(maker);
    if (bulk_queue_close(maker->queue))
        tally_failure(*maker->changes.top ? maker->changes.top : ".", "",
                      "the volume has failed meanwhile, so some of the files may be lost");
    close(maker->changes.directory);
    links_clear(&maker->links);
    free(maker->changes.abandoned);
    free(maker->deepest.text);
    free(maker->open);
    free(maker);
}
