/* The front on a simulated mount, with the test as its kernel at the other end of a socket. */
#include "daemon/fuse/front.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/fuse_flags.h"
#include "control/ioctl.h"
#include "daemon/kcache/open_table.h"
#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

static struct sim_cluster *cluster;
static struct loop loop;
static struct front *front;
static int kernel;
static uint64_t last_unique;

static uint64_t send_request(uint32_t opcode, uint64_t node_id, const void *arguments, size_t size,
                             const char *text)
{
    struct fuse_in_header header = {.opcode = opcode, .unique = ++last_unique, .nodeid = node_id};
    struct iovec parts[] = {
        {&header, sizeof(header)}, {(void *)arguments, size}, {(void *)text, strlen(text) + 1}};

    header.len = sizeof(header) + size + parts[2].iov_len;
    CHECK_EQUAL(writev(kernel, parts, ARRAY_SIZE(parts)), header.len);
    return header.unique;
}

static void step(void)
{
    loop_step(&loop, MILLISECOND);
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

static void start_front(void)
{
    struct fuse_init_in init = {.major = 7, .minor = 37, .flags = REQUIRED_FUSE_FLAGS};
    int ends[2];

    CHECK(!loop_init(&loop) && !front_create(&loop, answer_at_length, NULL, &front));
    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
    CHECK(dup2(ends[0], front_fd(front)) >= 0 && !close(ends[0]));
    kernel = ends[1];
    front_bind(front, cluster->nodes->fs);
    front_watch_lease(front, open_table_create());
    send_request(FUSE_INIT, 0, &init, sizeof(init), "");
    CHECK_EQUAL(front_connect(front, 0), 0);
}

static void stop_front(void)
{
    front_refuse(front);
    while (front_busy(front))
        step();
    front_destroy(front);
    loop_destroy(&loop);
    close(kernel);
}

static struct fs_ref mount_volume(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 1});
    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    return fs_root(cluster->nodes->fs);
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

UNIT_MAIN(TEST(a_long_answer_comes_in_pieces_to_its_caller_alone),
          TEST(ids_and_handles_owe_nothing_to_the_process),
          TEST(a_page_does_not_come_back_ahead_of_a_direct_write))
