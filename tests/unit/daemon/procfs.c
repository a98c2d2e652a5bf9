/* What /proc says of a thread, whatever that thread does to mislead. */
#include "daemon/fuse/callers/procfs.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/unit.h"

/* Its requests may outlive it, and a thread that calls exec takes its number over. */
static void a_thread_that_has_exited_is_not_nfsd(void)
{
    struct thread_status status;
    siginfo_t info;
    pid_t child = fork();

    CHECK(child >= 0);
    if (!child) {
        for (int number = 1; number < NSIG; number++)
            (void)signal(number, SIG_IGN);
        _exit(prctl(PR_SET_NAME, "nfsd"));
    }
    CHECK(!waitid(P_PID, child, &info, WEXITED | WNOWAIT) && !info.si_status);
    CHECK(thread_status_read(child, &status, NULL));
    CHECK(status.is_exiting && !status.is_nfsd);
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

UNIT_MAIN(TEST(a_thread_that_has_exited_is_not_nfsd))
