#include "daemon/fuse/callers/procfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

enum {
    UID_FIELDS = 4, /* real, effective, saved and filesystem */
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

/* Returns the line of /proc/THREAD/status that starts with `field`, to be freed; or NULL. */
static char *status_line(pid_t thread, const char *field)
{
    FILE *status = fopen(proc_path(thread, "status").text, "re");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;

    if (!status)
        return NULL;
    while (!found && getline(&line, &capacity, status) > 0)
        found = has_prefix(line, field);
    fclose(status);
    if (found)
        return line;
    free(line);
    return NULL;
}

static bool read_status(pid_t thread, const char *field, int base, uint64_t *numbers, size_t count)
{
    char *line = status_line(thread, field);
    if (!line)
        return false;

    parse_numbers(line + strlen(field), base, numbers, count);
    free(line);
    return true;
}

bool thread_in_group(pid_t thread, gid_t group)
{
    char *line = status_line(thread, "Groups:"), *rest = line;
    bool found = false;
    uint64_t number;

    for (const char *word; !found && (word = strsep(&rest, " \t\n"));)
        found = parse_number(word, 0, UINT32_MAX, &number) && number == group;
    free(line);
    return found;
}

bool thread_status(pid_t thread, const char *field, uint64_t *bits)
{
    return read_status(thread, field, 16, bits, 1);
}

bool thread_acts_as(pid_t thread, uid_t user)
{
    uint64_t ids[UID_FIELDS];

    return read_status(thread, "Uid:", 10, ids, UID_FIELDS) && ids[UID_FIELDS - 1] == user;
}

static bool has_effective(pid_t thread, unsigned capability)
{
    uint64_t capabilities;

    return thread_status(thread, "CapEff:", &capabilities) && capabilities >> capability & 1;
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

int thread_syscall_argument(pid_t thread, unsigned index, uint64_t *argument)
{
    FILE *file = fopen(proc_path(thread, "syscall").text, "re");
    uint64_t numbers[7]; /* the call's, and its arguments */
    char line[256];

    if (!file)
        return -ESRCH;
    bool found = fgets(line, sizeof(line), file);
    fclose(file);
    if (!found || *line == '-')
        return -ESRCH;
    if (has_prefix(line, "running"))
        return -EAGAIN;
    parse_numbers(line, 0, numbers, ARRAY_SIZE(numbers));
    *argument = numbers[1 + index];
    return 0;
}
