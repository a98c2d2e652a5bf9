#include <inttypes.h>

#include "daemon/control/commands/maintenance.h"

/* An id is text, since many programs read JSON's numbers into doubles. */
static json_t *json_id(uint64_t id)
{
    return json_sprintf("%" PRIu64, id);
}

static json_t *answer_frozen(struct maintenance *work)
{
    return json_pack("{so sI}", "id", json_id(work->freezing.id), "timeout",
                     (json_int_t)(work->freezing.limit / SECOND));
}

void handle_freeze(struct call *call)
{
    uint64_t seconds = number_at(call->arguments, "timeout");

    if (call->volume->options->snapshot) {
        call_fail(call, -EROFS, "a snapshot mount cannot freeze the volume: use an ordinary mount");
    } else if (!seconds || seconds > FS_LONGEST_FREEZE_LIMIT / SECOND) {
        call_fail(call, -EINVAL, "a freeze needs a time limit of at most a day");
    } else if (call->calls->restart) {
        call_fail(call, -EBUSY, "the daemon is being restarted: try again");
    } else {
        struct maintenance *work = maintenance_begin(call, answer_frozen);
        work->freezing.limit = seconds * SECOND;
        fs_freeze(call->volume->fs, &work->freezing);
    }
}

static json_t *answer_thawed(struct maintenance *work)
{
    return json_pack("{so sf}", "id", json_id(work->thawing.id), "seconds",
                     (double)work->thawing.duration / SECOND);
}

void handle_thaw(struct call *call)
{
    struct maintenance *work = maintenance_begin(call, answer_thawed);

    work->thawing.id = number_at(call->arguments, "id");
    fs_thaw(call->volume->fs, &work->thawing);
}
