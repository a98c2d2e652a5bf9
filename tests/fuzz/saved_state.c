/* A successor's reading of the saved state. The input is a series of changes to a small state that
 * has a record of each kind. */
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/socket.h>

#include "daemon/fuse/takeover.h"
#include "daemon/kcache/open_table.h"
#include "daemon/kcache/vnodes.h"
#include "tests/fuzz/input.h"
#include "tests/support/unit.h"

enum {
    ROOT = 1025,
    DIRECTORY,
    FILE_INO,
    FILE_ID = 77,
};

struct sample {
    struct saved_header header;
    struct saved_vnode vnodes[4];
    struct saved_node_id ids[3];
    struct {
        uint64_t ino, parent;
        char name[48];
    } names[2];
    struct saved_handle handles[2];
    struct saved_change changes[2];
    struct saved_lock_owner owners[1];
    struct saved_lock locks[2];
    struct {
        uint64_t flags;
        struct fuse_in_header header;
        char arguments[SAVED_LOCK_CALL_BYTES - sizeof(struct fuse_in_header)];
    } calls[1];
    struct saved_loss losses[1];
};

#define EXTENT(member)                                                                             \
    {                                                                                              \
        offsetof(struct sample, member), sizeof(original.member[0]), ARRAY_SIZE(original.member)   \
    }

static const struct sample original = {
    .header = {SAVED_MAGIC,
               SAVED_VERSION,
               {[SAVED_VNODES] = EXTENT(vnodes),
                [SAVED_NODE_IDS] = EXTENT(ids),
                [SAVED_SHORT_NAMES] = EXTENT(names),
                [SAVED_HANDLES] = EXTENT(handles),
                [SAVED_CHANGES] = EXTENT(changes),
                [SAVED_LOCK_OWNERS] = EXTENT(owners),
                [SAVED_LOCKS] = EXTENT(locks),
                [SAVED_LOCK_CALLS] = EXTENT(calls),
                [SAVED_LOSSES] = EXTENT(losses)},
               .front = {.last_handle = 2, .durable = {1, 1}, .parked = true}},
    .vnodes = {{ROOT, VNODE_DIRECTORY, .references = VNODE_IMMORTAL},
               {DIRECTORY, VNODE_DIRECTORY | VNODE_ATTRS, 1, .references = 1},
               {FILE_INO, VNODE_REGULAR, 1, .references = 1},
               {FILE_INO, VNODE_REGULAR | VNODE_OPEN | VNODE_OPEN_LOCK, 2, .references = 2}},
    .ids = {{ROOT_NODE_ID, 1, false}, {FILE_ID - 1, 3, true}, {FILE_ID, 4, false}},
    .names = {{DIRECTORY, ROOT, "directory"}, {FILE_INO, DIRECTORY, "file-shm"}},
    .handles = {{1, FILE_ID, O_RDWR, HANDLE_FLOCKED, .mark = {2, 2}, .serial = 2},
                {2, FILE_ID, O_RDONLY, .flags = HANDLE_LOST}},
    .changes = {{DIRECTORY, 1, CHANGE_NAMES, {0, 1}, .serial = 1},
                {FILE_INO, 2, CHANGE_CONTENT, {2, 2}, .serial = 2}},
    .owners = {{1, 99, true}},
    .locks = {{FILE_INO, 99, 0, 10, .generation = 2},
              {FILE_INO, 1, 128, 128, 2, .is_exclusive = true}},
    .calls = {{.header = {.len = 88, .opcode = FUSE_SETLKW, .unique = 2, .nodeid = FILE_ID}}},
    .losses = {{FILE_INO, CHANGE_LOCKS, 1, "/directory/file-shm"}},
};

static struct loop main_loop;
static struct open_table *open_table;

/* The socket has no peer, so the kernel awaits no answer and takes every notification. */
static int take_over(const struct sample *sample)
{
    struct saved_view view;
    struct front *front;
    uint64_t delay;

    TRY(saved_view_init(&view, sample, sizeof(*sample)));
    CHECK(!front_create(&main_loop, NULL, NULL, &front));
    front_watch_lease(front, open_table);

    int err = front_take_over(front, socket(AF_UNIX, SOCK_DGRAM, 0), &view, &delay);
    front_refuse(front);
    while (front_busy(front))
        loop_step(&main_loop, MILLISECOND);
    front_destroy(front);
    return err;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t records = offsetof(struct sample, vnodes);
    struct input input = {data, size};
    struct sample *sample = xalloc(sizeof(*sample));

    if (!open_table) {
        fuzz_silence();
        CHECK(!loop_init(&main_loop) && (open_table = open_table_create()));
        CHECK(!take_over(&original));
    }
    *sample = original;
    while (input.left) {
        if (input_below(&input, 4))
            input_patch(&input, (char *)sample + records + 8 * input_below(&input, 96), 8);
        else
            input_patch(&input, sample, offsetof(struct saved_header, mount.directory));
    }
    take_over(sample);
    free(sample);
    return 0;
}
