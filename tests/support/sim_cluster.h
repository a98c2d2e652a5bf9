/* Mounts of one volume on a simulated disk and network: the shipped code from fs/ down, under a
 * front end that keeps no copies. */
#pragma once

#include "fs/park.h"
#include "tests/support/sim_offline.h"
#include "tests/support/sim_transport.h"

enum {
    SIM_MAX_NODES = 16,
    SIM_MAX_OPEN = 64,
};

struct sim_cluster;

struct sim_node {
    struct sim_cluster *cluster;
    uint32_t id;
    struct fs *fs; /* NULL unless mounted, or on the way there or back */
    struct sim_clock clock;
    struct sim_port *port;
    struct transport *transport;

    bool settled;                /* the mount or unmount last begun has ended */
    int failure;                 /* as the mount has reported it */
    uint64_t open[SIM_MAX_OPEN]; /* inodes in use */
    size_t open_count;
    bool uses_all; /* as if every inode were open */

    /* See sim_prepare_successor. */
    bool parked;
    uint64_t predecessor;
    struct fs_held_lock *locks;
    size_t lock_count, lock_capacity;
};

/* Zero chooses the default. */
struct sim_cluster_options {
    uint64_t seed;
    unsigned nodes;
    uint64_t disk_bytes;
    uint32_t sector_size;
    uint64_t disk_latency, drain; /* as in sim_disk_options */
    bool same_host;
    uint64_t network_latency, detection; /* as in sim_network_config */
    struct mkfs_options mkfs;
    const struct sim_disk *base; /* a volume to start from, in place of a new one */
};

struct sim_cluster {
    struct sim_time time;
    struct sim_disk *disk;
    struct sim_network *network;
    struct fs_config config; /* the settings of the mounts to come */
    unsigned node_count;
    struct sim_node nodes[SIM_MAX_NODES];
};

/* Formats the volume, and mounts nothing. */
struct sim_cluster *sim_cluster_create(const struct sim_cluster_options *options);
void sim_cluster_destroy(struct sim_cluster *cluster);

/* Unmounts every node and destroys the cluster; checks that all goes well and the volume is
 * clean. */
void sim_cluster_finish(struct sim_cluster *cluster);

/* These return at once, and `settled` is set later. */
int sim_mount_begin(struct sim_node *node);
void sim_unmount_begin(struct sim_node *node);

/* These run the simulation until they are done. */
int sim_mount(struct sim_node *node);
int sim_unmount(struct sim_node *node);
void sim_remount(struct sim_node *node);

/* Ends the node's mount wherever it is. Short of an unmount, that is a crash. */
void sim_kill(struct sim_node *node);

/* Ends a mount that has parked or failed, as a front end that goes on does: the node's files stay
 * open, and its next mount is a successor. */
void sim_prepare_successor(struct sim_node *node);

/* Kills every node, and loses any of the writes that were not flushed. */
void sim_power_cut(struct sim_cluster *cluster);

void sim_open(struct sim_node *node, struct fs_ref ref);
void sim_close(struct sim_node *node, struct fs_ref ref);

/* Reads, writes and flushes of the node's current or last mount, but for heartbeats. */
struct io_counts sim_io(const struct sim_node *node);

static inline uint64_t io_commands(struct io_counts counts)
{
    return counts.reads + counts.writes + counts.flushes;
}
