/* The broadcasts about freezes, made up or altered, between real freezes and thaws. Whatever they
 * say, a freeze ends by its time limit, and changes go on afterwards. */
#include "dlm/broadcast.h"
#include "fs/admin/freeze.h"
#include "tests/fuzz/input.h"
#include "tests/support/sim_backup.h"
#include "tests/support/unit.h"

#define LIMIT SECOND

enum {
    MOST_STEPS = 12
};

static void broadcast(struct input *input, struct sim_node *node, uint64_t id)
{
    struct freeze_message message;

    memset(&message, 0, sizeof(message));
    message.kind = input_below(input, FREEZE_KINDS + 1);
    message.freeze = to_le64(id);
    input_patch(input, &message, sizeof(message));
    dlm_broadcast(fs_dlm(node->fs), &message, sizeof(message) - !input_below(input, 8));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct sim_cluster *formatted;
    struct input input = {data, size};
    uint64_t id = 0;

    if (!formatted)
        formatted = sim_cluster_create(&(struct sim_cluster_options){.seed = 1, .nodes = 2});
    struct sim_cluster *cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = 2, .nodes = 2, .base = formatted->disk});
    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    fuzz_silence();
    CHECK(!sim_mount(cluster->nodes) && !sim_mount(cluster->nodes + 1));

    for (unsigned step = 0; input.left && step < MOST_STEPS; step++) {
        struct sim_node *node = &cluster->nodes[input_below(&input, 2)];
        unsigned choice = input_below(&input, 5);
        if (choice == 0)
            sim_freeze(node, LIMIT, &id);
        else if (choice == 1)
            sim_thaw(node, input_below(&input, 2) ? id : 0);
        else if (choice == 2)
            sim_time_run(&cluster->time, input_below(&input, 256) * MILLISECOND);
        else
            broadcast(&input, node, id);
    }
    sim_create(cluster->nodes, fs_root(cluster->nodes[0].fs), "one");
    sim_create(cluster->nodes + 1, fs_root(cluster->nodes[1].fs), "other");
    sim_cluster_destroy(cluster);
    return 0;
}
