#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/shoalctl/bulk/dates.h"
#include "tools/shoalctl/bulk/owners.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

/* What is known of a directory on the way to an entry. */
struct ancestor {
    bool changed, may_have_moved;
};

struct listing {
    const char *top;
    void (*print)(const struct entry *entry, const char *path);

    bool filters;
    struct timespec since;
    struct ancestor *ancestors; /* the parent of an entry at each depth */
    size_t capacity;
};

/* ---- The three forms */

static const struct {
    char letter;
    const char *name;
} types[(S_IFMT >> 12) + 1] = {
    [S_IFREG >> 12] = {'-', "file"},         [S_IFDIR >> 12] = {'d', "directory"},
    [S_IFLNK >> 12] = {'l', "symlink"},      [S_IFIFO >> 12] = {'p', "fifo"},
    [S_IFSOCK >> 12] = {'s', "socket"},      [S_IFCHR >> 12] = {'c', "character_device"},
    [S_IFBLK >> 12] = {'b', "block_device"},
};

static bool is_device(mode_t mode)
{
    return S_ISCHR(mode) || S_ISBLK(mode);
}

static void print_mode(const struct entry *entry)
{
    mode_t mode = entry->status.st_mode;
    char text[] = "?rwxrwxrwx+";

    text[0] = types[mode >> 12].letter;
    for (unsigned bit = 0; bit < 9; bit++)
        if (!(mode & S_IRUSR >> bit))
            text[1 + bit] = '-';
    for (unsigned who = 0; who < 3; who++)
        if (mode & S_ISUID >> who)
            text[3 + 3 * who] = (text[3 + 3 * who] == 'x' ? "sst" : "SST")[who];
    if (!entry->xattrs.count)
        text[10] = ' ';
    fputs(text, stdout);
}

static void print_escaped(const char *before, const char *text, int width)
{
    char *escaped = text_escape(text);

    printf("%s%-*s", before, width, escaped);
    free(escaped);
}

static void print_owner(enum owner_kind kind, uint32_t id)
{
    const char *name = owner_name(kind, id);

    if (name)
        print_escaped(" ", name, 8);
    else
        printf(" %-8u", id);
}

static void print_line(const struct entry *entry, const char *path)
{
    const struct stat *status = &entry->status;
    struct tm time;

    print_mode(entry);
    printf(" %2ju", (uintmax_t)status->st_nlink);
    print_owner(OWNER_USER, status->st_uid);
    print_owner(OWNER_GROUP, status->st_gid);
    if (is_device(status->st_mode))
        printf(" %5u, %3u", major(status->st_rdev), minor(status->st_rdev));
    else
        printf(" %10jd", (intmax_t)status->st_size);
    if (localtime_r(&status->st_mtime, &time))
        printf(" %04ld-%02d-%02d %02d:%02d", time.tm_year + 1900L, time.tm_mon + 1, time.tm_mday,
               time.tm_hour, time.tm_min);
    else
        printf(" %16jd", (intmax_t)status->st_mtime);
    print_escaped(" ", path, 0);
    if (entry->target)
        print_escaped(" -> ", entry->target, 0);
    putchar('\n');
}

static void print_name(const struct entry *entry, const char *path)
{
    fwrite(path, 1, strlen(path) + 1, stdout);
}

static json_t *json_time(struct timespec time)
{
    return json_pack("{sI sI}", "seconds", (json_int_t)time.tv_sec, "nanoseconds",
                     (json_int_t)time.tv_nsec);
}

static void print_object(const struct entry *entry, const char *path)
{
    const struct stat *status = &entry->status;
    json_t *device = !is_device(status->st_mode)
                         ? json_null()
                         : json_pack("{si si}", "major", major(status->st_rdev), "minor",
                                     minor(status->st_rdev));
    json_t *object = json_pack(
        "{so ss si sb sI sI sI so sI so sI sI so so so so so}", "path", json_text(path), "type",
        types[status->st_mode >> 12].name, "mode", status->st_mode & ALLPERMS, "acl",
        entry->xattrs.count > 0, "inode", (json_int_t)status->st_ino, "links",
        (json_int_t)status->st_nlink, "uid", (json_int_t)status->st_uid, "user",
        json_text(owner_name(OWNER_USER, status->st_uid)), "gid", (json_int_t)status->st_gid,
        "group", json_text(owner_name(OWNER_GROUP, status->st_gid)), "size",
        (json_int_t)status->st_size, "bytes", (json_int_t)status->st_blocks * S_BLKSIZE, "atime",
        json_time(status->st_atim), "mtime", json_time(status->st_mtim), "ctime",
        json_time(status->st_ctim), "target", json_text(entry->target), "device", device);

    json_dumpf(object, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(object);
}

/* ---- Changes */

static bool is_recent(const struct listing *listing, struct timespec time)
{
    return time.tv_sec != listing->since.tv_sec ? time.tv_sec > listing->since.tv_sec
                                                : time.tv_nsec >= listing->since.tv_nsec;
}

static void set_ancestor(struct listing *listing, size_t depth, struct ancestor ancestor)
{
    listing->ancestors = xgrow(listing->ancestors, depth, &listing->capacity, sizeof(ancestor));
    listing->ancestors[depth] = ancestor;
}

/* Renaming a directory gives all below it new paths, but changes only its own ctime and that of its
 * new parent. So wherever both have changed, everything below counts as changed. */
static bool has_changed(struct listing *listing, const struct entry *entry)
{
    struct ancestor parent = listing->ancestors[entry->depth];
    bool changed = is_recent(listing, entry->status.st_ctim);

    if (S_ISDIR(entry->status.st_mode))
        set_ancestor(
            listing, entry->depth + 1,
            (struct ancestor){changed, parent.may_have_moved || (changed && parent.changed)});
    return changed || parent.may_have_moved || is_recent(listing, entry->status.st_mtim);
}

/* The top may itself have taken another directory's place, unless it is a filesystem's root. */
static bool parent_has_changed(const struct listing *listing)
{
    char *path = xformat("%s/..", listing->top);
    struct stat top, parent;
    bool changed = !stat(listing->top, &top) && !stat(path, &parent) &&
                   top.st_dev == parent.st_dev && top.st_ino != parent.st_ino &&
                   is_recent(listing, parent.st_ctim);

    free(path);
    return changed;
}

/* ---- The command */

static int list_entry(const struct entry *entry, void *context)
{
    struct listing *listing = context;

    if (listing->filters && !has_changed(listing, entry))
        return 0;

    char *path =
        xformat("%s%s%s", listing->top, path_separator(listing->top, entry->path), entry->path);
    listing->print(entry, path);
    free(path);
    return ferror(stdout);
}

static int run(const struct invocation *invocation)
{
    static char buffer[64 * KIB];
    const char *top = invocation->operands[0], *since = option_value(invocation, "changed-since");
    bool names_only = option_value(invocation, "null");
    struct listing listing = {
        .top = top,
        .print = names_only         ? print_name
                 : invocation->json ? print_object
                                    : print_line,
        .filters = since,
    };

    if (names_only && invocation->json)
        return fail(MISUSE, "--null and --json exclude each other");
    if (since && parse_past_time(since, &listing.since))
        return MISUSE;
    if (since)
        set_ancestor(&listing, 0, (struct ancestor){.changed = parent_has_changed(&listing)});

    /* A pipe's reader may be printing to the same terminal. */
    struct stat output;
    if (!isatty(STDOUT_FILENO)) {
        setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
        if (!fstat(STDOUT_FILENO, &output) && !S_ISFIFO(output.st_mode))
            tally_show("listing");
    }
    tzset();
    walk_tree(&(struct walk_plan){AT_FDCWD, top, top,
                                  .flags = names_only ? 0 : BULK_WITH_TARGETS | BULK_WITH_ACLS,
                                  .visit = list_entry, .context = &listing});
    free(listing.ancestors);
    return tally_end();
}

const struct command list_command = {
    .name = "list",
    .operands = "DIR",
    .summary = "print a line for everything in a tree, like ls -lR",
    .options = {{"null", NULL, "print only the paths, each ended by a NUL"},
                {"changed-since", "TIME", "only what has changed or been moved since then"}},
    .for_anyone = true,
    .run = run,
};
