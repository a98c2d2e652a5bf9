#include "bench/interrupt.h"

#include <signal.h>
#include <unistd.h>

#include "base/util.h"

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    static const char message[] = "\nshoal-bench: stopping after this step\n";
    int saved = errno;
    interrupted = true;
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    errno = saved;
}

void interrupt_catch(void)
{
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN); /* a shell that has gone is an error like any other */
}

int interrupt_check(void)
{
    return interrupted ? -EINTR : 0;
}
