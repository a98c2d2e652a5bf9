/* Calls are drawn with an eye on the model, so that most succeed. Whatever other clients do before
 * a call gets its locks makes the rest fail, in every way that a race can. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/export.h"
#include "tests/sim/quotas.h"
#include "tests/sim/world.h"

static const char *const xattr_names[XATTRS] = {"user.a", "user.second", "trusted.third"};

static struct world *world_of(const struct client *client)
{
    return client->host->world;
}

static void *buffer_of(struct client *client, size_t size)
{
    return client->buffer = xgrow(client->buffer, size, &client->buffer_capacity, 1);
}

/* ---- Making requests */

static struct call *about(struct client *client, enum call_kind kind, struct object *object)
{
    client->request = (struct request){.call.kind = kind, .object = object};
    if (object)
        client->request.call.ref = object->ref;
    client->request.pattern = random_next(&world_of(client)->random) | 1;
    return &client->request.call;
}

static struct fs_name name_of(const struct client *client, struct place place)
{
    assert(place.directory);
    return (struct fs_name){place.directory->ref, world_of(client)->names[place.name]};
}

static struct call *at(struct client *client, enum call_kind kind, struct place place,
                       struct object *object)
{
    about(client, kind, object)->name = name_of(client, place);
    client->request.place = place;
    return &client->request.call;
}

static void ask_to_open(struct client *client, struct place place)
{
    client_close(client);
    at(client, CALL_LOOKUP, place, NULL);
    client->request.opens = true;
}

static void ask_for_listing(struct client *client, struct object *directory, bool with_attrs)
{
    /* These are judged within the step that fills them. The root also has the two dots, and the
     * names that the model leaves out. */
    static struct fs_dirent entries[MOST_NAMES + 16];

    about(client, CALL_READDIR, directory)->listing = (struct fs_listing){
        .with_attrs = with_attrs, .entries = entries, .capacity = ARRAY_SIZE(entries)};
}

static struct call *about_xattr(struct client *client, enum call_kind kind, struct object *object,
                                unsigned which)
{
    struct call *call = about(client, kind, object);

    client->request.place.name = which;
    call->name.name = xattr_names[which];
    call->buffer = buffer_of(client, LONGEST_XATTR);
    call->size = LONGEST_XATTR;
    return call;
}

static void ask_for_target(struct client *client, struct object *symlink)
{
    about(client, CALL_READLINK, symlink)->buffer = buffer_of(client, MAX_TARGET_BYTES + 1);
}

/* ---- Choosing what they are about */

static struct object *object_at(const struct world *world, struct place place)
{
    return world->model.objects[place.directory->entries[place.name]];
}

/* A name that is taken or one that is not, if there is any. */
static struct place place_in(struct world *world, struct object *directory, bool taken)
{
    unsigned names = world->model.names, name = draw(world, names);

    assert(directory);
    for (unsigned tried = 0; tried < names && !directory->entries[name] == taken; tried++)
        name = (name + 1) % names;
    return (struct place){directory, name};
}

static struct place home_of(const struct client *client)
{
    const struct model *model = &world_of(client)->model;
    return (struct place){model_root(model), client->host->life->node % model->names};
}

static struct object *wander(struct client *client)
{
    struct world *world = world_of(client);
    struct object *directory = object_at(world, home_of(client));

    if (!directory || !S_ISDIR(directory->type) || one_in(world, world->temper.roaming))
        directory = model_root(&world->model);
    for (unsigned tries = draw(world, 8); tries; tries--) {
        struct object *child = object_at(world, place_in(world, directory, true));
        if (child && S_ISDIR(child->type))
            directory = child;
    }
    return directory;
}

static struct place some_place(struct client *client, bool taken)
{
    struct world *world = world_of(client);
    return place_in(world, client->directory, taken != one_in(world, 16));
}

static struct object *some_object(struct client *client)
{
    struct world *world = world_of(client);
    struct object *child = object_at(world, some_place(client, true));

    if (one_in(world, 8 * (uint64_t)world->temper.roaming)) /* perhaps one that is long gone */
        return world->model.objects[1 + draw(world, world->model.object_count - 1)];
    if (client->open_file && one_in(world, 3))
        return client->open_file;
    return child && !one_in(world, 4) ? child : client->directory;
}

static uint64_t some_offset(struct client *client)
{
    struct world *world = world_of(client);
    uint64_t size = MIN(content_size(&client->open_file->content), world->temper.file_bytes);
    uint64_t offset =
        one_in(world, 4) ? draw_scaled(world, world->temper.file_bytes, 4) : draw(world, size + 1);

    return one_in(world, 2) ? offset - offset % BLOCK_BYTES : offset;
}

static uint64_t some_length(struct world *world)
{
    uint64_t length = 1 + draw_scaled(world, world->temper.file_bytes / 2, 9);
    return one_in(world, 3) ? round_up(length, BLOCK_BYTES) : length;
}

/* ---- The kinds of call */

static void create_at(struct client *client, struct place place, mode_t type)
{
    struct call *call = at(client, CALL_CREATE, place, NULL);

    call->new = (struct fs_new){.mode = type | 0700, .uid = client->request.pattern % 1000};
    if (S_ISLNK(type)) {
        call->new.target = buffer_of(client, MAX_TARGET_BYTES + 1);
        symlink_target(client->request.pattern, (char *)client->buffer);
    } else if (S_ISREG(type)) {
        client_close(client);
        client->request.opens = true;
    }
}

static void create_file(struct client *client)
{
    create_at(client, some_place(client, false), S_IFREG);
}

static void create_other(struct client *client)
{
    create_at(client, some_place(client, false), one_in(world_of(client), 3) ? S_IFLNK : S_IFDIR);
}

static void open_file(struct client *client)
{
    ask_to_open(client, some_place(client, true));
}

static void link_name(struct client *client)
{
    struct object *object = some_object(client);
    at(client, CALL_LINK, some_place(client, false), object);
}

static void remove_name(struct client *client)
{
    struct place place = some_place(client, true);
    const struct object *object = object_at(world_of(client), place);

    at(client, object && S_ISDIR(object->type) ? CALL_RMDIR : CALL_UNLINK, place, NULL);
}

static void rename_name(struct client *client)
{
    static const unsigned flags[] = {0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    struct world *world = world_of(client);
    struct call *call = at(client, CALL_RENAME, some_place(client, true), NULL);
    struct object *directory = one_in(world, 2) ? wander(client) : client->directory;

    call->flags = (int)flags[draw(world, ARRAY_SIZE(flags))];
    client->request.new_place =
        place_in(world, directory, call->flags == RENAME_EXCHANGE || one_in(world, 2));
    call->new_name = name_of(client, client->request.new_place);
}

static void list_directory(struct client *client)
{
    ask_for_listing(client, client->directory, one_in(world_of(client), 2));
}

static void inspect(struct client *client)
{
    struct object *object = some_object(client);

    if (S_ISLNK(object->type))
        ask_for_target(client, object);
    else if (one_in(world_of(client), 2))
        about_xattr(client, CALL_GETXATTR, object, draw(world_of(client), XATTRS));
    else
        about(client, CALL_GETATTR, object);
}

/* A handle that is made up comes first. It points to a block or an inode near a real one's. */
static int find_by_handle(struct call *call, struct txn *txn)
{
    uint64_t pattern = container_of(call, struct request, call)->pattern;
    uint64_t offset = pattern & 2 ? pattern / 4 % 16 : pattern / 4 % 256 * GROUP_RECORDS;
    int result =
        fs_find_inode(txn, (struct fs_ref){call->ref.ino + offset, pattern >> 32 | 1}, &call->attr);

    REQUIRE(result, "a made-up handle opens inode %" PRIu64, call->ref.ino + offset);
    return result == -ESTALE ? fs_find_inode(txn, call->ref, &call->attr) : result;
}

static void open_by_handle(struct client *client)
{
    struct world *world = world_of(client);
    struct object *object = world->model.objects[1 + draw(world, world->model.object_count - 1)];

    about(client, CALL_GETATTR, one_in(world, 2) ? object : some_object(client))->instead =
        find_by_handle;
}

static void change_owner(struct client *client)
{
    struct call *call = about(client, CALL_SETATTR, some_object(client));
    call->change = (struct fs_change){.fields = FS_SET_UID, .uid = client->request.pattern % 1000};
}

static void change_xattr(struct client *client)
{
    struct object *object = some_object(client);
    unsigned which = draw(world_of(client), XATTRS);
    bool removes = object->xattrs[which] && one_in(world_of(client), 2);
    struct call *call =
        about_xattr(client, removes ? CALL_REMOVEXATTR : CALL_SETXATTR, object, which);

    call->size = xattr_value(client->request.pattern, call->buffer);
}

/* Flags mostly go again soon, or they would bring the work to a halt. */
static void change_flags(struct client *client)
{
    struct world *world = world_of(client);
    struct object *object = some_object(client);
    bool protects = !object->flags && object != model_root(&world->model) && one_in(world, 3);

    if (quotas_make_trees()) { /* the call would take the inode out of its project */
        about(client, CALL_GETATTR, object);
        return;
    }
    about(client, CALL_SET_FILEATTR, object)->fileattr.flags =
        protects ? one_in(world, 2) ? INODE_IMMUTABLE : INODE_APPEND : 0;
}

static void sync_directory(struct client *client)
{
    about(client, CALL_SYNC, client->directory);
}

static void sync_file(struct client *client)
{
    about(client, CALL_SYNC, client->open_file)->sync.errors.cursor = &client->error_cursor;
}

static void read_data(struct client *client)
{
    struct call *call = about(client, CALL_READ, client->open_file);

    call->read.offset = some_offset(client);
    call->read.length = some_length(world_of(client));
    call->read.flags = one_in(world_of(client), 8) ? FS_IO_DIRECT : 0;
}

static void write_data(struct client *client)
{
    struct world *world = world_of(client);
    struct call *call = about(client, CALL_WRITE, client->open_file);
    struct fs_write *write = &call->write;

    write->offset = some_offset(client);
    write->length = some_length(world);
    write->flags = one_in(world, 16) ? FS_IO_DIRECT : 0;
    if (world->temper.sparse_images) {
        write->offset = draw(world, world->temper.file_bytes / BLOCK_BYTES) * BLOCK_BYTES;
        write->length = BLOCK_BYTES;
        write->flags = one_in(world, 2) ? FS_IO_DIRECT : 0;
    } else if (client->open_file->content.longest < world->temper.file_bytes && one_in(world, 3)) {
        write->flags |= FS_IO_APPEND;
        write->length = MIN(write->length, 5000); /* so that all clients' fit in one read */
    }
    write->data = buffer_of(client, write->length); /* filled once the offset is known */
}

static void resize_file(struct client *client)
{
    uint64_t size = one_in(world_of(client), 4) ? 0 : some_offset(client);
    about(client, CALL_SETATTR, client->open_file)->change =
        (struct fs_change){.fields = FS_SET_SIZE, .size = size};
}

static void allocate_or_punch(struct client *client)
{
    static const int modes[] = {0, FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE,
                                FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE};
    struct call *call = about(client, CALL_FALLOCATE, client->open_file);

    call->fallocate.mode = modes[draw(world_of(client), ARRAY_SIZE(modes))];
    call->fallocate.offset = some_offset(client);
    call->fallocate.length = some_length(world_of(client));
}

/* From any file of the directory, or from the open file itself: all of it, or a range. */
static void share_data(struct client *client)
{
    struct world *world = world_of(client);
    struct object *source = object_at(world, some_place(client, true));
    struct call *call = about(client, CALL_SHARE, client->open_file);
    uint64_t alignment = one_in(world, 16) ? 1 : BLOCK_BYTES;

    if (!source || !S_ISREG(source->type))
        source = client->open_file;
    client->request.source = source;
    call->source = source->ref;
    call->share = (struct fs_share){.length = content_size(&source->content)};
    if (source != client->open_file && one_in(world, 2))
        return;
    call->share.source_offset = draw(world, call->share.length + 1) / alignment * alignment;
    call->share.offset = some_offset(client) / alignment * alignment;
    call->share.length = round_up(some_length(world), alignment);
}

static const struct kind {
    void (*choose)(struct client *client);
    unsigned weight;
    bool changes, needs_file;
} kinds[] = {
    {open_file, 6, false, false},   {list_directory, 1, false, false},
    {inspect, 4, false, false},     {sync_directory, 1, false, false},
    {read_data, 6, false, true},    {sync_file, 3, false, true},
    {create_file, 8, true, false},  {create_other, 2, true, false},
    {link_name, 1, true, false},    {remove_name, 7, true, false},
    {rename_name, 3, true, false},  {change_owner, 1, true, false},
    {change_xattr, 2, true, false}, {write_data, 12, true, true},
    {resize_file, 2, true, true},   {allocate_or_punch, 2, true, true},
    {change_flags, 1, true, false}, {open_by_handle, 1, false, false},
    {share_data, 5, true, true},
};

void workload_choose(struct client *client)
{
    struct world *world = world_of(client);
    const struct kind *kind;

    if (!client->host->read_only && !object_at(world, home_of(client)) && one_in(world, 2)) {
        create_at(client, home_of(client), S_IFDIR);
        return;
    }
    if (!client->directory || one_in(world, client->directory->links ? world->model.names : 2))
        client->directory = wander(client);
    do
        kind = &kinds[draw_weighted(world, world->temper.call_weights, ARRAY_SIZE(kinds))];
    while ((kind->changes && client->host->read_only) || (kind->needs_file && !client->open_file));
    kind->choose(client);
}

void workload_init(struct world *world)
{
    static_assert(ARRAY_SIZE(kinds) <= ARRAY_SIZE(world->temper.call_weights), "too many kinds");
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        bool crowds = kinds[i].choose == create_file && world->model.names == MOST_NAMES;
        world->temper.call_weights[i] = kinds[i].weight << (crowds ? 5 : draw(world, 4));
    }

    /* A name starts with its number. */
    for (unsigned i = 0; i < world->model.names; i++) {
        int digits = sprintf(world->names[i], "%u", i);
        memset(world->names[i] + digits, '-', draw(world, world->temper.name_bytes - digits));
    }
}

/* ---- The audit */

static void perform(struct client *client)
{
    client_submit(client);
    await_client(client);
}

static uint64_t audit(struct client *client, struct object *object, bool *seen)
{
    struct world *world = world_of(client);
    uint64_t count = 1;

    if (seen[object->id])
        return 0;
    seen[object->id] = true;
    for (unsigned which = 0; which < XATTRS; which++) {
        about_xattr(client, CALL_GETXATTR, object, which);
        perform(client);
    }
    if (S_ISDIR(object->type))
        ask_for_listing(client, object, true);
    else if (S_ISLNK(object->type))
        ask_for_target(client, object);
    else
        about(client, CALL_READ, object)->read.length = FS_MAX_IO;
    perform(client);

    for (unsigned name = 0; object->entries && name < world->model.names; name++) {
        struct place place = {object, name};
        if (!object_at(world, place))
            continue;
        ask_to_open(client, place);
        perform(client);
        count += audit(client, object_at(world, place), seen);
    }
    return count;
}

uint64_t workload_audit(struct client *client)
{
    const struct model *model = &world_of(client)->model;
    bool *seen = xalloc(model->object_count * sizeof(*seen));
    uint64_t count = audit(client, model_root(model), seen);

    free(seen);
    client_close(client);
    return count;
}
