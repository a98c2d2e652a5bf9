#include "daemon/fuse/bulk/sender.h"

#include <fcntl.h>
#include <libmount.h>
#include <stdio.h>
#include <stdlib.h>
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

/* Returns the id of the descriptor's mount, or -1 unless its inode has that FUSE node id. */
static int mount_id_of(int fd, uint64_t node_id)
{
    union {
        struct file_handle handle;
        struct {
            char head[sizeof(struct file_handle)];
            uint32_t high, low, generation;
        } fuse;
    } id = {.handle.handle_bytes = sizeof(id) - sizeof(id.handle)};
    int mount_id;

    if (name_to_handle_at(fd, "", &id.handle, &mount_id, AT_EMPTY_PATH))
        return -1;
    return ((uint64_t)id.fuse.high << 32 | id.fuse.low) == node_id ? mount_id : -1;
}

static bool allows_changes(struct libmnt_fs *mount)
{
    return mnt_fs_match_options(mount, "+rw") && !mnt_fs_match_options(mount, "+ro") &&
           !mnt_fs_match_options(mount, "+sync") && !mnt_fs_match_options(mount, "+dirsync");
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
static void note_mount_points(struct libmnt_table *table, struct libmnt_iter *iterator, int *ids,
                              size_t count, struct bulk_caller *caller)
{
    size_t capacity = 0;

    qsort(ids, count, sizeof(*ids), compare_ids);
    mnt_reset_iter(iterator, MNT_ITER_FORWARD);
    for (struct libmnt_fs *mount; !mnt_table_next_fs(table, iterator, &mount);) {
        if (!bsearch(&(int){mnt_fs_get_parent_id(mount)}, ids, count, sizeof(*ids), compare_ids))
            continue;
        caller->mount_names =
            xgrow(caller->mount_names, caller->mount_count, &capacity, sizeof(char *));
        caller->mount_names[caller->mount_count++] = xstrdup(basename(mnt_fs_get_target(mount)));
    }
    if (caller->mount_count)
        qsort(caller->mount_names, caller->mount_count, sizeof(char *), compare_names);
}

/* The table leaves out what lies outside the thread's root or namespace. If it has the directory's
 * mount, it also has every mount below the directory. */
static bool read_mounts(pid_t thread, dev_t dev, int mount_id, bool changes,
                        struct bulk_caller *caller)
{
    struct libmnt_table *table = mnt_new_table_from_file(proc_path(thread, "mountinfo").text);
    struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
    size_t count = 0, capacity = 0;
    bool usable = false;
    int *ids = NULL;

    for (struct libmnt_fs *mount;
         table && iterator && !mnt_table_next_fs(table, iterator, &mount);) {
        if (mnt_fs_get_devno(mount) != dev)
            continue;
        ids = xgrow(ids, count, &capacity, sizeof(*ids));
        ids[count++] = mnt_fs_get_id(mount);
        usable |= mnt_fs_get_id(mount) == mount_id && (!changes || allows_changes(mount));
    }
    if (usable)
        note_mount_points(table, iterator, ids, count, caller);
    free(ids);
    mnt_free_iter(iterator);
    mnt_unref_table(table);
    return usable;
}

int sender_identify(const struct fuse_in_header *header, dev_t dev, int directory, bool changes,
                    struct bulk_caller *caller)
{
    pid_t thread = (pid_t)header->pid;

    if (!is_in_initial_namespace(thread) || !read_credentials(header, caller) ||
        !is_unconfined(thread) || !read_limit(thread, caller))
        return -EOPNOTSUPP;

    int fd = sender_open(thread, directory); /* which keeps the mount's id from being reused */
    if (fd < 0)
        return -EOPNOTSUPP;
    bool usable = read_mounts(thread, dev, mount_id_of(fd, header->nodeid), changes, caller);
    close(fd);
    return usable ? 0 : -EOPNOTSUPP;
}

void sender_free(struct bulk_caller *caller)
{
    for (size_t i = 0; i < caller->mount_count; i++)
        free(caller->mount_names[i]);
    free(caller->mount_names);
    free(caller->groups);
}
