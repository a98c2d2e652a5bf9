#include "control/registry.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

#define POLL_INTERVAL (2 * MILLISECOND)
#define SUCCESSOR_TIMEOUT (2 * SECOND)

enum {
    LONGEST_ENTRY = 32768
};

struct entry_path {
    char text[sizeof(REGISTRY_FOLDER) + NAME_MAX + 1];
};

static struct entry_path entry_path(const char *name)
{
    struct entry_path path;
    snprintf(path.text, sizeof(path.text), REGISTRY_FOLDER "/%s", name);
    return path;
}

/* A reader's lock would keep the daemon from entering a stage. So each later stage is a bit of the
 * file's mode instead, which only the daemon can change. Returns 0 for the others. */
static mode_t stage_bit(enum daemon_stage stage)
{
    return stage == STAGE_AWAY ? S_IXUSR : stage == STAGE_REJOINED ? S_IXGRP : 0;
}

static mode_t mode_of(const struct registry_entry *entry)
{
    struct stat status;
    return fstat(entry->fd, &status) ? 0 : status.st_mode & ALLPERMS;
}

/* Each of the first stages has one byte of the file. */
static struct flock stage_lock(enum daemon_stage stage, short type)
{
    return (struct flock){.l_type = type, .l_start = stage, .l_len = 1};
}

static int set_lock(int fd, enum daemon_stage stage, short type)
{
    struct flock lock = stage_lock(stage, type);
    return fcntl(fd, F_OFD_SETLK, &lock);
}

/* Consumes `line`. Returns 0, or -1 with errno set. */
static int append_line(int fd, json_t *line)
{
    char *text = json_dumps(line, JSON_COMPACT);
    int result = text && dprintf(fd, "%s\n", text) > 0 ? 0 : -1;

    free(text);
    json_decref(line);
    return result;
}

/* Returns NULL unless that line is there and whole. */
static json_t *read_line(int fd, unsigned number)
{
    char text[LONGEST_ENTRY + 1];
    ssize_t length = pread(fd, text, LONGEST_ENTRY, 0);
    char *rest = text, *line = NULL;

    text[MAX(length, 0)] = '\0';
    for (unsigned i = 0; i <= number; i++)
        line = strsep(&rest, "\n");
    return rest ? json_loads(line, 0, NULL) : NULL;
}

int registry_publish(struct registry_entry *entry)
{
    struct entry_path path = entry_path(entry->name);

    if (!mkdir(REGISTRY_FOLDER, 0755))
        chmod(REGISTRY_FOLDER, 0755); /* whatever the umask */

    if (entry->fd >= 0) {
        unlink(path.text);
        close(entry->fd);
    }

    /* Private at first, so that no other user can take the locks. */
    int fd = entry->fd = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || set_lock(fd, STAGE_SERVING, F_WRLCK) || set_lock(fd, STAGE_HOLDING, F_WRLCK) ||
        fchmod(fd, 0644 | (entry->away ? stage_bit(STAGE_AWAY) : 0) |
                       (entry->rejoined ? stage_bit(STAGE_REJOINED) : 0)) ||
        append_line(fd, json_pack("{si sI sI sb ss ss sb}", "pid", entry->pid, "dev",
                                  (json_int_t)entry->dev, "created", (json_int_t)entry->created,
                                  "local", entry->local, "device", entry->device, "directory",
                                  entry->directory, "snapshot", entry->snapshot)))
        return fail(-errno, "cannot write %s: %m", path.text);
    return 0;
}

void registry_enter_stage(struct registry_entry *entry, enum daemon_stage stage)
{
    assert(stage_bit(stage));
    fchmod(entry->fd, mode_of(entry) | stage_bit(stage));
}

void registry_leave_stage(struct registry_entry *entry, enum daemon_stage stage)
{
    if (stage_bit(stage))
        fchmod(entry->fd, mode_of(entry) & ~stage_bit(stage));
    else
        set_lock(entry->fd, stage, F_UNLCK);
}

void registry_set_outcome(struct registry_entry *entry, int err, json_t *stats)
{
    if (append_line(entry->fd, json_pack("{si sO}", "error", -err, "stats", stats)))
        log_error("cannot write %s: %m", entry_path(entry->name).text);
}

void registry_remove(const char *name)
{
    unlink(entry_path(name).text);
}

static bool open_entry(struct registry_entry *entry, const char *name)
{
    if (name[0] == '.' || strlen(name) >= sizeof(entry->name))
        return false;
    *entry = (struct registry_entry){.fd = open(entry_path(name).text, O_RDONLY | O_CLOEXEC)};
    if (entry->fd < 0)
        return false;

    json_t *identity = read_line(entry->fd, 0);
    json_int_t dev, created;
    const char *device, *directory;
    int local;
    bool valid =
        !json_unpack(identity, "{si sI sI sb ss ss}", "pid", &entry->pid, "dev", &dev, "created",
                     &created, "local", &local, "device", &device, "directory", &directory);
    if (valid) {
        memcpy(entry->name, name, strlen(name));
        entry->dev = dev;
        entry->created = created;
        entry->local = local;
        entry->snapshot = json_is_true(json_object_get(identity, "snapshot"));
        entry->device = xstrdup(device);
        entry->directory = xstrdup(directory);
    } else {
        registry_close(entry);
    }
    json_decref(identity);
    return valid;
}

void registry_close(struct registry_entry *entry)
{
    if (entry->fd >= 0)
        close(entry->fd);
    free(entry->device);
    free(entry->directory);
    *entry = (struct registry_entry){.fd = -1};
}

void registry_scan(void (*visit)(struct registry_entry *entry, void *context), void *context)
{
    DIR *folder = opendir(REGISTRY_FOLDER);
    if (!folder)
        return;

    for (struct dirent *file; (file = readdir(folder));) {
        struct registry_entry entry;
        if (open_entry(&entry, file->d_name)) {
            visit(&entry, context);
            registry_close(&entry);
        }
    }
    closedir(folder);
}

static void keep_newest(struct registry_entry *candidate, void *context)
{
    struct registry_entry *best = context, loser = *best;
    bool matches = candidate->dev == best->dev &&
                   (best->dev || !strcmp(candidate->directory, best->directory));

    if (matches && candidate->created >= best->created) {
        *best = *candidate;
        *candidate = loser;
    }
}

/* A daemon that has died keeps its entry until its watchdog has a successor, or has given up. */
bool registry_find(dev_t dev, struct registry_entry *entry)
{
    for (uint64_t waited = 0;; waited += POLL_INTERVAL) {
        *entry = (struct registry_entry){.fd = -1, .dev = dev};
        registry_scan(keep_newest, entry);
        if (entry->fd < 0 || !registry_has_died(entry) || waited >= SUCCESSOR_TIMEOUT)
            return entry->fd >= 0;
        registry_close(entry);
        usleep(POLL_INTERVAL / MICROSECOND);
    }
}

bool registry_find_mounting(const char *directory, struct registry_entry *entry)
{
    *entry = (struct registry_entry){.fd = -1, .directory = text_escape(directory)};
    registry_scan(keep_newest, entry);
    if (entry->fd < 0)
        registry_close(entry);
    return entry->fd >= 0;
}

bool registry_in_stage(const struct registry_entry *entry, enum daemon_stage stage)
{
    struct flock lock = stage_lock(stage_bit(stage) ? STAGE_HOLDING : stage, F_RDLCK);

    if (stage_bit(stage) && !(mode_of(entry) & stage_bit(stage)))
        return false;
    return !fcntl(entry->fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

bool registry_await_stage_end(const struct registry_entry *entry, enum daemon_stage stage,
                              uint64_t timeout)
{
    struct flock lock = stage_lock(stage, F_RDLCK);

    if (timeout == NEVER && !stage_bit(stage) && !fcntl(entry->fd, F_OFD_SETLKW, &lock))
        return true;
    for (uint64_t waited = 0; registry_in_stage(entry, stage); waited += POLL_INTERVAL) {
        if (waited >= timeout)
            return false;
        usleep(POLL_INTERVAL / MICROSECOND);
    }
    return true;
}

int registry_outcome(const struct registry_entry *entry, json_t **stats)
{
    json_t *outcome = read_line(entry->fd, 1);
    json_t *error = json_object_get(outcome, "error");
    int err = json_is_integer(error) ? -(int)json_integer_value(error) : -ESRCH;

    *stats = json_incref(json_object_get(outcome, "stats"));
    json_decref(outcome);
    return err;
}

bool registry_has_died(const struct registry_entry *entry)
{
    json_t *stats = NULL;
    bool died =
        !registry_in_stage(entry, STAGE_HOLDING) && registry_outcome(entry, &stats) == -ESRCH;

    json_decref(stats);
    return died;
}

bool registry_is_on_this_node(const struct registry_entry *entry)
{
    char path[32];
    struct stat ours, theirs;

    snprintf(path, sizeof(path), "/proc/%d/ns/net", entry->pid);
    return !stat("/proc/self/ns/net", &ours) && !stat(path, &theirs) &&
           ours.st_ino == theirs.st_ino;
}
