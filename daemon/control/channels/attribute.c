/* Calls that any user makes by reading an extended attribute of the mount. */
#include <stdlib.h>

#include "daemon/control/channels/channels.h"
#include "daemon/control/commands/handlers.h"

struct attribute_reader {
    struct call_client client;
    struct request *request;
};

static void send_last_line(struct call_client *client, json_t *line)
{
    struct attribute_reader *reader = container_of(client, struct attribute_reader, client);

    if (client->call)
        return;

    char *text = json_dumps(line, JSON_COMPACT);
    front_answer(reader->request, text);
    free(text);
    free(reader);
}

static bool reader_is(const struct call_client *client, bool group, uint32_t id)
{
    return front_caller_is(container_of(client, struct attribute_reader, client)->request, group,
                           id);
}

void control_attribute_read(void *calls, struct request *request, const char *command, uid_t uid)
{
    struct attribute_reader *reader = xalloc(sizeof(*reader));

    reader->client = (struct call_client){
        .send = send_last_line, .is = reader_is, .uid = uid, .public_only = true};
    reader->request = request;
    handlers_dispatch(calls, &reader->client, command, NULL);
}
