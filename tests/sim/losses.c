/* File data that a disk has refused. The file may then hold anything that a crash could have left,
 * or zeros where it has grown; and each client that has it open is owed one error. */
#include "fs/file/errseq.h"
#include "fs/state.h"
#include "tests/sim/world.h"

static void lose(struct host *host, struct object *file)
{
    trace("node %u: inode %" PRIu64 " has lost data", host->node->id, file->ref.ino);
    REQUIRE(host->has_refused_data, "node %u loses data that the disk took", host->node->id);
    content_lose(&file->content);
    file->renamed_sequence = 0;
    file->loser = file->untold[host->life->node] = host->life;
    for (unsigned i = 0; i < host->world->temper.clients; i++) {
        struct client *client = &host->clients[i];
        client->owed_error |= client->open_file == file;
        if (client->acknowledged_file == file) /* since another mount may become the loser */
            client->acknowledged_file = NULL;
    }
}

void losses_note(struct host *host)
{
    const struct errseq *errseq = host->node->fs->errors;
    const struct model *model = &host->world->model;

    if (host->life->errors_noted == errseq->next_number)
        return;
    list_for_each (error, &errseq->by_age, struct write_error, link) {
        for (size_t id = 1; id < model->object_count && error->number >= host->life->errors_noted;
             id++) {
            struct object *object = model->objects[id];
            if (object->ref.ino == error->by_ino.key && object->ref.generation == error->generation)
                lose(host, object);
        }
    }
    host->life->errors_noted = errseq->next_number;
}

void losses_open(struct client *client)
{
    client->error_cursor = fs_error_cursor(client->host->node->fs);
    client->owed_error = false;
}

bool losses_judge(struct client *client, int result)
{
    const struct call *call = &client->request.call;
    struct object *file = client->request.object;
    struct host *host = client->host;
    bool syncs = call->kind == CALL_SYNC && call->sync.errors.cursor;
    bool writes = call->kind == CALL_WRITE && call->write.flags & FS_IO_DIRECT;

    if (!syncs && !writes)
        return false;
    bool owed = syncs && (client->owed_error || file->untold[host->life->node] == host->life);
    REQUIRE(result || !owed, "durability: fsync on node %u hides a failed write to inode %" PRIu64,
            host->node->id, file->ref.ino);

    /* A write that the volume has no room for fails before it has changed anything. */
    bool had_written = writes && client->request.written && !call->write.written;
    if ((result != -EIO && result != -ENOSPC) ||
        !(owed || (had_written && file->loser == host->life)))
        return false;
    client->owed_error &= !syncs;
    file->untold[host->life->node] = NULL;
    return true;
}
