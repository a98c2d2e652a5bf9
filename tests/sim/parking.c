/* A front end outlives its mounts. It tells a program of every loss, so the model requires whatever
 * it would not report: each acknowledged change that fs/durable.h shows to be durable, and after
 * fs_resumed every file lock and open file. A mount that parks must lose nothing at all (host.c).
 */
#include "tests/sim/locking.h"

#define LONGEST_GRACE (40 * SECOND)

void parking_draw_temper(struct world *world)
{
    struct temper *temper = &world->temper;

    temper->grace = one_in(world, 4) ? 0 : SECOND + draw_scaled(world, LONGEST_GRACE, 3);
    temper->only_blips = temper->grace && one_in(world, 6);
    if (temper->only_blips) {
        temper->grace = MAX_GRACE * SECOND;
        temper->gentle = true;
        temper->old_mounts = false;
    }
}

/* ---- Changes */

void parking_note_call(struct client *client)
{
    struct host *host = client->host;
    const struct life *life = host->life;
    struct object *file = client->request.object;

    if (!host->world->temper.grace)
        return;
    fs_mark_durable(host->node->fs); /* which catches up only if it is asked */
    host->acknowledged_mark =
        (struct fs_mark){.metadata = fs_mark_changes(host->node->fs).metadata};
    host->acknowledged_sequence =
        life->change_count ? life->changes[life->change_count - 1].sequence : 0;
    if (client->request.call.kind != CALL_WRITE || file->content.doubtful)
        return;
    client->acknowledged_file = file;
    client->acknowledged_mark = fs_mark_changes(host->node->fs);
    content_copy(&file->content, &client->acknowledged);
}

void parking_judge_losses(struct host *host)
{
    struct fs_mark durable = fs_mark_durable(host->node->fs);

    if (host->dead)
        return;
    if (fs_mark_covers(durable, host->acknowledged_mark))
        model_promise(host->life, host->acknowledged_sequence);
    for (unsigned i = 0; i < host->world->temper.clients; i++) {
        const struct client *client = &host->clients[i];
        struct object *file = client->acknowledged_file;
        if (file && file->loser != host->life && fs_mark_covers(durable, client->acknowledged_mark))
            content_secure(&file->content, &client->acknowledged);
    }
}

/* ---- File locks and open files */

void parking_judge_successor(struct host *host)
{
    struct sim_node *node = host->node;

    host->has_lost_locks |= node->predecessor && !fs_resumed(node->fs);
    REQUIRE(!host->has_lost_locks || !host->world->temper.only_blips,
            "parking: node %u has lost its file locks within the grace time", node->id);
    if (!host->has_lost_locks) {
        host->world->tally->resumptions += node->predecessor != 0;
        return;
    }
    trace("node %u: has lost its file locks", node->id);
    host->has_lost_locks = false;
    locking_lose(host);

    /* A file with no name may have been freed, and a crash may have taken back another's making. */
    for (unsigned i = 0; i < host->world->temper.clients; i++) {
        const struct object *file = host->clients[i].open_file;
        if (file && (!file->links || file->changer))
            client_close(&host->clients[i]);
    }
}
