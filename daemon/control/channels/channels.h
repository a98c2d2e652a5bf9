/* The daemon's end of the two channels of control/protocol.h. */
#pragma once

#include "daemon/control/call.h"

/* Root's channel. A process has one, because libqb's callbacks carry no context. Logs the cause of
 * a failure. */
int control_socket_start(const char *name, struct calls *calls);

/* Whether a client may have yet to fetch its answer. A client hangs up once it has. */
bool control_socket_owes_answers(void);

/* Harmless if the socket was never started. */
void control_socket_stop(void);

/* Any user's channel. Pass it to front_create, with the `struct calls` as context. */
front_asked control_attribute_read;
