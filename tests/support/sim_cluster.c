#include "tests/support/sim_cluster.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/policy.h"
#include "base/log.h"
#include "dlm/transports.h"
#include "fs/state.h"
#include "tests/support/unit.h"

#define PATIENCE (600 * SECOND)

static void settled(void *context)
{
    ((struct sim_node *)context)->settled = true;
}

static void failed(void *context, int err)
{
    ((struct sim_node *)context)->failure = err;
    settled(context);
}

static void stopping(void *context)
{
    struct dlm *dlm = fs_dlm(((struct sim_node *)context)->fs);

    if (dlm)
        filelock_detach(dlm);
}

static void parked(void *context)
{
    ((struct sim_node *)context)->parked = true;
    settled(context);
}

static void invalidate(void *context, struct fs_invalidation *invalidation)
{
    fs_invalidated(((struct sim_node *)context)->fs, invalidation);
}

static uint64_t *find_open(struct sim_node *node, uint64_t ino)
{
    for (size_t i = 0; i < node->open_count; i++)
        if (node->open[i] == ino)
            return &node->open[i];
    return NULL;
}

static bool in_use(void *context, uint64_t ino)
{
    struct sim_node *node = context;
    return node->uses_all || find_open(node, ino);
}

void sim_open(struct sim_node *node, struct fs_ref ref)
{
    assert(node->open_count < SIM_MAX_OPEN);
    node->open[node->open_count++] = ref.ino;
}

void sim_close(struct sim_node *node, struct fs_ref ref)
{
    uint64_t *place = find_open(node, ref.ino);

    assert(place);
    *place = node->open[--node->open_count];
    if (!in_use(node, ref.ino))
        fs_unused(node->fs, ref.ino);
}

static void log_errors_only(int level, const char *line)
{
    if (level <= LOG_ERR)
        fprintf(stderr, "log: %s\n", line);
}

struct sim_cluster *sim_cluster_create(const struct sim_cluster_options *options)
{
    static const struct fs_events events = {settled, settled,  failed,          invalidate,
                                            in_use,  stopping, .parked = parked};
    struct sim_cluster *cluster = xalloc(sizeof(*cluster));
    uint64_t seed = options->seed ? options->seed : unit_seed();

    log_set_sink(log_errors_only);
    sim_time_init(&cluster->time, seed);
    cluster->node_count = MAX(options->nodes, 1);
    cluster->disk = sim_disk_create(&(struct sim_disk_options){
        .size = options->disk_bytes ? options->disk_bytes : MIN_VOLUME_BYTES,
        .sector_size = options->sector_size,
        .seed = seed,
        .latency = options->disk_latency ? options->disk_latency : 200 * MICROSECOND,
        .drain = options->drain ? options->drain : 100 * MILLISECOND,
        .same_host = options->same_host,
        .base = options->base,
    });
    cluster->network = sim_network_create(
        &cluster->time, &(struct sim_network_config){.nodes = cluster->node_count,
                                                     .two_node = cluster->node_count == 2,
                                                     .latency = options->network_latency,
                                                     .detection = options->detection});
    cluster->config = (struct fs_config){
        .host = "simulated",
        .cluster = "simulation",
        .commit_interval = 5 * SECOND,
        .cache_bytes = 64 * MIB,
        .mechanisms = ALLOC_DEFAULT,
        .events = &events,
    };
    for (unsigned i = 0; i < cluster->node_count; i++)
        cluster->nodes[i] = (struct sim_node){.cluster = cluster, .id = i + 1};
    if (options->base)
        sim_disk_peek(cluster->disk, 0, &cluster->config.super, sizeof(cluster->config.super));
    else
        CHECK_EQUAL(sim_mkfs(&cluster->time, cluster->disk, &options->mkfs, &cluster->config.super),
                    0);
    return cluster;
}

void sim_cluster_destroy(struct sim_cluster *cluster)
{
    for (unsigned i = 0; i < cluster->node_count; i++)
        sim_kill(&cluster->nodes[i]);
    sim_network_destroy(cluster->network);
    sim_disk_destroy(cluster->disk);
    free(cluster);
}

void sim_cluster_finish(struct sim_cluster *cluster)
{
    for (unsigned i = 0; i < cluster->node_count; i++)
        if (cluster->nodes[i].fs)
            CHECK_EQUAL(sim_unmount(&cluster->nodes[i]), 0);
    CHECK_EQUAL(sim_fsck(&cluster->time, cluster->disk), 0);
    sim_cluster_destroy(cluster);
}

int sim_mount_begin(struct sim_node *node)
{
    struct sim_cluster *cluster = node->cluster;
    struct fs_config config = cluster->config;

    assert(!node->fs);
    sim_clock_init(&node->clock, &cluster->time);
    config.clock = &node->clock.clock;
    node->transport = get32(config.super.flags) & SUPER_LOCAL
                          ? transport_open_local(config.clock)
                          : sim_transport_open(cluster->network, node->id, config.clock);
    if (!node->transport) {
        sim_clock_destroy(&node->clock);
        return -ENOTCONN;
    }
    node->port = sim_disk_attach(cluster->disk, config.clock);
    node->settled = node->parked = false;
    node->failure = 0;
    config.predecessor = (struct fs_predecessor){node->predecessor, node->locks, node->lock_count,
                                                 node->open, node->open_count};
    config.device = &node->port->device;
    config.fence = &node->port->fence;
    config.transport = node->transport;
    config.context = node;
    node->fs = fs_mount(&config);
    return 0;
}

void sim_unmount_begin(struct sim_node *node)
{
    node->settled = node->failure != 0;
    node->open_count = 0;
    fs_unmount(node->fs);
}

static void end_mount(struct sim_node *node)
{
    if (!node->fs)
        return;
    sim_port_crash(node->port);
    fs_destroy(node->fs);
    node->fs = NULL;
    transport_close(node->transport);
    sim_clock_destroy(&node->clock);
}

void sim_kill(struct sim_node *node)
{
    end_mount(node);
    free(node->locks);
    node->locks = NULL;
    node->predecessor = node->lock_count = node->lock_capacity = node->open_count = 0;
}

static void save_lock(const struct filelock *lock, uint32_t user, void *context)
{
    struct sim_node *node = context;

    node->locks = xgrow(node->locks, node->lock_count, &node->lock_capacity, sizeof(*node->locks));
    node->locks[node->lock_count++] = (struct fs_held_lock){*lock, user};
}

void sim_prepare_successor(struct sim_node *node)
{
    if (node->parked || node->fs->has_mounted) {
        node->predecessor = fs_incarnation(node->fs);
        node->lock_count = 0;
    }
    if (node->parked)
        filelock_list(fs_dlm(node->fs), save_lock, node);
    end_mount(node);
}

void sim_power_cut(struct sim_cluster *cluster)
{
    sim_disk_power_cut(cluster->disk);
    for (unsigned i = 0; i < cluster->node_count; i++)
        sim_kill(&cluster->nodes[i]);
}

int sim_mount(struct sim_node *node)
{
    TRY(sim_mount_begin(node));
    CHECK(sim_time_await(&node->cluster->time, &node->settled, PATIENCE));
    if (node->failure)
        sim_kill(node);
    return node->failure;
}

int sim_unmount(struct sim_node *node)
{
    sim_unmount_begin(node);
    CHECK(sim_time_await(&node->cluster->time, &node->settled, PATIENCE));
    sim_kill(node);
    return node->failure;
}

void sim_remount(struct sim_node *node)
{
    CHECK_EQUAL(sim_unmount(node), 0);
    CHECK_EQUAL(sim_mount(node), 0);
}

struct io_counts sim_io(const struct sim_node *node)
{
    struct io_counts sum = {0};

    for (unsigned purpose = 0; purpose < IO_PURPOSES; purpose++) {
        const struct io_counts *counts = &node->port->device.counts[purpose];
        if (purpose == IO_HEARTBEAT)
            continue;
        sum.reads += counts->reads;
        sum.writes += counts->writes;
        sum.flushes += counts->flushes;
        sum.bytes_read += counts->bytes_read;
        sum.bytes_written += counts->bytes_written;
        sum.seeks += counts->seeks;
        sum.seek_bytes += counts->seek_bytes;
    }
    return sum;
}
