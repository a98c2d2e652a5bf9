/* The commands quota, which changes a limit, and quotas, which lists them. */
#include <stdlib.h>
#include <string.h>

#include "daemon/control/commands/maintenance.h"
#include "format/quota.h"

#define POLL (100 * MILLISECOND)

/* A monitor must not hang while a failed node is being recovered. */
#define REPORT_TIMEOUT (3 * SECOND)

#define MOST_PUBLIC_BYTES (60 * KIB)

static bool unpack_id(json_t *arguments, enum quota_kind *kind, uint32_t *number)
{
    *number = number_at(arguments, "id");
    for (*kind = 0; *kind < QUOTA_KINDS; ++*kind)
        if (!strcmp(text_at(arguments, "kind"), quota_kind_word(*kind)))
            return number_at(arguments, "id") <= UINT32_MAX;
    return false;
}

/* ---- Changing */

static json_t *answer_change(struct maintenance *work)
{
    return json_pack("{ss sI}", "kind", quota_kind_word(work->quota.kind), "id",
                     (json_int_t)work->quota.number);
}

static uint64_t limit_at(const json_t *arguments, const char *key, uint64_t unit)
{
    return json_is_integer(json_object_get(arguments, key))
               ? MIN(div_round_up(number_at(arguments, key), unit), MAX_QUOTA)
               : FS_QUOTA_UNCHANGED;
}

void handle_quota(struct call *call)
{
    struct fs_quota_change change = {
        .top.ino = number_at(call->arguments, "inode"),
        .most = {limit_at(call->arguments, "bytes", BLOCK_BYTES),
                 limit_at(call->arguments, "inodes", 1)},
    };

    if (!unpack_id(call->arguments, &change.kind, &change.number)) {
        call_fail(call, -EINVAL, "the daemon does not understand the arguments");
        return;
    }
    struct maintenance *work = maintenance_begin(call, answer_change);
    change.request = work->request;
    work->quota = change;
    fs_change_quota(call->volume->fs, &work->quota);
}

/* ---- Listing. The call may end before the report, which can be waiting for a lock. */

struct listing {
    struct fs_quota_report report;
    struct call *call; /* NULL once it has ended */
    struct clock *clock;
    struct timer poll;
    bool patient;
    uint64_t deadline;

    json_t *quotas;
    size_t bytes; /* of those, as text */
    bool truncated;
};

static struct listing *listing_of(struct fs_request *request)
{
    return container_of(request, struct listing, report.request);
}

static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    return listing_of(request)->call;
}

static bool is_wanted(struct fs_quota_report *report, const struct fs_quota *quota)
{
    const struct listing *listing = listing_of(&report->request);

    if (!listing->call || listing->truncated)
        return false;
    if (!listing->call->uid)
        return true;
    return quota->kind == QUOTA_GROUP
               ? call_comes_from(listing->call, true, quota->number)
               : call_comes_from(listing->call, false, quota->top ? quota->owner : quota->number);
}

static json_t *json_limit(uint64_t limit)
{
    return limit ? json_integer((json_int_t)limit) : json_null();
}

static void found(struct fs_quota_report *report, const struct fs_quota *quota)
{
    struct listing *listing = listing_of(&report->request);
    json_t *entry = json_pack("{ss sI sI so sI so sb}", "kind", quota_kind_word(quota->kind), "id",
                              (json_int_t)quota->number, "bytes_used",
                              (json_int_t)(MIN(quota->used[QUOTA_BLOCKS], MAX_QUOTA) * BLOCK_BYTES),
                              "bytes_limit", json_limit(quota->most[QUOTA_BLOCKS] * BLOCK_BYTES),
                              "inodes_used", (json_int_t)quota->used[QUOTA_INODES], "inodes_limit",
                              json_limit(quota->most[QUOTA_INODES]), "counting", quota->counting);

    if (quota->top)
        json_object_set_new(entry, "volume_path", json_text(quota->path));
    listing->deadline = clock_now(listing->clock) + REPORT_TIMEOUT;
    listing->bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT) + 1;
    listing->truncated =
        !listing->call || (call_is_public(listing->call) && listing->bytes > MOST_PUBLIC_BYTES);
    if (!listing->truncated)
        json_array_append(listing->quotas, entry);
    json_decref(entry);
}

static void watch(struct timer *timer)
{
    struct listing *listing = container_of(timer, struct listing, poll);
    struct call *call = listing->call;

    if (call_abandoned(call) || call_delays_restart(call) ||
        (!listing->patient && clock_now(listing->clock) > listing->deadline)) {
        listing->call = NULL;
        call_fail(call, -EAGAIN, "the usage is not known while another node does not answer");
    } else {
        timer_start(listing->clock, timer, POLL);
    }
}

static void listed(struct fs_request *request, int err)
{
    struct listing *listing = listing_of(request);
    struct call *call = listing->call;

    timer_stop(&listing->poll);
    if (call && err)
        call_fail(call, err, "%s", request->cause);
    else if (call)
        call_answer(call, json_pack("{sO sb sI}", "quotas", listing->quotas, "truncated",
                                    listing->truncated, "refusals",
                                    (json_int_t)fs_quota_refusals(call->volume->fs)));
    json_decref(listing->quotas);
    free(listing);
}

void handle_quotas(struct call *call)
{
    struct listing *listing = xalloc(sizeof(*listing));
    struct clock *clock = &call->volume->loop->clock;

    *listing = (struct listing){
        .report = {.request = {.done = listed, .go_on = go_on},
                   .wanted = is_wanted,
                   .found = found},
        .call = call,
        .clock = clock,
        .poll.fire = watch,
        .patient = json_is_true(json_object_get(call->arguments, "wait")),
        .deadline = clock_now(clock) + REPORT_TIMEOUT,
        .quotas = json_array(),
    };
    listing->report.only_one =
        unpack_id(call->arguments, &listing->report.kind, &listing->report.number);
    timer_start(clock, &listing->poll, POLL);
    fs_report_quotas(call->volume->fs, &listing->report);
}
