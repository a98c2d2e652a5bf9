#include "control/client.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <qb/qbipcc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "control/mounts.h"
#include "control/protocol.h"
#include "control/registry.h"
#include "control/user_call.h"

enum {
    TIMEOUT_MS = 10000,
    SHORTEST_PAUSE_US = 500,
    LONGEST_PAUSE_US = 100000,
};

struct response {
    struct qb_ipc_response_header header;
    char text[CONTROL_LONGEST_MESSAGE];
};

struct conversation {
    qb_ipcc_connection_t *connection;
    char *unread;
    size_t length;
};

/* libqb's sockets are abstract, so they exist only in the daemon's network namespace. A failure
 * is ignored, since this process may be there already. */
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

static int connect_to(const char *name, qb_ipcc_connection_t **connection)
{
    struct pollfd handshake = {.events = POLLIN};

    *connection = qb_ipcc_connect_async(name, sizeof(struct response), &handshake.fd);
    if (!*connection)
        return -errno;
    if (poll(&handshake, 1, TIMEOUT_MS) < 1) {
        qb_ipcc_disconnect(*connection);
        return -ETIMEDOUT;
    }
    return qb_ipcc_connect_continue(*connection); /* which frees a connection that fails */
}

/* Adds the response's text to `conversation->unread`. */
static int exchange(struct conversation *conversation, enum control_request id, char *text)
{
    struct qb_ipc_request_header header = {.id = id};
    struct iovec parts[] = {{&header, sizeof(header)}, {text, strlen(text)}};
    struct response response;

    header.size = (int32_t)(parts[0].iov_len + parts[1].iov_len);
    ssize_t length = qb_ipcc_sendv_recv(conversation->connection, parts, ARRAY_SIZE(parts),
                                        &response, sizeof(response), TIMEOUT_MS);
    if (length < 0)
        return (int)length;
    length -= sizeof(response.header);
    if (length < 0)
        return -EPROTO;
    conversation->unread = xresize(conversation->unread, conversation->length + length + 1, 1);
    memcpy(conversation->unread + conversation->length, response.text, length);
    conversation->length += length;
    return response.header.error;
}

static int next_line(struct conversation *conversation, json_t **line)
{
    unsigned pause = SHORTEST_PAUSE_US;
    char *end;

    for (size_t searched = 0;
         !(end = memchr(conversation->unread + searched, '\n', conversation->length - searched));) {
        if (searched == conversation->length) {
            usleep(pause);
            pause = MIN(2 * pause, LONGEST_PAUSE_US);
        }
        searched = conversation->length;
        TRY(exchange(conversation, CONTROL_FETCH, ""));
    }

    size_t taken = end + 1 - conversation->unread;
    *line = json_loadb(conversation->unread, taken, 0, NULL);
    conversation->length -= taken;
    memmove(conversation->unread, end + 1, conversation->length);
    return *line ? 0 : -EPROTO;
}

static int converse(struct conversation *conversation, const struct question *question,
                    json_t **last)
{
    json_t *call =
        json_pack("{ss sO*}", "command", question->command, "arguments", question->arguments);
    char *text = json_dumps(call, JSON_COMPACT);
    int err = exchange(conversation, CONTROL_START, text);
    bool reported = false;

    free(text);
    json_decref(call);
    while (!err && !(err = next_line(conversation, last))) {
        json_t *progress = json_object_get(*last, "progress");
        if (!progress)
            break;
        if (question->progress)
            question->progress(progress);
        reported = true;
        json_decref(*last);
    }
    if (reported && question->progress)
        question->progress(json_null());
    return err;
}

static int ask_as_root(const struct place *place, const struct question *question, json_t **last)
{
    struct conversation conversation = {0};
    struct registry_entry daemon;

    if (place->on_shoal ? !registry_find(place->dev, &daemon)
                        : !registry_find_mounting(place->path, &daemon))
        return -ENOTCONN;
    follow_into_namespace(daemon.pid);
    int err = connect_to(daemon.name, &conversation.connection);
    registry_close(&daemon);
    if (err)
        return err;
    err = converse(&conversation, question, last);
    qb_ipcc_disconnect(conversation.connection);
    free(conversation.unread);
    return err;
}

/* Root without CAP_SYS_ADMIN, as in a container or a confined service, asks as others do. */
static bool is_administrator(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    return !geteuid() && !syscall(SYS_capget, &header, sets) &&
           sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN);
}

static int ask(const struct question *question, json_t **last)
{
    const char *path = question->path;
    struct place place;

    TRY(place_identify(path, &place));
    int err = is_administrator() ? ask_as_root(&place, question, last)
              : place.on_shoal   ? user_call(&place, question->command, TIMEOUT_MS, last)
                                 : -ENOTCONN;
    if (err && !place.on_shoal)
        return fail(-EINVAL, "%s is not on a shoal mount", path);
    if (err == -ENOTCONN || err == -ECONNREFUSED)
        return fail(-ENOTCONN, "the daemon of %s is not running", path);
    return err ? fail(err, "no answer from the daemon of %s: %s", path, strerror(-err)) : 0;
}

int control_ask(const struct question *question, json_t **answer)
{
    const char *message = "the daemon's answer makes no sense";
    json_t *last = NULL;
    int err = ask(question, &last), number = EPROTO;

    json_decref(question->arguments);
    if (err)
        return err;
    *answer = json_incref(json_object_get(last, "answer"));
    if (!*answer) {
        json_unpack(last, "{si ss}", "error", &number, "message", &message);
        err = fail(-number, "%s", message);
    }
    json_decref(last);
    return err;
}

int print_json(const json_t *value)
{
    if (json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS)) ||
        putchar('\n') == EOF || fflush(stdout))
        return fail(-errno, "cannot write the output: %m");
    return 0;
}
