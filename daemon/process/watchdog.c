#include "daemon/process/watchdog.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/registry.h"
#include "daemon/process/logging.h"
#include "daemon/process/successor.h"
#include "daemon/saved/records.h"

#define DEATH_SIGNAL SIGUSR1
#define TICK (200 * MILLISECOND)

/* A drop waits for the pages that unanswered requests have locked, and only an abort frees those.
 * This long after the end of its lease, the other nodes are evicting a frozen daemon anyway. Nobody
 * evicts the daemon of a local volume, so only the option watchdog= limits how long that is stuck.
 */
#define DROP_TIMEOUT (6 * SECOND)

#define DEATH_TIMEOUT (5 * SECOND)
#define SUCCESSOR_TIMEOUT (20 * SECOND)

enum {
    KERNEL_MINOR_BITS = 20 /* a connection is named by its device number in the kernel's form */
};

/* The control filesystem need not be mounted anywhere. The open file stays tied to this
 * connection even when its number is reused. */
static int open_abort_file(dev_t dev)
{
    char path[32];
    int context = fsopen("fusectl", FSOPEN_CLOEXEC);

    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    snprintf(path, sizeof(path), "%u/abort", major(dev) << KERNEL_MINOR_BITS | minor(dev));
    return openat(fsmount(context, FSMOUNT_CLOEXEC, 0), path, O_WRONLY | O_CLOEXEC);
}

struct descriptors {
    int fuse, state;
};

/* What the daemon sends once it has mounted, for the sake of the descriptors. */
struct arming {
    struct msghdr header;
    struct iovec part;
    char byte;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct descriptors))];
};

static struct cmsghdr *arming_init(struct arming *arming)
{
    *arming = (struct arming){
        .header = {.msg_iov = &arming->part,
                   .msg_iovlen = 1,
                   .msg_control = arming->control,
                   .msg_controllen = sizeof(arming->control)},
        .part = {&arming->byte, 1},
    };
    return CMSG_FIRSTHDR(&arming->header);
}

/* Returns why the daemon has to be killed, or NULL once it has died. DEATH_SIGNAL comes when its
 * main thread ends, whereas the socket would stay open for as long as any thread is stuck. */
static const char *await_trouble(struct stall_detector *detector, struct page_dropper *dropper,
                                 bool local)
{
    sigset_t signals;
    siginfo_t sender = {0};

    sigemptyset(&signals);
    sigaddset(&signals, DEATH_SIGNAL);
    while (sender.si_pid != detector->daemon && getppid() == detector->daemon) {
        if (stall_detected(detector))
            return xformat("stuck for %" PRIu64 " s", detector->limit / SECOND);
        if (dropper_check(dropper) >= DROP_TIMEOUT && detector->limit && !local)
            return "frozen past its lease with file pages in use";
        sigtimedwait(&signals, &sender, &(struct timespec){.tv_nsec = TICK});
    }
    return NULL;
}

/* A daemon whose main thread is stuck in the kernel cannot have a successor. */
static bool await_death(pid_t daemon)
{
    sigset_t signals;
    siginfo_t sender = {0};

    sigemptyset(&signals);
    sigaddset(&signals, DEATH_SIGNAL);
    for (uint64_t waited = 0; sender.si_pid != daemon && getppid() == daemon; waited += TICK) {
        if (waited >= DEATH_TIMEOUT)
            return false;
        sigtimedwait(&signals, &sender, &(struct timespec){.tv_nsec = TICK});
    }
    return true;
}

/* The successor is this very program, whatever has been installed since. */
static int start_successor(struct successor *successor, char *const *arguments,
                           struct descriptors fds)
{
    TRY(successor_start(successor, "/proc/self/exe", arguments, fds.fuse, fds.state));

    int err = successor_await(successor, SUCCESSOR_TIMEOUT);
    if (err == -EAGAIN) {
        snprintf(successor->cause, sizeof(successor->cause), "it does not answer");
        successor_dismiss(successor);
    }
    return err ? err : successor_hand_over(successor);
}

/* Logging comes last, since the log may be what the daemon was stuck on. */
static void report(const char *trouble, const char *obstacle, pid_t daemon, const char *log)
{
    if ((!trouble && !*obstacle) || logging_start(log))
        return;
    logging_detach();
    if (trouble)
        log_error("the daemon (process %d) was %s, so its watchdog has ended it", daemon, trouble);
    if (*obstacle)
        log_error("the mount has ended, since no daemon could take the place of process %d: %s",
                  daemon, obstacle);
}

static bool read_mount(int state_fd, struct saved_mount *mount)
{
    return pread(state_fd, mount, sizeof(*mount), offsetof(struct saved_header, mount)) ==
           sizeof(*mount);
}

static _Noreturn void watch(struct stall_detector *detector, const struct open_table *table,
                            int socket, const char *entry_name, char *const *arguments,
                            const char *log)
{
    sigset_t signals;
    struct arming arming;
    struct cmsghdr *rights = arming_init(&arming);
    struct descriptors fds;
    struct saved_mount mount;
    struct successor successor = {0};

    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    prctl(PR_SET_NAME, "shoald-watchdog");
    prctl(PR_SET_PDEATHSIG, DEATH_SIGNAL);
    dup2(socket, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);

    bool armed = recvmsg(STDIN_FILENO, &arming.header, 0) == 1;
    memcpy(&fds, CMSG_DATA(rights), sizeof(fds));
    if (!armed || chdir("/") || !read_mount(fds.state, &mount)) {
        registry_remove(entry_name);
        _exit(EXIT_SUCCESS);
    }

    struct page_dropper dropper = {.table = table, .fuse_fd = fds.fuse};
    int abort_file = open_abort_file(mount.dev);
    const char *trouble = await_trouble(detector, &dropper, mount.local);
    if (trouble)
        kill(detector->daemon, SIGKILL);
    read_mount(fds.state, &mount);

    bool replaced = mount.passed_on;
    if (!replaced && mount.replaceable && dropper.fuse_fd >= 0 &&
        (!trouble || await_death(detector->daemon)))
        replaced = !start_successor(&successor, arguments, fds);
    registry_remove(entry_name);
    if (replaced) {
        report(trouble, "", detector->daemon, log);
        _exit(EXIT_SUCCESS);
    }
    dropper_start(&dropper);
    dropper_wait(&dropper, TICK);
    bool aborted = write(abort_file, "1", 1) == 1;
    report(trouble, successor.cause, detector->daemon, log);
    dropper_wait(&dropper, aborted ? NEVER : 0);
    _exit(aborted ? EXIT_SUCCESS : EXIT_FAILURE);
}

int watchdog_start(struct watchdog *watchdog, const char *entry_name, char *const *arguments,
                   const struct mount_options *options)
{
    struct stall_detector detector = {.daemon = getpid(), .limit = options->watchdog * SECOND};
    int ends[2];

    detector.progress = watchdog->progress =
        mmap(NULL, sizeof(*watchdog->progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
             -1, 0);
    watchdog->open_table = open_table_create();
    if (watchdog->progress == MAP_FAILED || !watchdog->open_table ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) || (watchdog->pid = fork()) < 0)
        return fail(-errno, "cannot start the watchdog: %m");
    if (!watchdog->pid)
        watch(&detector, watchdog->open_table, ends[0], entry_name, arguments, options->log);
    close(ends[0]);
    watchdog->socket = ends[1];
    return 0;
}

void watchdog_arm(struct watchdog *watchdog, int fuse_fd, int state_fd)
{
    struct descriptors fds = {fuse_fd, state_fd};
    struct arming arming;
    struct cmsghdr *rights = arming_init(&arming);

    rights->cmsg_len = CMSG_LEN(sizeof(fds));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &fds, sizeof(fds));
    watchdog->progress->fuse_fd = fuse_fd;
    if (sendmsg(watchdog->socket, &arming.header, 0) != 1)
        log_warning("the watchdog has gone: %m");
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (watchdog->pid <= 0)
        return;
    kill(watchdog->pid, SIGKILL);
    waitpid(watchdog->pid, NULL, 0);
    close(watchdog->socket);
}
