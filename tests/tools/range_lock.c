/* range_lock FILE: tries for an fcntl lock on the whole file, and prints "locked" or the error. It
 * keeps the lock until its input ends, and then writes to the file, which fails if NFS has lost the
 * lock. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/expect.h"

int main(int argc, char **argv)
{
    EXPECT(argc == 2);

    int fd = MUST(open(argv[1], O_RDWR));
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK})) {
        puts(strerrorname_np(errno));
        return 0;
    }
    puts("locked");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    MUST(write(fd, "x", 1));
    MUST(fsync(fd));
    return 0;
}
