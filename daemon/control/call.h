/* A call is one run of a shoalctl command in the daemon. A channel (channels/) receives it, and a
 * handler (commands/) carries it out.
 *
 * A handler runs on the event loop and never blocks. It ends the call with call_answer or
 * call_fail, exactly once, at once or from a later callback. An unmount waits for every call, so
 * long work checks call_abandoned between its steps. When the volume fails, work must end from the
 * callbacks that report the failure: afterwards `volume->fs` is NULL.
 */
#pragma once

#include "control/values.h"
#include "daemon/mount/volume.h"

/* The calls of one mount. */
struct calls {
    struct volume *volume;
    unsigned running;
    struct call *restart; /* for the daemon to carry out, between two steps of its loop */
    bool stopped; /* set before an unmount: abandons every call, and refuses most new ones */
};

/* Whoever waits for a call. Each channel embeds this in its own state. */
struct call_client {
    /* Borrows a line of control/protocol.h. The line is the last if `call` is NULL by now. */
    void (*send)(struct call_client *client, json_t *line);
    bool (*is)(const struct call_client *client, bool group, uint32_t id); /* optional */
    uid_t uid;
    bool public_only;
    struct call *call;
};

struct call {
    struct volume *volume;
    json_t *arguments; /* NULL if there are none; they last as long as the call */
    uid_t uid;

    struct calls *calls;        /* private */
    struct call_client *client; /* private; NULL once the client has gone */
};

struct call *call_create(struct calls *calls, struct call_client *client, json_t *arguments);

/* Abandons the client's call, if it has one. The client is sent nothing more. */
void call_client_leave(struct call_client *client);

/* ---- For handlers */

/* Consumes the answer, and frees the call. */
void call_answer(struct call *call, json_t *answer);

/* Frees the call. The client shows the message. */
void call_fail(struct call *call, int err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void call_progress(struct call *call, const char *step, uint64_t done, uint64_t total);

/* Whether the answer must be short (see handlers.c). */
bool call_is_public(const struct call *call);

/* Whether the caller is that user, or is in that group. */
bool call_comes_from(const struct call *call, bool group, uint32_t id);

/* A restart waits until no other call runs. So while this holds, a call that any user may make has
 * to end at once. */
bool call_delays_restart(const struct call *call);

/* Whether the client has gone, or the volume is to be unmounted. */
bool call_abandoned(const struct call *call);
