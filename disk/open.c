#include "disk/open.h"

#include <string.h>

#include "base/log.h"
#include "disk/aio.h"
#include "disk/fences.h"

int device_open(struct loop *loop, const char *name, const struct device_options *options,
                struct device **device)
{
    if (strstr(name, "://"))
        return fail(-EOPNOTSUPP, "URLs are not supported");
    return aio_device_open(loop, name, options->read_only, device);
}

int device_clear_reservations(struct loop *loop, struct device *device)
{
    return 0; /* no fence makes one */
}

int fence_open(struct loop *loop, struct device *device, const char *method, bool alone,
               struct fence **fence)
{
    if (!strcmp(method, "manual")) {
        *fence = manual_fence_open(loop);
        return 0;
    }
    if (strcmp(method, "auto") != 0)
        return fail(-EINVAL, "unknown fencing method '%s'", method);
    if (!host_fence_open(loop, device, fence))
        return 0;
    if (!alone)
        return fail(-EOPNOTSUPP, "%s offers no safe fencing", device->name);
    *fence = alone_fence_open(loop, device);
    return 0;
}
