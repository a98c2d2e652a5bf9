#include "tools/shoalctl/health.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/shoalctl/command.h"

/* As in deploy/system/alerts.yml. */
enum {
    LOW_PERCENT = 10, /* of the volume */
    FULL_PERCENT = 1,
    LOSS_SECONDS = 3600, /* for which a loss is worth a warning */
};

static void discard_line(int level, const char *line)
{
}

void health_give_up(struct health *health, int err)
{
    health->err = err;
    snprintf(health->cause, sizeof(health->cause), "%s", log_last_error());
}

static int ask(struct health *health, const char *path, const char *command, json_t **answer)
{
    log_set_sink(discard_line);
    int err = control_ask(&(struct question){.path = path, .command = command}, answer);
    log_set_sink(NULL);
    if (err)
        health_give_up(health, err);
    return err;
}

static const json_t *figures_of(const struct health *health)
{
    return json_object_get(json_object_get(health->sample, "stats"), "health");
}

/* A daemon that has no volume for the moment refuses `status` with EBUSY or EAGAIN. One of shoal
 * 0.1.0 does not say whether it serves, so only its quorum tells. */
void health_take(const char *path, struct health *health)
{
    *health = (struct health){0};
    int err = ask(health, path, "status", &health->status);

    health->up =
        (!err || err == -EBUSY || err == -EAGAIN) && !ask(health, path, "top", &health->sample);
    health->waiting = health->up && (!json_is_true(json_object_get(health->status, "quorum")) ||
                                     (figures_of(health) && !health_figure(health, "serving")));
}

/* Without an answer there are no figures, but the mount is no less healthy. */
void health_take_quotas(const char *path, struct health *health)
{
    const json_t *features = json_object_get(health->status, "feature_names");
    struct health ignored;

    for (size_t i = 0; i < json_array_size(features) && !health->waiting; i++)
        if (!strcmp(json_string_value(json_array_get(features, i)) ?: "", "quota"))
            ask(&ignored, path, "quotas", &health->quotas);
}

void health_free(struct health *health)
{
    json_decref(health->quotas);
    json_decref(health->status);
    json_decref(health->sample);
}

uint64_t health_figure(const struct health *health, const char *key)
{
    if (!figures_of(health) && !strcmp(key, "available_bytes"))
        return number_at(json_object_get(health->status, "space"), "free_bytes");
    return number_at(figures_of(health), key);
}

unsigned health_count(const struct health *health, const char *list, const char *state)
{
    const json_t *items = json_object_get(health->status, list);
    unsigned count = 0;

    for (size_t i = 0; i < json_array_size(items); i++)
        count += !strcmp(text_at(json_array_get(items, i), "state"), state);
    return count;
}

/* ---- Judging */

struct judge {
    json_t *problems;
    enum verdict verdict;
};

/* Consumes the sentence. */
static void complain(struct judge *judge, enum verdict verdict, char *sentence)
{
    json_array_append_new(judge->problems, json_string(sentence));
    judge->verdict = MAX(judge->verdict, verdict);
    free(sentence);
}

static void judge_cluster(struct judge *judge, const json_t *status)
{
    const json_t *members = json_object_get(status, "members");
    const json_t *recovery = json_object_get(status, "recovery");

    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *member = json_array_get(members, i);
        const char *state = text_at(member, "state");
        if (!strstr(state, "mount"))
            complain(judge, VERDICT_WARNING,
                     xformat("node %" PRIu64 " is %s", number_at(member, "node"), state));
    }
    if (*text_at(recovery, "error"))
        complain(judge, VERDICT_CRITICAL,
                 xformat("the recovery fails: %s", text_at(recovery, "error")));
    else if (!strcmp(text_at(recovery, "step"), "fencing") &&
             !strcmp(text_at(status, "fencing"), "manual"))
        complain(judge, VERDICT_CRITICAL, xstrdup("the recovery needs 'shoalctl fence --confirm'"));
}

static void judge_disk(struct judge *judge, const json_t *status)
{
    const json_t *paths = json_object_get(status, "paths");

    if (*text_at(status, "fencing_error"))
        complain(judge, VERDICT_CRITICAL,
                 xformat("fencing is not safe: %s", text_at(status, "fencing_error")));
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const json_t *path = json_array_get(paths, i);
        if (strcmp(text_at(path, "state"), "registered") != 0)
            complain(judge, VERDICT_WARNING,
                     xformat("path %s is %s", text_at(path, "name"), text_at(path, "state")));
    }
}

static void judge_volume(struct judge *judge, const struct health *health)
{
    uint64_t bytes = number_at(json_object_get(health->status, "space"), "bytes");
    uint64_t available = health_figure(health, "available_bytes");

    if (json_is_object(json_object_get(health->status, "freeze")))
        complain(judge, VERDICT_WARNING, xstrdup("the volume is frozen"));
    if (health_figure(health, "damage"))
        complain(judge, VERDICT_CRITICAL, xstrdup("the volume is damaged: run fsck.shoal"));
    if (!health->waiting && available < bytes / 100 * LOW_PERCENT)
        complain(judge, available < bytes / 100 * FULL_PERCENT ? VERDICT_CRITICAL : VERDICT_WARNING,
                 xformat("only %s of %s are available", size_text(available).text,
                         size_text(bytes).text));
}

static void judge_losses(struct judge *judge, const json_t *status)
{
    const json_t *latest = json_object_get(json_object_get(status, "losses"), "latest");
    bool recent = false;

    for (size_t i = 0; i < json_array_size(latest); i++)
        recent |=
            number_at(json_array_get(latest, i), "time") + LOSS_SECONDS > (uint64_t)time(NULL);
    if (recent)
        complain(judge, VERDICT_WARNING, xstrdup("a failure has lost changes or file locks"));
}

enum verdict health_judge(const struct health *health, json_t *problems)
{
    struct judge judge = {.problems = problems};
    bool quorate = json_is_true(json_object_get(health->status, "quorum"));

    if (health->err) {
        complain(&judge, health->err == -EACCES ? VERDICT_UNKNOWN : VERDICT_CRITICAL,
                 text_escape(health->cause));
        return judge.verdict;
    }
    if (health->waiting)
        complain(
            &judge, VERDICT_CRITICAL,
            xformat("calls are waiting for %s", quorate ? "the disk or other nodes" : "quorum"));
    judge_cluster(&judge, health->status);
    judge_disk(&judge, health->status);
    judge_volume(&judge, health);
    judge_losses(&judge, health->status);
    return judge.verdict;
}
