/* Direct writes to a file of at least 16 MiB.
 *
 *   direct_io threads FILE        makes ./ready, awaits ./go, and then writes from 12 threads
 *   direct_io writer FILE HALF    writes the first (0) or second (1) 8 MiB until there is a ./stop
 *   direct_io readers FILE FILE   one file on two nodes: no kind of read may find old bytes
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/expect.h"

enum {
    BLOCK = 4096,
    HALF_BLOCKS = 2048,
    THREADS = 12,
    TURNS = 120,
};

static alignas(BLOCK) char block[BLOCK];
static int shared_fd;

static void write_block(int fd, off_t index)
{
    EXPECT(MUST(pwrite(fd, block, BLOCK, index * BLOCK)) == BLOCK);
}

static void *write_once(void *index)
{
    write_block(shared_fd, *(const off_t *)index);
    return NULL;
}

static void write_from_threads(const char *path)
{
    pthread_t threads[THREADS];
    off_t indices[THREADS];

    shared_fd = MUST(open(path, O_WRONLY | O_DIRECT));
    write_block(shared_fd, 0);
    MUST(fsync(shared_fd));
    MUST(close(MUST(creat("ready", 0600))));
    while (access("go", F_OK))
        usleep(10000);
    for (int i = 0; i < THREADS; i++) {
        indices[i] = 16 * (off_t)i;
        EXPECT(!pthread_create(&threads[i], NULL, write_once, &indices[i]));
    }
    for (int i = 0; i < THREADS; i++)
        EXPECT(!pthread_join(threads[i], NULL));
}

static void keep_writing(const char *path, int half)
{
    int fd = MUST(open(path, O_RDWR | O_DIRECT));

    for (unsigned i = 0; access("stop", F_OK); i++) {
        memset(block, (int)i, BLOCK);
        write_block(fd, half * HALF_BLOCKS + i * 769 % HALF_BLOCKS);
        usleep(500);
    }
    MUST(close(fd));
}

static void expect_block(int fd)
{
    static alignas(BLOCK) char found[BLOCK];

    EXPECT(MUST(pread(fd, found, BLOCK, 0)) == BLOCK && !memcmp(found, block, BLOCK));
}

/* Reads into the page cache come only now and then, since each takes the lock from the writers. */
static void check_readers(char **paths)
{
    int buffered[2], direct[2];
    const char *mappings[2];

    for (int i = 0; i < 2; i++) {
        buffered[i] = MUST(open(paths[i], O_RDONLY));
        mappings[i] = mmap(NULL, BLOCK, PROT_READ, MAP_SHARED, buffered[i], 0);
        EXPECT(mappings[i] != MAP_FAILED);
        direct[i] = MUST(open(paths[i], O_RDWR | O_DIRECT));
    }
    for (int turn = 1; turn <= TURNS; turn++) {
        memset(block, turn, BLOCK);
        write_block(direct[turn / 7 % 2], 0);
        for (int i = 0; i < 2; i++) {
            int late = MUST(open(paths[i], O_RDONLY));
            expect_block(direct[i]);
            expect_block(late);
            MUST(close(late));
            EXPECT(turn % 3 || !memcmp(mappings[i], block, BLOCK));
            if (turn % 5 == 0)
                expect_block(buffered[i]);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc == 3 && !strcmp(argv[1], "threads"))
        write_from_threads(argv[2]);
    else if (argc == 4 && !strcmp(argv[1], "writer"))
        keep_writing(argv[2], !strcmp(argv[3], "1"));
    else if (argc == 4 && !strcmp(argv[1], "readers"))
        check_readers(argv + 2);
    else
        return 2;
    return 0;
}
