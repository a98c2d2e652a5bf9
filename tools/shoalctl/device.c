#include "tools/shoalctl/device.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "control/mounts.h"
#include "control/registry.h"
#include "device/tags.h"

/* 0 if there is no such file. A mount that is stuck or has stopped is not asked. */
static mode_t file_type(const char *path)
{
    struct statx status;

    return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &status) ? 0 : status.stx_mode;
}

bool operand_is_directory(const struct invocation *invocation)
{
    const char *name = invocation->operands[0];

    return !device_is_url(name) && S_ISDIR(file_type(name));
}

struct device_options operand_options(const struct invocation *invocation, bool read_only)
{
    return (struct device_options){
        .read_only = read_only,
        .initiator = option_value(invocation, "initiator"),
        .credentials = option_value(invocation, "credentials"),
    };
}

int open_operand(const struct invocation *invocation, bool read_only, struct offline_host *host)
{
    struct device_options options = operand_options(invocation, read_only);

    return offline_open(host, invocation->operands[0], &options);
}

/* ---- From a device to its mount, and back. Neither waits for a mount that is stuck. */

struct mount_search {
    char *device;    /* as the registry has it */
    char *directory; /* of the newest mount so far, or NULL */
    uint64_t created;
};

static void consider_mount(struct registry_entry *entry, void *context)
{
    struct mount_search *search = context;

    if (strcmp(entry->device, search->device) != 0 || entry->created < search->created)
        return;
    free(search->directory);
    search->directory = text_unescape(xstrdup(entry->directory), "\\x");
    search->created = entry->created;
}

static bool names_device(const char *path)
{
    return device_is_url(path) || S_ISBLK(file_type(path)) || S_ISREG(file_type(path));
}

/* A file on a mount stands for that mount, unless it is itself a mounted image. */
static int find_directory(const char *path, char **directory)
{
    char *resolved = realpath(path, NULL);
    struct mount_search search = {.device = text_escape(resolved ? resolved : path)};
    struct place place = {0};

    registry_scan(consider_mount, &search);
    free(search.device);
    free(resolved);
    *directory = search.directory;
    if (*directory)
        return 0;
    if (!device_is_url(path))
        TRY(place_identify(path, &place));
    if (!place.on_shoal) /* a URL is not shown, since it may hold a secret */
        return fail(-EINVAL, "%s is not mounted on this host: 'shoalctl info' shows who has it",
                    device_is_url(path) ? "that URL" : path);
    *directory = xstrdup(path);
    return 0;
}

int operand_directory(const struct invocation *invocation, char **directory)
{
    char *path = *directory = device_path_of(invocation->operands[0]);

    if (!names_device(path))
        return 0;
    int err = find_directory(path, directory);
    free(path);
    return err;
}

int operand_device(const struct invocation *invocation, char **device)
{
    const char *name = invocation->operands[0];
    struct registry_entry entry;
    struct place place;

    if (!operand_is_directory(invocation)) {
        *device = xstrdup(name);
        return 0;
    }
    TRY(place_identify(name, &place));
    if (!place.on_shoal)
        return fail(-EINVAL, "%s is neither a device nor on a shoal mount", name);
    if (!registry_find(place.dev, &entry))
        return fail(-ENOTCONN, "the daemon of %s is not running: name its device", name);
    *device = text_unescape(xstrdup(entry.device), "\\x");
    registry_close(&entry);
    return 0;
}
