#include "daemon/mount/volume.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "base/log.h"
#include "dlm/transport/transport.h"
#include "dlm/transports.h"
#include "fence/open.h"
#include "format/superblock.h"
#include "volume/recognise.h"

static void flush_trace(struct timer *timer)
{
    fflush(container_of(timer, struct volume, trace_flush)->trace);
}

static void trace_command(void *context, const struct io *io)
{
    static const char types[] = {
        [IO_READ] = 'R', [IO_WRITE] = 'W', [IO_FLUSH] = 'F', [IO_DISCARD] = 'D'};
    static const char *const purposes[IO_PURPOSES] = {
        [IO_METADATA] = "metadata", [IO_JOURNAL] = "journal",     [IO_DATA] = "data",
        [IO_ATIME] = "atime",       [IO_HEARTBEAT] = "heartbeat",
    };
    struct volume *volume = context;

    fprintf(volume->trace, "%" PRIu64 " %c %" PRIu64 " %zu %s\n", clock_now(&volume->loop->clock),
            types[io->type], io->offset, io->length, purposes[io->purpose]);
    timer_start_within(&volume->loop->clock, &volume->trace_flush, SECOND);
}

static int start_trace(struct volume *volume, const char *path)
{
    volume->trace = fopen(path, "ae");
    if (!volume->trace)
        return fail(-errno, "cannot open the trace %s: %m", path);
    volume->trace_flush.fire = flush_trace;
    volume->device->trace = trace_command;
    volume->device->trace_context = volume;
    return 0;
}

static void mounted(void *context)
{
    struct volume *volume = context;

    volume->state = VOLUME_MOUNTED;
}

static void unmounted(void *context)
{
    struct volume *volume = context;
    volume->state = VOLUME_ENDED;
}

static void failed(void *context, int err)
{
    struct volume *volume = context;

    volume->state = VOLUME_ENDED;
    volume->err = err;
    snprintf(volume->failure, sizeof(volume->failure), "%s",
             volume->device->failure ? volume->device->failure : log_last_error());
    front_fail(volume->front);
}

static void invalidate(void *context, struct fs_invalidation *invalidation)
{
    struct volume *volume = context;
    front_invalidate(volume->front, invalidation);
}

static bool in_use(void *context, uint64_t ino)
{
    struct volume *volume = context;
    return front_in_use(volume->front, ino);
}

static int open_device(struct volume *volume, const char *name, const struct mount_options *options,
                       struct disk_super *super)
{
    /* Even a read-only mount writes: it has a slot, and may have to recover another. */
    struct device_options device_options = {
        .initiator = options->initiator,
        .credentials = options->credentials,
        .timeout = options->disk_timeout,
    };

    TRY(device_open(volume->loop, name, &device_options, &volume->device));
    volume->device->full_timeout =
        options->disk_timeout ? options->disk_timeout : DEFAULT_DISK_TIMEOUT;
    if (options->drain)
        volume->device->write_drain = options->drain * SECOND;
    if (options->trace)
        TRY(start_trace(volume, options->trace));
    TRY(super_read(volume->loop, volume->device, super));
    if (get64(super->ro_compat) & ~KNOWN_RO_COMPAT && !(options->flags & MS_RDONLY))
        return fail(-EROFS, "%s has features that this version can only read: mount it with -o ro",
                    volume->device->name);
    volume->local = get32(super->flags) & SUPER_LOCAL;
    return 0;
}

static void name_fence_lock(struct volume *volume, const uint8_t uuid[16])
{
    char text[UUID_STR_LEN];

    uuid_unparse_lower(uuid, text);
    snprintf(volume->fence->lock_name, sizeof(volume->fence->lock_name), "%s.%u", text,
             volume->transport->self.node);
}

int volume_open(struct volume *volume, struct loop *loop, struct front *front, const char *device,
                struct mount_options *options)
{
    static const struct fs_events events = {mounted, unmounted, failed, invalidate,
                                            .in_use = in_use};
    struct fs_config config = {
        .clock = &loop->clock,
        .host = volume->host,
        .read_only = options->flags & MS_RDONLY,
        .cache_bytes = options->cache_bytes,
        .mechanisms = options->mechanisms,
        .events = &events,
        .context = volume,
    };

    *volume = (struct volume){.loop = loop, .front = front, .options = options};
    gethostname(volume->host, sizeof(volume->host) - 1);
    TRY(open_device(volume, device, options, &config.super));
    if (volume->local)
        volume->transport = transport_open_local(&loop->clock);
    else
        TRY(transport_open_corosync(loop, config.super.uuid, &volume->transport));
    TRY(fence_open(loop, volume->device, options->fence, volume->local, &volume->fence));
    name_fence_lock(volume, config.super.uuid);
    volume->fence->resets_lun = options->lun_reset;

    config.device = volume->device;
    config.fence = volume->fence;
    config.transport = volume->transport;
    config.cluster = transport_cluster_name(volume->transport);
    volume->fs = fs_mount(&config);
    front_bind(front, volume->fs);
    volume_apply_options(volume);
    return 0;
}

void volume_unmount(struct volume *volume)
{
    volume->state = VOLUME_CHANGING;
    fs_unmount(volume->fs);
}

void volume_close(struct volume *volume)
{
    volume->final_counts = volume_counts(volume);
    device_close_with_fence(volume->device, volume->fence);
    if (volume->fs) {
        fs_destroy(volume->fs);
        front_unbind(volume->front);
    }
    if (volume->transport)
        transport_close(volume->transport);
    timer_stop(&volume->trace_flush);
    if (volume->trace && (ferror(volume->trace) | fclose(volume->trace)))
        log_warning("the trace could not be written in full");
    volume->fence = NULL;
    volume->device = NULL;
    volume->fs = NULL;
    volume->transport = NULL;
    volume->trace = NULL;
}

struct volume_counts volume_counts(const struct volume *volume)
{
    if (!volume->fs)
        return volume->final_counts;

    struct volume_counts counts = {.cache = fs_stats(volume->fs)};
    if (fs_dlm(volume->fs)) /* a mount may fail before it joins */
        counts.locks = dlm_stats(fs_dlm(volume->fs));
    memcpy(counts.disk, volume->device->counts, sizeof(counts.disk));
    if (volume->trace)
        fflush(volume->trace);
    return counts;
}
