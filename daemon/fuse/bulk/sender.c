#include "daemon/fuse/bulk/sender.h"

#include <fcntl.h>
#include <libmount.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/fuse/callers/procfs.h"

#define INITIAL_USER_NAMESPACE 0xeffffffd /* its inode number in /proc */

int sender_open(pid_t thread, int descriptor)
{
    char name[16];

    snprintf(name, sizeof(name), "fd/%d", descriptor);
    int fd = open(proc_path(thread, name).text, O_PATH | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* ---- Credentials */

/* Landlock does not show in /proc, but an unprivileged thread has to set no_new_privs to use it. */
static bool read_credentials(const struct fuse_in_header *header, struct bulk_caller *caller)
{
    struct thread_status status;
    struct thread_groups groups;

    if (!thread_status_read((pid_t)header->pid, &status, &groups))
        return false;
    caller->uid = header->uid;
    caller->gid = header->gid;
    caller->groups = groups.ids;
    caller->group_count = groups.count;
    caller->umask = status.umask;
    caller->capabilities = status.capabilities;
    return status.uid == header->uid && status.gid == header->gid && !status.is_sandboxed &&
           status.capabilities != UINT64_MAX && status.umask <= ACCESSPERMS;
}

static bool is_in_initial_namespace(pid_t thread)
{
    struct stat namespace;

    return !stat(proc_path(thread, "ns/user").text, &namespace) &&
           namespace.st_ino == INITIAL_USER_NAMESPACE;
}

/* Without a security module there is no label: the file is missing, or reading it is invalid. */
static bool is_unconfined(pid_t thread)
{
    errno = 0;
    char *label = proc_read(thread, "attr/current");
    if (!label)
        return errno == ENOENT || errno == EINVAL;

    bool unconfined = !strcmp(label, "unconfined\n") || /* AppArmor */
                      !strcmp(label, "kernel") ||       /* SELinux without a policy */
                      has_prefix(label, "unconfined_u:unconfined_r:unconfined_t:");
    free(label);
    return unconfined;
}

/* prlimit would need CAP_SYS_RESOURCE. */
static bool read_limit(pid_t thread, struct bulk_caller *caller)
{
    static const char label[] = "\nMax file size";
    char *limits = proc_read(thread, "limits");
    const char *value = limits ? strstr(limits, label) : NULL;
    bool found = value;

    if (found) {
        value += strlen(label);
        value += strspn(value, " ");
        caller->largest_file =
            has_prefix(value, "unlimited") ? UINT64_MAX : strtoull(value, NULL, 10);
    }
    free(limits);
    return found;
}

/* ---- Mounts */

/* What a descriptor of the thread refers to. */
struct opened {
    int fd; /* which keeps the mount's id from being reused */
    int mount_id;
    uint64_t node_id;
};

/* Returns -EXDEV for another filesystem. Nothing here sends a request to any. */
static int open_descriptor(pid_t thread, int descriptor, dev_t dev, struct opened *opened)
{
    union {
        struct file_handle handle;
        struct {
            char head[sizeof(struct file_handle)];
            uint32_t high, low, generation;
        } fuse;
    } id = {.handle.handle_bytes = sizeof(id) - sizeof(id.handle)};
    struct statx status;

    opened->fd = sender_open(thread, descriptor);
    if (opened->fd < 0)
        return -EOPNOTSUPP;
    if (statx(opened->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) ||
        makedev(status.stx_dev_major, status.stx_dev_minor) != dev ||
        name_to_handle_at(opened->fd, "", &id.handle, &opened->mount_id, AT_EMPTY_PATH))
        return -EXDEV;
    opened->node_id = (uint64_t)id.fuse.high << 32 | id.fuse.low;
    return 0;
}

static void close_descriptor(const struct opened *opened)
{
    if (opened->fd >= 0)
        close(opened->fd);
}

/* The table leaves out what lies outside the thread's root or namespace. If it has a directory's
 * mount, it also has every mount below the directory. */
struct mounts {
    struct libmnt_table *table;
    struct libmnt_iter *iterator;
};

static struct mounts read_mounts(pid_t thread)
{
    return (struct mounts){mnt_new_table_from_file(proc_path(thread, "mountinfo").text),
                           mnt_new_iter(MNT_ITER_FORWARD)};
}

static void free_mounts(struct mounts mounts)
{
    mnt_free_iter(mounts.iterator);
    mnt_unref_table(mounts.table);
}

/* Returns the first mount for NULL, and NULL after the last. */
static struct libmnt_fs *next_mount(struct mounts mounts, struct libmnt_fs *mount)
{
    if (!mounts.table || !mounts.iterator)
        return NULL;
    if (!mount)
        mnt_reset_iter(mounts.iterator, MNT_ITER_FORWARD);
    return mnt_table_next_fs(mounts.table, mounts.iterator, &mount) ? NULL : mount;
}

static struct libmnt_fs *find_mount(struct mounts mounts, const struct opened *opened)
{
    struct libmnt_fs *mount = NULL;

    while ((mount = next_mount(mounts, mount)) && mnt_fs_get_id(mount) != opened->mount_id)
        continue;
    return mount;
}

static bool is_writable(struct libmnt_fs *mount)
{
    return mnt_fs_match_options(mount, "+rw") && !mnt_fs_match_options(mount, "+ro");
}

static bool allows_changes(struct libmnt_fs *mount)
{
    return is_writable(mount) && !mnt_fs_match_options(mount, "+sync") &&
           !mnt_fs_match_options(mount, "+dirsync");
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* A name cannot be removed while any mount of the filesystem has something mounted on it. */
static void note_mount_points(struct mounts mounts, dev_t dev, struct bulk_caller *caller)
{
    size_t count = 0, id_capacity = 0, capacity = 0;
    int *ids = NULL;

    for (struct libmnt_fs *mount = NULL; (mount = next_mount(mounts, mount));) {
        if (mnt_fs_get_devno(mount) != dev)
            continue;
        ids = xgrow(ids, count, &id_capacity, sizeof(*ids));
        ids[count++] = mnt_fs_get_id(mount);
    }
    if (!ids)
        return;
    qsort(ids, count, sizeof(*ids), compare_ids);
    for (struct libmnt_fs *mount = NULL; (mount = next_mount(mounts, mount));) {
        if (!bsearch(&(int){mnt_fs_get_parent_id(mount)}, ids, count, sizeof(*ids), compare_ids))
            continue;
        caller->mount_names =
            xgrow(caller->mount_names, caller->mount_count, &capacity, sizeof(char *));
        caller->mount_names[caller->mount_count++] = xstrdup(basename(mnt_fs_get_target(mount)));
    }
    if (caller->mount_count)
        qsort(caller->mount_names, caller->mount_count, sizeof(char *), compare_names);
    free(ids);
}

/* ---- A batch's sender */

static bool read_process(const struct fuse_in_header *header, struct bulk_caller *caller)
{
    pid_t thread = (pid_t)header->pid;

    return read_credentials(header, caller) && is_unconfined(thread) && read_limit(thread, caller);
}

int sender_identify(const struct fuse_in_header *header, dev_t dev, int directory, bool changes,
                    struct bulk_caller *caller)
{
    pid_t thread = (pid_t)header->pid;
    struct opened opened;
    bool usable = false;

    if (!is_in_initial_namespace(thread) || !read_process(header, caller))
        return -EOPNOTSUPP;
    if (!open_descriptor(thread, directory, dev, &opened) && opened.node_id == header->nodeid) {
        struct mounts mounts = read_mounts(thread);
        struct libmnt_fs *mount = find_mount(mounts, &opened);
        usable = mount && (!changes || allows_changes(mount));
        note_mount_points(mounts, dev, caller);
        free_mounts(mounts);
    }
    close_descriptor(&opened);
    return usable ? 0 : -EOPNOTSUPP;
}

void sender_free(struct bulk_caller *caller)
{
    for (size_t i = 0; i < caller->mount_count; i++)
        free(caller->mount_names[i]);
    free(caller->mount_names);
    free(caller->groups);
}

/* ---- A clone's sender */

/* Each line has an id in the namespace, the same id as the reader knows it, and a count. */
static bool read_id_map(pid_t thread, const char *name, struct id_ranges *known)
{
    char *text = proc_read(thread, name), *rest = text;
    size_t capacity = 0;

    while (rest && rest[strspn(rest, " \n")]) {
        (void)strtoul(rest, &rest, 10);
        known->ranges = xgrow(known->ranges, known->count, &capacity, sizeof(*known->ranges));
        known->ranges[known->count].first = strtoul(rest, &rest, 10);
        known->ranges[known->count++].count = strtoul(rest, &rest, 10);
    }
    free(text);
    return known->count;
}

static bool read_namespace(pid_t thread, struct clone_caller *caller)
{
    caller->in_namespace = !is_in_initial_namespace(thread);
    return !caller->in_namespace || (read_id_map(thread, "uid_map", &caller->users) &&
                                     read_id_map(thread, "gid_map", &caller->groups));
}

/* The root directory's path is "". */
static bool read_link(const char *link, char path[PATH_MAX])
{
    ssize_t length = readlink(link, path, PATH_MAX);

    if (length <= 0 || length == PATH_MAX)
        return false;
    path[length > 1 ? length : 0] = '\0';
    return true;
}

/* The rest of the path from its slash on, if it is that directory or lies in it; or else NULL. */
static const char *path_within(const char *path, const char *directory)
{
    const char *rest = has_prefix(path, directory) ? path + strlen(directory) : NULL;

    return rest && (!*rest || *rest == '/') ? rest : NULL;
}

/* The path as the thread's table of mounts would give it. Returns false if it is unknown. */
static bool read_path(pid_t thread, const struct opened *opened, char path[PATH_MAX])
{
    char link[32], whole[PATH_MAX], root[PATH_MAX];

    snprintf(link, sizeof(link), "/proc/self/fd/%d", opened->fd);
    if (!read_link(link, whole) || !read_link(proc_path(thread, "root").text, root))
        return false;

    const char *rest = path_within(whole, root);
    if (rest)
        memcpy(path, rest, strlen(rest) + 1);
    return rest;
}

static const char *target_of(struct libmnt_fs *mount)
{
    const char *target = mnt_fs_get_target(mount);

    return strcmp(target, "/") != 0 ? target : "";
}

/* Returns false if the paths disagree on where the source's mount is, as they do when a directory
 * above that mount has been renamed while they were read. */
static bool find_mount_point(struct mounts mounts, const struct opened *source, const char *path,
                             char **found)
{
    const char *base = target_of(find_mount(mounts, source));

    for (struct libmnt_fs *mount = NULL; !*found && (mount = next_mount(mounts, mount));) {
        if (mnt_fs_get_parent_id(mount) != source->mount_id)
            continue;
        if (!path_within(target_of(mount), base))
            return false;
        const char *rest = path_within(target_of(mount), path);
        if (rest && *rest)
            *found = xstrdup(rest + 1);
    }
    return path_within(path, base);
}

/* Paths count only if they have held still. Otherwise the clone goes by the names of mount points.
 */
static int check_mounts(pid_t thread, dev_t dev, const struct opened *source,
                        const struct opened *destination, struct cloner *cloner)
{
    char before[PATH_MAX], after[PATH_MAX];
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    bool has_path = read_path(thread, source, before);
    struct mounts mounts = read_mounts(thread);
    struct libmnt_fs *mount = find_mount(mounts, destination);
    int err = !mount || !find_mount(mounts, source) ? -EOPNOTSUPP : is_writable(mount) ? 0 : -EROFS;

    note_mount_points(mounts, dev, &cloner->caller.process);
    if (!err && has_path && read_path(thread, source, after) && !strcmp(before, after) &&
        find_mount_point(mounts, source, before, &cloner->mount_point))
        cloner->caller.mounts_checked = now;
    free_mounts(mounts);
    return err;
}

static int identify_for_tree(const struct fuse_in_header *header, dev_t dev, int descriptor,
                             const struct opened *destination, struct cloner *cloner)
{
    pid_t thread = (pid_t)header->pid;
    struct opened source;

    if (!read_process(header, &cloner->caller.process) || !read_namespace(thread, &cloner->caller))
        return -EOPNOTSUPP;

    int err = open_descriptor(thread, descriptor, dev, &source);
    if (!err)
        err = source.node_id == header->nodeid
                  ? check_mounts(thread, dev, &source, destination, cloner)
                  : -EBADF;
    close_descriptor(&source);
    return err;
}

int sender_identify_cloner(const struct fuse_in_header *header, dev_t dev, int source,
                           int destination, struct cloner *cloner)
{
    struct bulk_caller *process = &cloner->caller.process;
    struct opened opened = {0};
    int err = open_descriptor((pid_t)header->pid, destination, dev, &opened);

    cloner->destination = opened.node_id;
    process->uid = header->uid;
    if (!err && source >= 0)
        err = identify_for_tree(header, dev, source, &opened, cloner);
    else if (!err && !read_limit((pid_t)header->pid, process))
        err = -EOPNOTSUPP;
    close_descriptor(&opened);
    return err;
}

void sender_free_cloner(struct cloner *cloner)
{
    sender_free(&cloner->caller.process);
    free(cloner->caller.users.ranges);
    free(cloner->caller.groups.ranges);
    free(cloner->mount_point);
}
