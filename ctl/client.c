#include "ctl/client.h"

#include <fcntl.h>
#include <poll.h>
#include <qb/qbipcc.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"
#include "ctl/mounts.h"
#include "ctl/registry.h"

enum {
    PATIENCE_MS = 10000
};

struct response {
    struct qb_ipc_response_header header;
    char text[CONTROL_LONGEST_MESSAGE];
};

/* libqb's sockets are abstract, so they exist only in the daemon's network namespace. If this
 * fails we may well be there already. */
static void follow_into_namespace(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        setns(fd, CLONE_NEWNET);
        close(fd);
    }
}

/* Returns the length of the response's text. */
static ssize_t exchange(const char *name, enum control_command command, struct response *response)
{
    struct qb_ipc_request_header request = {.id = command, .size = sizeof(request)};
    struct pollfd handshake = {.events = POLLIN};

    qb_ipcc_connection_t *connection =
        qb_ipcc_connect_async(name, sizeof(*response), &handshake.fd);
    if (!connection)
        return -errno;
    if (poll(&handshake, 1, PATIENCE_MS) < 1) {
        qb_ipcc_disconnect(connection);
        return -ETIMEDOUT;
    }
    TRY(qb_ipcc_connect_continue(connection)); /* which frees a connection that fails */

    ssize_t length = qb_ipcc_sendv_recv(connection, &(struct iovec){&request, sizeof(request)}, 1,
                                        response, sizeof(*response), PATIENCE_MS);
    qb_ipcc_disconnect(connection);
    if (length < 0)
        return length;
    length -= sizeof(response->header);
    return length < 0 ? -EPROTO : length;
}

static ssize_t ask_as_root(const struct place *place, enum control_command command,
                           struct response *response)
{
    struct registration daemon;

    if (!registry_find(place->dev, &daemon))
        return -ENOTCONN;
    follow_into_namespace(daemon.pid);
    ssize_t length = exchange(daemon.name, command, response);
    registration_close(&daemon);
    return length;
}

static ssize_t ask_as_user(const struct place *place, struct response *response)
{
    ssize_t length =
        getxattr(place->path, CONTROL_STATS_XATTR, response->text, sizeof(response->text));
    return length < 0 ? -errno : length;
}

int control_call(const char *path, enum control_command command, int *result, json_t **answer)
{
    struct response response = {0};
    struct place place;
    bool root = geteuid() == 0;

    TRY(place_identify(path, &place));
    if (!place.on_shoal)
        return fail(-EINVAL, "%s is not on a shoal mount", path);
    if (!root && command != CONTROL_STATS)
        return fail(-EPERM, "only root may do that");

    ssize_t length =
        root ? ask_as_root(&place, command, &response) : ask_as_user(&place, &response);
    if (length == -ENOTCONN || length == -ECONNREFUSED)
        return fail(-ENOTCONN, "the daemon of %s is not running", path);
    if (length < 0)
        return fail(length, "no answer from the daemon of %s: %s", path, strerror(-length));
    *result = response.header.error;
    *answer = json_loadb(response.text, length, 0, NULL);
    return *answer ? 0 : fail(-EPROTO, "the answer of the daemon of %s makes no sense", path);
}

int print_json(const json_t *value)
{
    if (json_dumpf(value, stdout, JSON_INDENT(2)) || putchar('\n') == EOF || fflush(stdout))
        return fail(-errno, "cannot write the output: %m");
    return 0;
}
