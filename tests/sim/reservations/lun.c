/* A simulated host's side of the LUN. Commands take effect on the world's clock and are answered on
 * the mount's, so those of a frozen mount still arrive. */
#include <stdio.h>

#include "tests/sim/reservations/world.h"

static struct mount *mount_of(struct lun *lun)
{
    return container_of(lun, struct mount, lun);
}

static uint64_t draw_delay(struct world *world)
{
    return !world->calm && !draw(world, 300) ? draw(world, 2 * SECOND)
                                             : draw(world, 4 * MILLISECOND);
}

static void scan(struct lun *lun)
{
    struct mount *mount = mount_of(lun);
    const struct host *host = mount->host;

    for (unsigned i = 0; i < host->path_count; i++) {
        const struct link *link = &host->links[i];
        unsigned port = link->present ? link->initiator.port : 0;
        lun->paths[i].session += port != mount->seen_ports[i];
        mount->seen_ports[i] = port;
        snprintf(lun->paths[i].name, sizeof(lun->paths[i].name), "%.*u", link->present, port);

        /* A kernel takes a while to notice that a path is down. */
        lun->paths[i].usable =
            link->present && (link->up || link->refuses || host->by_url || draw(mount->world, 2));
    }
}

void link_lose_session(struct world *world, struct host *host, struct link *link)
{
    struct mount *mount = host->mount;

    link->initiator.session = ++world->next_id;
    if (!mount || !host->by_url || mount->lun.err)
        return;
    mount->lun.paths[0].session++;
    mount->held = true;
    if (timer_armed(&mount->execute_write)) {
        timer_stop(&mount->execute_write);
        mount->writing = false;
    }
    if (timer_armed(&mount->execute) && draw(world, 2)) {
        timer_stop(&mount->execute);
        mount->exchange.command.outcome = SCSI_LOST;
        timer_start(&mount->clock.clock, &mount->answer, 0);
    }
    if (mount->lun.busy || !mount->clock.frozen)
        mount->lun.guard->alarm(mount->lun.guard);
}

/* ---- Reservation commands */

/* Each of these two runs the command if it has `arrived`, and returns true if it is one that makes
 * a change. */
static bool execute_scsi(struct mount *mount, struct link *link, bool arrived)
{
    struct scsi_command *command = &mount->exchange.command;

    command->outcome = link->refuses ? SCSI_REFUSED : SCSI_LOST;
    if (arrived)
        target_execute(link->target, &link->initiator, command);
    return command->cdb[0] == PR_OUT;
}

static bool execute_nvme(struct mount *mount, struct link *link, bool arrived)
{
    struct nvme_command *command = &mount->nvme_exchange.command;

    command->status =
        arrived ? nvme_target_execute(link->target, &link->initiator, command) : -EWOULDBLOCK;
    return command->opcode == NVME_REGISTER || command->opcode == NVME_ACQUIRE ||
           command->opcode == NVME_RELEASE;
}

static void execute(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, execute);
    struct world *world = mount->world;
    const struct lun_request *request = &mount->lun.request;
    struct link *link = &mount->host->links[request->path];
    bool nvme = target_is_nvme(&world->target);

    if (mount->host->by_url && !link->up) {
        timer_start(&world->clock.clock, timer, 100 * MILLISECOND);
        return;
    }
    link->initiator.mount = mount->number;
    bool arrived = link->up && link->initiator.port == mount->seen_ports[request->path];
    bool changes = (nvme ? execute_nvme : execute_scsi)(mount, link, arrived);
    if (changes)
        trace(world, "mount %u, path %u: action %u, key %lx, action key %lx: result %d",
              mount->number, request->path, request->action, request->key, request->action_key,
              nvme ? mount->nvme_exchange.command.status : (int)mount->exchange.command.outcome);
    world_check_target(world);
    timer_start(&mount->clock.clock, &mount->answer,
                request->action == LUN_FLUSH ? world->flush_time : draw_delay(world));
    if (!world->calm && changes && !draw(world, 25)) {
        trace(world, "its answer is lost");
        mount->exchange.command.outcome = SCSI_LOST;
        mount->nvme_exchange.command.status = NVME_HOST_PATH_ERROR;
        link_lose_session(world, mount->host, link);
    }
}

static void answer(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, answer);

    if (mount->lun.request.action == LUN_REGISTER_ANEW && timer_armed(&mount->write))
        mount_submit_write(mount); /* while a fenced mount may have a key again */
    if (target_is_nvme(&mount->world->target)
            ? nvme_exchange_advance(&mount->nvme_exchange, &mount->lun.answer)
            : scsi_exchange_advance(&mount->exchange, &mount->lun.answer))
        lun_answered(&mount->lun);
    else
        timer_start(&mount->world->clock.clock, &mount->execute, draw_delay(mount->world));
}

static void send_request(struct lun *lun)
{
    struct mount *mount = mount_of(lun);
    bool overtaken = lun->request.action == LUN_REGISTER_ANEW && world_maybe_fence(mount);

    if (target_is_nvme(&mount->world->target))
        nvme_exchange_begin(&mount->nvme_exchange, &lun->request);
    else
        scsi_exchange_begin(&mount->exchange, &lun->request);
    timer_start(&mount->world->clock.clock, &mount->execute,
                overtaken ? draw(mount->world, 80 * MILLISECOND) : draw_delay(mount->world));
}

/* ---- Writes */

static bool hold(struct lun *lun)
{
    mount_of(lun)->held = true;
    return !mount_of(lun)->writing;
}

static void admit(struct lun *lun, int err)
{
    lun->err = lun->err ? lun->err : err;
    mount_of(lun)->held = lun->err != 0;
}

static void execute_write(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, execute_write);
    struct world *world = mount->world;
    const struct link *link = &mount->host->links[draw(world, mount->host->path_count)];

    if (!link->up) {
        timer_start(&world->clock.clock, timer, draw(world, 100 * MILLISECOND));
        return;
    }
    mount->write_refused = !target_admits_write(link->target, &link->initiator);
    if (!mount->write_refused)
        world_check_write(mount);
    timer_start(&mount->clock.clock, &mount->answer_write, draw_delay(world));
}

static void answer_write(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, answer_write);
    bool held = mount->held;

    mount->writing = false;
    if (!mount->write_refused || held)
        return;
    trace(mount->world, "mount %u: a write meets a conflict", mount->number);
    mount->held = true;
    if (mount->host->by_url) {
        admit(&mount->lun, -ENOLINK);
        mount->lun.guard->alarm(mount->lun.guard);
    } else {
        mount->lun.guard->conflict(mount->lun.guard);
    }
}

/* A write may sit in the kernel for longer than a whole fencing takes. */
void mount_submit_write(struct mount *mount)
{
    struct world *world = mount->world;
    bool slow = !world->calm && !draw(world, 100);

    if (mount->held || mount->writing)
        return;
    mount->writing = true;
    timer_start(&world->clock.clock, &mount->execute_write,
                slow ? draw(world, 2 * DRAIN_TIME) : draw_delay(world));
}

static void release(struct lun *lun)
{
    struct mount *mount = mount_of(lun);

    timer_stop(&mount->execute);
    timer_stop(&mount->answer);
    timer_stop(&mount->execute_write);
    timer_stop(&mount->answer_write);
}

void mount_attach_lun(struct mount *mount)
{
    static const struct lun_ops ops = {scan, send_request, hold, admit, release};

    mount->device = (struct device){.name = "the LUN", .write_drain = DRAIN_TIME};
    mount->lun.ops = &ops;
    mount->lun.device = &mount->device;
    mount->lun.multipath = mount->host->path_count > 1;
    mount->execute.fire = execute;
    mount->answer.fire = answer;
    mount->execute_write.fire = execute_write;
    mount->answer_write.fire = answer_write;
}
