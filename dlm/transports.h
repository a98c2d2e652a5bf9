/* The transports that the lock manager can run on. Each serves one dlm_join. */
#pragma once

#include "base/loop.h"

struct transport;

/* A cluster of one, within the process. */
struct transport *transport_open_local(struct clock *clock);

/* The volume's process group on this node's corosync. Logs the cause of a failure, such as no
 * corosync or no quorum. */
int transport_open_corosync(struct loop *loop, const uint8_t volume_uuid[16],
                            struct transport **transport);

/* The name that corosync gives its cluster; empty for the local transport. */
const char *transport_cluster_name(const struct transport *transport);

void transport_close(struct transport *transport);
