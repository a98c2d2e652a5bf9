/* This mount's end of the group: its phase, its quorum, its settle timer and its messages. */
#pragma once

#include <inttypes.h>

#include "base/log.h"
#include "dlm/parts.h"
#include "dlm/transport/transport.h"
#include "dlm/transport/wire.h"

enum dlm_phase {
    PHASE_JOINING,
    PHASE_JOINED,
    PHASE_LEAVING,
    PHASE_OUT,
};

struct endpoint {
    struct dlm_config config;
    struct timer settle;
    void (*dropped_out)(struct endpoint *endpoint); /* stops the parts above this one */

    enum dlm_phase phase;
    uint64_t deadline; /* for joining or leaving */
    bool established;  /* has been in PHASE_JOINED */
    bool parks;        /* it leaves as a parked member */
    bool quorate;
    int failure; /* yet to be reported, as is `left` */
    bool left;
    uint64_t messages_sent, messages_received, heartbeats_sent;
};

static inline uint64_t endpoint_now(const struct endpoint *endpoint)
{
    return clock_now(endpoint->config.clock);
}

static inline bool endpoint_is_self(const struct endpoint *endpoint, struct address address)
{
    return address_equal(address, endpoint->config.transport->self);
}

/* The timer keeps only its earliest deadline, so each part sets its own again as it settles. */
void settle_soon(struct endpoint *endpoint);
void settle_at(struct endpoint *endpoint, uint64_t time);

void endpoint_send(struct endpoint *endpoint, struct writer *message); /* and frees it */

/* Reads a message's header. Returns false if the message is of another protocol. */
bool endpoint_receive(struct endpoint *endpoint, uint32_t sender, struct reader *reader,
                      enum message_kind *kind);
bool endpoint_set_quorate(struct endpoint *endpoint, bool quorate); /* returns whether it changed */

void endpoint_start(struct endpoint *endpoint, const struct transport_events *events,
                    void *context);
void endpoint_joined(struct endpoint *endpoint);
bool endpoint_begin_leave(struct endpoint *endpoint); /* false if it is leaving or out already */

/* Ends this mount's part in the group. The caller has logged why. */
void endpoint_drop_out(struct endpoint *endpoint, int err);

/* Times a leave out, and reports `failed` or `left`. Returns false once this mount is out, and
 * the user may then have destroyed the lock manager. */
bool endpoint_settle(struct endpoint *endpoint);
