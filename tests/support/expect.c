#include "tests/support/expect.h"

#include <endian.h>
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

void expect_failed(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: expected %s (errno: %m)\n", basename(file), line, what);
    _exit(EXIT_FAILURE);
}

void expect_equal(int64_t actual, int64_t expected, const char *file, int line, const char *what)
{
    if (actual == expected)
        return;
    fprintf(stderr, "%s:%d: %s is %" PRId64 ", not %" PRId64 "\n", basename(file), line, what,
            actual, expected);
    _exit(EXIT_FAILURE);
}

int64_t expect_success(int64_t result, const char *file, int line, const char *what)
{
    if (result < 0)
        expect_failed(file, line, what);
    return result;
}

bool start_child(void)
{
    fflush(stdout);
    if (MUST(fork()))
        return false;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return true;
}

void end_child(void)
{
    fflush(stdout);
    _exit(EXIT_SUCCESS);
}

void await_children(void)
{
    for (int status; wait(&status) > 0;)
        EXPECT_EQUAL(status, 0);
}

int run_scenarios(const struct scenario *scenarios, size_t count, void (*enter)(const char *name))
{
    const char *only = getenv("SCENARIO");
    unsigned ran = 0, failed = 0;

    umask(022);
    for (size_t i = 0; i < count; i++) {
        if (only && strcmp(only, scenarios[i].name) != 0)
            continue;
        IN_CHILD {
            enter(scenarios[i].name);
            scenarios[i].run();
            await_children();
        }

        int status;
        MUST(wait(&status));
        printf("%s: %s\n", scenarios[i].name, status ? "FAILED" : "ok");
        ran++;
        failed += status != 0;
    }
    return ran && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}

void enter_new_directory(const char *name)
{
    MUST(mkdir(name, 0755));
    MUST(chdir(name));
}

void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    EXPECT(memory != MAP_FAILED);
    return memory;
}

void become(uid_t uid, gid_t gid)
{
    MUST(setgroups(0, NULL));
    MUST(setgid(gid));
    MUST(setuid(uid));
}

void put_text(int dir, const char *name, const char *text)
{
    int fd = MUST(openat(dir, name, O_WRONLY | O_CREAT | O_TRUNC, 0666));

    EXPECT_EQUAL(write(fd, text, strlen(text)), strlen(text));
    MUST(close(fd));
}

bool reads_as(int fd, off_t offset, const char *text)
{
    char found[4096];
    size_t length = MUST(pread(fd, found, sizeof(found), offset));

    return length == strlen(text) && !memcmp(found, text, length);
}

bool has_text(int dir, const char *name, const char *text)
{
    int fd = MUST(openat(dir, name, O_RDONLY));
    bool equal = reads_as(fd, 0, text);

    MUST(close(fd));
    return equal;
}

struct stat status_of(int dir, const char *name)
{
    struct stat status;

    MUST(fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
    return status;
}

void set_acl(int fd, const char *attribute, uid_t user, int permissions)
{
    uint16_t granted = htole16(permissions);
    const struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[5];
    } acl = {
        {htole32(POSIX_ACL_XATTR_VERSION)},
        {
            {htole16(ACL_USER_OBJ), granted, UINT32_MAX},
            {htole16(ACL_USER), granted, htole32(user)},
            {htole16(ACL_GROUP_OBJ), 0, UINT32_MAX},
            {htole16(ACL_MASK), granted, UINT32_MAX},
            {htole16(ACL_OTHER), 0, UINT32_MAX},
        },
    };

    MUST(fsetxattr(fd, attribute, &acl, sizeof(acl), 0));
}

int lock_range(int fd, int command, short type, off_t start, off_t length)
{
    struct flock range = {.l_type = type, .l_start = start, .l_len = length};
    return fcntl(fd, command, &range) ? errno : 0;
}

static void ignore(int signal)
{
}

void interrupt_after(unsigned milliseconds)
{
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
    MUST(
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = milliseconds * 1000}, NULL));
}
