/* Reservation commands for a SCSI disk that the kernel drives, sent from a worker thread.
 *
 * They go through SG_IO: the kernel's own reservation ioctls cannot read keys in Linux 6.1, and
 * insist on a persistence (APTPL) that tgt refuses. The exception is registering on a multipath
 * device, which only the ioctl does on every path. The kernel replaces a lost session unseen; the
 * target then either still knows the registration, or refuses this node's writes.
 */
#include <endian.h>
#include <fcntl.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <linux/pr.h>
#include <scsi/sg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "base/workers.h"
#include "disk/aio.h"
#include "disk/lun.h"

enum {
    COMMAND_MILLISECONDS = 30000,
    PERSIST_THROUGH_POWER_LOSS = 1,
};

struct kernel_lun {
    struct lun lun;
    struct device *device;
    int fd;
    bool multipath;
    struct workers *workers;
    struct job job;
};

/* Returns an error only if the command could not be passed to the disk. */
static int pass_through(int fd, struct scsi_command *command)
{
    uint8_t sense_data[8 + UINT8_MAX + 8] = {0}; /* as much as its length byte can claim */
    struct scsi_sense sense = {0};
    int direction = command->sends_data ? SG_DXFER_TO_DEV : SG_DXFER_FROM_DEV;
    struct sg_io_hdr request = {.interface_id = 'S',
                                .dxfer_direction = command->length ? direction : SG_DXFER_NONE,
                                .cmd_len = command->cdb_length,
                                .cmdp = command->cdb,
                                .dxfer_len = command->length,
                                .dxferp = command->buffer.iov_base,
                                .mx_sb_len = 32,
                                .sbp = sense_data,
                                .timeout = COMMAND_MILLISECONDS};

    command->outcome = SCSI_FAILED;
    if (ioctl(fd, SG_IO, &request))
        return -errno;
    scsi_parse_sense_data(&sense, sense_data);
    if (request.status || !request.host_status)
        scsi_set_result(command, request.status, sense.key, sense.ascq);
    return 0;
}

static void register_paths(struct kernel_lun *kernel)
{
    struct lun *lun = &kernel->lun;
    struct pr_registration registration = {
        .old_key = be64toh(lun->parameters.key),
        .new_key = be64toh(lun->parameters.action_key),
        .flags = lun->command.cdb[1] == PR_REGISTER_ANEW ? PR_FL_IGNORE_KEY : 0};

    int result = ioctl(kernel->fd, IOC_PR_REGISTER, &registration);
    if (!result)
        lun->command.outcome = SCSI_DONE;
    else if (result > 0 && (result & 0xff) == SCSI_STATUS_RESERVATION_CONFLICT)
        lun->command.outcome = SCSI_CONFLICT;
    else
        lun->command.outcome = SCSI_FAILED;
}

/* The kernel would let a fenced node write to a target that restarted and forgot the keys, so
 * they are made persistent where the target can. */
static void register_key(struct kernel_lun *kernel)
{
    struct lun *lun = &kernel->lun;

    lun->parameters.flags = PERSIST_THROUGH_POWER_LOSS;
    pass_through(kernel->fd, &lun->command);
    if (lun->command.outcome == SCSI_REFUSED) {
        lun->parameters.flags = 0;
        pass_through(kernel->fd, &lun->command);
    }
}

static void run(struct job *job)
{
    struct kernel_lun *kernel = container_of(job, struct kernel_lun, job);
    const uint8_t *cdb = kernel->lun.command.cdb;

    if (cdb[0] != PR_OUT || (cdb[1] != PR_REGISTER && cdb[1] != PR_REGISTER_ANEW))
        pass_through(kernel->fd, &kernel->lun.command);
    else if (kernel->multipath)
        register_paths(kernel);
    else
        register_key(kernel);
}

static void ran(struct job *job)
{
    struct lun *lun = &container_of(job, struct kernel_lun, job)->lun;

    lun->busy = false;
    if (lun->guard)
        lun->guard->answered(lun->guard);
}

static void send_command(struct lun *lun)
{
    struct kernel_lun *kernel = container_of(lun, struct kernel_lun, lun);
    workers_submit(kernel->workers, &kernel->job);
}

static void admit(struct lun *lun, int err)
{
    lun->err = err;
    if (err)
        aio_device_set_fenced(container_of(lun, struct kernel_lun, lun)->device);
}

static void release(struct lun *lun)
{
    struct kernel_lun *kernel = container_of(lun, struct kernel_lun, lun);

    lun->guard = NULL;
    workers_destroy(kernel->workers);
    free(kernel);
}

/* Whether sysfs has that file for the device, beginning with `prefix`. */
static bool has_attribute(dev_t device, const char *name, const char *prefix)
{
    char *path = xformat("/sys/dev/block/%u:%u/%s", major(device), minor(device), name);
    FILE *file = fopen(path, "re");
    char text[16] = "";

    free(path);
    if (!file)
        return false;
    bool matches = fgets(text, sizeof(text), file) && !strncmp(text, prefix, strlen(prefix));
    fclose(file);
    return matches;
}

static int check_support(int fd, const char *name)
{
    struct scsi_command command = {0};
    uint8_t header[8];
    unsigned tries = 10;

    do {
        scsi_pr_in(&command, PR_READ_KEYS, header, sizeof(header));
        if (pass_through(fd, &command) || command.outcome == SCSI_REFUSED)
            return -EOPNOTSUPP;
    } while (command.outcome == SCSI_ATTENTION && --tries);
    if (command.outcome != SCSI_DONE)
        return fail(-EIO, "cannot read the reservations of %s: %s", name,
                    scsi_explain(&command).text);
    return 0;
}

int kernel_lun_open(struct loop *loop, struct device *device, struct lun **lun)
{
    static const struct lun_ops ops = {send_command, admit, release};
    int fd = aio_device_fd(device);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || !S_ISBLK(status.st_mode))
        return -EOPNOTSUPP;

    /* A reservation covers the whole LUN: it would shut out the users of its other parts. */
    bool multipath = has_attribute(status.st_rdev, "dm/uuid", "mpath-");
    if (has_attribute(status.st_rdev, "partition", "") ||
        (has_attribute(status.st_rdev, "dm/name", "") && !multipath))
        return -EOPNOTSUPP;
    TRY(check_support(fd, device->name));

    struct workers *workers = workers_create(loop, 1);
    if (!workers)
        return fail(-errno, "cannot set up a thread for reservations: %m");
    struct kernel_lun *kernel = xalloc(sizeof(*kernel));
    *kernel = (struct kernel_lun){.lun = {.ops = &ops, .name = device->name},
                                  .device = device,
                                  .fd = fd,
                                  .multipath = multipath,
                                  .workers = workers,
                                  .job = {.run = run, .done = ran}};
    *lun = &kernel->lun;
    return 0;
}
