/* Control requests, from the daemon's handler of libqb's messages down to a mounted volume on a
 * simulated cluster. This file stands in for libqb. Each line of the input is a connection. */
#include <jansson.h>
#include <qb/qbipcs.h>
#include <stdlib.h>

#include "control/protocol.h"
#include "daemon/control/channels/channels.h"
#include "daemon/control/commands/handlers.h"
#include "tests/fuzz/input.h"
#include "tests/support/sim_scatter.h"
#include "tests/support/unit.h"

#define PATIENCE (600 * SECOND)

enum {
    MOST_CONNECTIONS = 4
};

struct qb_ipcs_connection {
    void *context;
    char *output;
    size_t length;
};

static struct qb_ipcs_service_handlers service;
static struct sim_cluster *formatted, *cluster; /* the second is on a copy of the first's disk */
static struct loop loop;
static struct volume volume;
static struct calls calls = {.volume = &volume};

/* ---- libqb */

qb_ipcs_service_t *qb_ipcs_create(const char *name, int32_t service_id, enum qb_ipc_type type,
                                  struct qb_ipcs_service_handlers *handlers)
{
    service = *handlers;
    return (void *)&service;
}

void qb_ipcs_poll_handlers_set(qb_ipcs_service_t *s, struct qb_ipcs_poll_handlers *handlers)
{
}

int32_t qb_ipcs_run(qb_ipcs_service_t *s)
{
    return 0;
}

void qb_ipcs_context_set(qb_ipcs_connection_t *c, void *context)
{
    c->context = context;
}

void *qb_ipcs_context_get(qb_ipcs_connection_t *c)
{
    return c->context;
}

ssize_t qb_ipcs_response_sendv(qb_ipcs_connection_t *c, const struct iovec *iov, size_t iov_len)
{
    CHECK(iov_len == 2 && iov[1].iov_len <= CONTROL_LONGEST_MESSAGE);
    c->output = xresize(c->output, c->length + iov[1].iov_len, 1);
    if (iov[1].iov_len)
        memcpy(c->output + c->length, iov[1].iov_base, iov[1].iov_len);
    c->length += iov[1].iov_len;
    return (ssize_t)(iov[0].iov_len + iov[1].iov_len);
}

/* ---- The daemon */

static uint64_t simulated_now(struct clock *clock)
{
    return cluster->time.now;
}

static void set_up(void)
{
    static struct clock_ops ops;

    CHECK(!loop_init(&loop) && !front_create(&loop, control_attribute_read, &calls, &volume.front));
    ops = *loop.clock.ops;
    ops.now = simulated_now;
    loop.clock.ops = &ops;
    CHECK(!control_socket_start("fuzz", &calls));
    formatted = sim_cluster_create(&(struct sim_cluster_options){.seed = 1, .nodes = 2});
    sim_add_scattered_file(formatted->nodes); /* for defrag to move */
}

static void mount_volume(void)
{
    cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = 2, .nodes = 2, .base = formatted->disk});
    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    fuzz_silence();

    static struct mount_options options;
    options = (struct mount_options){.commit = 5, .fence = "auto"};

    struct sim_node *node = cluster->nodes;
    CHECK(!sim_mount(node) && !sim_mount(node + 1));
    volume = (struct volume){
        .state = VOLUME_MOUNTED,
        .bound = true,
        .loop = &loop,
        .front = volume.front,
        .options = &options,
        .device = &node->port->device,
        .fence = &node->port->fence,
        .transport = node->transport,
        .fs = node->fs,
    };
    front_bind(volume.front, volume.fs);
    locks_serve_peers(&volume);
}

static void let_calls_end(void)
{
    for (uint64_t deadline = cluster->time.now + PATIENCE; calls.running;) {
        CHECK(cluster->time.now < deadline);
        if (calls.restart)
            call_fail(calls.restart, -EBUSY, "there is no daemon to restart");
        calls.restart = NULL;
        sim_time_run(&cluster->time, 20 * MILLISECOND);
        clock_fire_due(&loop.clock);
    }
}

/* ---- A client */

static void send_request(struct qb_ipcs_connection *connection, int32_t id, const void *body,
                         size_t length)
{
    struct qb_ipc_request_header *request = xalloc(sizeof(*request) + length);

    request->id = id;
    request->size = (int32_t)(sizeof(*request) + length);
    memcpy(request + 1, body, length);
    service.msg_process(connection, request, sizeof(*request) + length);
    free(request);
}

/* The last line must be JSON, and an answer or an error. */
static void fetch_answer(struct qb_ipcs_connection *connection)
{
    for (size_t before = SIZE_MAX; connection->length != before;) {
        before = connection->length;
        send_request(connection, CONTROL_FETCH, "", 0);
    }
    if (!connection->context)
        return;
    CHECK(connection->length);

    const char *line = memrchr(connection->output, '\n', connection->length - 1);
    line = line ? line + 1 : connection->output;
    json_t *last = json_loadb(line, connection->output + connection->length - line, 0, NULL);
    CHECK(json_object_get(last, "answer") || json_object_get(last, "error"));
    json_decref(last);
}

/* The first byte says which request the rest is, and whether the client hangs up at once. */
static void converse(const uint8_t *line, size_t length)
{
    struct qb_ipcs_connection connection = {0};

    send_request(&connection, line[0] % 4, line + 1, length - 1);
    if (!(line[0] & 4)) {
        let_calls_end();
        fetch_answer(&connection);
    }
    service.connection_destroyed(&connection);
    free(connection.output);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!volume.front)
        set_up();
    mount_volume();
    for (unsigned count = 0; size && count < MOST_CONNECTIONS; count++) {
        const uint8_t *end = memchr(data, '\n', size);
        size_t length = end ? (size_t)(end + 1 - data) : size;
        converse(data, length);
        data += length;
        size -= length;
    }
    let_calls_end();
    sim_cluster_destroy(cluster);
    return 0;
}
