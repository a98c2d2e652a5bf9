/* Usage: witness work LEDGER DIRECTORY...   writes files there until SIGTERM or an error
 *        witness tick FILE                  rewrites and syncs a byte of it until it is killed
 *        witness verify LEDGER...           checks every file below the current directory
 *        witness locks FILE                 prints which of a worker's two locks are held on it
 *
 * A workload that can testify after a fault. Each file's bytes follow from its name, and the
 * ledger, which is kept off the volume, says how much of which file fsync has acknowledged. A
 * worker also holds an unlinked file open and, on the file `lock` in its first directory, a flock
 * and an fcntl lock. `tick` needs no lock but its file's, and prints each wait in milliseconds.
 */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"

enum {
    MOST_FILES = 48,
    LONGEST_WRITE = 1 << 18,
    NAME_LENGTH = 16,
    REST_MICROSECONDS = 25000,
};

struct file {
    char path[PATH_MAX]; /* empty if there is none */
    uint64_t id, size;
};

static volatile sig_atomic_t stopping;
static int ledger;

static long check(long result, const char *what)
{
    if (result < 0)
        err(EXIT_FAILURE, "%s", what);
    return result;
}

static uint64_t draw(void)
{
    uint64_t number;

    check(getrandom(&number, sizeof(number), 0), "getrandom");
    return number;
}

static uint64_t milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * SECOND + now.tv_nsec) / MILLISECOND;
}

/* Never zero, so that a hole shows too. */
static uint8_t byte_at(uint64_t id, uint64_t offset)
{
    return 1 + ((id + offset) * UINT64_C(0x9e3779b97f4a7c15) >> 40) % UINT8_MAX;
}

/* ---- Working */

/* Returns the descriptor. */
static int extend(struct file *file, bool durably)
{
    static uint8_t bytes[LONGEST_WRITE];
    size_t length = 1 + draw() % (LONGEST_WRITE >> draw() % 12);
    int fd = check(open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644), file->path);

    for (size_t i = 0; i < length; i++)
        bytes[i] = byte_at(file->id, file->size + i);
    file->size += check(pwrite(fd, bytes, length, (off_t)file->size), file->path);
    if (durably) {
        check(fsync(fd), file->path);
        check(dprintf(ledger, "%s %" PRIu64 "\n", file->path, file->size), "the ledger");
    }
    return fd;
}

static void name(struct file *file, const char *directory)
{
    *file = (struct file){.id = draw()};
    snprintf(file->path, sizeof(file->path), "%s/%016" PRIx64, directory, file->id);
}

static void discard(struct file *file)
{
    check(dprintf(ledger, "%s 0\n", file->path), "the ledger");
    check(unlink(file->path), file->path);
    *file->path = '\0';
}

static void take_hostages(const char *directory)
{
    struct file orphan;
    char *path = xformat("%s/lock", directory);
    int fd = check(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644), path);

    check(flock(fd, LOCK_EX | LOCK_NB), path);
    check(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}), path);
    free(path);
    name(&orphan, directory);
    fd = extend(&orphan, true);
    discard(&orphan);
    check(fsync(fd), "the orphan");
}

static void stop(int signal)
{
    stopping = true;
}

static void work(char **directories, int count)
{
    static struct file files[MOST_FILES];

    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop, .sa_flags = SA_RESTART}, NULL);
    take_hostages(directories[0]);
    while (!stopping) {
        struct file *file = &files[draw() % MOST_FILES];
        if (*file->path && draw() % 2)
            discard(file);
        if (!*file->path)
            name(file, directories[draw() % count]);
        check(close(extend(file, draw() % 3)), file->path);
        usleep(REST_MICROSECONDS);
    }
}

static _Noreturn void tick(const char *path)
{
    int fd = check(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644), path);

    for (;;) {
        uint64_t began = milliseconds();
        check(pwrite(fd, "x", 1, 0), path);
        check(fsync(fd), path);
        dprintf(STDOUT_FILENO, "%" PRIu64 "\n", milliseconds() - began);
        usleep(2 * REST_MICROSECONDS);
    }
}

/* ---- Verifying */

struct promise {
    struct hash_link link; /* by id */
    uint64_t size;         /* 0 once it may be gone */
    char path[];
};

static struct hash promises;
static uint64_t files_seen, promises_kept;

static void read_ledger(const char *name)
{
    FILE *file = fopen(name, "re");
    char line[PATH_MAX];

    if (!file)
        err(EXIT_FAILURE, "%s", name);
    while (fgets(line, sizeof(line), file)) {
        char *size = line;
        const char *path = strsep(&size, " ");
        uint64_t id = strtoull(basename(path), NULL, 16);
        struct promise *promise = hash_find(&promises, id, struct promise, link);
        if (!promise) {
            promise = xalloc(sizeof(*promise) + strlen(path) + 1);
            memcpy(promise->path, path, strlen(path));
            hash_insert(&promises, &promise->link, id);
        }
        promise->size = strtoull(size, NULL, 10);
    }
    fclose(file);
}

static int verify_file(const char *path, const struct stat *status, int type, struct FTW *place)
{
    if (type == FTW_D || (type == FTW_F && strlen(path + place->base) != NAME_LENGTH))
        return 0;

    uint64_t id = strtoull(path + place->base, NULL, 16), offset = 0;
    FILE *file = fopen(path, "re");
    if (!file)
        err(EXIT_FAILURE, "%s", path);
    for (int byte; (byte = getc_unlocked(file)) != EOF; offset++)
        if (byte != byte_at(id, offset))
            errx(EXIT_FAILURE, "%s: byte %" PRIu64 " is %d, which was never written there", path,
                 offset, byte);
    if (ferror(file))
        err(EXIT_FAILURE, "%s", path);
    fclose(file);

    struct promise *promise = hash_find(&promises, id, struct promise, link);
    if (promise && promise->size && offset >= promise->size) {
        promise->size = 0;
        promises_kept++;
    }
    files_seen++;
    return 0;
}

static void verify(char **ledgers)
{
    for (; *ledgers; ledgers++)
        read_ledger(*ledgers);
    check(nftw(".", verify_file, 16, FTW_PHYS), "the walk");
    hash_for_each (promise, &promises, struct promise, link)
        if (promise->size)
            errx(EXIT_FAILURE, "%s lacks some of the %" PRIu64 " bytes that fsync acknowledged",
                 promise->path, promise->size);
    if (!promises_kept)
        errx(EXIT_FAILURE, "the ledgers promise nothing");
    printf("%" PRIu64 " files are sound, %" PRIu64 " of them acknowledged\n", files_seen,
           promises_kept);
}

static void show_locks(const char *path)
{
    struct flock range = {.l_type = F_WRLCK};
    int fd = check(open(path, O_RDWR | O_CLOEXEC), path);

    check(fcntl(fd, F_GETLK, &range), path);
    printf("flock %s, fcntl %s\n", flock(fd, LOCK_EX | LOCK_NB) ? "held" : "free",
           range.l_type == F_UNLCK ? "free" : "held");
}

int main(int argc, char **argv)
{
    if (argc >= 4 && !strcmp(argv[1], "work")) {
        ledger = check(open(argv[2], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644), argv[2]);
        work(argv + 3, argc - 3);
    } else if (argc == 3 && !strcmp(argv[1], "tick")) {
        tick(argv[2]);
    } else if (argc >= 3 && !strcmp(argv[1], "verify")) {
        verify(argv + 2);
    } else if (argc == 3 && !strcmp(argv[1], "locks")) {
        show_locks(argv[2]);
    } else {
        errx(2, "give work, tick, verify or locks");
    }
    return EXIT_SUCCESS;
}
