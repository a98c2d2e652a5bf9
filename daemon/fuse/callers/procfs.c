#include "daemon/fuse/callers/procfs.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

enum {
    FILESYSTEM_ID = 3, /* after the real, effective and saved ones */
};

struct proc_path proc_path(pid_t thread, const char *name)
{
    struct proc_path path;

    snprintf(path.text, sizeof(path.text), "/proc/%d/%s", thread, name);
    return path;
}

static void parse_numbers(char *text, int base, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        numbers[i] = strtoull(text, &text, base);
}

char *proc_read(pid_t thread, const char *name)
{
    FILE *file = fopen(proc_path(thread, name).text, "re");
    char *text = NULL;
    size_t capacity = 0;

    if (!file)
        return NULL;
    if (getdelim(&text, &capacity, '\0', file) < 0 || ferror(file)) {
        free(text);
        text = NULL;
    }
    fclose(file);
    return text;
}

/* ---- The status file */

/* A field's name starts with the newline, which the kernel escapes within the thread's own name. */
static char *field_text(const char *status, const char *name)
{
    char *start = strstr(status, name);

    return start ? start + strlen(name) : NULL;
}

static uint64_t field(const char *status, const char *name, unsigned index, int base)
{
    char *text = field_text(status, name);
    uint64_t numbers[FILESYSTEM_ID + 1];

    if (!text)
        return UINT64_MAX;
    parse_numbers(text, base, numbers, index + 1);
    return numbers[index];
}

static struct thread_groups parse_groups(const char *status)
{
    char *rest = field_text(status, "\nGroups:");
    struct thread_groups groups = {0};
    size_t capacity = 0;

    while (rest && isdigit(rest[strspn(rest, " \t")])) {
        groups.ids = xgrow(groups.ids, groups.count, &capacity, sizeof(gid_t));
        groups.ids[groups.count++] = strtoul(rest, &rest, 10);
    }
    return groups;
}

bool thread_status_read(pid_t thread, struct thread_status *status, struct thread_groups *groups)
{
    char *text = proc_read(thread, "status");
    if (!text)
        return false;

    /* A program can take any name, and loses its memory at exit, but cannot ignore SIGSTOP. */
    bool has_memory = field_text(text, "\nVmSize:");
    bool is_kernels = !has_memory && field(text, "\nSigIgn:", 0, 16) >> (SIGSTOP - 1) & 1;
    *status = (struct thread_status){
        .uid = field(text, "\nUid:", FILESYSTEM_ID, 10),
        .gid = field(text, "\nGid:", FILESYSTEM_ID, 10),
        .umask = field(text, "\nUmask:", 0, 8),
        .capabilities = field(text, "\nCapEff:", 0, 16),
        .pending_signals = field(text, "\nSigPnd:", 0, 16),
        .is_sandboxed = field(text, "\nNoNewPrivs:", 0, 10) || field(text, "\nSeccomp:", 0, 10),
        .is_exiting = !has_memory && !is_kernels,
        .is_nfsd = is_kernels && has_prefix(text, "Name:\tnfsd\n"),
    };
    if (groups)
        *groups = parse_groups(text);
    free(text);
    return true;
}

bool thread_in_group(pid_t thread, gid_t group)
{
    struct thread_status status;
    struct thread_groups groups = {0};
    bool found = false;

    thread_status_read(thread, &status, &groups);
    for (size_t i = 0; i < groups.count; i++)
        found |= groups.ids[i] == group;
    free(groups.ids);
    return found;
}

bool thread_acts_as(pid_t thread, uid_t user)
{
    struct thread_status status;

    return thread_status_read(thread, &status, NULL) && status.uid == user;
}

/* ---- Capabilities */

static bool has_effective(pid_t thread, unsigned capability)
{
    struct thread_status status;

    return thread_status_read(thread, &status, NULL) && status.capabilities != UINT64_MAX &&
           status.capabilities >> capability & 1;
}

/* A kernel that is built without user namespaces has no such links. */
static bool is_in_our_namespace(pid_t thread)
{
    struct stat ours, theirs;

    if (stat("/proc/self/ns/user", &ours))
        return errno == ENOENT;
    return !stat(proc_path(thread, "ns/user").text, &theirs) && theirs.st_ino == ours.st_ino;
}

/* A line of another namespace's map has its first id, the same id as we know it, and a count. */
static bool is_mapped(pid_t thread, const char *name, uint32_t id)
{
    FILE *map = fopen(proc_path(thread, name).text, "re");
    bool found = false;

    if (!map)
        return false;
    for (char line[64]; !found && fgets(line, sizeof(line), map);) {
        uint64_t range[3];
        parse_numbers(line, 10, range, ARRAY_SIZE(range));
        found = id >= range[1] && id - range[1] < range[2];
    }
    fclose(map);
    return found;
}

bool thread_is_capable(pid_t thread, unsigned capability)
{
    return has_effective(thread, capability) && is_in_our_namespace(thread);
}

bool thread_is_capable_over(pid_t thread, unsigned capability, uid_t owner, gid_t group)
{
    return has_effective(thread, capability) &&
           (is_in_our_namespace(thread) ||
            (is_mapped(thread, "uid_map", owner) &&
             (group == ANY_GROUP || is_mapped(thread, "gid_map", group))));
}

/* ---- The system call */

int thread_syscall_read(pid_t thread, struct thread_syscall *call)
{
    char *text = proc_read(thread, "syscall");
    int err = !text || *text == '-' ? -ESRCH : has_prefix(text, "running") ? -EAGAIN : 0;

    if (!err) {
        char *rest;
        call->number = strtoull(text, &rest, 10);
        parse_numbers(rest, 0, call->arguments, ARRAY_SIZE(call->arguments));
    }
    free(text);
    return err;
}
