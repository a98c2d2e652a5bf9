/* How a mount is doing, for monitors: the figures behind `status --check` and the alert rules. */
#pragma once

#include <jansson.h>

#include "base/log.h"
#include "base/util.h"

struct health {
    bool up;      /* the daemon answers, and the mount has not ended */
    bool waiting; /* it is up, but calls pause */
    int err;      /* why there is no `status`, which `cause` explains */
    char cause[LOG_LONGEST_LINE];

    json_t *status; /* the daemon's answers to status and top; each may be NULL */
    json_t *sample;
    json_t *quotas; /* likewise, after health_take_quotas */
};

/* Asks the daemon, and logs nothing. health_free follows. */
void health_take(const char *path, struct health *health);
void health_take_quotas(const char *path, struct health *health);
void health_free(struct health *health);

/* Takes the last error that was logged for the cause. */
void health_give_up(struct health *health, int err);

/* A figure of the statistics' section "health". */
uint64_t health_figure(const struct health *health, const char *key);

/* The members or the paths of `status` that are in that state. */
unsigned health_count(const struct health *health, const char *list, const char *state);

/* The exit codes of a Nagios plugin. */
enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_CRITICAL,
    VERDICT_UNKNOWN,
};

/* Adds a sentence to the array `problems` for each thing that is wrong. */
enum verdict health_judge(const struct health *health, json_t *problems);
