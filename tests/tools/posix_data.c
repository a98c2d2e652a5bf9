/* posix_data: what programs expect of a file's contents and locks, tried in the current directory.
 * It passes on ext4. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/expect.h"
#include "tests/support/random.h"

static int open_file(int flags)
{
    return MUST(open("file", flags | O_CREAT, 0644));
}

static char *noise(size_t size)
{
    char *data = xalloc_io(size);

    random_fill(&(struct random){size}, data, size);
    return data;
}

static bool holds(int fd, off_t offset, const char *data, size_t size)
{
    char *found = xalloc_io(size);
    bool equal =
        MUST(pread(fd, found, size, offset)) == (int64_t)size && !memcmp(found, data, size);

    free(found);
    return equal;
}

static void every_way_to_write(void)
{
    static const int ways[] = {
        O_WRONLY,          O_RDWR,          O_WRONLY | O_APPEND, O_RDWR | O_DIRECT,
        O_WRONLY | O_SYNC, O_RDWR | O_DSYNC};
    size_t size = 3 * MIB + 4096;
    char *data = noise(size);

    for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
        int fd = open_file(ways[i] | O_TRUNC);
        data[i]++;
        EXPECT_EQUAL(write(fd, data, size), size);
        MUST(fdatasync(fd));
        MUST(close(fd));
        fd = open_file(O_RDONLY | (i % 2 ? O_DIRECT : 0));
        EXPECT(holds(fd, 0, data, size));
        EXPECT_EQUAL(lseek(fd, 0, SEEK_END), size);
        MUST(close(fd));
    }
    free(data);
}

static void holes(void)
{
    char *data = noise(4 * MIB);
    int fd = open_file(O_RDWR);

    EXPECT_EQUAL(write(fd, data, 4 * MIB), 4 * MIB);
    MUST(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, MIB - 10, MIB + 20));
    MUST(fallocate(fd, FALLOC_FL_ZERO_RANGE, 3 * MIB + 1, 5000));
    memset(data + MIB - 10, 0, MIB + 20);
    memset(data + 3 * MIB + 1, 0, 5000);
    EXPECT_EQUAL(lseek(fd, 0, SEEK_HOLE), MIB);
    EXPECT_EQUAL(lseek(fd, MIB, SEEK_DATA), 2 * MIB);
    EXPECT_ERRNO(lseek(fd, 4 * MIB, SEEK_DATA), ENXIO);
    EXPECT(holds(fd, 0, data, 4 * MIB));

    MUST(ftruncate(fd, 100));
    MUST(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 2 * MIB));
    EXPECT_EQUAL(status_of(fd, "").st_size, 100);
    EXPECT(status_of(fd, "").st_blocks >= (blkcnt_t)(2 * MIB / 512));
    MUST(fallocate(fd, 0, 0, MIB));
    memset(data + 100, 0, MIB);
    EXPECT(holds(fd, 0, data, MIB));

    EXPECT_EQUAL(pwrite(fd, "far", 3, 8192 * GIB), 3);
    EXPECT(reads_as(fd, 8192 * GIB, "far"));
    free(data);
}

static void copies(void)
{
    size_t size = 5 * MIB + 123;
    char *data = noise(size);
    int source = open_file(O_RDWR), copy = MUST(open("copy", O_RDWR | O_CREAT, 0644));
    off_t from = 7, to = 4000;

    EXPECT_EQUAL(write(source, data, size), size);
    while (MUST(copy_file_range(source, &from, copy, &to, GIB, 0)))
        continue;
    EXPECT_EQUAL(status_of(copy, "").st_size, 4000 + size - 7);
    EXPECT(holds(copy, 4000, data + 7, size - 7));
    free(data);
}

/* The first two descriptors bypass the page cache, which the mapping uses. */
static void mappings(void)
{
    int writer = open_file(O_WRONLY), appender = open_file(O_WRONLY | O_APPEND);
    int fd = open_file(O_RDWR);

    EXPECT_EQUAL(write(writer, "abcd", 4), 4);
    char *map = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(map != MAP_FAILED && !strcmp(map, "abcd"));
    map[0] = 'A';
    EXPECT_EQUAL(pwrite(writer, "B", 1, 1), 1);
    EXPECT(!strcmp(map, "ABcd"));
    map[2] = 'C';
    EXPECT_EQUAL(write(appender, "e", 1), 1);
    EXPECT(!strcmp(map, "ABCde") && reads_as(fd, 0, "ABCde"));
    map[4] = 'E';
    MUST(munmap(map, 4096));
    MUST(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
    EXPECT(reads_as(fd, 0, "ABCdE"));
}

/* Nothing but the writer's own word tells the kernel that its pages are out of date. */
static void writes_that_keep_size_and_time(void)
{
    put_text(AT_FDCWD, "file", "old");
    struct stat before = status_of(AT_FDCWD, "file");
    EXPECT(has_text(AT_FDCWD, "file", "old"));

    int writer = open_file(O_WRONLY);
    EXPECT_EQUAL(write(writer, "new", 3), 3);
    MUST(futimens(writer, (struct timespec[]){before.st_atim, before.st_mtim}));
    EXPECT(has_text(AT_FDCWD, "file", "new"));
}

static void a_cached_read_is_an_access(void)
{
    int fd = open_file(O_RDWR);

    EXPECT_EQUAL(write(fd, "cached", 6), 6);
    EXPECT(reads_as(fd, 0, "cached"));
    MUST(futimens(fd, (struct timespec[]){{1000, 0}, {0, UTIME_OMIT}}));
    EXPECT(reads_as(open_file(O_RDONLY | O_NOATIME), 0, "cached"));
    EXPECT_EQUAL(status_of(fd, "").st_atime, 1000);
    sleep(1); /* for which the kernel asks nothing */
    EXPECT(reads_as(fd, 0, "cached"));
    EXPECT(status_of(fd, "").st_atime > 1000);
}

static void expect_from_another_process(off_t start, int err)
{
    IN_CHILD {
        EXPECT_EQUAL(lock_range(open_file(O_RDWR), F_SETLK, F_WRLCK, start, 1), err);
    }
    await_children();
}

static void process_locks(void)
{
    int fd = open_file(O_RDWR);

    EXPECT_EQUAL(lock_range(fd, F_SETLK, F_WRLCK, 10, 10), 0);
    EXPECT_EQUAL(lock_range(fd, F_SETLK, F_UNLCK, 14, 2), 0);
    expect_from_another_process(13, EAGAIN);
    expect_from_another_process(14, 0);
    IN_CHILD {
        struct flock range = {.l_type = F_RDLCK, .l_start = 15};
        MUST(fcntl(fd, F_GETLK, &range));
        EXPECT(range.l_type == F_WRLCK && range.l_start == 16 && range.l_len == 4);
        EXPECT_EQUAL(range.l_pid, getppid());
        interrupt_after(50);
        EXPECT_EQUAL(lock_range(fd, F_SETLKW, F_RDLCK, 0, 0), EINTR);
    }
    await_children();
    MUST(close(open_file(O_WRONLY))); /* any close frees them */
    expect_from_another_process(13, 0);
}

static void open_file_locks(void)
{
    int first = open_file(O_RDWR), second = open_file(O_RDWR), twin = MUST(dup(first));

    EXPECT_EQUAL(lock_range(first, F_OFD_SETLK, F_WRLCK, 0, 0), 0);
    MUST(flock(first, LOCK_EX));
    MUST(close(first));
    EXPECT_EQUAL(lock_range(second, F_OFD_SETLK, F_RDLCK, 5, 1), EAGAIN);
    EXPECT_ERRNO(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    MUST(close(twin));
    EXPECT_EQUAL(lock_range(second, F_OFD_SETLK, F_RDLCK, 5, 1), 0);
    MUST(flock(second, LOCK_SH | LOCK_NB));
}

int main(void)
{
    static const struct scenario scenarios[] = {
        SCENARIO(every_way_to_write),
        SCENARIO(holes),
        SCENARIO(copies),
        SCENARIO(mappings),
        SCENARIO(writes_that_keep_size_and_time),
        SCENARIO(a_cached_read_is_an_access),
        SCENARIO(process_locks),
        SCENARIO(open_file_locks),
    };
    return run_scenarios(scenarios, ARRAY_SIZE(scenarios), enter_new_directory);
}
