#include <sys/socket.h>
#include <unistd.h>

#include "control/fuse_flags.h"
#include "tests/sim/front/world.h"
#include "tests/support/unit.h"

void connection_open(struct host *host)
{
    struct fuse_init_in init = {.major = 7, .minor = 37, .flags = REQUIRED_FUSE_FLAGS};
    int ends[2];

    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
    host->kernel_fd = ends[0];
    host->daemon_fd = ends[1];
    connection_send(host, FUSE_INIT, 0, &init, sizeof(init), NULL, 0);
}

void connection_close(struct host *host)
{
    close(host->kernel_fd);
    close(host->daemon_fd);
}

uint64_t connection_send(struct host *host, uint32_t opcode, uint64_t node_id,
                         const void *arguments, size_t size, const void *data, size_t length)
{
    struct fuse_in_header header = {.len = sizeof(header) + size + length,
                                    .opcode = opcode,
                                    .unique = host->last_unique += 2,
                                    .nodeid = node_id};
    struct iovec parts[] = {
        {&header, sizeof(header)}, {(void *)arguments, size}, {(void *)data, length}};

    CHECK_EQUAL(writev(host->kernel_fd, parts, ARRAY_SIZE(parts)), header.len);
    return header.unique;
}

static bool is_waiting(const struct host *host)
{
    for (unsigned i = 0; i < PROGRAMS; i++)
        if (host->programs[i].unique)
            return true;
    return false;
}

/* Notifications have the number 0, and a successor's questions have odd ones. */
void connection_receive(struct host *host)
{
    struct {
        struct fuse_out_header header;
        uint8_t body[BLOCK_BYTES];
    } reply;

    while (is_waiting(host) && read(host->kernel_fd, &reply, sizeof(reply)) > 0)
        for (unsigned i = 0; i < PROGRAMS && reply.header.unique; i++)
            if (host->programs[i].unique == reply.header.unique)
                program_answered(&host->programs[i], reply.header.error, reply.body,
                                 reply.header.len - sizeof(reply.header));
}
