/* A restart runs the loop itself, so it is left to daemon/life/succession.c. */
#include "daemon/control/commands/handlers.h"

void handle_restart(struct call *call)
{
    if (call->calls->restart)
        call_fail(call, -EALREADY, "the daemon is being restarted already");
    else
        call->calls->restart = call;
}
