#include "daemon/control/waits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/locks.h"
#include "base/log.h"
#include "dlm/waits.h"

#define CHECK_INTERVAL (10 * SECOND)
#define LOGGED_WAIT (30 * SECOND)

/* What a sub-lock of a cluster lock stands for. */
struct lock_subject {
    const char *kind;
    uint64_t number;
    bool is_inode;
};

static struct lock_subject subject_of(uint64_t name, unsigned member)
{
    uint64_t number = name & (lock_name_of(1, 0) - 1);

    switch (name >> LOCK_KIND_SHIFT) {
    case LOCK_GROUP:
        return member ? (struct lock_subject){"inode", inode_number(number, member), true}
                      : (struct lock_subject){"group", number, false};
    case LOCK_REGION:
        return (struct lock_subject){"bitmap", number * REGION_CHUNKS + member, false};
    case LOCK_SLOT:
        return (struct lock_subject){"slot", number, false};
    case LOCK_FREEZE:
        return (struct lock_subject){"freeze", 0, false};
    default:
        return (struct lock_subject){"volume", 0, false};
    }
}

static char *path_of(const struct volume *volume, struct lock_subject subject)
{
    return subject.is_inode ? front_path(volume->front, subject.number) : NULL;
}

/* ---- For shoalctl */

struct collection {
    const struct volume *volume;
    json_t *waits;
};

static json_t *describe_subject(const struct volume *volume, struct lock_subject subject)
{
    char *path = path_of(volume, subject);
    json_t *object = json_pack("{ss sI so}", "kind", subject.kind, "number",
                               (json_int_t)subject.number, "path", json_text(path));

    free(path);
    return object;
}

static json_t *describe_party(uint32_t node_id, uint32_t pid, enum lock_mode mode, uint64_t time)
{
    return json_pack(
        "{sI so* ss sf}", "node", (json_int_t)node_id, "pid", pid ? json_integer(pid) : NULL,
        "mode", mode == LOCK_EXCLUSIVE ? "exclusive" : "shared", "seconds", (double)time / SECOND);
}

static void collect_wait(const struct wait *wait, void *context)
{
    const struct collection *collection = context;
    const struct filelock *file = wait->file;
    struct lock_subject subject =
        file ? (struct lock_subject){file->family == FILELOCK_FLOCK ? "flock" : "fcntl", file->file,
                                     true}
             : subject_of(wait->name, wait->sublock);
    json_t *object = describe_subject(collection->volume, subject), *holders = json_array();

    json_object_update_new(object, describe_party(dlm_node_id(fs_dlm(collection->volume->fs)),
                                                  file ? file->pid : 0, wait->mode, wait->waited));
    for (const struct wait_holder *holder = wait->holders;
         holder < wait->holders + wait->holder_count; holder++)
        json_array_append_new(
            holders, describe_party(holder->node_id, holder->pid, holder->mode, holder->held));
    json_object_set_new(object, "holders", holders);
    json_array_append_new(collection->waits, object);
}

static int longest_first(const void *a, const void *b)
{
    const struct contended *one = a, *other = b;
    return (one->waited < other->waited) - (one->waited > other->waited);
}

static json_t *collect_contended(const struct volume *volume)
{
    struct contended entries[CONTENDED_MAX];
    json_t *array = json_array();

    memcpy(entries, dlm_contended(fs_dlm(volume->fs)), sizeof(entries));
    qsort(entries, CONTENDED_MAX, sizeof(*entries), longest_first);
    for (const struct contended *entry = entries; entry < entries + CONTENDED_SHOWN && entry->waits;
         entry++) {
        json_t *object = describe_subject(volume, subject_of(entry->name, entry->sublock));
        json_object_set_new(object, "waits", json_integer((json_int_t)entry->waits));
        json_object_set_new(object, "seconds", json_real((double)entry->waited / SECOND));
        json_array_append_new(array, object);
    }
    return array;
}

json_t *waits_collect(const struct volume *volume)
{
    struct collection collection = {volume, json_array()};
    size_t count = dlm_waits(fs_dlm(volume->fs), WAITS_SHOWN, collect_wait, &collection);

    keep_longest(collection.waits, WAITS_SHOWN);
    return json_pack("{sI so so}", "waiting", (json_int_t)count, "waits", collection.waits,
                     "contended", collect_contended(volume));
}

void keep_longest(json_t *array, size_t most)
{
    for (size_t place = 0; place < MIN(most, json_array_size(array)); place++) {
        size_t longest = place;
        for (size_t i = place + 1; i < json_array_size(array); i++)
            if (seconds_at(json_array_get(array, i)) > seconds_at(json_array_get(array, longest)))
                longest = i;
        json_array_insert(array, place, json_array_get(array, longest));
        json_array_remove(array, longest + 1);
    }
    while (json_array_size(array) > most)
        json_array_remove(array, json_array_size(array) - 1);
}

/* ---- For the log. File locks are left out: programs may wait for those as long as they like. */

static bool awaits_thaw(const struct wait *wait)
{
    return wait->name == lock_name_of(LOCK_FREEZE, 0) && wait->holder_count &&
           wait->holders[0].mode == LOCK_EXCLUSIVE;
}

static void log_if_stuck(const struct wait *wait, void *context)
{
    struct wait_logger *logger = context;
    struct lock_subject subject = subject_of(wait->name, wait->sublock);

    if (wait->file || wait->waited < LOGGED_WAIT || awaits_thaw(wait))
        return;
    logger->seen = true;
    if (logger->logged)
        return;

    char *path = path_of(logger->volume, subject);
    char *what = path ? path : xformat("%s %" PRIu64, subject.kind, subject.number);
    if (wait->holder_count)
        log_warning("node %u has kept this one waiting for %" PRIu64 " s: it holds %s",
                    wait->holders[0].node_id, wait->waited / SECOND, what);
    else
        log_warning("the cluster has kept this node waiting for %" PRIu64 " s for %s",
                    wait->waited / SECOND, what);
    free(what);
}

static void look_for_stall(struct timer *timer)
{
    struct wait_logger *logger = container_of(timer, struct wait_logger, timer);

    if (!logger->volume->fs)
        return;
    logger->seen = false;
    dlm_waits(fs_dlm(logger->volume->fs), 1, log_if_stuck, logger);
    logger->logged = logger->seen;
    timer_start(&logger->volume->loop->clock, timer, CHECK_INTERVAL);
}

void wait_logger_start(struct wait_logger *logger, const struct volume *volume)
{
    *logger = (struct wait_logger){.volume = volume, .timer.fire = look_for_stall};
    timer_start(&volume->loop->clock, &logger->timer, CHECK_INTERVAL);
}
