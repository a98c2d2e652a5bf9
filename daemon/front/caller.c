/* What a request's caller may do, in the few cases that the kernel leaves open. A message names
 * one user and one group; the rest has to be read from /proc. */
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/front/request.h"

bool thread_status(pid_t thread, const char *field, uint64_t *bits)
{
    char path[32], *line = NULL;
    size_t capacity = 0;
    bool found = false;

    snprintf(path, sizeof(path), "/proc/%d/status", thread);
    FILE *status = fopen(path, "re");
    if (!status)
        return false;
    while (!found && getline(&line, &capacity, status) > 0)
        found = has_prefix(line, field);
    if (found)
        *bits = strtoull(line + strlen(field), NULL, 16);
    free(line);
    fclose(status);
    return found;
}

static bool is_capable(const struct request *request, unsigned capability)
{
    uint64_t capabilities;

    if (!thread_status((pid_t)request_header(request)->pid, "CapEff:", &capabilities))
        return !request_header(request)->uid;
    return capabilities >> capability & 1;
}

bool caller_in_group(const struct fs_caller *caller, gid_t group)
{
    const struct request *request = container_of(caller, struct request, caller);

    if (request_header(request)->gid == group || is_capable(request, CAP_FSETID))
        return true;

    gid_t *groups = xresize(NULL, NGROUPS_MAX, sizeof(gid_t));
    int count = fuse_req_getgroups(request->req, NGROUPS_MAX, groups);
    bool found = false;
    for (int i = 0; i < MIN(count, NGROUPS_MAX); i++)
        found |= groups[i] == group;
    free(groups);
    return found;
}

/* The kernel has checked too, but another node may have given the name to another file since. */
int check_sticky(struct request *request, struct txn *txn, struct kernel_name name)
{
    struct fs_ref dir = vnode_ref(request->front, name.dir);
    uid_t user = request_header(request)->uid;
    struct fs_attr attr;

    if (!user || !(front_vnode(request->front, name.dir)->flags & VNODE_STICKY))
        return 0;
    TRY(fs_getattr(txn, dir, &attr));
    if (!(attr.st.st_mode & S_ISVTX) || attr.st.st_uid == user)
        return 0;

    int result = fs_lookup(txn, (struct fs_name){dir, name.name}, &attr);
    if (result)
        return MAX(result, 0); /* an error is the removal's to report */
    return attr.st.st_uid == user || is_capable(request, CAP_FOWNER) ? 0 : -EPERM;
}

/* The kernel has checked against the owner that it last saw, without asking again. */
int check_owner(struct request *request, struct txn *txn, unsigned capability)
{
    uid_t user = request_header(request)->uid;

    if (!user)
        return 0;
    TRY(run_getattr(request, txn));
    return request->attr.st.st_uid == user || is_capable(request, capability) ? 0 : -EPERM;
}
