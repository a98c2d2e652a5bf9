/* Usage: stamper make|check CELLS FILE...
 *        stamper write|direct|map CELLS FILE...
 *
 * The files hold the cells of tests/support/stamps.h in turn, a block for each and a hole after it.
 * `check` prints the instant that they show, or fails. The writers go on until SIGTERM, print
 * "ready" after their first stamp, and at the end their last stamp and their longest wait in
 * milliseconds. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/stamps.h"

enum {
    BLOCK = 4096,
    MOST_FILES = 64,
};

static volatile sig_atomic_t stopped;
static _Alignas(BLOCK) uint64_t block[BLOCK / sizeof(uint64_t)];
static int fds[MOST_FILES];
static char *maps[MOST_FILES];
static size_t cells, files;

static void stop(int signal)
{
    stopped = true;
}

static off_t offset_of(size_t cell)
{
    return (off_t)(cell / files * 2 * BLOCK);
}

static void put(size_t cell)
{
    if (maps[0])
        *(volatile uint64_t *)(maps[cell % files] + offset_of(cell)) = block[0];
    else if (pwrite(fds[cell % files], block, BLOCK, offset_of(cell)) != BLOCK)
        err(EXIT_FAILURE, "write");
}

static int64_t read_instant(void)
{
    uint64_t *stamps = xalloc(cells * sizeof(*stamps));

    for (size_t cell = 0; cell < cells; cell++)
        if (pread(fds[cell % files], &stamps[cell], sizeof(*stamps), offset_of(cell)) !=
            sizeof(*stamps))
            errx(EXIT_FAILURE, "cell %zu is missing", cell);

    int64_t instant = stamps_instant(stamps, cells);
    free(stamps);
    if (instant < 0)
        errx(EXIT_FAILURE, "the files never were like this");
    return instant;
}

static long milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void write_stamps(void)
{
    long longest = 0;

    signal(SIGTERM, stop);
    while (!stopped) {
        long began = milliseconds();
        put(stamp_cell(++block[0], cells));
        longest = MAX(longest, milliseconds() - began);
        if (block[0] == 1 && (puts("ready") < 0 || fflush(stdout)))
            err(EXIT_FAILURE, "print");
        if (maps[0] && block[0] % 16 == 0)
            usleep(1); /* stores would take a whole core */
    }
    printf("%llu %ld\n", (unsigned long long)block[0], longest);
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc - 3 > MOST_FILES)
        errx(2, "see the source for the usage");

    bool checks = !strcmp(argv[1], "check"), makes = !strcmp(argv[1], "make");
    int flags = checks ? O_RDONLY : O_RDWR | O_CREAT | (strcmp(argv[1], "direct") ? 0 : O_DIRECT);
    cells = strtoul(argv[2], NULL, 10);
    files = argc - 3;
    for (size_t i = 0; i < files; i++) {
        if ((fds[i] = open(argv[3 + i], flags, 0666)) < 0)
            err(EXIT_FAILURE, "%s", argv[3 + i]);
        if (!strcmp(argv[1], "map") &&
            (maps[i] = mmap(NULL, offset_of(cells), PROT_WRITE | PROT_READ, MAP_SHARED, fds[i],
                            0)) == MAP_FAILED)
            err(EXIT_FAILURE, "mmap");
    }
    if (checks)
        printf("%lld\n", (long long)read_instant());
    else if (makes)
        for (size_t cell = 0; cell < cells; cell++)
            put(cell);
    else
        write_stamps();
    return 0;
}
