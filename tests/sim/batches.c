/* Each step of a batch of changes stands for one call, and is judged as that call. What a walk
 * yields is compared with the model, and with a getattr that is judged in the same transaction. */
#include <stdlib.h>

#include "base/text.h"
#include "tests/sim/clones.h"
#include "tests/sim/direct.h"
#include "tests/sim/mappings.h"
#include "tests/sim/world.h"
#include "tests/support/bulk_entries.h"

enum {
    MOST_CHANGES = 6,
    WALK_BYTES = BULK_LEAST_WALK_BYTES + 16 * KIB,
};

static struct client *client_of(struct call *call)
{
    return container_of(call, struct client, request.call);
}

static struct object *object_of(const struct client *client, const struct fs_attr *attr)
{
    const struct model *model = &client->host->world->model;

    for (size_t id = model->object_count - 1; id; id--)
        if (model->objects[id]->ref.ino == attr->st.st_ino &&
            model->objects[id]->ref.generation == attr->generation)
            return model->objects[id];
    return NULL;
}

static struct call *stand_for(struct client *client, enum call_kind kind, struct object *object)
{
    client->request = (struct request){.call.kind = kind, .object = object, .batches = true};
    if (object)
        client->request.call.ref = object->ref;
    return &client->request.call;
}

/* Every inode but the root is its owner's alone. */
static bool may_use(const struct client_batch *batch, const struct fs_attr *attr)
{
    return batch->caller.capabilities || batch->caller.uid == attr->st.st_uid;
}

/* ---- The front end */

static bool is_open(void *context, uint64_t ino)
{
    const struct host *host = ((struct client *)context)->host;

    for (unsigned i = 0; i < host->world->temper.clients; i++)
        if (host->clients[i].open_file && host->clients[i].open_file->ref.ino == ino)
            return true;
    return false;
}

static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
    ((struct client *)context)->batch.reported[aspect] = ino;
}

static void removed(void *context, struct fs_name name, uint64_t ino, bool orphan)
{
}

static void require_report(const struct client *client, enum bulk_aspect aspect, uint64_t ino)
{
    REQUIRE(client->batch.reported[aspect] == ino,
            "coherence: a batch on node %u changes inode %" PRIu64 " without telling its kernel",
            client->host->node->id, ino);
}

/* ---- Changes. An entry keeps the number of its name in `ino`, and its pattern in `size`. */

static const struct bulk_entry *current_entry(const struct client_batch *batch)
{
    return (const void *)(batch->buffer + batch->run.done_bytes);
}

/* Returns the result for the judge. To it a decline is a wait, since both change nothing. */
static int take_step(struct client_batch *batch, struct txn *txn)
{
    memset(batch->reported, 0, sizeof(batch->reported));
    batch->result = fs_bulk_change(txn, &batch->run);
    batch->stepped = true;
    if (batch->result == -EACCES || batch->result == -EBUSY)
        return OP_WAIT;
    return batch->result == OP_MORE ? 0 : batch->result;
}

static int change_name(struct call *call, struct txn *txn)
{
    struct client *client = client_of(call);
    struct client_batch *batch = &client->batch;
    size_t done_bytes = batch->run.done_bytes;
    struct fs_attr directory;

    TRY(fs_getattr(txn, call->name.dir, &directory));
    int result = take_step(batch, txn);
    REQUIRE(batch->result == OP_WAIT || host_is_impaired(client->host) ||
                (batch->result != -EACCES) == may_use(batch, &directory),
            "permissions: user %u gets \"%s\" in a directory of user %u", batch->caller.uid,
            strerror(-MIN(batch->result, 0)), directory.st.st_uid);
    TRY(result);
    if (batch->run.done_bytes == done_bytes && !batch->run.begun)
        return OP_MORE; /* the step has only made room for the inode */
    require_report(client, BULK_NAMES_CHANGED, call->name.dir.ino);
    if (call->kind == CALL_CREATE)
        REQUIRE(!fs_lookup(txn, call->name, &call->attr), "a batch's new inode is missing");
    return 0;
}

static int write_file(struct call *call, struct txn *txn)
{
    struct client *client = client_of(call);
    int result = take_step(&client->batch, txn);

    call->write.written = client->batch.run.write.written;
    TRY(result);
    REQUIRE(!is_open(client, call->ref.ino), "coherence: a batch writes behind an open file");
    require_report(client, BULK_BYTES_CHANGED, call->ref.ino);
    return 0;
}

static int finish_file(struct call *call, struct txn *txn)
{
    TRY(take_step(&client_of(call)->batch, txn));
    require_report(client_of(call), BULK_ATTRS_CHANGED, call->ref.ino);
    return fs_getattr(txn, call->ref, &call->attr);
}

static void stand_for_naming(struct client *client, const struct bulk_entry *entry)
{
    struct client_batch *batch = &client->batch;
    struct call *call = stand_for(client,
                                  entry->kind == BULK_MAKE ? CALL_CREATE
                                  : S_ISDIR(entry->mode)   ? CALL_RMDIR
                                                           : CALL_UNLINK,
                                  NULL);
    bool chowns = entry->flags & BULK_SET_OWNER && !entry->data_bytes;

    client->request.place = (struct place){batch->directory, entry->ino};
    call->name = (struct fs_name){batch->directory->ref, bulk_path(entry)};
    call->new =
        (struct fs_new){.mode = entry->mode, .uid = chowns ? entry->uid : batch->caller.uid};
    call->instead = change_name;
}

static void stand_for_filling(struct client *client, const struct bulk_entry *entry)
{
    struct client_batch *batch = &client->batch;
    size_t written = batch->run.write.written;
    bool chowns = entry->flags & BULK_SET_OWNER;
    struct call *call =
        stand_for(client, written < entry->data_bytes ? CALL_WRITE : CALL_SETATTR, batch->file);

    client->request.pattern = entry->size;
    client->request.written = written;
    if (call->kind == CALL_WRITE)
        call->write = (struct fs_write){.length = entry->data_bytes, .written = written};
    else
        call->change = (struct fs_change){.fields = chowns ? FS_SET_UID : 0, .uid = entry->uid};
    call->instead = call->kind == CALL_WRITE ? write_file : finish_file;
}

static int judge_change(struct client *client, struct txn *txn)
{
    struct client_batch *batch = &client->batch;
    bool begun = batch->run.begun;
    struct fs_attr attr;

    /* The model does not know what becomes of a file that has no name and is not open. */
    if (begun) {
        TRY(fs_getattr(txn, batch->file->ref, &attr));
        if (!attr.st.st_nlink)
            return -ENOENT;
    }
    (begun ? stand_for_filling : stand_for_naming)(client, current_entry(batch));
    batch->stepped = false;
    int result = judge_step(client, txn);
    if (!begun && batch->run.begun)
        batch->file = object_of(client, &client->request.call.attr);
    return batch->stepped ? batch->result : result;
}

static void choose_changes(struct client *client)
{
    struct world *world = client->host->world;
    struct client_batch *batch = &client->batch;
    size_t longest = MIN(world->temper.file_bytes, BULK_MAX_BYTES / 2);

    for (uint64_t count = 1 + draw(world, MOST_CHANGES); count; count--) {
        unsigned name = draw(world, world->model.names);
        const struct object *old = world->model.objects[batch->directory->entries[name]];
        mode_t type = old ? old->type : one_in(world, 5) ? S_IFDIR : S_IFREG;
        size_t bytes = !old && S_ISREG(type) ? draw_scaled(world, longest, 12) : 0;
        struct bulk_entry head = {
            .kind = old ? BULK_REMOVE : BULK_MAKE,
            .flags = batch->caller.capabilities ? BULK_SET_OWNER : 0,
            .mode = type,
            .create_mode = S_IRWXU,
            .uid = draw(world, 1000),
            .ino = name,
            .size = random_next(&world->random) | 1,
        };

        batch->buffer = xresize(batch->buffer, batch->run.bytes + bytes + PATH_MAX, 1);
        struct bulk_entry *entry =
            entry_begin(batch->buffer + batch->run.bytes, head, world->names[name]);
        entry->data_bytes = bytes;
        pattern_fill(entry->size, 0, bulk_data(entry), bytes);
        batch->run.bytes += bulk_entry_bytes(entry);
    }
    client->buffer = xgrow(client->buffer, longest, &client->buffer_capacity, 1);
}

/* ---- Walks */

static void judge_bytes(const struct client *client, const struct object *file,
                        const struct bulk_entry *entry)
{
    const struct bytes *bytes = &file->content.current.bytes;

    REQUIRE(model_doubts(client->host->life, file) || !entry->data_bytes ||
                (entry->data_bytes <= bytes->size &&
                 !memcmp(bulk_data(entry), bytes->data, entry->data_bytes)),
            "coherence: a walk yields other bytes than inode %" PRIu64 " has", entry->ino);
}

static int judge_found(struct client *client, struct txn *txn, const struct bulk_entry *entry)
{
    struct fs_attr attr;

    TRY(fs_getattr(txn, (struct fs_ref){.ino = entry->ino}, &attr));
    if (!attr.st.st_nlink || !strcmp(bulk_path(entry), BALLAST) ||
        !strcmp(bulk_path(entry), MAPPED_FILE) || !strcmp(bulk_path(entry), DIRECT_FILE) ||
        has_prefix(bulk_path(entry), CLONES_DIRECTORY))
        return 0;

    struct object *object = object_of(client, &attr);
    REQUIRE(object, "coherence: a walk yields the stray inode %" PRIu64, entry->ino);
    stand_for(client, CALL_GETATTR, object);
    TRY(judge_step(client, txn));
    REQUIRE(entry->uid == attr.st.st_uid && entry->nlink == attr.st.st_nlink &&
                entry->size == (uint64_t)attr.st.st_size,
            "coherence: a walk yields old attributes of inode %" PRIu64, entry->ino);
    REQUIRE(S_ISLNK(entry->mode) || may_use(&client->batch, &attr),
            "permissions: user %u reads an inode of user %u", client->batch.caller.uid,
            attr.st.st_uid);
    if (S_ISREG(entry->mode))
        judge_bytes(client, object, entry);
    return 0;
}

static int judge_walk(struct client *client, struct txn *txn)
{
    struct client_batch *batch = &client->batch;
    size_t at = batch->run.done_bytes;
    int result = fs_bulk_walk(txn, &batch->run);

    if (result && result != OP_MORE)
        return result;
    for (const struct bulk_entry *entry; at < batch->run.done_bytes;
         at += bulk_entry_bytes(entry)) {
        entry = (const void *)(batch->buffer + at);
        if (entry->kind == BULK_FOUND)
            TRY(judge_found(client, txn, entry));
    }
    return result;
}

/* ---- Both */

int batches_judge_step(struct client *client, struct txn *txn)
{
    return client->batch.run.walk_flags ? judge_walk(client, txn) : judge_change(client, txn);
}

/* A walk goes on from the last one's cursor, which may have become untrue in any way. */
static void choose_walk(struct client_batch *batch)
{
    if (batch->cursors.yielding.ended)
        memset(&batch->cursors, 0, sizeof(batch->cursors));
    batch->buffer = xresize(batch->buffer, WALK_BYTES, 1);
    batch->run.cursors = &batch->cursors;
    batch->run.bytes = WALK_BYTES;
    batch->run.walk_flags = BULK_WITH_DATA | BULK_WITH_XATTRS | BULK_WITH_TARGETS;
}

void batches_choose(struct client *client)
{
    static const struct bulk_events events = {is_open, changed, removed};
    struct world *world = client->host->world;
    struct client_batch *batch = &client->batch;

    batch->directory = client->directory;
    batch->caller = (struct bulk_caller){
        .uid = one_in(world, 8) ? draw(world, 1000) : batch->directory->uid,
        .capabilities = one_in(world, 2) ? UINT64_MAX : 0,
        .largest_file = UINT64_MAX,
    };
    batch->run = (struct bulk_batch){.caller = &batch->caller,
                                     .events = &events,
                                     .context = client,
                                     .directory = batch->directory->ref};
    if (client->host->read_only || one_in(world, 3))
        choose_walk(batch);
    else
        choose_changes(client);
    batch->run.buffer = batch->buffer;
    client->request = (struct request){.batches = true};
}
