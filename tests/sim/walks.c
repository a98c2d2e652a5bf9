/* Searches of the ballast, which are far longer than any other call, and the bound on the work that
 * restarts may repeat, which holds for every operation. */
#include <stdio.h>
#include <unistd.h>

#include "fs/state.h"
#include "tests/sim/world.h"

enum {
    /* Enough that a walk which started again at each miss would repeat several times the most. */
    EXTENTS = 6000,
    ATTRIBUTES = 500,

    /* Records that an operation may look up in vain between two commits, because it then misses
     * one. That is about twice the longest walk. */
    MOST_WASTED = 65536,
};

void walks_prepare(struct sim_node *node, struct fs_ref ballast, uint64_t offset)
{
    static char value[2 * MAX_VALUE_BYTES];
    char name[32];

    for (uint64_t i = 0; i < EXTENTS; i++) {
        struct call call = {CALL_FALLOCATE, ballast,
                            .fallocate = {.offset = offset + 2 * i * BLOCK_BYTES, .length = 1}};
        REQUIRE(!call_run(node, &call), "cannot give the ballast its extents");
    }
    if (fs_store(node->fs)->geometry.features & FEATURE_NO_XATTR)
        return;
    for (unsigned i = 0; i < ATTRIBUTES; i++) {
        struct call call = {CALL_SETXATTR, ballast, .name.name = name, .buffer = value,
                            .size = sizeof(value)};
        snprintf(name, sizeof(name), "user.%u", i);
        REQUIRE(!call_run(node, &call), "cannot give the ballast its attributes");
    }
}

void walks_choose(struct client *client)
{
    struct world *world = client->host->world;

    client->request = (struct request){
        .call = {one_in(world, 2) ? CALL_SEEK : CALL_GETXATTR, world->ballast,
                 .name.name = "user.none", .flags = SEEK_DATA},
        .walks = true,
    };
}

int walks_judge_step(struct client *client, struct txn *txn)
{
    struct call *call = &client->request.call;
    int result = call_step(call, txn);

    REQUIRE(result > 0 || result == (call->kind == CALL_SEEK ? -ENXIO : -ENODATA) ||
                ((result == -EIO || result == -EUCLEAN) && host_is_impaired(client->host)),
            "coherence: a search of the ballast on node %u gives %d", client->host->node->id,
            result);
    return result;
}

void walks_check(const struct world *world)
{
    const struct host *host = running_host(world);

    if (host && host->node->fs)
        REQUIRE(fs_store(host->node->fs)->most_wasted <= MOST_WASTED,
                "restarts: an operation on node %u has looked up %" PRIu64 " records in vain",
                host->node->id, fs_store(host->node->fs)->most_wasted);
}
