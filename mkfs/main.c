/* mkfs.shoal: the command line, the image file and the summary. */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uuid.h>

#include "base/log.h"
#include "base/text.h"
#include "device/tags.h"
#include "format/features.h"
#include "mkfs/mkfs.h"

static const char usage[] =
    "Usage: mkfs.shoal [OPTION]... DEVICE [SIZE]\n"
    "Make a shoal volume on a block device, an image file or iscsi://HOST[:PORT]/IQN/LUN.\n"
    "SIZE (512M, 8G, 1.5TiB) creates a missing image, or formats only the start of a device.\n"
    "\n"
    "  -N SLOTS    how many nodes can mount at once, up to 128\n"
    "              (default: 8; 4 below 1 GiB; 1 with -M local)\n"
    "  -L LABEL    up to 63 bytes\n"
    "  -U UUID     (default: random)\n"
    "  -I BYTES    inode size: 512, 1024, 2048 or 4096 (default: 512, or the sector if larger)\n"
    "  -J SIZE     each slot's journal, 4M to 512M (default: 64M, or less on a small volume)\n"
    "  -M MODE     cluster, or local: one node at a time, without corosync\n"
    "              (default: local for an image file, otherwise cluster)\n"
    "  -O NAMES    features to turn on, or with ^ off, as in lock_v2,^xattr\n"
    "              (default: xattr,reflink; shoal 0.1.0 needs ^reflink)\n"
    "  -f          overwrite a filesystem or partition table, unless it is in use\n"
    "  -n          show what would be made, and write nothing\n"
    "  -q          print only errors\n"
    "      --initiator=IQN     for a URL: the iSCSI name to log in with\n"
    "      --credentials=FILE  for a URL: CHAP secrets (default: from the environment)\n"
    "      --help, --version\n";

enum {
    EXIT_USAGE = 2,
    OPTION_HELP = 256,
    OPTION_VERSION,
    OPTION_INITIATOR,
    OPTION_CREDENTIALS,
};

struct mkfs_command {
    struct mkfs_options options;
    struct device_options device_options;
    char *device;
    const char *mode;
    uuid_t uuid;
    bool dry_run, quiet;
};

static int take_size(const char *text, const char *what, uint64_t *bytes)
{
    if (!parse_size(text, bytes) || !*bytes)
        return fail(-EINVAL, "bad %s '%s': give bytes, or a number and K, M, G or T", what, text);
    return 0;
}

static int take_features(const char *list, uint64_t *incompat)
{
    uint64_t features = features_of_incompat(*incompat);

    TRY(features_parse(list, &features));
    *incompat = incompat_of_features(features);
    return 0;
}

static int take_option(struct mkfs_command *command, int option)
{
    struct mkfs_options *options = &command->options;

    switch (option) {
    case 'N':
        if (!parse_number(optarg, 1, MAX_SLOTS, &options->slots))
            return fail(-EINVAL, "bad number of slots '%s': give 1 to %d", optarg, MAX_SLOTS);
        return 0;
    case 'L':
        options->label = optarg;
        return 0;
    case 'U':
        options->uuid = command->uuid;
        if (uuid_parse(optarg, command->uuid) || uuid_is_null(command->uuid))
            return fail(-EINVAL, "bad UUID '%s'", optarg);
        return 0;
    case 'I':
        return take_size(optarg, "inode size", &options->inode_size);
    case 'J':
        return take_size(optarg, "journal size", &options->journal_bytes);
    case 'M':
        command->mode = optarg;
        if (strcmp(optarg, "cluster") != 0 && strcmp(optarg, "local") != 0)
            return fail(-EINVAL, "bad mode '%s': give cluster or local", optarg);
        return 0;
    case 'O':
        return take_features(optarg, &options->features);
    case 'f':
        options->force = true;
        return 0;
    case 'n':
        command->dry_run = command->device_options.read_only = true;
        return 0;
    case 'q':
        command->quiet = true;
        return 0;
    case OPTION_INITIATOR:
        command->device_options.initiator = optarg;
        return 0;
    case OPTION_CREDENTIALS:
        command->device_options.credentials = optarg;
        return 0;
    case OPTION_HELP:
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case OPTION_VERSION:
        puts("mkfs.shoal " SHOAL_VERSION);
        exit(EXIT_SUCCESS);
    default:
        return -EINVAL; /* getopt has said why */
    }
}

static int parse(struct mkfs_command *command, int argc, char **argv)
{
    static const struct option names[] = {
        {"help", no_argument, NULL, OPTION_HELP},
        {"version", no_argument, NULL, OPTION_VERSION},
        {"initiator", required_argument, NULL, OPTION_INITIATOR},
        {"credentials", required_argument, NULL, OPTION_CREDENTIALS},
        {0},
    };

    for (int option; (option = getopt_long(argc, argv, "N:L:U:I:J:M:O:fnq", names, NULL)) != -1;)
        TRY(take_option(command, option));
    if (optind == argc)
        return fail(-EINVAL, "no device was given");
    if (argc - optind > 2)
        return fail(-EINVAL, "too many arguments");
    if (argv[optind + 1])
        TRY(take_size(argv[optind + 1], "size", &command->options.bytes));
    command->device = device_path_of(argv[optind]);
    return 0;
}

/* `super` is NULL if nothing was written. */
static void summarise(const struct mkfs_command *command, const char *name,
                      const struct mkfs_plan *plan, const struct disk_super *super)
{
    const struct mkfs_options *options = &plan->options;
    const uint8_t *uuid = super ? super->uuid : options->uuid;
    char uuid_text[UUID_STR_LEN] = "(random)";

    if (command->quiet)
        return;
    char *device = text_escape(name), *label = text_escape(options->label);
    if (uuid)
        uuid_unparse(uuid, uuid_text);
    printf("%s a %s shoal volume on %s\n", super ? "Made" : "Would make",
           options->local ? "local" : "cluster", device);
    printf("  label:  %s\n", *label ? label : "(none)");
    printf("  UUID:   %s\n", uuid_text);
    printf("  size:   %s, with %s for files\n", size_text(options->bytes).text,
           size_text(options->bytes - plan->fixed_blocks * BLOCK_BYTES).text);
    printf("  slots:  %" PRIu64 ", each with a journal of %s\n", options->slots,
           size_text(options->journal_bytes).text);
    printf("  inodes: %" PRIu64 " bytes each, made as needed\n", options->inode_size);
    if (options->features)
        printf("  features: %s\n", features_text(features_of_incompat(options->features)).text);
    free(device);
    free(label);
}

static int format_open_device(const struct mkfs_command *command, struct offline *offline)
{
    struct mkfs_plan plan;
    struct survey survey;
    struct disk_super super;

    TRY(mkfs_plan(&command->options, offline->device, &plan));
    TRY(mkfs_inspect(offline, command->options.force, &survey));
    if (!command->dry_run)
        TRY(mkfs_write(offline, &plan, &survey, &super));
    summarise(command, offline->device->name, &plan, command->dry_run ? NULL : &super);
    return 0;
}

static int format_device(const struct mkfs_command *command)
{
    struct offline_host host;

    TRY(offline_open(&host, command->device, &command->device_options));
    int err = format_open_device(command, &host.offline);
    offline_close(&host);
    return err;
}

/* The file is missing or empty, and a failure leaves it so. */
static int format_new_image(const struct mkfs_command *command, bool missing)
{
    const char *path = command->device;
    struct device planned = {.name = path, .size = command->options.bytes, .sector_size = 512};
    struct mkfs_plan plan;

    if (missing && !strncmp(path, "/dev/", 5) && strncmp(path, "/dev/shm/", 9) != 0)
        return fail(-ENOENT, "there is no device %s", path);
    if (!planned.size)
        return fail(-ENOENT, "%s %s: give a size to make an image", path,
                    missing ? "does not exist" : "is empty");
    TRY(mkfs_plan(&command->options, &planned, &plan));
    if (command->dry_run) {
        summarise(command, path, &plan, NULL);
        return 0;
    }

    /* Whoever can read the image can read every file in it. */
    int fd = open(path, O_WRONLY | O_CLOEXEC | (missing ? O_CREAT | O_EXCL : 0), 0600);
    if (fd < 0)
        return fail(-errno, "cannot create %s: %m", path);
    int err = ftruncate(fd, planned.size)
                  ? fail(-errno, "cannot extend %s to %s: %m", path, size_text(planned.size).text)
                  : format_device(command);
    if (err && (missing ? unlink(path) : ftruncate(fd, 0)))
        log_error("cannot clean up %s: %m", path);
    close(fd);
    return err;
}

int main(int argc, char **argv)
{
    struct mkfs_command command = {
        .options = {.uid = geteuid(), .gid = getegid(), .features = FEATURE_REFLINK}};
    struct stat status = {0};

    if (parse(&command, argc, argv)) {
        fputs("Try 'mkfs.shoal --help'.\n", stderr);
        return EXIT_USAGE;
    }
    bool missing =
        !device_is_url(command.device) && stat(command.device, &status) && errno == ENOENT;
    bool image = missing || S_ISREG(status.st_mode);
    command.options.local = command.mode ? !strcmp(command.mode, "local") : image;
    int err =
        image && !status.st_size ? format_new_image(&command, missing) : format_device(&command);
    free(command.device);
    return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
