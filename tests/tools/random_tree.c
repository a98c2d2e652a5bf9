/* Usage: random_tree SEED COUNT DIR
 * As root, makes a tree of about COUNT entries that has everything that an archiver can get wrong.
 * Many names come from one small set, so that two trees get in each other's way.
 *
 * Usage: random_tree deep DEPTH DIR
 * Makes a chain of directories with a few files in each. */
#include <err.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/util.h"

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            err(EXIT_FAILURE, "%s", #call);                                                        \
    } while (0)
#define ONE_OF(array) ((array)[below(ARRAY_SIZE(array))])

enum {
    MOST_DATA = 5 * MIB,
    LONGEST_PARENT = 1500, /* the stock tools stop at PATH_MAX */
};

/* The tests run as user 1001, who is in the groups 1001 and 1003. */
static const uid_t users[] = {0, 1, 1001, 1001, 1001, 1001, 1001, 1002, 3000000};
static const gid_t groups[] = {0, 2, 1001, 1001, 1003, 1004, 3000001};

static char noise[MOST_DATA + 256];

static unsigned below(size_t limit)
{
    return random() % limit;
}

static char *choose_name(void)
{
    static const char *const usual[] = {
        "a",
        "b",
        "c",
        "d",
        "e",
        ".hidden",
        "-rf",
        "two words",
        "line\nbreak",
        "back\\slash",
        "...",
        "caf\xc3\xa9",
        "cafe\xcc\x81",
        "\xe2\x84\xaa",
        "\xff\xfe",
        "\033[31m",
        "\"'$(x)*",
    };
    if (below(3))
        return xstrdup(ONE_OF(usual));

    size_t length = below(3) ? 3 + below(20) : 256 - 1 - below(2) * below(170);
    char *name = xalloc(length + 1);
    for (size_t i = 0; i < length; i++)
        while (!name[i] || name[i] == '/')
            name[i] = (char)below(256);
    return name;
}

static void write_file(const char *path)
{
    static const size_t limits[] = {1, 100, 100, 5000, 5000, 5000, 70000};
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);

    CHECK(fd);
    if (below(10)) {
        CHECK(write(fd, noise + below(256), below(below(60) ? ONE_OF(limits) : MOST_DATA)));
    } else {
        for (unsigned runs = below(7); runs; runs--)
            CHECK(pwrite(fd, noise, 1 + below(9000), below(16) * 128 * KIB));
        if (below(2))
            CHECK(ftruncate(fd, 3 * MIB + below(5000)));
    }
    CHECK(close(fd));
}

static void set_acl(const char *path, const char *name)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry rules[6];
    } acl = {{POSIX_ACL_XATTR_VERSION},
             {{ACL_USER_OBJ, 7, -1},
              {ACL_USER, below(8), ONE_OF(users)},
              {ACL_GROUP_OBJ, below(8), -1},
              {ACL_GROUP, below(8), ONE_OF(groups)},
              {ACL_MASK, below(8), -1},
              {ACL_OTHER, below(8), -1}}};

    CHECK(setxattr(path, name, &acl, sizeof(acl), 0));
}

static void set_attributes(const char *path)
{
    static const char *const names[] = {"user.a", "user.two words", "user.=%\xff", "trusted.b"};
    static const mode_t file_modes[] = {0644, 0644, 0644, 0755, 0444, 0600, 0666, 06755, 0};
    /* 0700 is left out, since tar lets such a directory keep an inherited set-group-ID bit. */
    static const mode_t directory_modes[] = {0755, 0755, 0755,  0755,  0775, 0777,
                                             0555, 0750, 02775, 01777, 0711, 0744};
    static const time_t seconds[] = {0, 1000000000, 1234567890, 1500000000, -86400, 9000000000};
    struct stat status;

    CHECK(lstat(path, &status));
    CHECK(lchown(path, ONE_OF(users), ONE_OF(groups)));

    bool is_directory = S_ISDIR(status.st_mode);
    if (!S_ISLNK(status.st_mode))
        CHECK(chmod(path, is_directory ? ONE_OF(directory_modes)
                                       : ONE_OF(file_modes) &
                                             (S_ISREG(status.st_mode) ? ALLPERMS : ACCESSPERMS)));
    if (is_directory || S_ISREG(status.st_mode)) {
        while (!below(5))
            CHECK(setxattr(path, ONE_OF(names), noise + below(256), below(3) * below(400), 0));
        if (!below(8))
            set_acl(path, "system.posix_acl_access");
        if (is_directory && !below(5))
            set_acl(path, "system.posix_acl_default");
    }

    struct timespec time = {.tv_sec = ONE_OF(seconds)};
    time.tv_nsec = time.tv_sec < 0 ? 0 : below(2) * below(1000000000);
    CHECK(utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW));
}

struct paths {
    char **items;
    size_t count;
};

/* Special files have names of their own, since cp would write into one that is in a file's way. */
static void add_entry(struct paths *directories, struct paths *others)
{
    static const char *const targets[] = {".", "../dangling", "/nonexistent/x", "dang\nling\xff"};
    static const mode_t specials[] = {S_IFIFO, S_IFCHR, S_IFSOCK};
    const char *parent = directories->items[below(directories->count)];
    unsigned kind = below(20);
    char *name = kind ? choose_name() : xformat("special%u", below(3));
    char *path = xformat("%s/%s", parent, name), *long_target = xformat("%0200u", kind);
    bool is_directory = kind >= 16;

    if (strlen(parent) > LONGEST_PARENT || !faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW)) {
        free(path);
        path = NULL;
    } else if (is_directory) {
        CHECK(mkdir(path, 0700));
    } else if (!kind) {
        CHECK(mknod(path, ONE_OF(specials), makedev(1, 3)));
    } else if (kind <= 2) {
        CHECK(symlink(below(5) ? ONE_OF(targets) : long_target, path));
    } else if (kind <= 4 && others->count) {
        const char *old = others->items[below(others->count)];
        CHECK(strstr(old, "/special") ? symlink(".", path) : link(old, path));
    } else {
        write_file(path);
    }

    struct paths *list = is_directory ? directories : others;
    if (path)
        list->items[list->count++] = path;
    free(long_target);
    free(name);
}

static void finish(struct paths *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        set_attributes(paths->items[i]);
        free(paths->items[i]);
    }
    free(paths->items);
}

static void make_random(size_t count)
{
    struct paths directories = {xalloc((count + 1) * sizeof(char *)), 1};
    struct paths others = {xalloc(count * sizeof(char *)), 0};

    directories.items[0] = xstrdup(".");
    while (count--)
        add_entry(&directories, &others);
    finish(&others);
    finish(&directories);
    CHECK(chmod(".", 0755));
}

static void make_deep(size_t depth)
{
    static const char name[] = "a directory whose name takes up forty bytes";

    while (depth--) {
        CHECK(symlink("after", "before"));
        CHECK(mkdir(name, 0755));
        CHECK(mknod("after", S_IFREG | 0644, 0));
        CHECK(chdir(name));
    }
    write_file("last");
    CHECK(link("last", "again"));
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: random_tree SEED|deep COUNT DIR");
    srandom(strtoul(argv[1], NULL, 10));
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)(i < 4099 ? random() : noise[i - 4099] + 1);
    CHECK(mkdir(argv[3], 0755));
    CHECK(chdir(argv[3]));
    (strcmp(argv[1], "deep") ? make_random : make_deep)(strtoul(argv[2], NULL, 10));
    return 0;
}
