#include "fence/path_status.h"

#include "base/log.h"

void path_status_set(struct path_status *status, const struct lun *lun, unsigned path,
                     const char *cause)
{
    if (lun->multipath && cause && !status->down[path])
        log_warning("%s: path %s is down: %s", lun->device->name, lun->paths[path].name, cause);
    if (lun->multipath && !cause && status->down[path])
        log_notice("%s: path %s is up", lun->device->name, lun->paths[path].name);
    status->down[path] = cause != NULL;
}

void path_status_refresh(struct path_status *status, const struct lun *lun)
{
    for (unsigned path = 0; path < LUN_MOST_PATHS; path++) {
        if (!*lun->paths[path].name)
            status->down[path] = false;
        else if (!lun->paths[path].usable)
            path_status_set(status, lun, path, "the kernel cannot reach it");
    }
}

void path_status_describe(const struct path_status *status, const struct registration *registration,
                          fence_path_visitor *visit, void *context)
{
    const struct lun *lun = registration->lun;
    bool by_controller = *lun->controllers[0].name;

    for (unsigned path = 0; path < LUN_MOST_PATHS; path++) {
        const struct lun_path *shown = &(by_controller ? lun->controllers : lun->paths)[path];
        bool registered = registration->nexuses[by_controller ? 0 : path].registered;
        bool down = by_controller ? !shown->usable : status->down[path] || shown->silent;
        if (*shown->name)
            visit(context, shown->name,
                  down         ? PATH_DOWN
                  : registered ? PATH_REGISTERED
                               : PATH_UNREGISTERED);
    }
}
