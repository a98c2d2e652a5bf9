/* Scenarios about a file's data and attributes. */
#include <fcntl.h>
#include <libaio.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/tools/coherence/coherence.h"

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

/* The size comes to lie between two that the kernel has had. */
static void shrinking_halfway(void)
{
    int writer = open_at(a, "file", O_WRONLY | O_CREAT), reader = open_at(b, "file", O_RDONLY);

    MUST(ftruncate(writer, 5000));
    EXPECT_EQUAL(status_of(b, "file").st_size, 5000);
    MUST(ftruncate(writer, 70));
    EXPECT_EQUAL(lseek(reader, 0, SEEK_END), 70);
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

/* The file has been changing hands when it is opened. */
static void asynchronous_reads(void)
{
    io_context_t ring = NULL;
    int writer = open_at(a, "file", O_WRONLY | O_CREAT);

    EXPECT(!io_setup(1, &ring));
    for (int round = 0, reader = -1; round < ROUNDS; round++) {
        char found[9] = "";
        struct iocb command;
        struct io_event result;
        if (round % 10 == 0)
            reader = open_at(b, "file", O_RDONLY);
        write_text(writer, numbered("", round).text);
        io_prep_pread(&command, reader, found, 8, round * 8LL);
        EXPECT_EQUAL(io_submit(ring, 1, (struct iocb *[]){&command}), 1);
        EXPECT_EQUAL(io_getevents(ring, 1, 1, &result, NULL), 1);
        EXPECT(result.res == 8 && !strcmp(found, numbered("", round).text));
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
    int reader = open_at(a, "file", O_RDONLY), writer = open_at(b, "file", O_RDWR);
    char *map = mmap(NULL, 3, PROT_READ | PROT_WRITE, MAP_SHARED, writer, 0);

    EXPECT(map != MAP_FAILED && reads_as(reader, 0, "old"));
    memset(map, 'n', 3);
    MUST(msync(map, 3, MS_SYNC));
    EXPECT(reads_as(reader, 0, "nnn"));

    /* A dirty page must not hold the lock up, nor be lost. */
    map[0] = 'N';
    MUST(fchmod(reader, 0600));
    MUST(munmap(map, 3));
    MUST(close(writer)); /* Linux 6.1's munmap does not wait for the write that it starts */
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

/* None of these calls makes the kernel ask for the attributes first. */
static void former_owner(void)
{
    const struct timespec times[] = {{1000, 0}, {1000, 0}};
    int admin = open_at(a, "file", O_RDONLY | O_CREAT);

    MUST(fchown(admin, USER, USER));
    int fd = open_at(b, "file", O_RDONLY);
    MUST(fchown(admin, 0, 0));
    IN_CHILD {
        become(USER, USER);
        EXPECT_ERRNO(fchmod(fd, 04777), EPERM);
        EXPECT_ERRNO(fchown(fd, -1, USER), EPERM);
        EXPECT_ERRNO(futimens(fd, times), EPERM);
        EXPECT_ERRNO(fremovexattr(fd, "system.posix_acl_access"), EPERM);
    }
    await_children();
}

const struct scenario data_scenarios[] = {
    SCENARIO(appends),
    SCENARIO(growth_and_shrinking),
    SCENARIO(shrinking_halfway),
    SCENARIO(reader_follows_writer),
    SCENARIO(asynchronous_reads),
    SCENARIO(overwrites),
    SCENARIO(stores_to_a_mapping),
    SCENARIO(writers_share_a_page),
    SCENARIO(modes_and_access_lists),
    SCENARIO(former_owner),
    {0},
};
