/* mapped_store FILE TEXT: stores the text to a shared mapping of the file, and says so. After
 * SIGUSR1 it syncs the file, and fails if that does. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    sigset_t signals;
    int fd = argc == 3 ? open(argv[1], O_RDWR) : -1, signal;
    char *bytes = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (bytes == MAP_FAILED) {
        perror("mapped_store");
        return 2;
    }
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    memcpy(bytes, argv[2], strlen(argv[2]));
    puts("stored");
    fflush(stdout);
    sigwait(&signals, &signal);
    if (!fsync(fd))
        return 0;
    perror("mapped_store: fsync");
    return 1;
}
