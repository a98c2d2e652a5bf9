/* Scenarios about flock and fcntl locks. */
#include <fcntl.h>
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

const struct scenario locks_scenarios[] = {
    SCENARIO(counter_under_flock),        SCENARIO(counter_under_fcntl),
    SCENARIO(waiting_for_a_lock),         SCENARIO(lock_goes_with_a_close),
    SCENARIO(lock_goes_with_its_process), {0},
};
