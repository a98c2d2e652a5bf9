/* The front on a simulated mount, with the test as its kernel at the other end of a socket. */
#include "daemon/fuse/front.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/fuse_flags.h"
#include "control/ioctl.h"
#include "daemon/fuse/locks/kept.h"
#include "daemon/fuse/parts/parts.h"
#include "daemon/fuse/rejoin.h"
#include "daemon/fuse/takeover.h"
#include "daemon/kcache/open_table.h"
#include "tests/support/sim_clone.h"
#include "tests/support/unit.h"

static struct sim_cluster *cluster;
static struct loop loop, *running;
static struct front *front;
static int kernel;
static uint64_t last_unique;

static uint64_t send_request(uint32_t opcode, uint64_t node_id, const void *arguments, size_t size,
                             const char *text)
{
    struct fuse_in_header header = {
        .opcode = opcode, .unique = last_unique += 2, .nodeid = node_id};
    struct iovec parts[] = {
        {&header, sizeof(header)}, {(void *)arguments, size}, {(void *)text, strlen(text) + 1}};

    header.len = sizeof(header) + size + parts[2].iov_len;
    CHECK_EQUAL(writev(kernel, parts, ARRAY_SIZE(parts)), header.len);
    return header.unique;
}

static void step(void)
{
    loop_step(running, MILLISECOND);
    sim_time_run(&cluster->time, MILLISECOND);
}

/* Passes over notifications, and replies to other requests. */
static int await_result(uint64_t unique, void *reply, size_t size)
{
    struct fuse_out_header header = {0};
    struct iovec parts[] = {{&header, sizeof(header)}, {reply, size}};

    for (unsigned steps = 0; readv(kernel, parts, 2) < 0 || header.unique != unique; steps++) {
        CHECK(steps < 30000);
        step();
    }
    return header.error;
}

static void await_reply(uint64_t unique, void *reply, size_t size)
{
    CHECK_EQUAL(await_result(unique, reply, size), 0);
}

enum {
    LONG_ANSWER = 40000
};

static void answer_at_length(void *context, struct request *request, const char *command, uid_t uid)
{
    static char text[LONG_ANSWER + 1];

    for (size_t i = 0; i < LONG_ANSWER; i++)
        text[i] = command[i % strlen(command)];
    front_answer(request, text);
}

static void start_front_on(struct loop *own)
{
    struct fuse_init_in init = {.major = 7, .minor = 37, .flags = REQUIRED_FUSE_FLAGS};
    int ends[2];

    running = own;
    CHECK(!loop_init(own) && !front_create(own, answer_at_length, NULL, &front));
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
    CHECK(dup2(ends[0], front_fd(front)) >= 0 && !close(ends[0]));
    kernel = ends[1];
    front_bind(front, cluster->nodes->fs);
    front_watch_lease(front, open_table_create());
    send_request(FUSE_INIT, 0, &init, sizeof(init), "");
    CHECK_EQUAL(front_connect(front, 0), 0);
}

static void start_front(void)
{
    start_front_on(&loop);
}

static void close_front(void)
{
    front_refuse(front);
    while (front_busy(front))
        step();
    front_destroy(front);
    loop_destroy(running);
}

static void stop_front(void)
{
    close_front();
    close(kernel);
}

static struct fs_ref mount_volume_with(uint64_t features)
{
    cluster =
        sim_cluster_create(&(struct sim_cluster_options){.nodes = 1, .mkfs.features = features});
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    return fs_root(cluster->nodes->fs);
}

static struct fs_ref mount_volume(void)
{
    return mount_volume_with(0);
}

static uint64_t look_up(const char *name)
{
    struct fuse_entry_out entry;

    await_reply(send_request(FUSE_LOOKUP, FUSE_ROOT_ID, NULL, 0, name), &entry, sizeof(entry));
    return entry.nodeid;
}

static uint64_t open_node(uint64_t node_id, uint32_t flags)
{
    struct fuse_open_in in = {.flags = flags};
    struct fuse_open_out out;

    await_reply(send_request(FUSE_OPEN, node_id, &in, sizeof(in), ""), &out, sizeof(out));
    return out.fh;
}

static void ids_and_handles_owe_nothing_to_the_process(void)
{
    struct fs_ref root = mount_volume(), file = sim_create(cluster->nodes, root, "file");

    sim_mkdir(cluster->nodes, root, "dir");
    start_front();
    uint64_t file_id = look_up("file"), dir_id = look_up("dir");
    CHECK_EQUAL(file_id << 16 >> 16, file.ino);
    CHECK_EQUAL(open_node(file_id, O_RDONLY), 1);
    stop_front();

    start_front();
    CHECK_EQUAL(look_up("dir"), dir_id);
    CHECK_EQUAL(look_up("file"), file_id);
    for (uint64_t number = 1; number <= 3; number++) {
        struct fuse_release_in release = {.fh = open_node(file_id, O_RDONLY)};
        CHECK_EQUAL(release.fh, number);
        await_reply(send_request(FUSE_RELEASE, file_id, &release, sizeof(release), ""), NULL, 0);
    }
    stop_front();
    sim_cluster_finish(cluster);
}

/* A thread that was held up may still revalidate a dentry that a negative one has since replaced.
 * The answer then leaves the negative one in the kernel. */
static void a_late_lookup_does_not_shield_a_negative_dentry(void)
{
    struct fs_ref root = mount_volume();
    struct fuse_getattr_in in = {0};
    struct fuse_out_header first;

    start_front();
    uint64_t expiry = clock_now(&loop.clock) + KERNEL_TIMEOUT;
    CHECK_EQUAL(look_up("name"), 0);
    kcache_invalidate_all(&front->kcache);
    sim_create(cluster->nodes, root, "name");
    CHECK(look_up("name"));

    send_request(FUSE_GETATTR, FUSE_ROOT_ID, &in, sizeof(in), "");
    for (unsigned steps = 0; read(kernel, &first, sizeof(first)) < 0; steps++) {
        CHECK(steps < 30000);
        step();
    }
    CHECK(first.error == FUSE_NOTIFY_INVAL_ENTRY || clock_now(&loop.clock) >= expiry);
    stop_front();
    sim_cluster_finish(cluster);
}

static uint64_t fault_page_in(uint64_t node_id, uint64_t handle)
{
    struct fuse_read_in in = {.fh = handle, .size = BLOCK_BYTES};

    return send_request(FUSE_READ, node_id, &in, sizeof(in), "");
}

/* A store to a page with the old bytes would have those written back over the new. */
static void a_page_does_not_come_back_ahead_of_a_direct_write(void)
{
    struct fs_ref root = mount_volume();
    char page[BLOCK_BYTES];

    CHECK_EQUAL(sim_write(cluster->nodes, sim_create(cluster->nodes, root, "f"), 0, "old", 4), 0);
    start_front();
    uint64_t id = look_up("f"), writer = open_node(id, O_WRONLY), mapper = open_node(id, O_RDWR);
    await_reply(fault_page_in(id, mapper), page, sizeof(page));
    CHECK(!strcmp(page, "old"));

    struct fuse_write_in in = {.fh = writer, .size = 4, .write_flags = FUSE_WRITE_LOCKOWNER};
    send_request(FUSE_WRITE, id, &in, sizeof(in), "new");
    await_reply(fault_page_in(id, mapper), page, sizeof(page));
    CHECK(!strcmp(page, "new"));
    stop_front();
    sim_cluster_finish(cluster);
}

static int make_call(uint64_t handle, struct control_call *call)
{
    struct {
        struct fuse_ioctl_in header;
        struct control_call call;
    } in = {{.fh = handle,
             .cmd = CONTROL_CALL_IOCTL,
             .in_size = sizeof(*call),
             .out_size = sizeof(*call)},
            *call};
    struct {
        struct fuse_ioctl_out header;
        struct control_call call;
    } out;

    TRY(await_result(send_request(FUSE_IOCTL, FUSE_ROOT_ID, &in, sizeof(in), ""), &out,
                     sizeof(out)));
    *call = out.call;
    return 0;
}

static void a_long_answer_comes_in_pieces_to_its_caller_alone(void)
{
    struct control_call call = {.command = "abcdefg"};

    mount_volume();
    start_front();
    for (; call.offset < LONG_ANSWER; call.offset += CONTROL_PIECE_BYTES) {
        CHECK_EQUAL(make_call(1, &call), 0);
        CHECK_EQUAL(call.length, LONG_ANSWER);
        CHECK_EQUAL(call.piece[0], 'a' + call.offset % 7);
    }
    CHECK_EQUAL(make_call(1, &call), -EINVAL);
    call.offset = 1;
    for (uint64_t other = 2; other < 100; other++)
        CHECK_EQUAL(make_call(other, &call), -EAGAIN);
    memset(call.command, 'x', sizeof(call.command));
    CHECK_EQUAL(make_call(1, &call), -EINVAL);
    stop_front();
    sim_cluster_finish(cluster);
}

static void flush(uint64_t node_id, uint64_t handle, uint64_t owner)
{
    struct fuse_flush_in in = {.fh = handle, .lock_owner = owner};

    await_reply(send_request(FUSE_FLUSH, node_id, &in, sizeof(in), ""), NULL, 0);
}

/* A close does not wait for the volume, so a program can make any number of them. */
static void closes_do_not_pile_up_while_the_volume_is_parked(void)
{
    struct fs_ref root = mount_volume();

    sim_create(cluster->nodes, root, "f");
    start_front();
    uint64_t id = look_up("f"), handle = open_node(id, O_RDWR);
    struct fuse_lk_in lock = {.fh = handle, .owner = 1, .lk = {.end = 9, .type = F_WRLCK}};
    await_reply(send_request(FUSE_SETLK, id, &lock, sizeof(lock), ""), NULL, 0);

    front_park(front);
    front_unbind(front);
    for (uint64_t count = 0; count < 100; count++)
        flush(id, handle, 1 + count % 50);

    const struct list *held = &front->handlers.lock_calls.held;
    CHECK(!list_empty(held) && held->next == held->prev);
    front_bind(front, cluster->nodes->fs);
    lock.owner = 2;
    await_reply(send_request(FUSE_SETLK, id, &lock, sizeof(lock), ""), NULL, 0);
    stop_front();
    sim_cluster_finish(cluster);
}

/* Returns the first front, which stands for a daemon that has died: its loop never runs again. */
static struct front *start_successor(void)
{
    struct front *dead = front;
    struct saved_view view;
    uint64_t delay;

    CHECK(!saved_view_open(&view, front_saved_state(dead)->fd));
    running = &loop;
    CHECK(!loop_init(&loop) && !front_create(&loop, NULL, NULL, &front));
    front_watch_lease(front, open_table_create());
    CHECK(!front_take_over(front, dup(front_fd(dead)), &view, &delay));
    saved_view_close(&view);
    return dead;
}

static void stop_both_fronts(struct front *dead, struct loop *dead_loop)
{
    close_front();
    front = dead;
    running = dead_loop;
    stop_front();
}

static void a_successor_repeats_only_what_has_changed_nothing(void)
{
    struct fs_ref root = mount_volume();
    struct fuse_getattr_in getattr = {0};
    struct fuse_attr_out attr;
    struct loop dead_loop;

    sim_create(cluster->nodes, root, "f");
    start_front_on(&dead_loop);
    uint64_t id = look_up("f"), handle = open_node(id, O_WRONLY | O_APPEND | O_DSYNC);
    struct fuse_write_in append = {
        .fh = handle, .size = 4, .write_flags = FUSE_WRITE_LOCKOWNER, .flags = O_APPEND | O_DSYNC};
    await_reply(send_request(FUSE_WRITE, id, &append, sizeof(append), "one"), NULL, 0);
    uint64_t changed = send_request(FUSE_WRITE, id, &append, sizeof(append), "two");
    loop_step(&dead_loop, 0);
    CHECK(!front_drain(front)); /* the append waits for its commit, and what follows is held */
    uint64_t unchanged = send_request(FUSE_GETATTR, id, &getattr, sizeof(getattr), "");
    loop_step(&dead_loop, 0);

    struct front *dead = start_successor();
    CHECK_EQUAL(await_result(changed, NULL, 0), -EIO);
    front_bind(front, cluster->nodes->fs);
    await_reply(unchanged, &attr, sizeof(attr));
    CHECK_EQUAL(attr.attr.size, 8);
    CHECK_EQUAL(await_result(send_request(FUSE_WRITE, id, &append, sizeof(append), "two"), NULL, 0),
                -EIO);

    stop_both_fronts(dead, &dead_loop);
    sim_cluster_finish(cluster);
}

static uint64_t start_copy(uint64_t from, uint64_t reader, uint64_t to, uint64_t writer,
                           uint64_t bytes)
{
    struct fuse_copy_file_range_in in = {
        .fh_in = reader, .nodeid_out = to, .fh_out = writer, .len = bytes};

    return send_request(FUSE_COPY_FILE_RANGE, from, &in, sizeof(in), "");
}

/* The simulated mount does not ask the front what is open, and so frees the file. */
static void a_copy_to_a_freed_file_spares_its_source(void)
{
    struct fs_ref root = mount_volume();
    char page[BLOCK_BYTES];

    sim_create(cluster->nodes, root, "copy");
    CHECK_EQUAL(sim_write(cluster->nodes, sim_create(cluster->nodes, root, "f"), 0, "old", 4), 0);
    start_front();
    uint64_t from = look_up("f"), reader = open_node(from, O_RDONLY);
    uint64_t to = look_up("copy"), writer = open_node(to, O_WRONLY);
    CHECK_EQUAL(sim_unlink(cluster->nodes, root, "copy"), 0);
    sim_time_run(&cluster->time, 10 * SECOND);

    CHECK_EQUAL(await_result(start_copy(from, reader, to, writer, 4), NULL, 0), -EIO);
    await_reply(fault_page_in(from, reader), page, sizeof(page));
    stop_front();
    sim_cluster_finish(cluster);
}

static void a_copy_that_a_failure_cuts_short_counts_no_bytes(void)
{
    enum {
        BYTES = 64 * MIB
    };
    struct fs_ref root = mount_volume(), copy = sim_create(cluster->nodes, root, "copy");
    struct fuse_write_out out;

    CHECK_EQUAL(sim_write(cluster->nodes, sim_create(cluster->nodes, root, "f"), BYTES, "", 1), 0);
    start_front();
    uint64_t from = look_up("f"), to = look_up("copy");
    uint64_t reader = open_node(from, O_RDONLY), writer = open_node(to, O_WRONLY);
    uint64_t unique = start_copy(from, reader, to, writer, BYTES);
    while (!sim_stat(cluster->nodes, copy).st_size)
        step();

    sim_kill(cluster->nodes);
    front_unbind(front);
    CHECK_EQUAL(await_result(unique, &out, sizeof(out)), -EIO);
    stop_front();
    sim_cluster_destroy(cluster);
}

/* The failing disk must not make the fsync wait for the next mount, which would find no error. */
static void a_second_failure_does_not_swallow_the_report_of_a_loss(void)
{
    struct fs_ref root = mount_volume();

    sim_sync(cluster->nodes, sim_create(cluster->nodes, root, "f"));
    start_front();
    uint64_t id = look_up("f");
    struct fuse_write_in in = {.fh = open_node(id, O_WRONLY), .size = 4};
    struct fuse_fsync_in sync = {.fh = open_node(id, O_RDONLY)};
    await_reply(send_request(FUSE_WRITE, id, &in, sizeof(in), "new"), NULL, 0);
    sim_kill(cluster->nodes);
    front_unbind(front);
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    front_bind(front, cluster->nodes->fs);
    look_up("f");

    cluster->nodes->port->device.failure = "the path is lost";
    CHECK_EQUAL(await_result(send_request(FUSE_FSYNC, id, &sync, sizeof(sync), ""), NULL, 0), -EIO);
    stop_front();
    sim_cluster_destroy(cluster);
}

/* A store to a new mapping would be missing from a clone that has the program's later writes. */
static void an_open_that_could_map_waits_for_a_clone(void)
{
    struct fs_ref root = mount_volume_with(FEATURE_REFLINK);
    struct sim_clone clone = {
        .request = {.source = root, .name = {root, "copy"}, .consistent_pause = 10 * SECOND},
        .stalls = true};
    struct fuse_open_in in = {.flags = O_RDWR};
    struct fuse_out_header early;

    sim_create(cluster->nodes, root, "first");
    sim_create(cluster->nodes, root, "second");
    start_front();
    uint64_t id = look_up("first");
    sim_clone_start(cluster->nodes, &clone);
    sim_time_run(&cluster->time, SECOND);
    fs_clone_resume(clone.running);
    sim_time_run(&cluster->time, SECOND);
    CHECK_EQUAL(clone.result.entries, 2);

    open_node(id, O_RDONLY);
    uint64_t unique = send_request(FUSE_OPEN, id, &in, sizeof(in), "");
    for (unsigned steps = 0; steps < 10; steps++)
        step();
    CHECK(read(kernel, &early, sizeof(early)) < 0);
    fs_clone_resume(clone.running);
    CHECK_EQUAL(sim_clone_await(cluster->nodes, &clone), 0);
    await_reply(unique, NULL, 0);
    stop_front();
    sim_cluster_finish(cluster);
}

/* A rename may wait for long after the kernel's lookups, and the directory be freed meanwhile. */
static void a_rename_confirms_its_new_directory(void)
{
    struct fs_ref root = mount_volume();
    struct {
        struct fuse_rename_in header;
        char name[2];
    } in = {.name = "f"};

    sim_create(cluster->nodes, root, "f");
    sim_mkdir(cluster->nodes, root, "dir");
    start_front();
    look_up("f");
    in.header.newdir = look_up("dir");
    struct vnode *dir = vnode_by_node_id(&front->kcache.vnodes, in.header.newdir);
    dir->handed_out -= 3600 * SECOND / MILLISECOND;
    dir->flags |= VNODE_UNCONFIRMED;

    await_reply(send_request(FUSE_RENAME, FUSE_ROOT_ID, &in, sizeof(in.header) + 2, "g"), NULL, 0);
    CHECK(!(dir->flags & VNODE_UNCONFIRMED));
    stop_front();
    sim_cluster_finish(cluster);
}

/* ---- The mount option sync, whose replies nfsd gets too */

static void a_truncation_by_path_is_durable_when_it_is_answered(void)
{
    struct fs_ref root = mount_volume(), file = sim_create(cluster->nodes, root, "f");
    struct fuse_setattr_in in = {.valid = FATTR_SIZE, .size = MIB};

    sim_sync(cluster->nodes, file);
    start_front();
    front->handlers.requests.sync = front->handlers.requests.dirsync = true;
    await_reply(send_request(FUSE_SETATTR, look_up("f"), &in, sizeof(in), ""), NULL, 0);
    sim_kill(cluster->nodes);
    front_unbind(front);
    stop_front();
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    CHECK_EQUAL(sim_stat(cluster->nodes, file).st_size, MIB);
    sim_cluster_finish(cluster);
}

static void a_change_whose_commit_is_cut_short_fails(void)
{
    struct fs_ref root = mount_volume();
    struct fuse_mkdir_in in = {.mode = S_IRWXU};
    struct fs_ref made;

    start_front();
    front->handlers.requests.dirsync = true;
    await_reply(send_request(FUSE_MKDIR, FUSE_ROOT_ID, &in, sizeof(in), "first"), NULL, 0);
    uint64_t unique = send_request(FUSE_MKDIR, FUSE_ROOT_ID, &in, sizeof(in), "second");
    loop_step(running, 0);
    CHECK(list_first(&front->handlers.requests.active, struct request, link)->leaseless);
    sim_kill(cluster->nodes);
    front_unbind(front);
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    front_bind(front, cluster->nodes->fs);
    CHECK_EQUAL(await_result(unique, NULL, 0), -EIO);
    CHECK_EQUAL(sim_lookup(cluster->nodes, root, "first", &made), 0);
    stop_front();
    sim_cluster_finish(cluster);
}

/* ---- A file that a handle has given a second node id */

static void open_aliases(const char *name, uint64_t ids[2], uint64_t handles[2])
{
    ids[0] = look_up(name);
    ids[1] = ids[0] + (UINT64_C(1) << NODE_ID_INO_BITS);
    await_reply(send_request(FUSE_LOOKUP, ids[1], NULL, 0, "."), NULL, 0);
    for (unsigned i = 0; i < 2; i++)
        handles[i] = open_node(ids[i], O_RDWR);
}

static void no_alias_reads_over_a_loss(void)
{
    struct fs_ref root = mount_volume();
    uint64_t ids[2], handles[2];

    sim_sync(cluster->nodes, sim_create(cluster->nodes, root, "f"));
    start_front();
    open_aliases("f", ids, handles);
    struct fuse_write_in in = {.fh = open_node(ids[0], O_WRONLY), .size = 4};
    await_reply(send_request(FUSE_WRITE, ids[0], &in, sizeof(in), "new"), NULL, 0);
    sim_kill(cluster->nodes);
    front_unbind(front);
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    front_bind(front, cluster->nodes->fs);

    for (unsigned i = 0; i < 2; i++)
        CHECK_EQUAL(await_result(fault_page_in(ids[i], handles[i]), NULL, 0), -EIO);
    struct fuse_fsync_in sync = {.fh = handles[0]};
    CHECK_EQUAL(await_result(send_request(FUSE_FSYNC, ids[0], &sync, sizeof(sync), ""), NULL, 0),
                -EIO);
    for (unsigned i = 0; i < 2; i++)
        await_reply(fault_page_in(ids[i], handles[i]), NULL, 0);
    stop_front();
    sim_cluster_finish(cluster);
}

static void a_refused_write_back_is_lost_to_every_alias(void)
{
    struct fs_ref root = mount_volume();
    uint64_t ids[2], handles[2];

    sim_sync(cluster->nodes, sim_create(cluster->nodes, root, "f"));
    start_front();
    open_aliases("f", ids, handles);
    sim_kill(cluster->nodes);
    front_unbind(front);
    struct fuse_write_in in = {.fh = handles[0], .size = 4, .write_flags = FUSE_WRITE_CACHE};
    CHECK_EQUAL(await_result(send_request(FUSE_WRITE, ids[0], &in, sizeof(in), "new"), NULL, 0),
                -EIO);
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    front_bind(front, cluster->nodes->fs);

    /* The first sync pays the file's own error, and the second shows the handle's. */
    struct fuse_fsync_in sync = {.fh = handles[1]};
    for (unsigned i = 0; i < 2; i++)
        CHECK_EQUAL(
            await_result(send_request(FUSE_FSYNC, ids[1], &sync, sizeof(sync), ""), NULL, 0), -EIO);
    stop_front();
    sim_cluster_finish(cluster);
}

static void a_successor_keeps_the_locks_of_every_alias(void)
{
    struct fs_ref root = mount_volume();
    uint64_t ids[2], handles[2];
    struct loop dead_loop;
    size_t count;

    sim_create(cluster->nodes, root, "f");
    start_front_on(&dead_loop);
    open_aliases("f", ids, handles);
    for (unsigned i = 0; i < 2; i++) {
        struct fuse_lk_in lock = {
            .fh = handles[i], .owner = 1 + i, .lk = {.start = i, .end = i, .type = F_WRLCK}};
        await_reply(send_request(FUSE_SETLK, ids[i], &lock, sizeof(lock), ""), NULL, 0);
    }
    front_park(front);

    struct front *dead = start_successor();
    free(kept_locks_list(front_saved_state(front), &count));
    CHECK_EQUAL(count, 2);
    stop_both_fronts(dead, &dead_loop);
    sim_cluster_finish(cluster);
}

static void a_copy_shows_in_every_alias_of_its_destination(void)
{
    struct fs_ref root = mount_volume();
    uint64_t ids[2], handles[2];

    sim_create(cluster->nodes, root, "copy");
    CHECK_EQUAL(sim_write(cluster->nodes, sim_create(cluster->nodes, root, "f"), 0, "new", 4), 0);
    start_front();
    open_aliases("copy", ids, handles);
    const struct vnode *alias = vnode_by_node_id(&front->kcache.vnodes, ids[1]);
    uint64_t from = look_up("f");

    CHECK(alias->flags & VNODE_ATTRS);
    await_reply(start_copy(from, open_node(from, O_RDONLY), ids[0], handles[0], 4), NULL, 0);
    CHECK(!(alias->flags & VNODE_ATTRS));
    stop_front();
    sim_cluster_finish(cluster);
}

/* A direct overwrite changes no record. */
static void a_direct_write_shows_in_every_alias(void)
{
    struct fs_ref root = mount_volume(), file = sim_create(cluster->nodes, root, "f");
    struct {
        struct fuse_write_in header;
        char data[BLOCK_BYTES];
    } in = {0};
    uint64_t ids[2], handles[2];

    CHECK_EQUAL(sim_write(cluster->nodes, file, 0, in.data, BLOCK_BYTES), 0);
    sim_sync(cluster->nodes, file);
    start_front();
    open_aliases("f", ids, handles);
    const struct vnode *alias = vnode_by_node_id(&front->kcache.vnodes, ids[1]);
    in.header = (struct fuse_write_in){.fh = open_node(ids[0], O_WRONLY | O_DIRECT),
                                       .size = BLOCK_BYTES,
                                       .write_flags = FUSE_WRITE_LOCKOWNER,
                                       .flags = O_DIRECT};
    for (unsigned round = 0; round < 2; round++) {
        await_reply(fault_page_in(ids[1], handles[1]), NULL, 0);
        CHECK(alias->flags & VNODE_PAGES);
        await_reply(send_request(FUSE_WRITE, ids[0], &in, sizeof(in), ""), NULL, 0);
        CHECK(!(alias->flags & VNODE_PAGES));
    }
    stop_front();
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(a_direct_write_shows_in_every_alias),
          TEST(a_truncation_by_path_is_durable_when_it_is_answered),
          TEST(a_change_whose_commit_is_cut_short_fails), TEST(a_rename_confirms_its_new_directory),
          TEST(an_open_that_could_map_waits_for_a_clone), TEST(no_alias_reads_over_a_loss),
          TEST(a_successor_keeps_the_locks_of_every_alias),
          TEST(a_copy_shows_in_every_alias_of_its_destination),
          TEST(a_second_failure_does_not_swallow_the_report_of_a_loss),
          TEST(a_successor_repeats_only_what_has_changed_nothing),
          TEST(a_long_answer_comes_in_pieces_to_its_caller_alone),
          TEST(closes_do_not_pile_up_while_the_volume_is_parked),
          TEST(a_copy_to_a_freed_file_spares_its_source),
          TEST(a_copy_that_a_failure_cuts_short_counts_no_bytes),
          TEST(ids_and_handles_owe_nothing_to_the_process),
          TEST(a_late_lookup_does_not_shield_a_negative_dentry),
          TEST(a_page_does_not_come_back_ahead_of_a_direct_write),
          TEST(a_refused_write_back_is_lost_to_every_alias))
