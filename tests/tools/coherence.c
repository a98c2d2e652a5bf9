/* coherence DIR DIR...: each directory is the same one, seen from another node. What has been
 * done through one must at once be seen through the others. Given one local directory several
 * times, it passes on ext4. */
#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/expect.h"

enum {
    MOST_NODES = 8,
    USER = 5001,
    FRESH_ROUNDS = 10, /* on new names, which the kernel caches longest */
    ROUNDS = 100,
};

static char **mounts;
static int node_count;
static int node[MOST_NODES], a, b; /* the scenario's own directory; `a` and `b` are the first two */

struct text {
    char text[32];
};

static struct text numbered(const char *prefix, long number)
{
    struct text text;

    snprintf(text.text, sizeof(text.text), "%s%08ld", prefix, number);
    return text;
}

static int open_at(int dir, const char *name, int flags)
{
    return MUST(openat(dir, name, flags, 0644));
}

static void write_text(int fd, const char *text)
{
    EXPECT_EQUAL(write(fd, text, strlen(text)), strlen(text));
}

/* Keeps the scenario's directories from being shared before the step that is tested. */
static void fresh_directory(int round, int *from_a, int *from_b)
{
    struct text name = numbered("dir", round);

    MUST(mkdirat(a, name.text, 0755));
    *from_a = open_at(a, name.text, O_RDONLY);
    *from_b = open_at(b, name.text, O_RDONLY);
}

static int errno_for_user(int dir, const char *name, int flags)
{
    int *result = shared_memory(sizeof(int));

    IN_CHILD {
        become(USER, USER);
        *result = openat(dir, name, flags, 0644) < 0 ? errno : 0;
    }
    await_children();
    return *result;
}

/* ---- Data */

/* Lines are 31 bytes, so that some straddle pages. Even nodes keep the file open. */
static void appends(void)
{
    const int lines = 4 * ROUNDS;
    int next[MOST_NODES] = {0};
    char line[64], expected[64];

    for (int k = 0; k < node_count; k++) {
        IN_CHILD {
            int flags = (k % 4 < 2 ? O_WRONLY : O_RDWR) | O_APPEND | O_CREAT;
            for (int i = 0, fd = open_at(node[k], "log", flags); i < lines; i++) {
                snprintf(line, sizeof(line), "%d %028d\n", k, i);
                write_text(fd, line);
                if (k % 2) {
                    MUST(close(fd));
                    fd = open_at(node[k], "log", flags);
                }
                usleep(500); /* or one turn of the lock would do for all */
            }
        }
    }
    await_children();

    FILE *log = fdopen(open_at(b, "log", O_RDONLY), "r");
    while (fgets(line, sizeof(line), log)) {
        int k = line[0] - '0';
        EXPECT(k >= 0 && k < node_count);
        snprintf(expected, sizeof(expected), "%d %028d\n", k, next[k]++);
        EXPECT(!strcmp(line, expected));
    }
    for (int k = 0; k < node_count; k++)
        EXPECT_EQUAL(next[k], lines);
}

/* `b` opens each file before it is contended, so that it reads through the page cache. */
static void growth_and_shrinking(void)
{
    for (int round = 0; round < FRESH_ROUNDS; round++) {
        struct text name = numbered("file", round);
        put_text(b, name.text, "start");
        int reader = open_at(b, name.text, round % 2 ? O_RDONLY : O_RDWR);
        int writer = open_at(a, name.text, round % 4 < 2 ? O_WRONLY : O_RDWR);
        EXPECT(reads_as(reader, 0, "start"));

        for (off_t i = 0, size = 5; i < 10; i++, size += 8) {
            struct text piece = numbered("", i);
            EXPECT_EQUAL(pwrite(writer, piece.text, 8, size), 8);
            if (i % 3 == 1)
                EXPECT_EQUAL(status_of(b, name.text).st_size, size + 8);
            if (i % 3 == 2)
                EXPECT_EQUAL(lseek(reader, 0, SEEK_END), size + 8);
            EXPECT(reads_as(reader, size, piece.text));
        }
        MUST(ftruncate(writer, 3));
        EXPECT_EQUAL(lseek(reader, 0, SEEK_END), 3);
        EXPECT(reads_as(reader, 0, "sta"));
    }
}

/* The writer never pauses, so invalidations overtake the reader's requests. */
static void reader_follows_writer(void)
{
    const long records = 20 * ROUNDS;
    atomic_long *written = shared_memory(sizeof(*written));
    char found[9] = "";

    put_text(b, "file", "");
    int reader = open_at(b, "file", O_RDONLY);
    IN_CHILD {
        int writer = open_at(a, "file", O_WRONLY);
        for (; *written < records; ++*written) {
            write_text(writer, numbered("", *written).text);
            usleep(200);
        }
    }
    for (long count = 0; count < records; usleep(100)) {
        if (!(count = *written))
            continue;
        EXPECT_EQUAL(pread(reader, found, 8, (count - 1) * 8), 8);
        EXPECT(!strcmp(found, numbered("", count - 1).text));
    }
}

/* Size and mtime stay as they were, so that the kernel has nothing to go by. */
static void overwrites(void)
{
    const struct timespec times[] = {{1000, 0}, {1000, 0}};

    put_text(b, "open", numbered("", 0).text);
    put_text(b, "closed", numbered("", 0).text);
    int reader = open_at(b, "open", O_RDONLY);
    const char *map = mmap(NULL, 4096, PROT_READ, MAP_SHARED, reader, 0);
    EXPECT(map != MAP_FAILED);

    for (int round = 1; round <= 2 * FRESH_ROUNDS; round++) {
        struct text text = numbered("", round);
        for (int i = 0; i < 2; i++) {
            int writer = open_at(a, i ? "open" : "closed", O_WRONLY);
            write_text(writer, text.text);
            MUST(futimens(writer, times));
            MUST(close(writer));
        }
        EXPECT(round % 2 || !strcmp(map, text.text));
        EXPECT(reads_as(reader, 0, text.text) && !strcmp(map, text.text));
        EXPECT(has_text(b, "closed", text.text));
    }
}

static void stores_to_a_mapping(void)
{
    put_text(b, "file", "old");
    int reader = open_at(a, "file", O_RDONLY);
    char *map = mmap(NULL, 3, PROT_READ | PROT_WRITE, MAP_SHARED, open_at(b, "file", O_RDWR), 0);

    EXPECT(map != MAP_FAILED && reads_as(reader, 0, "old"));
    memset(map, 'n', 3);
    MUST(msync(map, 3, MS_SYNC));
    EXPECT(reads_as(reader, 0, "nnn"));

    /* A dirty page must not hold the lock up, nor be lost. */
    map[0] = 'N';
    MUST(fchmod(reader, 0600));
    MUST(munmap(map, 3));
    EXPECT(reads_as(reader, 0, "Nnn"));
}

/* Each write holds a page of the kernel's while it waits for the lock. */
static void writers_share_a_page(void)
{
    put_text(a, "file", "");
    MUST(ftruncate(open_at(a, "file", O_WRONLY), 8 * (off_t)node_count));
    for (int k = 0; k < node_count; k++) {
        int fd = open_at(node[k], "file", O_RDWR);
        IN_CHILD {
            char found[9] = "";
            for (int i = 0; i <= 3 * ROUNDS; i++, usleep(500)) {
                EXPECT_EQUAL(pwrite(fd, numbered("", i).text, 8, 8 * (off_t)k), 8);
                EXPECT_EQUAL(pread(fd, found, 8, 8 * (off_t)k), 8);
                EXPECT(!strcmp(found, numbered("", i).text));
            }
        }
    }
}

/* ---- Attributes */

static void modes_and_access_lists(void)
{
    for (int round = 0, from_a, from_b; round < FRESH_ROUNDS / 2; round++) {
        char value;
        fresh_directory(round, &from_a, &from_b);
        put_text(from_a, "file", "secret");
        int fd = open_at(from_a, "file", O_RDONLY), watcher = open_at(from_b, "file", O_RDONLY);

        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), 0);
        MUST(fchmod(fd, 0600));
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), EACCES);
        set_acl(fd, "system.posix_acl_access", USER, R_OK);
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), 0);
        set_acl(fd, "system.posix_acl_access", USER + 1, R_OK);
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), EACCES);

        MUST(fsetxattr(fd, "user.mark", "m", 1, 0));
        EXPECT_EQUAL(fgetxattr(watcher, "user.mark", &value, 1), 1);
        MUST(linkat(from_a, "file", from_a, "link", 0));
        EXPECT_EQUAL(status_of(watcher, "").st_nlink, 2);
        MUST(fchown(fd, USER, USER));
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), 0);
        MUST(fchmod(from_a, 0700));
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDONLY), EACCES);
    }
}

/* ---- Names */

static int count_entries(int dir)
{
    DIR *stream = fdopendir(open_at(dir, ".", O_RDONLY));
    int count = -2;

    EXPECT(stream);
    while (readdir(stream))
        count++;
    closedir(stream);
    return count;
}

static void cached_names(void)
{
    for (int round = 0, from_a, from_b; round < FRESH_ROUNDS; round++) {
        fresh_directory(round, &from_a, &from_b);
        put_text(from_b, "removed", "");
        put_text(from_b, "replaced", "old");
        put_text(from_b, "before", "old");
        MUST(renameat(from_b, "before", from_b, "moved")); /* its timeout goes along */
        MUST(mkdirat(from_b, "sub", 0755));
        EXPECT_EQUAL(count_entries(from_b), 4);

        MUST(unlinkat(from_a, "removed", 0));
        MUST(unlinkat(from_a, "moved", 0));
        put_text(from_a, "new", "new");
        MUST(renameat(from_a, "new", from_a, "replaced"));
        MUST(renameat(from_a, "sub", from_a, "moved"));

        EXPECT_ERRNO(faccessat(from_b, "removed", F_OK, 0), ENOENT);
        EXPECT_ERRNO(faccessat(from_b, "sub", F_OK, 0), ENOENT);
        EXPECT(has_text(from_b, "replaced", "new"));
        EXPECT(S_ISDIR(status_of(from_b, "moved").st_mode));
        EXPECT_EQUAL(count_entries(from_b), 2);
    }
}

static void working_directory_survives(void)
{
    char path[4096];

    MUST(mkdirat(b, "home", 0755));
    MUST(fchdir(open_at(b, "home", O_PATH)));
    put_text(a, "neighbour", "");
    MUST(faccessat(b, "neighbour", F_OK, 0));
    EXPECT(getcwd(path, sizeof(path)));
}

/* The kernel cannot follow such a move from inside a rename. */
static void moved_directories(void)
{
    char path[4096];

    for (const char *const *name = (const char *[]){"x", "y", "p", "q", "home", NULL}; *name;
         name++)
        MUST(mkdirat(b, *name, 0755));
    put_text(b, "x/file", "");
    int before = open_at(b, "x", O_RDONLY);
    MUST(renameat(a, "x", a, "p/x"));
    MUST(renameat(a, "y", a, "q/y"));
    MUST(renameat2(b, "p/x", b, "q/y", RENAME_EXCHANGE));

    int after = open_at(b, "q/y", O_RDONLY);
    for (int round = 0; round < 2; round++) {
        int changer = round ? before : after, watcher = round ? after : before;
        EXPECT(has_text(watcher, "file", "") && status_of(watcher, "").st_nlink == 2);
        MUST(unlinkat(changer, "file", 0));
        MUST(mkdirat(changer, "file", 0755));
        EXPECT(S_ISDIR(status_of(watcher, "file").st_mode) && status_of(watcher, "").st_nlink == 3);
        MUST(unlinkat(watcher, "file", AT_REMOVEDIR));
        put_text(watcher, "file", "");
    }

    IN_CHILD {
        MUST(fchdir(open_at(b, "home", O_PATH)));
        MUST(renameat(a, "home", a, "p/home"));
        status_of(b, "p/home");
        EXPECT(getcwd(path, sizeof(path)) && strstr(path, "/p/home"));
    }
}

static void parent_and_child_swap(void)
{
    MUST(mkdirat(b, "outer", 0755));
    MUST(mkdirat(b, "outer/inner", 0755));
    int inner = open_at(b, "outer/inner", O_RDONLY);
    MUST(renameat(a, "outer/inner", a, "inner"));
    MUST(renameat(a, "outer", a, "inner/outer"));
    put_text(inner, "outer/file", "found");
    EXPECT(has_text(b, "inner/outer/file", "found"));
}

static void open_fifo_outlives_its_name(void)
{
    MUST(mkfifoat(a, "fifo", 0644));
    int fd = open_at(b, "fifo", O_RDWR);
    MUST(unlinkat(a, "fifo", 0));
    sleep(4); /* longer than a mere lookup keeps it */
    EXPECT(S_ISFIFO(status_of(fd, "").st_mode) && !status_of(fd, "").st_nlink);
}

static void position_in_a_listing(void)
{
    const int count = 3 * ROUNDS;
    int seen = 0;

    for (int i = 0; i < count; i++)
        put_text(a, numbered("", i).text, "");
    DIR *stream = fdopendir(open_at(b, ".", O_RDONLY));
    EXPECT(stream);
    for (struct dirent *entry; seen < count / 2 && (entry = readdir(stream));)
        seen += entry->d_name[0] != '.' && !unlinkat(a, entry->d_name, 0);
    long position = telldir(stream);
    for (int i = 0; i < count; i++)
        put_text(a, numbered("new", i).text, "");
    rewinddir(stream);
    seekdir(stream, position);
    for (struct dirent *entry; (entry = readdir(stream));)
        seen += entry->d_name[0] == '0';
    EXPECT_EQUAL(seen, count);
}

static void missing_then_created(void)
{
    for (int round = 0, from_a, from_b; round < FRESH_ROUNDS; round++) {
        fresh_directory(round, &from_a, &from_b);
        MUST(fchmod(from_a, 0777));
        EXPECT_ERRNO(faccessat(from_b, "file", F_OK, 0), ENOENT);
        put_text(from_a, "file", "first");
        if (round % 2)
            EXPECT_ERRNO(openat(from_b, "file", O_RDWR | O_CREAT | O_EXCL, 0644), EEXIST);
        EXPECT_EQUAL(errno_for_user(from_b, "file", O_RDWR | O_CREAT), EACCES);
        EXPECT(reads_as(open_at(from_b, "file", O_RDWR | O_CREAT), 0, "first"));
    }
}

/* All go for each name at the same moment. */
static void meet(atomic_int *arrivals, int round)
{
    for (++*arrivals; *arrivals < (round + 1) * node_count;)
        usleep(50);
}

static void racing_creates(void)
{
    atomic_int *arrivals = shared_memory(sizeof(int)), *winners = shared_memory(sizeof(int));

    MUST(fchmod(a, 0777));
    for (int k = 0; k < node_count; k++) {
        IN_CHILD {
            uid_t self = USER + k / 2;
            become(self, self);
            for (int round = 0; round < ROUNDS / 2; round++) {
                meet(arrivals, round);
                struct text name = numbered("", round);
                bool exclusive = round % 2;
                int fd =
                    openat(node[k], name.text, O_RDWR | O_CREAT | (exclusive ? O_EXCL : 0), 0600);
                EXPECT(fd >= 0 || errno == (exclusive ? EEXIST : EACCES));
                EXPECT(exclusive || (fd >= 0) == (status_of(node[k], name.text).st_uid == self));
                *winners += exclusive && fd >= 0;
            }
        }
    }
    await_children();
    EXPECT_EQUAL(*winners, ROUNDS / 4);
}

static void replacement_by_rename(void)
{
    atomic_long *version = shared_memory(sizeof(*version));

    put_text(a, "config", numbered("", 0).text);
    for (int k = 1; k < node_count; k++) {
        IN_CHILD {
            for (long least = 0; least < 2 * ROUNDS; usleep(200)) {
                char found[16] = "";
                least = *version;
                int fd = open_at(node[k], "config", O_RDONLY);
                EXPECT_EQUAL(read(fd, found, sizeof(found) - 1), 8);
                EXPECT(strtol(found, NULL, 10) >= least);
                MUST(close(fd));
            }
        }
    }
    for (; *version < 2 * ROUNDS; (void)++*version, usleep(500)) {
        put_text(a, "next", numbered("", *version + 1).text);
        MUST(renameat(a, "next", a, "config"));
    }
}

static void taking_turns(void)
{
    struct timespec start, end;

    clock_gettime(CLOCK_MONOTONIC, &start);
    put_text(b, "token", numbered("", 0).text);
    put_text(b, numbered("mark", 0).text, "");
    for (int turn = 1; turn <= ROUNDS; turn++) {
        int self = turn % 2 ? a : b;
        EXPECT(has_text(self, "token", numbered("", turn - 1).text));
        put_text(self, "next", numbered("", turn).text);
        MUST(renameat(self, "next", self, "token"));
        put_text(self, numbered("mark", turn).text, "");
        MUST(unlinkat(self, numbered("mark", turn - 1).text, 0));
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.0f turns a second\n",
           ROUNDS / ((double)(end.tv_sec - start.tv_sec) + (end.tv_nsec - start.tv_nsec) / 1e9));
}

static void listing_during_churn(void)
{
    atomic_bool *stop = shared_memory(sizeof(*stop));

    for (int i = 0; i < ROUNDS; i++)
        put_text(a, numbered("kept", i).text, "");
    IN_CHILD {
        for (long i = 0; !*stop; i++) {
            put_text(a, numbered("churn", i).text, "");
            MUST(unlinkat(a, numbered("churn", i).text, 0));
        }
    }
    for (int round = 0; round < 2 * FRESH_ROUNDS; round++)
        EXPECT(count_entries(b) >= ROUNDS);
    *stop = true;
}

/* ---- Locks */

static void count_under(bool (*lock)(int fd, bool take))
{
    put_text(a, "counter", numbered("", 0).text);
    for (int k = 0; k < node_count; k++) {
        IN_CHILD {
            for (int i = 0, fd = open_at(node[k], "counter", O_RDWR); i < ROUNDS; i++) {
                char found[16] = "";
                EXPECT(lock(fd, true));
                EXPECT_EQUAL(pread(fd, found, sizeof(found) - 1, 0), 8);
                EXPECT_EQUAL(pwrite(fd, numbered("", strtol(found, NULL, 10) + 1).text, 8, 0), 8);
                if (k % 2) {
                    MUST(close(fd));
                    fd = open_at(node[k], "counter", O_RDWR);
                } else {
                    EXPECT(lock(fd, false));
                }
            }
        }
    }
    await_children();
    EXPECT(has_text(b, "counter", numbered("", (long)node_count * ROUNDS).text));
}

static bool with_flock(int fd, bool take)
{
    return !flock(fd, take ? LOCK_EX : LOCK_UN);
}

static bool with_fcntl(int fd, bool take)
{
    return !lock_range(fd, F_SETLKW, take ? F_WRLCK : F_UNLCK, 0, 8);
}

static void counter_under_flock(void)
{
    count_under(with_flock);
}

static void counter_under_fcntl(void)
{
    count_under(with_fcntl);
}

static void waiting_for_a_lock(void)
{
    int holder = open_at(a, "file", O_RDWR | O_CREAT), waiter = open_at(b, "file", O_RDWR);
    struct flock range = {.l_type = F_RDLCK};

    EXPECT_EQUAL(lock_range(holder, F_OFD_SETLK, F_WRLCK, 100, 0), 0);
    MUST(fcntl(waiter, F_GETLK, &range));
    EXPECT(range.l_type == F_WRLCK && range.l_start == 100 && range.l_len == 0);
    EXPECT_EQUAL(lock_range(waiter, F_SETLK, F_WRLCK, 0, 100), 0);
    interrupt_after(100);
    EXPECT_EQUAL(lock_range(waiter, F_SETLKW, F_WRLCK, 100, 1), EINTR);
    MUST(close(holder));
    EXPECT_EQUAL(lock_range(waiter, F_SETLKW, F_WRLCK, 100, 1), 0);
}

/* The close returns before the daemon hears of it. */
static void lock_goes_with_a_close(void)
{
    put_text(a, "file", "");
    for (int round = 0, waiter = open_at(b, "file", O_RDWR); round < ROUNDS; round++) {
        struct flock range = {.l_type = F_WRLCK};
        int holder = open_at(a, "file", O_RDWR);
        MUST(flock(holder, LOCK_EX));
        EXPECT_EQUAL(lock_range(holder, F_OFD_SETLK, F_WRLCK, 0, 0), 0);
        MUST(close(holder));
        if (round % 2)
            EXPECT(!fcntl(waiter, F_GETLK, &range) && range.l_type == F_UNLCK);
        MUST(flock(waiter, LOCK_EX | LOCK_NB));
        MUST(flock(waiter, LOCK_UN));
    }
}

static void lock_goes_with_its_process(void)
{
    int fd = open_at(b, "file", O_RDWR | O_CREAT);

    IN_CHILD {
        int holder = open_at(a, "file", O_RDWR);
        MUST(flock(holder, LOCK_EX));
        EXPECT_EQUAL(lock_range(holder, F_SETLK, F_WRLCK, 0, 0), 0);
    }
    await_children();
    MUST(flock(fd, LOCK_EX | LOCK_NB));
    EXPECT_EQUAL(lock_range(fd, F_SETLK, F_WRLCK, 0, 0), 0);
}

static void enter(const char *name)
{
    for (int k = 0; k < node_count; k++) {
        int mount = MUST(open(mounts[k], O_PATH));
        if (k == 0)
            MUST(mkdirat(mount, name, 0755));
        node[k] = open_at(mount, name, O_RDONLY);
    }
    a = node[0];
    b = node[1];
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(appends),
        SCENARIO(growth_and_shrinking),
        SCENARIO(reader_follows_writer),
        SCENARIO(overwrites),
        SCENARIO(stores_to_a_mapping),
        SCENARIO(writers_share_a_page),
        SCENARIO(modes_and_access_lists),
        SCENARIO(cached_names),
        SCENARIO(working_directory_survives),
        SCENARIO(moved_directories),
        SCENARIO(parent_and_child_swap),
        SCENARIO(open_fifo_outlives_its_name),
        SCENARIO(position_in_a_listing),
        SCENARIO(missing_then_created),
        SCENARIO(racing_creates),
        SCENARIO(replacement_by_rename),
        SCENARIO(taking_turns),
        SCENARIO(listing_during_churn),
        SCENARIO(counter_under_flock),
        SCENARIO(counter_under_fcntl),
        SCENARIO(waiting_for_a_lock),
        SCENARIO(lock_goes_with_a_close),
        SCENARIO(lock_goes_with_its_process),
    };

    mounts = argv + 1;
    node_count = argc - 1;
    EXPECT(node_count >= 2 && node_count <= MOST_NODES);
    return run_scenarios(scenarios, ARRAY_SIZE(scenarios), enter);
}
