#include "device/open.h"

#include <stdlib.h>
#include <string.h>

#include "device/aio/aio.h"
#include "device/iscsi/iscsi.h"
#include "device/tags.h"

bool device_is_url(const char *name)
{
    size_t scheme = strcspn(name, ":/");
    return !strncmp(name + scheme, "://", 3) || !strncasecmp(name, "iscsi:", strlen("iscsi:"));
}

int device_open(struct loop *loop, const char *name, const struct device_options *options,
                struct device **device)
{
    if (device_is_url(name))
        return iscsi_device_open(loop, name, options, device);

    char *path = device_path_of(name);
    int err = aio_device_open(loop, path, options->read_only, device);
    free(path);
    return err;
}
