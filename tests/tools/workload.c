/* workload KIND SECONDS PATH...: one process for each PATH repeats a piece of work, all at once.
 * Prints how many pieces each has done. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/expect.h"

#define WRITE_BYTES (64 * KIB)
#define FILE_BYTES (256 * MIB)

static const char *name_in(const char *directory, uint64_t piece)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%d.%" PRIu64, directory, getpid(), piece);
    return path;
}

static void create(const char *directory, uint64_t piece)
{
    put_text(AT_FDCWD, name_in(directory, piece), "a small file");
}

static void churn(const char *directory, uint64_t piece)
{
    const uint64_t alive = 100;

    create(directory, piece);
    if (piece >= alive)
        MUST(unlink(name_in(directory, piece - alive)));
}

/* Round and round the file. */
static void stream(const char *file, uint64_t piece)
{
    static const char data[WRITE_BYTES];
    static int fd;

    if (!piece)
        fd = MUST(open(file, O_WRONLY));
    EXPECT_EQUAL(pwrite(fd, data, sizeof(data), (off_t)(piece * WRITE_BYTES % FILE_BYTES)),
                 sizeof(data));
}

int main(int argc, char **argv)
{
    const char *kind = argc > 3 ? argv[1] : "";
    void (*work)(const char *, uint64_t) = !strcmp(kind, "create")   ? create
                                           : !strcmp(kind, "churn")  ? churn
                                           : !strcmp(kind, "stream") ? stream
                                                                     : NULL;
    uint64_t seconds;

    if (!work || !parse_number(argv[2], 1, 3600, &seconds)) {
        fprintf(stderr, "usage: workload create|churn|stream SECONDS PATH...\n");
        return 2;
    }

    atomic_bool *stop = shared_memory(sizeof(*stop));
    uint64_t *pieces = shared_memory(argc * sizeof(*pieces));
    for (int i = 3; i < argc; i++) {
        IN_CHILD {
            for (; !*stop; pieces[i]++)
                work(argv[i], pieces[i]);
        }
    }
    sleep(seconds);
    *stop = true;
    await_children();
    for (int i = 3; i < argc; i++)
        printf("%" PRIu64 "%c", pieces[i], i + 1 < argc ? ' ' : '\n');
    return 0;
}
