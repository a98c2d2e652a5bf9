#include "daemon/mount/volume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "base/log.h"
#include "daemon/fuse/rejoin.h"
#include "dlm/transport/transport.h"
#include "dlm/transports.h"
#include "fence/open.h"
#include "format/superblock.h"
#include "fs/park.h"
#include "volume/recognise.h"
#include "volume/snapshot.h"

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

static struct saved_mount *saved_of(const struct volume *volume)
{
    return &front_saved_state(volume->front)->header->mount;
}

/* The mount has taken its predecessor's place. */
static void succeed(struct volume *volume)
{
    if (!fs_resumed(volume->fs))
        front_lose_locks(volume->front);
    saved_of(volume)->incarnation = fs_incarnation(volume->fs);
}

static void mounted(void *context)
{
    struct volume *volume = context;

    volume->state = VOLUME_MOUNTED;
    volume->bound = true;
    succeed(volume);
    front_bind(volume->front, volume->fs);
}

static bool may_park(void *context)
{
    struct volume *volume = context;
    return !volume->bound || front_may_park(volume->front);
}

static void parked(void *context)
{
    struct volume *volume = context;

    volume->state = VOLUME_ENDED;
    volume->parked = true;
    snprintf(volume->failure, sizeof(volume->failure), "this node has lost the cluster");
    if (volume->bound)
        front_park(volume->front);
    else
        succeed(volume);
}

static void unmounted(void *context)
{
    struct volume *volume = context;
    volume->state = VOLUME_ENDED;
}

void volume_note_failure(struct volume *volume, int err)
{
    const char *cause = volume->device ? volume->device->failure : NULL;

    if (volume->snapshot && volume->snapshot->failure)
        cause = volume->snapshot->failure;
    volume->err = err;
    snprintf(volume->failure, sizeof(volume->failure), "%s", cause ? cause : log_last_error());
}

static void failed(void *context, int err)
{
    struct volume *volume = context;

    volume->state = VOLUME_ENDED;
    volume->may_rejoin = volume->bound && err != -EUCLEAN && fs_may_rejoin(volume->fs);
    volume_note_failure(volume, err);
}

static void invalidate(void *context, struct fs_invalidation *invalidation)
{
    struct volume *volume = context;

    if (volume->bound)
        front_invalidate(volume->front, invalidation);
    else
        fs_invalidated(volume->fs, invalidation);
}

static bool in_use(void *context, uint64_t ino)
{
    struct volume *volume = context;
    return front_in_use(volume->front, ino);
}

static void freezing(void *context)
{
    front_freezing(((struct volume *)context)->front);
}

static bool may_freeze(void *context)
{
    return front_may_freeze(((struct volume *)context)->front);
}

static int open_device(struct volume *volume, const char *name, const struct mount_options *options,
                       struct disk_super *super)
{
    /* Even a read-only mount writes: it has a slot, and may have to recover another. */
    struct device_options device_options = {
        .read_only = options->snapshot,
        .initiator = options->initiator,
        .credentials = options->credentials,
        .timeout = options->disk_timeout,
    };

    int err = device_open(volume->loop, name, &device_options, &volume->device);
    if (err == -EROFS)
        log_error("even a read-only mount writes to its device, unless it has the option snapshot");
    TRY(err);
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

static int check_identity(struct volume *volume, const struct disk_super *super)
{
    struct saved_mount *saved = saved_of(volume);

    if (saved->dev && uuid_compare(saved->uuid, super->uuid))
        return fail(-EMEDIUMTYPE, "%s now holds another volume", volume->device->name);
    if (saved->incompat & ~get64(super->incompat) &
        ~FEATURE_LOCK_V2) /* the kernel may rely on it */
        return fail(-EMEDIUMTYPE, "%s has had a feature changed under this mount",
                    volume->device->name);
    saved->incompat = get64(super->incompat);
    uuid_copy(saved->uuid, super->uuid);
    saved->local = volume->local;
    return 0;
}

static void name_fence_lock(struct volume *volume, const uint8_t uuid[16])
{
    char text[UUID_STR_LEN];

    uuid_unparse_lower(uuid, text);
    snprintf(volume->fence->lock_name, sizeof(volume->fence->lock_name), "%s.%u", text,
             volume->transport->self.node);
}

static int open_cluster(struct volume *volume, const struct disk_super *super)
{
    if (volume->local)
        volume->transport = transport_open_local(&volume->loop->clock);
    else
        TRY(transport_open_corosync(volume->loop, super->uuid, &volume->transport));
    TRY(fence_open(volume->loop, volume->device, volume->options->fence, volume->local,
                   &volume->fence));
    name_fence_lock(volume, super->uuid);
    volume->fence->resets_lun = volume->options->lun_reset;
    return 0;
}

static int open_snapshot(struct volume *volume, const struct disk_super *super)
{
    struct offline offline;
    struct snapshot *snapshot;

    offline_init_on_loop(&offline, volume->device, volume->loop);
    TRY(snapshot_open(&offline, super, volume->options->cache_bytes, &snapshot));
    volume->snapshot = snapshot_device(snapshot);
    volume->fence = snapshot_fence(snapshot);
    volume->transport = transport_open_local(&volume->loop->clock);
    return 0;
}

int volume_open(struct volume *volume, struct loop *loop, struct front *front, const char *device,
                struct mount_options *options)
{
    static const struct fs_events events = {
        mounted,
        unmounted,
        failed,
        invalidate,
        in_use,
        .may_park = may_park,
        .parked = parked,
        .freezing = freezing,
        .may_freeze = may_freeze,
    };
    struct fs_config config = {
        .clock = &loop->clock,
        .host = volume->host,
        .read_only = options->flags & MS_RDONLY,
        .cache_bytes = options->cache_bytes,
        .mechanisms = options->mechanisms,
        .grace = options->rejoin ? options->grace * SECOND : 0,
        .stall_timeout = options->stall_timeout ? options->stall_timeout * SECOND : NEVER,
        .events = &events,
        .context = volume,
    };

    volume->state = VOLUME_CHANGING;
    volume->loop = loop;
    volume->front = front;
    volume->options = options;
    volume->parked = volume->may_rejoin = false;
    gethostname(volume->host, sizeof(volume->host) - 1);
    TRY(open_device(volume, device, options, &config.super));
    TRY(check_identity(volume, &config.super));
    TRY(options->snapshot ? open_snapshot(volume, &config.super)
                          : open_cluster(volume, &config.super));

    config.device = volume->snapshot ? volume->snapshot : volume->device;
    config.fence = volume->fence;
    config.transport = volume->transport;
    config.cluster = transport_cluster_name(volume->transport);
    volume->predecessor.incarnation = saved_of(volume)->incarnation;
    if (saved_of(volume)->dev)
        front_describe_predecessor(front, &volume->predecessor);
    config.predecessor = volume->predecessor;
    volume->fs = fs_mount(&config);
    volume_apply_options(volume);
    return 0;
}

void volume_unmount(struct volume *volume)
{
    volume->state = VOLUME_CHANGING;
    fs_unmount(volume->fs);
}

void volume_park(struct volume *volume)
{
    volume->state = VOLUME_CHANGING;
    fs_park(volume->fs);
}

void volume_set_aside(struct volume *volume)
{
    volume_close(volume);
    volume->state = VOLUME_AWAY;
    volume->err = 0;
}

bool volume_is_rejoining(const struct volume *volume)
{
    return volume->state != VOLUME_ENDED && !volume->bound && saved_of(volume)->dev;
}

void volume_close(struct volume *volume)
{
    if (volume->bound)
        volume->final_counts = volume_counts(volume);
    device_close_with_fence(volume->device, volume->fence);
    if (volume->snapshot)
        device_close(volume->snapshot);
    if (volume->fs)
        fs_destroy(volume->fs);
    if (volume->bound)
        front_unbind(volume->front);
    volume->bound = false;
    free((void *)volume->predecessor.locks);
    free((void *)volume->predecessor.inodes);
    volume->predecessor = (struct fs_predecessor){0};
    if (volume->transport)
        transport_close(volume->transport);
    timer_stop(&volume->trace_flush);
    if (volume->trace && (ferror(volume->trace) | fclose(volume->trace)))
        log_warning("the trace could not be written in full");
    volume->fence = NULL;
    volume->device = volume->snapshot = NULL;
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
