/* Scenarios about names and directories. */
#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/tools/coherence/coherence.h"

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

/* The directory's times are put back, so that they cannot be what shows the change. */
static void cached_missing_names(void)
{
    static const char *const names[] = {"file", "dir", "symlink", "link", "fifo", "renamed", NULL};

    put_text(a, "source", "");
    for (int round = 0, from_a, from_b; round < FRESH_ROUNDS; round++) {
        put_text(a, "outside", "");
        fresh_directory(round, &from_a, &from_b);
        struct stat before = status_of(from_b, "");
        for (const char *const *name = names; *name; name++)
            EXPECT_ERRNO(faccessat(from_b, *name, F_OK, 0), ENOENT);
        EXPECT_ERRNO(faccessat(from_b, "never", F_OK, 0), ENOENT);

        put_text(from_a, "file", "");
        MUST(mkdirat(from_a, "dir", 0755));
        MUST(symlinkat("file", from_a, "symlink"));
        MUST(linkat(a, "source", from_a, "link", 0));
        MUST(mkfifoat(from_a, "fifo", 0644));
        MUST(renameat(a, "outside", from_a, "renamed"));
        MUST(futimens(from_a, (struct timespec[]){before.st_atim, before.st_mtim}));

        for (const char *const *name = names; *name; name++)
            MUST(faccessat(from_b, *name, F_OK, 0));
        EXPECT_ERRNO(faccessat(from_b, "never", F_OK, 0), ENOENT);
    }
}

/* Dropping a name that this node has made itself would break getcwd. */
static void missing_name_made_here(void)
{
    char path[4096];

    for (int round = 0, from_a, from_b; round < FRESH_ROUNDS; round++) {
        fresh_directory(round, &from_a, &from_b);
        EXPECT_ERRNO(faccessat(from_b, "home", F_OK, 0), ENOENT);
        if (round % 2)
            put_text(from_a, "earlier", ""); /* the new name is then not cached */
        MUST(mkdirat(from_b, "home", 0755));
        MUST(fchdir(open_at(from_b, "home", O_PATH)));
        put_text(from_a, "neighbour", "");
        MUST(faccessat(from_b, "neighbour", F_OK, 0));
        EXPECT(getcwd(path, sizeof(path)));
    }
}

static void polling_for_a_name(void)
{
    atomic_int *made = shared_memory(sizeof(*made)), *polled = shared_memory(sizeof(*polled));

    for (int round = 1, from_a, from_b; round <= 3 * FRESH_ROUNDS; round++) {
        fresh_directory(round, &from_a, &from_b);
        IN_CHILD {
            for (bool due = false; faccessat(from_b, "flag", F_OK, 0); due = *made == round) {
                EXPECT(errno == ENOENT && !due);
                *polled = round;
                usleep(50);
            }
        }
        while (*polled != round)
            usleep(50);
        put_text(from_a, "flag", "");
        *made = round;
        await_children();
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

const struct scenario names_scenarios[] = {
    SCENARIO(cached_names),
    SCENARIO(cached_missing_names),
    SCENARIO(missing_name_made_here),
    SCENARIO(polling_for_a_name),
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
    {0},
};
