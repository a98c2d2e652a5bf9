/* Random callers among random owners, modes and ACLs. The kernel is the judge: whatever a batch
 * does or shows, the same caller's system calls must do or show too. $SHOAL_SEED changes the seed.
 */
#include <dirent.h>
#include <ftw.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/xattr.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "tests/support/unit.h"
#include "tests/tools/batches/batches.h"

enum {
    ROUNDS = 12,
    NAMES = 4,
    DEEPEST = 3,
    LATEST_CHOSEN_TIME = 1000000,
};

static struct random dice;

static unsigned roll(unsigned sides)
{
    return random_below(&dice, sides);
}

/* ---- Callers */

static void set_effective(uint64_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];

    MUST(syscall(SYS_capget, &header, sets));
    sets[0].effective = sets[0].permitted & wanted;
    sets[1].effective = sets[1].permitted & wanted >> 32;
    MUST(syscall(SYS_capset, &header, sets));
}

static void act_as(uid_t user, gid_t group, size_t count, const gid_t *groups,
                   uint64_t capabilities)
{
    set_effective(UINT64_MAX);
    MUST(setgroups(count, groups));
    setfsgid(group);
    setfsuid(user);
    set_effective(capabilities);
}

static void act_as_root(void)
{
    act_as(0, 0, 0, NULL, UINT64_MAX);
    umask(0);
}

static uint32_t random_id(void)
{
    return roll(8) ? USER + roll(3) : 0;
}

static void act_as_anyone(void)
{
    static const unsigned powers[] = {CAP_CHOWN,  CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH,
                                      CAP_FOWNER, CAP_FSETID,       CAP_SYS_ADMIN};
    gid_t groups[] = {random_id(), random_id()};
    unsigned odds = roll(3) ? 12 : 2;
    uint64_t capabilities = 0;

    for (size_t i = 0; i < ARRAY_SIZE(powers); i++)
        capabilities |= (uint64_t)!roll(odds) << powers[i];
    act_as(random_id(), random_id(), roll(3), groups, capabilities);
    umask(roll(2) ? 022 : roll(01000));
}

/* ---- Changes */

static char *random_path(char *path, unsigned depth)
{
    for (size_t i = 0; i < depth; i++) {
        bool is_last = i + 1 == depth;
        path[2 * i] = (char)('a' + roll(is_last ? NAMES : 2));
        path[2 * i + 1] = is_last ? '\0' : '/';
    }
    return path;
}

static mode_t random_permissions(void)
{
    mode_t mode = 0;

    for (mode_t bit = 1; bit <= S_ISUID; bit <<= 1)
        mode |= (bit & ACCESSPERMS ? roll(8) : !roll(4)) ? bit : 0;
    return mode;
}

static void add_random_xattr(struct bulk_entry *entry)
{
    static const char *const names[] = {XATTR_NAME_POSIX_ACL_ACCESS,
                                        XATTR_NAME_POSIX_ACL_ACCESS,
                                        XATTR_NAME_POSIX_ACL_DEFAULT,
                                        "user.a",
                                        "user.b",
                                        "trusted.a",
                                        "security.a"};
    const char *name = names[roll(ARRAY_SIZE(names))];
    char value[RANDOM_ACL_BYTES];
    size_t bytes = random_acl(&dice, USER, value);

    if (!roll(4))
        value[roll(bytes)] ^= (char)(1 << roll(6));
    entry_add_xattr(entry, name, value, roll(10) ? bytes : 0);
}

static struct bulk_entry *random_entry(enum bulk_kind kind, mode_t type, const char *path)
{
    static uint64_t place[1024];
    char other[16];
    struct bulk_entry head = {
        .kind = kind,
        .flags = roll(64) & (roll(64) | BULK_REPLACE | BULK_SET_MODE) & ~BULK_MORE,
        .mode = type | random_permissions(),
        .create_mode = random_permissions() & (roll(8) ? ACCESSPERMS : ALLPERMS),
        .uid = roll(2) ? random_id() : (uid_t)-1,
        .gid = roll(4) ? random_id() : (gid_t)-1,
        .atime = {roll(LATEST_CHOSEN_TIME), roll(1000)},
        .mtime = {roll(LATEST_CHOSEN_TIME), roll(1000)},
    };
    struct bulk_entry *entry = entry_begin(place, head, path);

    while ((kind == BULK_MAKE || kind == BULK_SET) && !roll(4))
        add_random_xattr(entry);
    random_path(other, kind == BULK_LINK ? 1 + roll(DEEPEST) : 1);
    if (S_ISLNK(type) && kind == BULK_MAKE)
        *other = 'z'; /* which dangles, since system calls would follow it */
    if (kind == BULK_LINK || (kind == BULK_MAKE && (S_ISLNK(type) || (S_ISREG(type) && roll(2)))))
        entry_add_data(entry, other, strlen(other) + 1);
    return entry;
}

static mode_t random_type(void)
{
    static const mode_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFDIR, S_IFLNK, S_IFIFO};

    return types[roll(ARRAY_SIZE(types))];
}

/* ---- The same changes by system calls, in the working directory. Each is true on success. */

static bool call_setxattrs(const struct bulk_entry *entry, bool acls)
{
    bulk_for_each_xattr (xattr, entry)
        if (has_prefix(bulk_xattr_name(xattr), "system.") == acls &&
            lsetxattr(bulk_path(entry), bulk_xattr_name(xattr), bulk_xattr_value(xattr),
                      xattr->value_bytes, 0))
            return false;
    return true;
}

static bool call_set(const struct bulk_entry *entry, bool is_symlink)
{
    const char *path = bulk_path(entry);
    unsigned flags = entry->flags;
    struct timespec times[] = {
        {entry->atime.seconds, flags & BULK_SET_ATIME ? entry->atime.nanoseconds : UTIME_OMIT},
        {entry->mtime.seconds, flags & BULK_SET_MTIME ? entry->mtime.nanoseconds : UTIME_OMIT},
    };

    return call_setxattrs(entry, false) &&
           !(flags & BULK_SET_OWNER && lchown(path, entry->uid, entry->gid)) &&
           !(flags & BULK_SET_MODE && !is_symlink && chmod(path, entry->mode & ALLPERMS)) &&
           call_setxattrs(entry, true) && !utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

static bool call_name(const struct bulk_entry *entry)
{
    const char *path = bulk_path(entry);

    if (entry->kind == BULK_LINK)
        return !link(bulk_data(entry), path);
    if (S_ISDIR(entry->mode))
        return !mkdir(path, entry->create_mode);
    if (S_ISLNK(entry->mode))
        return !symlink(bulk_data(entry), path);
    if (S_ISFIFO(entry->mode))
        return !mkfifo(path, entry->create_mode);

    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, entry->create_mode);
    return fd >= 0 && write(fd, bulk_data(entry), entry->data_bytes) >= 0 && !close(fd);
}

static bool call_make(const struct bulk_entry *entry)
{
    struct stat old, source;

    if (!call_name(entry)) {
        if (errno != EEXIST || !(entry->flags & BULK_REPLACE) || lstat(bulk_path(entry), &old))
            return false;
        if (entry->kind == BULK_LINK
                ? !lstat(bulk_data(entry), &source) && source.st_ino == old.st_ino
                : S_ISDIR(old.st_mode) && S_ISDIR(entry->mode))
            return true;
        if (unlink(bulk_path(entry)) || !call_name(entry))
            return false;
    }
    return entry->kind == BULK_LINK || call_set(entry, S_ISLNK(entry->mode));
}

static bool call_change(int directory, const struct bulk_entry *entry)
{
    struct stat st;

    MUST(fchdir(directory));
    if (entry->kind == BULK_REMOVE)
        return !unlinkat(AT_FDCWD, bulk_path(entry), S_ISDIR(entry->mode) ? AT_REMOVEDIR : 0);
    if (entry->kind == BULK_SET)
        return !lstat(bulk_path(entry), &st) && S_ISDIR(st.st_mode) && call_set(entry, false);
    return call_make(entry);
}

/* ---- Trees */

static int new_top(int parent, const char *prefix, unsigned round)
{
    char name[16];

    sprintf(name, "%s%u", prefix, round);
    MUST(mkdirat(parent, name, ACCESSPERMS));
    return MUST(openat(parent, name, O_RDONLY));
}

static void plant(const int *tops, size_t count)
{
    char path[16];

    for (unsigned depth = 1; depth <= DEEPEST; depth++) {
        for (unsigned i = 0; i < 5U << depth; i++) {
            random_path(path, depth);
            bool leads_on = depth < DEEPEST && path[2 * depth - 2] < 'c';
            struct bulk_entry *entry =
                random_entry(BULK_MAKE, leads_on ? S_IFDIR : random_type(), path);
            entry->flags = BULK_SET_OWNER | BULK_SET_MODE;
            entry->uid = random_id();
            for (size_t top = 0; top < count; top++)
                call_change(tops[top], entry);
        }
    }
}

static FILE *description;

static int describe(const char *path, const struct stat *st, int type, struct FTW *place)
{
    char names[512], value[256];
    size_t bytes = MUST(llistxattr(path, names, sizeof(names)));

    fprintf(description, "%s %o %u:%u %lu links %ld bytes %ld", path, st->st_mode, st->st_uid,
            st->st_gid, (unsigned long)st->st_nlink, S_ISDIR(st->st_mode) ? 0 : st->st_size,
            st->st_mtime < LATEST_CHOSEN_TIME ? st->st_mtime : -1);
    for (const char *name = names; name < names + bytes; name += strlen(name) + 1) {
        size_t length = MUST(lgetxattr(path, name, value, sizeof(value)));
        fprintf(description, " %s=", name);
        for (size_t i = 0; i < length; i++)
            fprintf(description, "%hhx", value[i]);
    }
    fputc('\n', description);
    return 0;
}

static char *describe_tree(int top)
{
    char *text;
    size_t length;

    MUST(fchdir(top));
    description = open_memstream(&text, &length);
    MUST(nftw(".", describe, DEEPEST + 1, FTW_PHYS));
    fclose(description);
    return text;
}

static void expect_alike(int top, int twin)
{
    char *found = describe_tree(top), *expected = describe_tree(twin);

    if (strcmp(found, expected) != 0)
        fprintf(stderr, "by batches:\n%s\nby system calls:\n%s", found, expected);
    EXPECT(!strcmp(found, expected));
    free(found);
    free(expected);
}

void random_changes(void)
{
    static const enum bulk_kind kinds[] = {BULK_MAKE, BULK_MAKE, BULK_SET, BULK_LINK, BULK_REMOVE};
    unsigned made = 0, forbidden = 0, needlessly_declined = 0;
    int parent = open_directory(".");
    char path[16];

    dice.state = unit_seed();
    for (unsigned round = 0; round < ROUNDS; round++) {
        act_as_root();
        int tops[] = {new_top(parent, "batch", round), new_top(parent, "calls", round)};
        plant(tops, ARRAY_SIZE(tops));
        for (unsigned count = 1; count <= 250; count++) {
            const struct bulk_entry *entry =
                random_entry(kinds[roll(ARRAY_SIZE(kinds))], random_type(),
                             random_path(path, 1 + roll(DEEPEST)));
            act_as_anyone();
            bool declined = try_change(tops[0], entry), allowed = call_change(tops[1], entry);
            EXPECT_EQUAL(declined ? call_change(tops[0], entry) : true, allowed);
            made += !declined;
            forbidden += !allowed;
            needlessly_declined += declined && allowed;
            act_as_root();
            if (count % 50 == 0)
                expect_alike(tops[0], tops[1]);
        }
    }
    printf("%u made, %u forbidden, %u declined but allowed\n", made, forbidden,
           needlessly_declined);
    EXPECT(made > 300 && forbidden > 300 && needlessly_declined < made / 3);
}

/* ---- Walks */

/* Returns the bytes that the xattrs would have in an entry, or -1 if one is unreadable. */
static ssize_t call_getxattrs(const char *path, char *xattrs, bool *has_security)
{
    char names[512], value[256];
    ssize_t bytes = MUST(llistxattr(path, names, sizeof(names))), total = 0;

    for (const char *name = names; name < names + bytes; name += strlen(name) + 1) {
        ssize_t length = lgetxattr(path, name, value, sizeof(value));
        if (length < 0)
            return -1;
        *has_security |= has_prefix(name, XATTR_SECURITY_PREFIX);
        total += (ssize_t)bulk_put_xattr(xattrs + total, name, value, length);
    }
    return total;
}

/* Returns the bytes that the entry's data would have, or -1 if the content is unreadable. */
static ssize_t call_read(const char *path, mode_t mode, char *data, size_t room)
{
    if (S_ISLNK(mode))
        return MUST(readlink(path, data, room)) + 1;
    if (S_ISDIR(mode))
        return faccessat(AT_FDCWD, path, R_OK | X_OK, AT_EACCESS);
    if (!S_ISREG(mode))
        return 0;

    int fd = open(path, O_RDONLY);
    if (fd < 0)
        return -1;
    ssize_t bytes = MUST(read(fd, data, room));
    close(fd);
    return bytes;
}

static void judge_entry(const struct bulk_entry *entry)
{
    const char *path = bulk_path(entry);
    struct stat st = status_of(AT_FDCWD, path);
    _Alignas(uint64_t) char xattrs[1024], data[16] = {0};
    bool has_security = false;
    ssize_t xattr_bytes = call_getxattrs(path, xattrs, &has_security);
    ssize_t data_bytes = call_read(path, st.st_mode, data, sizeof(data));

    EXPECT_EQUAL(entry->ino, st.st_ino);
    EXPECT_EQUAL(entry->kind == BULK_DECLINED, xattr_bytes < 0 || data_bytes < 0 || has_security);
    if (entry->kind == BULK_DECLINED) {
        EXPECT(entry->mode == (st.st_mode & S_IFMT) && !entry->xattr_bytes && !entry->data_bytes);
        return;
    }
    EXPECT(entry->mode == st.st_mode && entry->uid == st.st_uid && entry->gid == st.st_gid &&
           entry->size == (uint64_t)st.st_size && entry->nlink == st.st_nlink &&
           entry->mtime.nanoseconds == st.st_mtim.tv_nsec);
    EXPECT(entry->xattr_bytes == xattr_bytes && !memcmp(bulk_xattrs(entry), xattrs, xattr_bytes));
    EXPECT(entry->data_bytes == data_bytes && !memcmp(bulk_data(entry), data, data_bytes));
}

static unsigned count_names(const char *path)
{
    DIR *directory = opendir(path);
    unsigned count = 0;

    EXPECT(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 2;
}

/* The whole walk comes first, since it declines the files that the judging has open. */
static void judge_walk(int top, unsigned *found, unsigned *declined)
{
    static uint64_t entries[16384];
    struct bulk_walk *walk =
        bulk_walk_open(top, BULK_WITH_TARGETS | BULK_WITH_ACLS | BULK_WITH_XATTRS | BULK_WITH_DATA);
    const struct bulk_entry *entry;
    char *end = (char *)entries;

    EXPECT(walk);
    while (!MUST(bulk_walk_next(walk, &entry)) && entry)
        end = mempcpy(end, entry, bulk_entry_bytes(entry));
    bulk_walk_close(walk);

    unsigned missing = count_names(".");
    for (const char *at = (char *)entries; at < end; at += bulk_entry_bytes(entry)) {
        entry = (const void *)at;
        if (entry->kind == BULK_END) {
            missing += count_names(bulk_path(entry));
            continue;
        }
        judge_entry(entry);
        missing--;
        ++*(entry->kind == BULK_FOUND ? found : declined);
    }
    EXPECT_EQUAL(missing, 0);
}

void random_walks(void)
{
    unsigned found = 0, declined = 0;
    int parent = open_directory(".");

    dice.state = unit_seed();
    for (unsigned round = 0; round < ROUNDS; round++) {
        act_as_root();
        int top = new_top(parent, "tree", round);
        plant(&top, 1);
        for (unsigned caller = 0; caller < 12; caller++) {
            act_as_anyone();
            judge_walk(top, &found, &declined);
        }
    }
    printf("%u found, %u declined\n", found, declined);
    EXPECT(found > 500 && declined > 100);
}
