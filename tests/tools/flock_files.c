/* flock_files -s|-x ROUNDS FILE...: opens, locks and closes each file in turn, as flock(1) would,
 * but without the cost of starting programs. Prints the microseconds that each took on average. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/expect.h"

static double microseconds(void)
{
    struct timespec now;

    MUST(clock_gettime(CLOCK_MONOTONIC, &now));
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    EXPECT(argc > 3);

    int operation = strcmp(argv[1], "-x") ? LOCK_SH : LOCK_EX;
    long calls = strtol(argv[2], NULL, 10) * (argc - 3);
    double began = microseconds();
    for (long i = 0; i < calls; i++) {
        int fd = MUST(open(argv[3 + i % (argc - 3)], O_RDONLY));
        MUST(flock(fd, operation));
        MUST(close(fd));
    }
    printf("%.1f\n", (microseconds() - began) / (double)calls);
    return 0;
}
