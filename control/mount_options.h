/* The command line that shoald and mount.shoal share, and mount(8)'s exit codes. */
#pragma once

#include "base/util.h"

enum mount_status {
    MOUNT_OK = 0,
    MOUNT_MISUSE = 1,       /* a bad command line, or not root */
    MOUNT_SYSTEM_ERROR = 2, /* cannot fork or start shoald */
    MOUNT_FAILED = 32,
};

struct mount_options {
    unsigned long flags; /* MS_RDONLY and the like */
    uint64_t cache_bytes;
    unsigned mechanisms;
    unsigned commit;       /* seconds */
    unsigned disk_timeout; /* seconds; 0 if not given */
    unsigned watchdog;     /* seconds; 0 for never */
    unsigned drain;        /* seconds; 0 if not given */
    unsigned grace, wait;  /* seconds */
    bool syncfs, lun_reset, rejoin;
    const char *fence;
    const char *initiator, *credentials, *log, *trace; /* NULL if not given */
};

struct mount_command {
    const char *device, *directory;
    struct mount_options options;
    bool dash_f; /* foreground to shoald, fake to mount.shoal */
    bool verbose, sloppy;
    char *text; /* which the options point into */
};

/* `usage` is the start of the help, which a description of the options follows. Logs what is
 * wrong, and exits after --help or --version. */
int mount_command_parse(struct mount_command *command, int argc, char **argv, const char *usage);
void mount_command_free(struct mount_command *command);
