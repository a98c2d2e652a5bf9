/* contention KIND NUMBER DIRECTORY...: times work that makes nodes hand locks over. The directories
 * are on different mounts. Each figure is printed as a line with a name and a value.
 *
 *   held-files SECONDS WRITER READER      each of many open files is written and read regularly
 *   reopened-files SECONDS WRITER READER  the same, but each call opens and closes its file
 *   small-file ROUNDS WRITER READER       a small file is written, and then read
 *   beside-stream ROUNDS WRITER READER    the same, while the writer also streams to a large file
 *   names FILES DIRECTORY...              a process for each creates, stats and removes files
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tests/support/expect.h"

#define CALL_INTERVAL (100 * MILLISECOND)
#define STREAM_BYTES (2 * GIB)

enum {
    HOT_FILES = 200,
    FILE_WORDS = 512,
};

struct name {
    char text[32];
};

static struct name name_of(unsigned owner, uint64_t number)
{
    struct name name;

    snprintf(name.text, sizeof(name.text), "%u.%" PRIu64, owner, number);
    return name;
}

static uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void sleep_until(uint64_t time)
{
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                    &(struct timespec){time / SECOND, time % SECOND}, NULL);
}

static void report(const char *name, double value)
{
    printf("%s %.6g\n", name, value);
    fflush(stdout);
}

static double in_seconds(uint64_t time)
{
    return (double)time / SECOND;
}

/* A file is one block, which starts with its version. */
static void write_version(int fd, uint64_t version)
{
    const uint64_t block[FILE_WORDS] = {version};

    EXPECT_EQUAL(pwrite(fd, block, sizeof(block), 0), sizeof(block));
}

static uint64_t read_version(int fd)
{
    uint64_t block[FILE_WORDS];

    EXPECT_EQUAL(pread(fd, block, sizeof(block), 0), sizeof(block));
    return block[0];
}

static void put_version(int dir, const char *name, uint64_t version)
{
    int fd = MUST(openat(dir, name, O_WRONLY | O_CREAT, 0666));

    write_version(fd, version);
    MUST(close(fd));
}

/* ---- Many files, each with a writer and a reader */

struct caller {
    uint64_t calls, slowest;
};

struct hot_file {
    struct name name;
    bool reopened;
    uint64_t end;
    _Atomic uint64_t version;
    struct caller writer, reader;
};

/* A call that is due while the last one is still under way is left out. */
static void call_regularly(int dir, struct hot_file *file, struct caller *caller, uint64_t due)
{
    bool writes = caller == &file->writer;
    int fd = -1;

    for (; due < file->end; due += round_up(now() - due, CALL_INTERVAL)) {
        sleep_until(due);
        uint64_t began = now(), version = file->version;
        if (fd < 0)
            fd = MUST(openat(dir, file->name.text, writes ? O_WRONLY : O_RDONLY));
        if (writes) {
            write_version(fd, version + 1);
            file->version++;
        } else {
            EXPECT(read_version(fd) >= version);
        }
        if (file->reopened) {
            MUST(close(fd));
            fd = -1;
        }
        caller->calls++;
        caller->slowest = MAX(caller->slowest, now() - began);
    }
}

static void add_calls(struct caller *sum, const struct caller *caller)
{
    sum->calls += caller->calls;
    sum->slowest = MAX(sum->slowest, caller->slowest);
}

static void hot_files(uint64_t seconds, const int *dirs, bool reopened)
{
    struct hot_file *files = shared_memory(HOT_FILES * sizeof(*files));
    struct caller writers = {0}, readers = {0};

    for (unsigned i = 0; i < HOT_FILES; i++)
        put_version(dirs[0], name_of(0, i).text, 0);

    uint64_t start = now() + SECOND; /* by when all processes have started */
    for (unsigned i = 0; i < HOT_FILES; i++) {
        uint64_t due = start + i * CALL_INTERVAL / HOT_FILES;
        files[i] = (struct hot_file){name_of(0, i), reopened, .end = due + seconds * SECOND};
        IN_CHILD {
            call_regularly(dirs[0], &files[i], &files[i].writer, due);
        }
        IN_CHILD {
            call_regularly(dirs[1], &files[i], &files[i].reader, due + CALL_INTERVAL / 2);
        }
    }
    await_children();
    for (unsigned i = 0; i < HOT_FILES; i++) {
        add_calls(&writers, &files[i].writer);
        add_calls(&readers, &files[i].reader);
    }
    report("reads", readers.calls / in_seconds(seconds * SECOND));
    report("writes", writers.calls / in_seconds(seconds * SECOND));
    report("slowest_read", in_seconds(readers.slowest));
    report("slowest_write", in_seconds(writers.slowest));
}

/* ---- One small file */

struct stream {
    _Atomic uint64_t bytes;
    atomic_bool stop;
};

static void write_stream(int dir, struct stream *stream)
{
    static char data[MIB];
    int fd = MUST(openat(dir, "stream", O_WRONLY | O_CREAT, 0666));

    for (; !stream->stop; stream->bytes += sizeof(data))
        EXPECT_EQUAL(pwrite(fd, data, sizeof(data), stream->bytes % STREAM_BYTES), sizeof(data));
    MUST(fsync(fd));
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void small_file(uint64_t rounds, const int *dirs, bool beside_stream)
{
    struct stream *stream = shared_memory(sizeof(*stream));
    uint64_t *times = xalloc(rounds * sizeof(*times)), start = now();

    if (beside_stream) {
        IN_CHILD {
            write_stream(dirs[0], stream);
        }
    }
    sleep_until(start + SECOND);
    for (uint64_t round = 0; round < rounds; round++) {
        put_version(dirs[0], "small", round);
        sleep_until(now() + CALL_INTERVAL / 2);

        uint64_t began = now();
        int fd = MUST(openat(dirs[1], "small", O_RDONLY));
        EXPECT_EQUAL(read_version(fd), round);
        times[round] = now() - began;
        MUST(close(fd));
        sleep_until(now() + CALL_INTERVAL / 2);
    }
    stream->stop = true;
    await_children();
    report("stream", (double)stream->bytes / MIB / in_seconds(now() - start));
    report("first", in_seconds(times[0]));
    qsort(times, rounds, sizeof(*times), by_value);
    report("median", in_seconds(times[rounds / 2]));
    report("slowest", in_seconds(times[rounds - 1]));
    free(times);
}

/* ---- Names */

static void create_name(int dir, const char *name)
{
    MUST(close(MUST(openat(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0666))));
}

static void stat_name(int dir, const char *name)
{
    status_of(dir, name);
}

static void remove_name(int dir, const char *name)
{
    MUST(unlinkat(dir, name, 0));
}

static void run_phase(const char *phase, void (*call)(int dir, const char *name), uint64_t files,
                      const int *dirs, unsigned count)
{
    sleep(1); /* so that the kernel has no names left from the last phase */

    uint64_t start = now();
    for (unsigned owner = 0; owner < count; owner++) {
        IN_CHILD {
            for (uint64_t i = 0; i < files; i++)
                call(dirs[owner], name_of(owner, i).text);
        }
    }
    await_children();
    report(phase, (double)(files * count) / in_seconds(now() - start));
}

int main(int argc, char **argv)
{
    int dirs[16];
    unsigned count = MAX(argc, 3) - 3;
    uint64_t number;
    bool valid = count && count <= ARRAY_SIZE(dirs) && parse_number(argv[2], 1, 1000000, &number);
    const char *kind = valid ? argv[1] : "";

    for (unsigned i = 0; valid && i < count; i++)
        dirs[i] = MUST(open(argv[3 + i], O_RDONLY | O_DIRECTORY));
    if (count == 2 && (!strcmp(kind, "held-files") || !strcmp(kind, "reopened-files"))) {
        hot_files(number, dirs, !strcmp(kind, "reopened-files"));
    } else if (count == 2 && (!strcmp(kind, "small-file") || !strcmp(kind, "beside-stream"))) {
        small_file(number, dirs, !strcmp(kind, "beside-stream"));
    } else if (!strcmp(kind, "names")) {
        run_phase("create", create_name, number, dirs, count);
        run_phase("stat", stat_name, number, dirs, count);
        run_phase("remove", remove_name, number, dirs, count);
    } else {
        fprintf(stderr, "usage: contention held-files|reopened-files SECONDS WRITER READER\n"
                        "       contention small-file|beside-stream ROUNDS WRITER READER\n"
                        "       contention names FILES DIRECTORY...\n");
        return 2;
    }
    return 0;
}
