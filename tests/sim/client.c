#include <stdlib.h>
#include <string.h>

#include "store/store.h"
#include "tests/sim/world.h"

static void pause_for(struct client *client, uint64_t duration)
{
    timer_start(&client->host->node->clock.clock, &client->timer, duration);
}

static int run(struct op *op, struct txn *txn)
{
    struct client *client = container_of(op, struct client, op);

    if (client->host->dead)
        return -EIO;
    if (client->request.batches)
        return batches_judge_step(client, txn);
    return client->request.walks ? walks_judge_step(client, txn) : judge_step(client, txn);
}

static void done(struct op *op, int err)
{
    struct client *client = container_of(op, struct client, op);
    struct world *world = client->host->world;

    if (op->store->stopped || client->host->dead)
        return;
    client->successes += !err;
    if (!err)
        parking_note_call(client);
    world->tally->calls++;
    digest(world, err);
    client->burst -= client->burst > 0;
    if (client->burst)
        pause_for(client,
                  draw_scaled(world, one_in(world, 32) ? 400 * MILLISECOND : MILLISECOND, 8));
    else
        pause_for(client, draw(world, 2 * world->temper.rest));
}

void client_submit(struct client *client)
{
    client->op = (struct op){.run = run, .done = done};
    fs_submit(client->host->node->fs, &client->op);
}

static void make_next_call(struct timer *timer)
{
    struct client *client = container_of(timer, struct client, timer);
    struct world *world = client->host->world;

    if (client->host->state != HOST_UP || !world->working) {
        client->burst = 0;
        return;
    }
    if (!client->burst)
        client->burst = 1 + draw(world, 2 * (uint64_t)world->temper.burst);
    if (world->temper.long_walks && one_in(world, 100))
        walks_choose(client);
    else if (client->directory && one_in(world, 24))
        batches_choose(client);
    else
        workload_choose(client);
    client_submit(client);
}

void client_rouse(struct client *client)
{
    if (!op_under_way(&client->op))
        pause_for(client, 0);
}

void client_close(struct client *client)
{
    if (client->open_file)
        sim_close(client->host->node, client->open_file->ref);
    client->open_file = NULL;
}

void client_init(struct client *client, struct host *host)
{
    *client =
        (struct client){.host = host, .timer.fire = make_next_call, .open_file = client->open_file};
}

void client_destroy(struct client *client)
{
    free(client->synced.bytes.data);
    free(client->acknowledged.bytes.data);
    free(client->buffer);
    free(client->batch.buffer);
}
