/* Calls that root makes through libqb's IPC. */
#include <linux/capability.h>
#include <poll.h>
#include <qb/qbipcs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "control/protocol.h"
#include "daemon/control/channels/channels.h"
#include "daemon/control/commands/handlers.h"
#include "daemon/fuse/callers/procfs.h"

enum {
    MOST_SOCKETS = 128 /* so that idle clients cannot use up the daemon's descriptors */
};

static_assert(POLLIN == (int)EPOLLIN && POLLOUT == (int)EPOLLOUT && POLLHUP == (int)EPOLLHUP,
              "libqb's events are passed to epoll as they are");

struct watched_socket {
    struct hash_link link; /* by descriptor */
    struct watch watch;
    qb_ipcs_dispatch_fn_t dispatch;
    void *data;
};

static struct {
    struct calls *calls;
    qb_ipcs_service_t *service;
    struct hash sockets;
    unsigned clients; /* that have started a call, and not hung up */
} server;

/* ---- libqb on the daemon's loop */

static int32_t remove_socket(int32_t fd)
{
    struct watched_socket *socket = hash_find(&server.sockets, fd, struct watched_socket, link);
    if (!socket)
        return -ENOENT;
    loop_unwatch(server.calls->volume->loop, &socket->watch);
    hash_remove(&server.sockets, &socket->link);
    free(socket);
    return 0;
}

static void socket_ready(struct watch *watch, uint32_t events)
{
    struct watched_socket *socket = container_of(watch, struct watched_socket, watch);
    int fd = watch->fd;

    if (socket->dispatch(fd, (int32_t)events, socket->data) < 0)
        remove_socket(fd);
}

/* libqb waits for ever for a peer to introduce itself, so other users could take up all the sockets
 * unless they are refused on arrival. The listening socket counts as its own peer. Root of a
 * container that shares the host's network reaches the socket too, and is refused unless it has
 * CAP_SYS_ADMIN. If the daemon itself is in a container, the host's processes have no id here and
 * cannot be examined. */
static bool peer_is_root(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == 0 &&
           (!peer.pid || peer.pid == getpid() || thread_is_capable(peer.pid, CAP_SYS_ADMIN));
}

static int32_t watch_socket(enum qb_loop_priority priority, int32_t fd, int32_t events, void *data,
                            qb_ipcs_dispatch_fn_t dispatch)
{
    struct watched_socket *socket = hash_find(&server.sockets, fd, struct watched_socket, link);

    if (!socket) {
        if (!peer_is_root(fd))
            return -EACCES;
        if (server.sockets.count >= MOST_SOCKETS)
            return -EMFILE;
        socket = xalloc(sizeof(*socket));
        socket->watch = (struct watch){fd, socket_ready};
        hash_insert(&server.sockets, &socket->link, fd);
    }
    socket->dispatch = dispatch;
    socket->data = data;

    int err = loop_watch(server.calls->volume->loop, &socket->watch, events & (POLLIN | POLLOUT));
    if (err)
        remove_socket(fd);
    return err;
}

/* ---- Clients */

/* A connection that has started its call. */
struct socket_client {
    struct call_client base;
    char *output; /* one line */
    size_t length, sent;
    json_t *next; /* the line after `output` */
};

/* A client that is slow to fetch misses all but the latest progress report. */
static void queue_line(struct call_client *base, json_t *line)
{
    struct socket_client *client = container_of(base, struct socket_client, base);

    json_decref(client->next);
    client->next = json_incref(line);
}

static struct iovec next_piece(struct socket_client *client)
{
    if (client->sent == client->length && client->next) {
        free(client->output);
        client->output = json_dumps(client->next, JSON_COMPACT);
        client->length = strlen(client->output);
        client->output[client->length++] = '\n';
        client->sent = 0;
        queue_line(&client->base, NULL);
    }

    size_t length = MIN(client->length - client->sent, CONTROL_LONGEST_MESSAGE);
    client->sent += length;
    return (struct iovec){length ? client->output + client->sent - length : NULL, length};
}

static struct socket_client *client_start(const char *text, size_t length)
{
    json_t *request = json_loadb(text, length, 0, NULL);
    const char *command = json_string_value(json_object_get(request, "command"));
    struct socket_client *client = NULL;

    if (command) {
        client = xalloc(sizeof(*client));
        client->base.send = queue_line;
        server.clients++;
        handlers_dispatch(server.calls, &client->base, command,
                          json_object_get(request, "arguments"));
    }
    json_decref(request);
    return client;
}

static int32_t admit(qb_ipcs_connection_t *connection, uid_t uid, gid_t gid)
{
    return uid == 0 ? 0 : -EACCES;
}

static int32_t answer_request(qb_ipcs_connection_t *connection, void *message, size_t size)
{
    struct qb_ipc_request_header request = {0};
    struct socket_client *client = qb_ipcs_context_get(connection);

    /* libqb's ring aligns a message less strictly than its own header needs. */
    memcpy(&request, message, MIN(size, sizeof(request)));
    if (!client && request.id == CONTROL_START && size >= sizeof(request)) {
        client = client_start((const char *)message + sizeof(request), size - sizeof(request));
        qb_ipcs_context_set(connection, client);
    }

    struct qb_ipc_response_header header = {.id = request.id, .error = client ? 0 : -EPROTO};
    struct iovec parts[] = {{&header, sizeof(header)},
                            client ? next_piece(client) : (struct iovec){0}};

    header.size = (int32_t)(parts[0].iov_len + parts[1].iov_len);
    qb_ipcs_response_sendv(connection, parts, ARRAY_SIZE(parts));
    return 0;
}

static void connection_gone(qb_ipcs_connection_t *connection)
{
    struct socket_client *client = qb_ipcs_context_get(connection);

    if (!client)
        return;
    server.clients--;
    call_client_leave(&client->base);
    json_decref(client->next);
    free(client->output);
    free(client);
}

/* ---- The service */

int control_socket_start(const char *name, struct calls *calls)
{
    struct qb_ipcs_service_handlers handlers = {
        .connection_accept = admit,
        .msg_process = answer_request,
        .connection_destroyed = connection_gone,
    };
    /* job_add serves only a connection_closed handler. */
    struct qb_ipcs_poll_handlers polling = {
        .dispatch_add = watch_socket,
        .dispatch_mod = watch_socket,
        .dispatch_del = remove_socket,
    };

    /* With QB_IPC_SOCKET, requests come on a datagram socket to which any user can send. */
    qb_ipcs_service_t *service = qb_ipcs_create(name, 0, QB_IPC_SHM, &handlers);
    if (!service)
        return fail(-errno, "cannot create the control socket: %m");
    server.calls = calls;
    qb_ipcs_poll_handlers_set(service, &polling);

    int err = qb_ipcs_run(service); /* which frees a service that fails */
    if (err)
        return fail(err, "cannot create the control socket: %s", strerror(-err));
    server.service = service;
    return 0;
}

bool control_socket_owes_answers(void)
{
    return server.clients;
}

void control_socket_stop(void)
{
    qb_ipcs_destroy(server.service);
    hash_for_each (socket, &server.sockets, struct watched_socket, link)
        remove_socket(socket->watch.fd);
    hash_destroy(&server.sockets);
}
