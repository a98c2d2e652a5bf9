/* The command line that shoald and mount.shoal share, and mount(8)'s exit codes. */
#pragma once

#include "base/util.h"

enum mount_status {
    MOUNT_OK = 0,
    MOUNT_MISUSE = 1,       /* a bad command line, or not root */
    MOUNT_SYSTEM_ERROR = 2, /* cannot fork or start shoald */
    MOUNT_FAILED = 32,
};

enum {
    SELINUX_OPTIONS = 4 /* context=, fscontext=, defcontext= and rootcontext= */
};

struct mount_options {
    unsigned long flags; /* MS_RDONLY and the like */
    uint64_t cache_bytes;
    unsigned mechanisms;
    unsigned commit;        /* seconds */
    unsigned disk_timeout;  /* seconds; 0 if not given */
    unsigned watchdog;      /* seconds; 0 for never */
    unsigned drain;         /* seconds; 0 if not given */
    unsigned stall_timeout; /* seconds; 0 for never */
    unsigned grace, wait;   /* seconds */
    bool syncfs, lun_reset, rejoin;
    bool snapshot; /* implies MS_RDONLY, and no `rejoin` */
    bool discard, errors_read_only;
    bool remount, nofail; /* for mount.shoal */
    const char *fence;
    const char *initiator, *credentials, *log, *trace; /* NULL if not given */
    const char *contexts[SELINUX_OPTIONS];             /* likewise */
};

struct mount_command {
    char *device; /* as device_path_of gives it */
    const char *directory;
    struct mount_options options;
    bool dash_f; /* foreground to shoald, fake to mount.shoal */
    bool verbose, sloppy;
    char *text;  /* which the options point into */
    char *given; /* the options as they were typed */
};

/* `usage` is the start of the help, which a description of the options follows. Logs what is
 * wrong, and exits after --help or --version. */
int mount_command_parse(struct mount_command *command, int argc, char **argv, const char *usage);
void mount_command_free(struct mount_command *command);

/* Applies a remount's options to those in force, and cuts `text` up. Logs a refusal, after which
 * `options` is not to be used. */
int mount_options_change(struct mount_options *options, char *text, bool sloppy);

/* What mount(2) needs beside FUSE's own options: "" or a list that starts with a comma. To be
 * freed.
 */
char *mount_options_for_kernel(const struct mount_options *options);
