#include "control/mount_options.h"

#include <getopt.h>
#include <libmount.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "alloc/policy.h"
#include "base/log.h"
#include "base/text.h"
#include "control/mounts.h"
#include "device/tags.h"
#include "fs/fs.h"

static const char help[] =
    "  -r, -w  the same as -o ro, -o rw\n"
    "  -s      ignore unknown options\n"
    "  -v      say what was mounted\n"
    "  -n, -t TYPE  accepted for mount(8)\n"
    "      --help, --version\n"
    "\n"
    "DEVICE is a block device, LABEL=..., UUID=..., an image or iscsi://HOST[:PORT]/IQN/LUN.\n"
    "OPTIONS are:\n"
    "  ro, rw, remount\n"
    "  snapshot            mount a copy or a crashed volume read-only, and write nothing to it\n"
    "  relatime, noatime, strictatime  when reading updates access times (default: relatime)\n"
    "  sync, dirsync       make every change, or every change of a name, durable at once\n"
    "  discard, nodiscard  whether to trim freed blocks in the background (default: nodiscard)\n"
    "  errors=ACTION       on damage: continue or remount-ro (default: continue)\n"
    "  commit=SECONDS      the longest that a change waits for the disk, 1 to 3600 (default: 5)\n"
    "  syncfs              make sync(2) and syncfs(2) durable on Linux 6.18 to 7.3\n"
    "  watchdog=SECONDS    end the mount if its daemon is stuck so long; 0: never (default: 60)\n"
    "  grace=SECONDS       how long the cluster may be away with nothing lost (default: 30)\n"
    "  stall_timeout=SECONDS  evict a node that lacks the disk so long; 0: never (default: 20)\n"
    "  rejoin=yes|no       whether the mount comes back after a fence or a crash (default: yes)\n"
    "  wait=SECONDS        keep trying so long if the disk or the cluster is not there yet\n"
    "  cache=SIZE          the daemon's cache, from 16M (default: 256M)\n"
    "  initiator=IQN       for a URL: the iSCSI name to log in with\n"
    "  credentials=FILE    for a URL: CHAP secrets (default: from the environment)\n"
    "  disk_timeout=SECONDS  how long to wait for a lost URL or a full disk, from 5 (default: "
    "300)\n"
    "  fence=METHOD        auto, manual or agent:PATH (default: auto)\n"
    "  drain=SECONDS       how long a fenced node's writes may take to land, 1 to 240 (default: "
    "2.5)\n"
    "  lun_reset           reset the LUN after fencing a node, which ends that node's writes\n"
    "  alloc=POLICY        the placement policy, for experiments\n"
    "  log=FILE            log there instead of to syslog\n"
    "  trace=FILE          add a line to it for each disk command\n"
    "  nosuid, nodev, noexec, _netdev, nofail and fstab's other usual options\n";

enum {
    DEFAULT_COMMIT = 5,
    LOGIN_SECONDS = 2,
    SHORTEST_STALL_TIMEOUT = 5, /* outlasts the time after which a heartbeat counts as stalled */
    SHORTEST_DISK_TIMEOUT = 5,  /* outlasts a login and the default drain time after it */
    DAY_SECONDS = 86400,

    /* The generic flags: those that the kernel is given, those that change nothing here, and those
     * that shoal could not honour. */
    ATIME_FLAGS = MS_NOATIME | MS_STRICTATIME,
    PASSED_FLAGS = MS_RDONLY | ATIME_FLAGS | MS_NODIRATIME | MS_NOSUID | MS_NODEV | MS_NOEXEC |
                   MS_NOSYMFOLLOW | MS_SYNCHRONOUS | MS_DIRSYNC,
    IGNORED_FLAGS = MS_RELATIME | MS_SILENT | MS_LAZYTIME,
    REFUSED_FLAGS = MS_MANDLOCK,

    /* As for any filesystem, a remount that does not mention these keeps them. */
    LASTING_FLAGS = ATIME_FLAGS | MS_NODIRATIME | MS_DIRSYNC,

    /* The options that mean something only to mount(8) and its callers. */
    FSTAB_FLAGS = MNT_MS_NOAUTO | MNT_MS_NETDEV | MNT_MS_NOFAIL | MNT_MS_USER | MNT_MS_COMMENT |
                  MNT_MS_XCOMMENT | MNT_MS_XFSTABCOMM,
};

#define LARGEST_CACHE (1024 * GIB)

static const char *const selinux_options[SELINUX_OPTIONS] = {"context", "fscontext", "defcontext",
                                                             "rootcontext"};

/* ---- The options that every filesystem has */

struct flag_change {
    unsigned long set, clear;
};

static struct flag_change change_of(const char *name, int map)
{
    unsigned long from_none = 0, from_all = ~0UL;

    mnt_optstr_get_flags(name, &from_none, mnt_get_builtin_optmap(map));
    mnt_optstr_get_flags(name, &from_all, mnt_get_builtin_optmap(map));
    return (struct flag_change){from_none, ~from_all};
}

static int refuse_value(const char *name, const char *value)
{
    return value ? fail(-EINVAL, "option '%s' takes no value", name) : 0;
}

/* Options that ask for what shoal does anyway. Among them are those that the mount table shows. */
static bool is_always_so(const char *name, const char *value)
{
    static const char *const options[][2] = {
        {"defaults"},
        {"acl"},
        {"user_xattr"},
        {"barrier"},
        {"barrier", "1"},
        {"data", "ordered"},
        {"noquota"},
        {"seclabel"},
        {"user_id", "0"},
        {"group_id", "0"},
        {"default_permissions"},
        {"allow_other"},
        {"blksize", "512"},
        {"blksize", "4096"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(options); i++)
        if (!strcmp(name, options[i][0]) &&
            !strcmp(value ? value : "", options[i][1] ? options[i][1] : ""))
            return true;
    return false;
}

/* Returns -ENOENT, without logging, for an unknown option. */
static int take_generic(struct mount_options *options, const char *name, const char *value)
{
    struct flag_change kernel = change_of(name, MNT_LINUX_MAP);
    struct flag_change fstab = change_of(name, MNT_USERSPACE_MAP);

    if (kernel.set & REFUSED_FLAGS)
        return fail(-EINVAL, "option '%s' is not supported", name);
    if (kernel.set & (ATIME_FLAGS | MS_RELATIME))
        kernel.clear |= ATIME_FLAGS & ~kernel.set;
    options->remount |= kernel.set & MS_REMOUNT;
    options->nofail |= fstab.set & MNT_MS_NOFAIL;
    options->flags = (options->flags | (kernel.set & PASSED_FLAGS)) & ~kernel.clear;
    if ((kernel.set | kernel.clear) & PASSED_FLAGS)
        return refuse_value(name, value);

    bool harmless = (kernel.set | kernel.clear) & (IGNORED_FLAGS | REFUSED_FLAGS | MS_REMOUNT) ||
                    (fstab.set | fstab.clear) & FSTAB_FLAGS;
    return harmless || is_always_so(name, value) ? 0 : -ENOENT;
}

/* ---- shoal's own options */

static int take_seconds(unsigned *option, const char *what, const char *value, unsigned least,
                        unsigned most)
{
    uint64_t seconds;

    if (!parse_number(value, least, most, &seconds))
        return fail(-EINVAL, "bad %s '%s': give %u to %u seconds", what, value, least, most);
    *option = seconds;
    return 0;
}

static int take_stall_timeout(struct mount_options *options, const char *value)
{
    TRY(take_seconds(&options->stall_timeout, "stall timeout", value, 0, DAY_SECONDS));
    if (options->stall_timeout && options->stall_timeout < SHORTEST_STALL_TIMEOUT)
        return fail(-EINVAL, "bad stall timeout '%s': give at least %d seconds, or 0 for never",
                    value, SHORTEST_STALL_TIMEOUT);
    return 0;
}

static int take_cache(struct mount_options *options, const char *value)
{
    if (!parse_size(value, &options->cache_bytes) || options->cache_bytes < FS_MIN_CACHE_BYTES ||
        options->cache_bytes > LARGEST_CACHE)
        return fail(-EINVAL, "bad cache size '%s': give %s to %s", value,
                    size_text(FS_MIN_CACHE_BYTES).text, size_text(LARGEST_CACHE).text);
    return 0;
}

/* As for ext4, 0 stands for the default. */
static int take_commit(struct mount_options *options, const char *value)
{
    TRY(take_seconds(&options->commit, "commit interval", value, 0, 3600));
    if (!options->commit)
        options->commit = DEFAULT_COMMIT;
    return 0;
}

static int take_errors(struct mount_options *options, const char *value)
{
    options->errors_read_only = !strcasecmp(value, "remount-ro");
    if (!options->errors_read_only && strcasecmp(value, "continue") != 0)
        return fail(-EINVAL, "bad value '%s' for errors: give continue or remount-ro", value);
    return 0;
}

/* The same text leaves the pointer as it is, so that a remount can tell what changes. */
static int take_text(const char **option, const char *name, const char *value)
{
    if (!*option || strcmp(*option, value) != 0)
        *option = value;
    return *value ? 0 : fail(-EINVAL, "option '%s' needs a value", name);
}

static int take_fence(struct mount_options *options, const char *value)
{
    if (strcmp(value, "auto") != 0 && strcmp(value, "manual") != 0 && !has_prefix(value, "agent:/"))
        return fail(-EINVAL, "bad fencing method '%s': give auto, manual or agent:/PATH", value);
    return take_text(&options->fence, "fence", value);
}

static int take_rejoin(struct mount_options *options, const char *value)
{
    options->rejoin = !strcasecmp(value, "yes");
    if (!options->rejoin && strcasecmp(value, "no") != 0)
        return fail(-EINVAL, "bad value '%s' for rejoin: give yes or no", value);
    return 0;
}

/* Returns -ENOENT, without logging, for an unknown option. */
static int take_setting(struct mount_options *options, const char *name, const char *value)
{
    if (!strcmp(name, "commit"))
        return take_commit(options, value);
    if (!strcmp(name, "errors"))
        return take_errors(options, value);
    if (!strcmp(name, "cache"))
        return take_cache(options, value);
    if (!strcmp(name, "disk_timeout"))
        return take_seconds(&options->disk_timeout, "disk timeout", value, SHORTEST_DISK_TIMEOUT,
                            DAY_SECONDS);
    if (!strcmp(name, "watchdog"))
        return take_seconds(&options->watchdog, "watchdog timeout", value, 0, DAY_SECONDS);
    if (!strcmp(name, "grace"))
        return take_seconds(&options->grace, "grace time", value, 0, 3600);
    if (!strcmp(name, "stall_timeout"))
        return take_stall_timeout(options, value);
    if (!strcmp(name, "rejoin"))
        return take_rejoin(options, value);
    if (!strcmp(name, "wait"))
        return take_seconds(&options->wait, "time to wait", value, 0, DAY_SECONDS);
    if (!strcmp(name, "drain"))
        return take_seconds(&options->drain, "drain time", value, 1, 240);
    if (!strcmp(name, "fence"))
        return take_fence(options, value);
    if (!strcmp(name, "alloc"))
        return alloc_policy_parse(value, &options->mechanisms);
    if (!strcmp(name, "initiator"))
        return take_text(&options->initiator, name, value);
    if (!strcmp(name, "credentials"))
        return take_text(&options->credentials, name, value);
    if (!strcmp(name, "log"))
        return take_text(&options->log, name, value);
    if (!strcmp(name, "trace"))
        return take_text(&options->trace, name, value);
    for (size_t i = 0; i < SELINUX_OPTIONS; i++)
        if (!strcmp(name, selinux_options[i]))
            return take_text(&options->contexts[i], name, value);
    return -ENOENT;
}

static int take_option(struct mount_options *options, const char *name, const char *value,
                       bool sloppy)
{
    if (!strcmp(name, "syncfs") || !strcmp(name, "lun_reset")) {
        *(!strcmp(name, "syncfs") ? &options->syncfs : &options->lun_reset) = true;
        return refuse_value(name, value);
    }
    if (!strcmp(name, "snapshot")) {
        options->snapshot = true;
        return refuse_value(name, value);
    }
    if (!strcmp(name, "discard") || !strcmp(name, "nodiscard")) {
        options->discard = *name == 'd';
        return refuse_value(name, value);
    }

    int err = take_setting(options, name, value ? value : "");
    if (err == -ENOENT)
        err = take_generic(options, name, value);
    if (err == -ENOENT) /* the value is not shown, since it may be a secret */
        return sloppy ? 0 : fail(-EINVAL, "unknown option '%s'", name);
    return err;
}

/* Cuts the next option off `text`, and returns its name. A value in double quotes may hold commas,
 * as for mount(8). A quote within a value is part of a path: libmount would drop the options after
 * it. Returns NULL at the end. */
static char *next_option(char **text, char **value)
{
    if (!*text || !*(*text += strspn(*text, ", \t")))
        return NULL;

    char *rest = *text, *name;
    size_t name_length, length;
    if (mnt_optstr_next_option(&rest, &name, &name_length, value, &length) || length < 2 ||
        **value != '"' || (*value)[length - 1] != '"') {
        *value = strsep(text, ",");
        name = strsep(value, "=");
        *value = *value ? text_unquote(*value) : NULL;
        return name;
    }
    name[name_length] = (*value)[length - 1] = '\0';
    ++*value;
    *text = rest;
    return name;
}

/* Cuts `text` up, and points into it. `sloppy` ignores unknown options. */
static int mount_options_parse(struct mount_options *options, char *text, bool sloppy)
{
    *options = (struct mount_options){
        .commit = DEFAULT_COMMIT,
        .cache_bytes = 256 * MIB,
        .mechanisms = ALLOC_DEFAULT,
        .watchdog = 60,
        .grace = 30,
        .stall_timeout = 20,
        .rejoin = true,
        .fence = "auto",
    };
    for (char *name, *value; (name = next_option(&text, &value));)
        TRY(take_option(options, name, value, sloppy));

    /* mount(8) passes rw unless it is told otherwise, so that is no error. A second mount could
     * find other contents than those that the kernel and its programs have seen. */
    if (options->snapshot) {
        options->flags |= MS_RDONLY;
        options->rejoin = false;
    }
    if (options->disk_timeout && options->disk_timeout < options->drain + LOGIN_SECONDS)
        return fail(-EINVAL, "disk_timeout must be at least %d seconds longer than drain",
                    LOGIN_SECONDS);
    return 0;
}

/* The kernel cannot change dirsync. */
static bool needs_new_mount(const struct mount_options *before, const struct mount_options *after)
{
    struct mount_options rest;

    memcpy(&rest, after, sizeof(rest)); /* with its padding */
    rest.flags = (before->flags & ~MS_DIRSYNC) | (after->flags & MS_DIRSYNC);
    rest.commit = before->commit;
    rest.wait = before->wait;
    rest.discard = before->discard;
    rest.errors_read_only = before->errors_read_only;
    rest.remount = before->remount;
    rest.nofail = before->nofail;
    // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): both are copies of one struct
    return memcmp(&rest, before, sizeof(rest)) != 0;
}

int mount_options_change(struct mount_options *options, char *text, bool sloppy)
{
    options->flags &= LASTING_FLAGS;
    for (char *name, *value; (name = next_option(&text, &value));) {
        struct mount_options before;
        memcpy(&before, options, sizeof(before));
        TRY(take_option(options, name, value, sloppy));
        if (needs_new_mount(&before, options))
            return fail(-EINVAL, "a remount cannot change '%s': unmount, and mount again", name);
    }
    if (options->snapshot && !(options->flags & MS_RDONLY))
        return fail(-EROFS, "a snapshot mount is always read-only");
    return 0;
}

/* Without SELinux the kernel would refuse its options, so they are dropped, as mount(8) does. */
char *mount_options_for_kernel(const struct mount_options *options)
{
    char *text = xstrdup("");

    for (size_t i = 0; i < SELINUX_OPTIONS; i++) {
        if (!options->contexts[i] || access("/sys/fs/selinux/enforce", F_OK))
            continue;
        char *longer = xformat("%s,%s=\"%s\"", text, selinux_options[i], options->contexts[i]);
        free(text);
        text = longer;
    }
    return text;
}

/* ---- The command line */

static void add_options(struct mount_command *command, const char *more)
{
    char *joined = xformat("%s,%s", command->text ? command->text : "", more);

    free(command->text);
    command->text = joined;
}

static int take_flag(struct mount_command *command, int flag, const char *usage)
{
    switch (flag) {
    case 'o':
        add_options(command, optarg);
        return 0;
    case 'r':
    case 'w':
        add_options(command, flag == 'r' ? "ro" : "rw");
        return 0;
    case 'f':
        command->dash_f = true;
        return 0;
    case 's':
        command->sloppy = true;
        return 0;
    case 'v':
        command->verbose = true;
        return 0;
    case 'n':
        return 0;
    case 't':
        if (!strcmp(optarg, SYNCFS_MOUNT_TYPE))
            add_options(command, "syncfs");
        else if (strcmp(optarg, "shoal") != 0 && strcmp(optarg, MOUNT_TYPE) != 0)
            return fail(-EINVAL, "cannot mount the type '%s'", optarg);
        return 0;
    case 'h':
        printf("%s%s", usage, help);
        exit(MOUNT_OK);
    case 'V':
        printf("%s " SHOAL_VERSION "\n", program_invocation_short_name);
        exit(MOUNT_OK);
    default:
        return -EINVAL; /* getopt has said why */
    }
}

static int parse(struct mount_command *command, int argc, char **argv, const char *usage)
{
    static const struct option names[] = {
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    for (int flag; (flag = getopt_long(argc, argv, "o:rwfsvnt:hV", names, NULL)) != -1;)
        TRY(take_flag(command, flag, usage));
    if (argc - optind != 2)
        return fail(-EINVAL, "give a device and a directory");
    command->device = device_path_of(argv[optind]);
    command->directory = argv[optind + 1];
    command->given = xstrdup(command->text ? command->text : "");
    return mount_options_parse(&command->options, command->text, command->sloppy);
}

int mount_command_parse(struct mount_command *command, int argc, char **argv, const char *usage)
{
    *command = (struct mount_command){0};
    int err = parse(command, argc, argv, usage);
    if (err) {
        fprintf(stderr, "Try '%s --help'.\n", program_invocation_short_name);
        mount_command_free(command);
    }
    return err;
}

void mount_command_free(struct mount_command *command)
{
    free(command->text);
    free(command->given);
    free(command->device);
    command->text = command->given = command->device = NULL;
}
