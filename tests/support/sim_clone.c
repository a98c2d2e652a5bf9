#include "tests/support/sim_clone.h"

#include "tests/support/unit.h"

static bool pause_mappings(void *context, uint64_t ino)
{
    return ((struct sim_clone *)context)->stalls;
}

static void resume_mappings(void *context)
{
    ((struct sim_clone *)context)->stalls = false;
}

static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
}

static void ended(void *context, int err)
{
    struct sim_clone *clone = context;

    clone->running = NULL;
    clone->finished = true;
    clone->err = err;
    if (clone->done)
        clone->done(clone);
}

void sim_clone_start(struct sim_node *node, struct sim_clone *clone)
{
    static const struct clone_events events = {pause_mappings, resume_mappings, changed, ended};
    static const struct clone_caller root = {
        .process = {.capabilities = UINT64_MAX, .largest_file = UINT64_MAX}};

    clone->request.events = &events;
    clone->request.context = clone;
    if (!clone->request.caller)
        clone->request.caller = &root;
    clone->finished = false;
    clone->running = fs_clone(node->fs, &clone->request, &clone->result);
}

int sim_clone_await(struct sim_node *node, struct sim_clone *clone)
{
    CHECK(sim_time_await(&node->cluster->time, &clone->finished, 3600 * SECOND));
    return clone->err;
}

static int create_unnamed(struct call *call, struct txn *txn)
{
    return fs_create_unnamed(txn, call->ref, &call->new, &call->attr);
}

struct fs_ref sim_create_unnamed(struct sim_node *node, uid_t owner)
{
    struct call call = {
        .kind = CALL_CREATE,
        .ref = fs_root(node->fs),
        .new = {.mode = S_IFREG | S_IRUSR | S_IWUSR, .uid = owner},
        .instead = create_unnamed,
    };

    CHECK_EQUAL(call_run(node, &call), 0);
    sim_open(node, ref_of(&call.attr));
    return ref_of(&call.attr);
}
