#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "control/registry.h"
#include "tools/shoalctl/command.h"

struct mount_search {
    char *directory;
    unsigned count;
};

static void consider(struct registry_entry *daemon, void *context)
{
    struct mount_search *search = context;

    if (daemon->dev && !daemon->local && registry_in_stage(daemon, STAGE_SERVING) &&
        registry_is_on_this_node(daemon) && !search->count++)
        search->directory = xstrdup(daemon->directory);
}

static void print_evicted(json_t *answer)
{
    printf("node %" PRIu64 " has been fenced and recovered\n", number_at(answer, "evicted"));
}

static int evict(const struct invocation *invocation, const char *directory)
{
    char *node = text_escape(invocation->operands[0]);
    struct question question = {directory, "evict", json_pack("{ss}", "node", node), NULL};
    json_t *answer;

    free(node);
    TRY(control_ask(&question, &answer));
    return print_answer(invocation, answer, print_evicted);
}

static int run(const struct invocation *invocation)
{
    struct mount_search search = {0};

    if (invocation->operands[1])
        return evict(invocation, invocation->operands[1]);
    registry_scan(consider, &search);
    int err =
        search.count == 1
            ? evict(invocation, search.directory)
            : fail(-EINVAL, "this node has %u cluster volumes mounted: give DIR", search.count);
    free(search.directory);
    return err;
}

const struct command evict_command = {
    .name = "evict",
    .operands = "NODE [DIR]",
    .summary = "fence another node's mount; it loses what it has not committed",
    .run = run,
};
