#include "fs/admin/discard.h"

#include <stdlib.h>

#include "alloc/bitmap.h"
#include "base/log.h"
#include "fs/maintenance.h"

/* A chunk is trimmed as a whole, so its frees are worth gathering. */
#define DELAY (2 * SECOND)

struct discarder {
    struct fs *fs;
    struct timer timer;
    struct fs_trimming trimming;
    bool running;
};

static struct discarder *discarder_of(struct fs_request *request)
{
    return container_of(request, struct discarder, trimming.request);
}

static bool is_wanted(const struct fs *fs)
{
    return fs->options.discard && fs->phase == FS_MOUNTED && !fs_is_read_only(fs);
}

static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    return is_wanted(discarder_of(request)->fs);
}

static void trimmed(struct fs_request *request, int err)
{
    struct discarder *discarder = discarder_of(request);
    struct fs *fs = discarder->fs;

    discarder->running = false;
    if (err && err != -EBUSY && is_wanted(fs)) {
        log_warning("%s: giving up the option discard: %s", fs->config.device->name,
                    request->cause);
        fs->options.discard = false;
    }
    discard_later(fs);
}

static void start(struct timer *timer)
{
    struct discarder *discarder = container_of(timer, struct discarder, timer);
    struct fs *fs = discarder->fs;

    if (discarder->running || !is_wanted(fs) || bitmap_next_freed(&fs->alloc, 0) == NO_CHUNK)
        return;
    discarder->running = true;
    discarder->trimming =
        (struct fs_trimming){.request = {.done = trimmed, .go_on = go_on}, .only_freed = true};
    fs_trim(fs, &discarder->trimming);
}

void discard_later(struct fs *fs)
{
    if (is_wanted(fs))
        timer_start_within(fs->config.clock, &fs->discarder->timer, DELAY);
}

void discarder_init(struct fs *fs)
{
    fs->discarder = xalloc(sizeof(*fs->discarder));
    *fs->discarder = (struct discarder){.fs = fs, .timer.fire = start};
}

void discarder_destroy(struct fs *fs)
{
    timer_stop(&fs->discarder->timer);
    free(fs->discarder);
}
