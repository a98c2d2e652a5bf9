#include "dlm/transport.h"

#include <stdlib.h>
#include <string.h>

const char *transport_cluster_name(const struct transport *transport)
{
    return transport->cluster_name;
}

void transport_close(struct transport *transport)
{
    transport->ops->close(transport);
}

struct packet *packet_create(const void *data, size_t length)
{
    struct packet *packet = xalloc_raw(sizeof(*packet) + length);

    *packet = (struct packet){.length = length};
    memcpy(packet->data, data, length);
    return packet;
}

void packets_free(struct list *queue)
{
    for (struct packet *packet; (packet = list_pop(queue, struct packet, link));)
        free(packet);
}
