#include "daemon/control.h"

#include <poll.h>
#include <qb/qbipcs.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "ctl/protocol.h"
#include "daemon/stats.h"
#include "disk/open.h"

enum {
    MOST_SOCKETS = 128 /* so that idle clients cannot use up the daemon's descriptors */
};

static_assert(POLLIN == (int)EPOLLIN && POLLOUT == (int)EPOLLOUT && POLLHUP == (int)EPOLLHUP,
              "libqb's events are passed to epoll as they are");

struct socket {
    struct hash_link link; /* by descriptor */
    struct watch watch;
    qb_ipcs_dispatch_fn_t dispatch;
    void *data;
};

static struct {
    struct volume *volume;
    qb_ipcs_service_t *service;
    struct hash sockets;
} server;

/* ---- libqb on our loop */

static int32_t remove_socket(int32_t fd)
{
    struct socket *socket = hash_find(&server.sockets, fd, struct socket, link);
    if (!socket)
        return -ENOENT;
    loop_unwatch(server.volume->loop, &socket->watch);
    hash_remove(&server.sockets, &socket->link);
    free(socket);
    return 0;
}

static void socket_ready(struct watch *watch, uint32_t events)
{
    struct socket *socket = container_of(watch, struct socket, watch);
    int fd = watch->fd;

    if (socket->dispatch(fd, (int32_t)events, socket->data) < 0)
        remove_socket(fd);
}

static int32_t watch_socket(enum qb_loop_priority priority, int32_t fd, int32_t events, void *data,
                            qb_ipcs_dispatch_fn_t dispatch)
{
    struct socket *socket = hash_find(&server.sockets, fd, struct socket, link);

    if (!socket) {
        if (server.sockets.count >= MOST_SOCKETS)
            return -EMFILE;
        socket = xalloc(sizeof(*socket));
        socket->watch = (struct watch){fd, socket_ready};
        hash_insert(&server.sockets, &socket->link, fd);
    }
    socket->dispatch = dispatch;
    socket->data = data;

    int err = loop_watch(server.volume->loop, &socket->watch, events & (POLLIN | POLLOUT));
    if (err)
        remove_socket(fd);
    return err;
}

/* ---- Commands */

static int32_t admit(qb_ipcs_connection_t *connection, uid_t uid, gid_t gid)
{
    return uid == 0 ? 0 : -EACCES;
}

static int execute(int32_t command, json_t **answer)
{
    struct volume *volume = server.volume;

    switch (command) {
    case CONTROL_STATS:
        *answer = stats_collect(volume);
        return 0;
    case CONTROL_CONFIRM_FENCE:
        TRY(volume->fence ? fence_confirm(volume->fence) : -EIO);
        *answer = json_pack("{sb}", "confirmed", true);
        return 0;
    default:
        return -ENOSYS;
    }
}

static int32_t answer_request(qb_ipcs_connection_t *connection, void *message, size_t size)
{
    const struct qb_ipc_request_header *request = message;
    json_t *answer = NULL;
    struct qb_ipc_response_header header = {
        .id = request->id,
        .error = execute(request->id, &answer),
    };
    char *text = answer ? json_dumps(answer, JSON_COMPACT) : xstrdup("{}");
    struct iovec parts[] = {{&header, sizeof(header)}, {text, strlen(text)}};

    header.size = (int32_t)(parts[0].iov_len + parts[1].iov_len);
    qb_ipcs_response_sendv(connection, parts, ARRAY_SIZE(parts));
    free(text);
    json_decref(answer);
    return 0;
}

int control_start(const char *name, struct volume *volume)
{
    struct qb_ipcs_service_handlers handlers = {
        .connection_accept = admit,
        .msg_process = answer_request,
    };
    /* job_add serves only a connection_closed handler. */
    struct qb_ipcs_poll_handlers polling = {
        .dispatch_add = watch_socket,
        .dispatch_mod = watch_socket,
        .dispatch_del = remove_socket,
    };

    qb_ipcs_service_t *service = qb_ipcs_create(name, 0, QB_IPC_SOCKET, &handlers);
    if (!service)
        return fail(-errno, "cannot create the control socket: %m");
    server.volume = volume;
    qb_ipcs_poll_handlers_set(service, &polling);

    int err = qb_ipcs_run(service); /* which frees a service that fails */
    if (err)
        return fail(err, "cannot create the control socket: %s", strerror(-err));
    server.service = service;
    return 0;
}

void control_stop(void)
{
    qb_ipcs_destroy(server.service);
    hash_for_each (socket, &server.sockets, struct socket, link)
        remove_socket(socket->watch.fd);
    hash_destroy(&server.sockets);
}
