#include "tests/support/sim_backup.h"

#include <string.h>

#include "dlm/transports.h"
#include "tests/support/unit.h"
#include "volume/snapshot.h"

#define PATIENCE (600 * SECOND)
#define DIGESTED_BYTES (512 * KIB)

/* ---- Freezes */

struct freeze_request {
    union {
        struct fs_request request;
        struct fs_freezing freezing;
        struct fs_thawing thawing;
    };
    bool finished;
    int result;
};

static void ended(struct fs_request *ended_request, int err)
{
    struct freeze_request *request = container_of(ended_request, struct freeze_request, request);

    request->finished = true;
    request->result = err;
}

static int await(struct sim_node *node, struct freeze_request *request)
{
    CHECK(sim_time_await(&node->cluster->time, &request->finished, PATIENCE));
    return request->result;
}

int sim_freeze(struct sim_node *node, uint64_t limit, uint64_t *id)
{
    struct freeze_request request = {.freezing = {.request.done = ended, .limit = limit}};

    fs_freeze(node->fs, &request.freezing);
    TRY(await(node, &request));
    *id = request.freezing.id;
    return 0;
}

int sim_thaw(struct sim_node *node, uint64_t id)
{
    struct freeze_request request = {.thawing = {.request.done = ended, .id = id}};

    fs_thaw(node->fs, &request.thawing);
    return await(node, &request);
}

/* ---- Snapshot mounts */

int sim_snapshot_mount(struct sim_snapshot *snapshot, struct sim_node *node, uint64_t budget)
{
    struct sim_cluster *cluster = node->cluster;
    struct fs_config config = cluster->config;
    struct snapshot *opened;

    *snapshot = (struct sim_snapshot){.node = node};
    sim_offline_open(&snapshot->disk, &cluster->time, cluster->disk);
    snapshot->disk.offline.fence = NULL;
    TRY(snapshot_open(&snapshot->disk.offline, &config.super, budget, &opened));
    config.clock = &snapshot->disk.clock.clock;
    config.device = snapshot->device = snapshot_device(opened);
    config.fence = snapshot_fence(opened);
    config.transport = node->transport = transport_open_local(config.clock);
    config.read_only = true;
    config.context = node;
    node->settled = false;
    node->failure = 0;
    node->fs = fs_mount(&config);
    CHECK(sim_time_await(&cluster->time, &node->settled, PATIENCE));
    return node->failure;
}

uint64_t sim_snapshot_end(struct sim_snapshot *snapshot)
{
    struct sim_node *node = snapshot->node;
    struct device *disk = &snapshot->disk.port->device;
    uint64_t changes = 0;

    if (snapshot->device) {
        sim_unmount_begin(node);
        CHECK(sim_time_await(&node->cluster->time, &node->settled, PATIENCE));
        sim_port_crash(snapshot->disk.port);
        device_close(snapshot->device);
        fs_destroy(node->fs);
        transport_close(node->transport);
        node->fs = NULL;
    }
    for (unsigned purpose = 0; purpose < IO_PURPOSES; purpose++)
        changes += disk->counts[purpose].writes + disk->counts[purpose].flushes;
    sim_offline_close(&snapshot->disk);
    return changes;
}

static void digest_entry(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                         void *context)
{
    static char bytes[DIGESTED_BYTES];
    uint32_t *digest = context;
    struct fs_ref ref;

    CHECK_EQUAL(sim_lookup(node, dir, entry->name, &ref), 0);
    struct stat st = sim_stat(node, ref);
    uint64_t fields[] = {st.st_ino,  st.st_mode,   st.st_nlink,        st.st_uid,
                         st.st_size, st.st_blocks, st.st_mtim.tv_nsec, st.st_ctim.tv_nsec};
    *digest = checksum(checksum(*digest, entry->name, strlen(entry->name)), fields, sizeof(fields));
    if (S_ISREG(st.st_mode))
        *digest = checksum(*digest, bytes, sim_read(node, ref, 0, bytes, sizeof(bytes)));
    else if (S_ISDIR(st.st_mode))
        sim_list(node, ref, digest_entry, digest);
}

uint32_t sim_digest_tree(struct sim_node *node)
{
    uint32_t digest = 0;

    sim_list(node, fs_root(node->fs), digest_entry, &digest);
    return digest;
}
