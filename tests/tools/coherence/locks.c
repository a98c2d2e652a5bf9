/* Scenarios about flock and fcntl locks. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/tools/coherence/coherence.h"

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

static void *close_soon(void *fd)
{
    usleep(200000);
    MUST(close(((int *)fd)[0]));
    MUST(close(((int *)fd)[1]));
    return NULL;
}

/* The wait ends in EBADF, and the kernel does not tell the daemon to undo it. */
static void closing_during_a_wait(void)
{
    int holder = open_at(a, "file", O_RDWR | O_CREAT), waiter = open_at(b, "file", O_RDWR);
    int other = open_at(a, "file", O_RDWR), doomed[] = {waiter, holder};
    pthread_t closer;

    EXPECT_EQUAL(lock_range(holder, F_OFD_SETLK, F_WRLCK, 0, 0), 0);
    EXPECT(!pthread_create(&closer, NULL, close_soon, doomed));
    EXPECT_EQUAL(lock_range(waiter, F_SETLKW, F_WRLCK, 0, 0), EBADF);
    EXPECT(!pthread_join(closer, NULL));
    EXPECT_EQUAL(lock_range(other, F_OFD_SETLK, F_WRLCK, 0, 0), 0);
}

/* Reading ahead holds up the first descriptor's RELEASE, and the second may get its address. */
static void lock_outlasts_an_earlier_close(void)
{
    static char data[2 * MIB];
    int rival = open_at(a, "file", O_RDWR | O_CREAT);

    for (int round = 0; round < FRESH_ROUNDS; round++) {
        EXPECT_EQUAL(pwrite(rival, data, sizeof(data), 0), sizeof(data));
        int fd = open_at(b, "file", O_RDONLY);
        MUST(flock(fd, LOCK_EX));
        EXPECT(!posix_fadvise(fd, 0, 0, POSIX_FADV_WILLNEED));
        MUST(close(fd));
        fd = open_at(b, "file", O_RDONLY);
        MUST(flock(fd, LOCK_EX));
        EXPECT_EQUAL(pread(fd, data, sizeof(data), 0), sizeof(data));
        EXPECT_ERRNO(flock(rival, LOCK_EX | LOCK_NB), EWOULDBLOCK);
        MUST(close(fd));
    }
}

const struct scenario locks_scenarios[] = {
    SCENARIO(counter_under_flock),
    SCENARIO(counter_under_fcntl),
    SCENARIO(waiting_for_a_lock),
    SCENARIO(lock_goes_with_a_close),
    SCENARIO(lock_goes_with_its_process),
    SCENARIO(closing_during_a_wait),
    SCENARIO(lock_outlasts_an_earlier_close),
    {0},
};
