#include "daemon/control/call.h"

#include <stdarg.h>
#include <stdlib.h>

struct call *call_create(struct calls *calls, struct call_client *client, json_t *arguments)
{
    struct call *call = client->call = xalloc(sizeof(*call));

    *call = (struct call){calls->volume, json_incref(arguments), client->uid, calls, client};
    calls->running++;
    return call;
}

void call_client_leave(struct call_client *client)
{
    if (client->call)
        client->call->client = NULL;
    client->call = NULL;
}

static void send_line(struct call_client *client, json_t *line)
{
    assert(line);
    if (client)
        client->send(client, line);
    json_decref(line);
}

static void finish(struct call *call, json_t *line)
{
    struct call_client *client = call->client;

    if (client)
        call_client_leave(client);
    call->calls->running--;
    json_decref(call->arguments);
    free(call);
    send_line(client, line);
}

void call_answer(struct call *call, json_t *answer)
{
    finish(call, json_pack("{so}", "answer", answer));
}

void call_fail(struct call *call, int err, const char *format, ...)
{
    char message[LOG_LONGEST_LINE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    finish(call, json_pack("{si so}", "error", -err, "message", json_text(message)));
}

void call_progress(struct call *call, const char *step, uint64_t done, uint64_t total)
{
    send_line(call->client, json_pack("{s{ss sI sI}}", "progress", "step", step, "done",
                                      (json_int_t)done, "total", (json_int_t)total));
}

bool call_delays_restart(const struct call *call)
{
    return call->calls->restart;
}

bool call_abandoned(const struct call *call)
{
    return !call->client || call->calls->stopped;
}

bool call_is_public(const struct call *call)
{
    return call->client && call->client->public_only;
}

bool call_comes_from(const struct call *call, bool group, uint32_t id)
{
    return call->client && call->client->is && call->client->is(call->client, group, id);
}
