#include "daemon/fuse/request/losses.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"

enum {
    MOST_LOGGED = 10000,
    MOST_LISTED = 100,
};

const char *loss_name(unsigned flags)
{
    return flags & CHANGE_FILE    ? "file"
           : flags & CHANGE_LOCKS ? "locks"
           : flags & CHANGE_NAMES ? "names"
                                  : "writes";
}

static const char *explain(unsigned flags)
{
    return flags & CHANGE_FILE    ? "it was deleted and freed while this node was away"
           : flags & CHANGE_LOCKS ? "its file locks are lost"
           : flags & CHANGE_NAMES ? "recent changes to its names may be lost"
                                  : "recent changes to it may be lost";
}

/* The list is kept oldest first. */
static struct saved_loss *make_room(struct saved_table *table)
{
    if (table->extent->count < MOST_LISTED)
        return saved_add(table);
    for (uint32_t index = 1; index < MOST_LISTED; index++)
        *(struct saved_loss *)saved_at(table, index - 1) =
            *(struct saved_loss *)saved_at(table, index);
    return saved_at(table, MOST_LISTED - 1);
}

void loss_report(struct saved_state *saved, const struct path_cache *paths, uint64_t ino,
                 unsigned flags, unsigned earlier)
{
    saved->header->front.lost_files++;
    if (earlier >= MOST_LOGGED)
        return;

    char *path = path_of_inode(paths, ino);
    log_warning("inode %" PRIu64 "%s%s: %s", ino, path ? ", " : "", path ? path : "",
                explain(flags));
    if (earlier < MOST_LISTED) {
        struct saved_loss *loss = make_room(&saved->tables[SAVED_LOSSES]);
        *loss = (struct saved_loss){.flags = flags, .time = time(NULL)};
        snprintf(loss->path, sizeof(loss->path), "%s", path ? path : "");
        saved_publish(&loss->ino, ino);
    }
    free(path);
}

void losses_conclude(unsigned count)
{
    if (count > MOST_LOGGED)
        log_warning("recent changes to %u more files may be lost", count - MOST_LOGGED);
}

int losses_inherit(struct saved_state *saved, const struct saved_view *view)
{
    saved_for_each (loss, view, SAVED_LOSSES, struct saved_loss) {
        if (loss->path[sizeof(loss->path) - 1])
            return saved_damage("a path has no end");
        *make_room(&saved->tables[SAVED_LOSSES]) = *loss;
    }
    return 0;
}
